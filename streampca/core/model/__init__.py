"""A fitted model, and what it says of rows and features."""
