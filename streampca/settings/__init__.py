"""What to compute and where: YAML, flags and their checks."""
