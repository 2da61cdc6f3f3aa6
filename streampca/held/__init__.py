"""A fit that is held in memory between calls: it takes more rows, merges with another, and is solved on demand."""
