"""Figures of a model, one by one or as a self-contained page. They are drawn from plain data: `Findings`."""

from streampca.report.figures import FIGURES, figure
from streampca.report.findings import SAMPLE_ROWS, Findings, Sample, correlation_of

__all__ = ["FIGURES", "SAMPLE_ROWS", "Findings", "Sample", "correlation_of", "figure"]
