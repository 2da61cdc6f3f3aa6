"""Parquet files. Nothing outside this folder knows an input's footer or its row groups."""
