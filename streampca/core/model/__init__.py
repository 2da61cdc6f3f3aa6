"""A fitted model: its scores, diagnostics, outlier limits and drift."""
