"""Exact principal component analysis of Parquet data of any length."""

__version__ = "0.1.0"
