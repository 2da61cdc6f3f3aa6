"""Blocks of rows to summaries, and their exact merge."""
