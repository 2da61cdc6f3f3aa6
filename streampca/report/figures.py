"""The figures by name: what each needs, and the choices that it offers."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

lazy import plotly.graph_objects as go

from streampca.errors import SettingsError, suggest
from streampca.report import components, features, history, rows
from streampca.report.colouring import ROWS, colouring
from streampca.report.findings import PLOTTED_COMPONENTS, Findings
from streampca.report.style import TEMPLATE, Spec

NEEDS: dict[str, Callable[[Findings], bool]] = {
    "rows": lambda findings: bool(findings.sample),
    "two components": lambda findings: findings.rank >= 2,
    "three components": lambda findings: findings.rank >= 3,
    "a feature that varies": lambda findings: len(findings.varying) >= 1,
    "two features that vary": lambda findings: len(findings.varying) >= 2,
    "rows or a summary": lambda findings: findings.correlations is not None,
    "varimax": lambda findings: findings.rotated is not None,
    "outlier limits": lambda findings: findings.outliers is not None,
    "several versions": lambda findings: len(findings.history) > 1,
}


@dataclass(frozen=True)
class Figure:
    draw: Callable[..., Spec]
    needs: tuple[str, ...] = ()

    def lacks(self, findings: Findings) -> list[str]:
        return [need for need in self.needs if not NEEDS[need](findings)]

    @property
    def defaults(self) -> dict[str, Any]:
        """Its options: `narrow`, for a phone, and numbers of components."""
        return {name: each.default for name, each in signature(self.draw).parameters.items() if name != "findings"}

    def choices(self, findings: Findings, option: str) -> range:
        if option == "narrow":
            return range(2)
        return range(1, 1 + (min(findings.rank, PLOTTED_COMPONENTS) if "rows" in self.needs else findings.rank))


FIGURES = {
    "scree": Figure(components.scree),
    "loadings": Figure(components.loadings),
    "loadings_map": Figure(components.loadings_map),
    "rotated": Figure(components.rotated, ("varimax",)),
    "circle": Figure(components.circle, ("two components",)),
    "biplot": Figure(rows.biplot, ("rows", "two components")),
    "axes": Figure(rows.axes, ("rows", "two features that vary")),
    "scores_3d": Figure(rows.scores_3d, ("rows", "three components")),
    "density": Figure(rows.density, ("rows",)),
    "outliers": Figure(rows.outliers, ("rows", "outlier limits")),
    "violins": Figure(features.violins, ("rows", "a feature that varies")),
    "pairs": Figure(features.pairs, ("rows", "two features that vary")),
    "correlations": Figure(features.correlations, ("rows or a summary", "two features that vary")),
    "shares": Figure(history.shares, ("several versions",)),
    "drift": Figure(history.drift, ("several versions",)),
}


def has_rows(spec: Spec) -> bool:
    return any(trace.get("meta") == ROWS for trace in spec["data"])


def figure(findings: Findings, name: str, **options: Any) -> Any:
    """One of `FIGURES`, as a `plotly.graph_objects.Figure`. Components count from 1."""
    if name not in FIGURES:
        raise SettingsError(f"There is no figure {name!r}. {suggest(name, FIGURES)}")
    chosen = FIGURES[name]
    if lacking := chosen.lacks(findings):
        raise SettingsError(f"The figure {name!r} needs {' and '.join(lacking)}.")
    for option, value in options.items():
        if option not in chosen.defaults:
            raise SettingsError(
                f"The figure {name!r} has no option {option!r}: it takes {', '.join(chosen.defaults) or 'none'}."
            )
        if value not in (valid := chosen.choices(findings, option)):
            raise SettingsError(f"`{option}` is {value!r}, and must be from {valid[0]} to {valid[-1]}.")
    spec = chosen.draw(findings, **{option: int(value) for option, value in options.items()})
    if has_rows(spec):
        spec = colouring(findings, findings.color).apply(spec)
    return go.Figure(spec["data"], spec["layout"] | {"template": TEMPLATE})
