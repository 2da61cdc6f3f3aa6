"""Versions: the commit log, stored summaries and the tables of a model."""
