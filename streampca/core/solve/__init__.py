"""From a summary, or from products with the rows, to a model."""
