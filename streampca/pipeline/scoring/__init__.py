"""The scoring pass, and the folders that `transform` and `reconstruct` keep."""
