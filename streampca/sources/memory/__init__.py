"""Arrays, tables and batch readers in this process."""
