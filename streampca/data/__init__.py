"""Parquet, on PyArrow and fsspec: listing files, agreeing a schema, rows to blocks, writing scores."""
