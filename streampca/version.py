"""The release's number. A cluster's workers must have the same as their client."""

__version__ = "0.1.0"
