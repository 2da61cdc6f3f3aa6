"""Solves for a model, from a summary or from matrix products with the rows."""
