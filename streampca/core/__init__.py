"""The mathematics, on NumPy and SciPy only: summarise, merge, solve."""
