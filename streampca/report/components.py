"""Figures of the components, which need no rows."""

import numpy as np

from streampca.core.factors import Array
from streampca.core.model.model import component_names
from streampca.report import style
from streampca.report.findings import PLOTTED_COMPONENTS, Findings, Indices, largest
from streampca.report.names import feature_names, text
from streampca.report.style import BLUE, FAINT, INK, MUTED, ORANGE, Spec, line, named_axis, titled

MOST_BARS = 20
MOST_ARROWS = 16
_ANGLES = np.radians(np.arange(0, 360, 30))
DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
MOST_WRITTEN_CELLS = 16  # along one side of a heatmap


def scree(findings: Findings) -> Spec:
    kept = findings.model.components
    ratios = findings.model.ratios[: max(MOST_BARS, kept + 10)]
    numbers = np.arange(1, len(ratios) + 1)
    hover = "PC%{x}: %{y:.2%}<extra></extra>"
    bars = [
        {"type": "bar", "name": name, "x": numbers[part], "y": ratios[part], "marker": {"color": color}}
        | {"hovertemplate": hover}
        for name, part, color in (("retained", slice(kept), BLUE), ("left out", slice(kept, None), FAINT))
        if len(numbers[part])
    ]
    total = line(numbers, ratios.cumsum(), ORANGE, name="cumulative", hovertemplate=f"Up to {hover}")
    chosen = {
        "x": kept + 0.5,
        "y": 0.5,
        "yref": "paper",
        "xanchor": "right",
        "text": f"<b>k = {kept}</b>",
        "bgcolor": "white",
    }
    layout = {
        "height": 380,
        "barmode": "overlay",
        "xaxis": titled("Component", range=[0.4, len(ratios) + 0.6], dtick=1 if len(ratios) <= 13 else None),
        "yaxis": titled("Share of the variance", tickformat=".3~%", rangemode="tozero"),
        "shapes": [style.rule("x", kept + 0.5, INK)],
        "annotations": [chosen | {"xshift": -3}],
    }
    return {"data": [*bars, total | {"mode": "lines+markers" if len(ratios) <= 40 else "lines"}], "layout": layout}


def loadings(findings: Findings, component: int = 1) -> Spec:
    axis = findings.model.axes[:, component - 1]
    features = largest(np.abs(axis), MOST_BARS)
    names, values = [findings.names[feature] for feature in features], axis[features]
    details = [
        f"{text(name)}<br>loading {value:.3f}<br>correlation {tie:.3f}<br>contribution {value**2:.1%}"
        for name, value, tie in zip(names, values, findings.ties[features, component - 1], strict=True)
    ]
    bars = {"type": "bar", "orientation": "h", "x": values, "hovertext": details, "hoverinfo": "text"}
    layout = {
        "height": min(160 + 40 * len(features), 520),
        "meta": {"phone_height": 120 + 22 * len(features)},
        "xaxis": titled(f"Loading on {style.component_title(findings, component)}"),
        "yaxis": named_axis(feature_names(findings, features), autorange="reversed"),
    }
    return {
        "data": [bars | {"marker": {"color": [BLUE if value > 0 else ORANGE for value in values]}}],
        "layout": layout,
    }


def loadings_map(findings: Findings, narrow: bool = False) -> Spec:
    return _map_of(findings, findings.model.axes, np.sort(findings.shown), "PC", narrow)


def rotated(findings: Findings, narrow: bool = False) -> Spec:
    assert findings.rotated is not None
    sizes = np.abs(findings.rotated[:, :PLOTTED_COMPONENTS])
    features = largest(sizes.max(axis=1), len(findings.shown))
    by_component = features[np.argsort(sizes[features].argmax(axis=1), kind="stable")]
    return _map_of(findings, findings.rotated, by_component, "RC", narrow)


def _map_of(findings: Findings, matrix: Array, features: Indices, prefix: str, narrow: bool) -> Spec:
    values = matrix[features, : min(findings.rank, MOST_WRITTEN_CELLS)]
    rows, columns = feature_names(findings, features), component_names(values.shape[1], prefix)
    figure = heatmap(values, rows, columns, float(np.abs(values).max()), narrow)
    figure["layout"]["xaxis"]["side"] = "top"
    figure["layout"]["height"] = 70 + (24 if len(rows) <= MOST_BARS else 17) * max(len(rows), 6)
    return figure


def heatmap(values: Array, rows: list[str], columns: list[str], limit: float, narrow: bool) -> Spec:
    cells = {"type": "heatmap", "z": values, "zmin": -limit, "zmax": limit, "colorscale": style.DIVERGING}
    cells |= {"xgap": 1, "ygap": 1, "hovertemplate": "%{y}<br>%{x}<br>%{z:.3f}<extra></extra>"}
    if len(columns) <= (5 if narrow else MOST_WRITTEN_CELLS):
        cells |= {"texttemplate": f"%{{z:{_cell_format(limit)}}}", "textfont": {"size": 11, "color": INK}}
    cells["colorbar"] = {"thickness": 8, "outlinewidth": 0, "xpad": 4, "tickfont": {"size": 10, "color": MUTED}}
    layout = {"xaxis": named_axis(columns), "yaxis": named_axis(rows, autorange="reversed")}
    return {"data": [cells | {"showscale": "texttemplate" not in cells}], "layout": layout}


def _cell_format(limit: float) -> str:
    if limit >= 10:
        return ".3~s"
    if limit <= 0.01:
        return ".2~e"
    return ".2f" if limit > 0.2 else ".3f"


def plane(findings: Findings, x: int, y: int) -> tuple[Array, list[str]]:
    """Some features' correlations with two components, and their names, the longest first.

    Of many features, the longest would all point one way: so each direction picks the one that reaches furthest.
    """
    ties = findings.ties[:, [x - 1, y - 1]]
    features = np.arange(len(ties)) if len(ties) <= MOST_ARROWS else np.unique((DIRECTIONS @ ties.T).argmax(axis=1))
    features = features[ties[features].any(axis=1)]
    features = features[largest(np.hypot(*ties[features].T), MOST_ARROWS)]
    return ties[features], feature_names(findings, features)


def circle(findings: Findings, x: int = 1, y: int = 2) -> Spec:
    tips, names = plane(findings, x, y)
    points = {"type": "scatter", "mode": "markers", "x": tips[:, 0], "y": tips[:, 1], "marker": {"opacity": 0}}
    points |= {"text": [text(name) for name in names], "hovertemplate": "%{text}<br>%{x:.2f}, %{y:.2f}<extra></extra>"}
    square = {"range": [-1.15, 1.15], "constrain": "domain", "dtick": 0.5}
    layout = {
        "height": 520,
        "meta": {"phone_height": 370},
        "xaxis": titled(style.component_title(findings, x), **square),
        "yaxis": titled(style.component_title(findings, y), scaleanchor="x", **square),
        "shapes": [{"type": "circle", "x0": -1, "y0": -1, "x1": 1, "y1": 1, "line": {"color": FAINT, "width": 1}}],
        "annotations": style.arrows(tips, names, BLUE),
    }
    return {"data": [points], "layout": layout}
