"""A model applied to rows: files of scores, the folders that `transform` and `reconstruct` keep, and arrays."""
