"""Figures of the features themselves."""

import math

import numpy as np
lazy from scipy.cluster.hierarchy import leaves_list, linkage

from streampca.core.factors import Array
from streampca.report.components import heatmap
from streampca.report.findings import Findings
from streampca.report.names import feature_names, text
from streampca.report.rows import along, points
from streampca.report.style import BLUE, EDGE, GRID, INK, MUTED, ORANGE, Spec, line, titled

GRID_POINTS = 120
PAIRED_FEATURES = 5
PANEL_HEIGHT = 112
SKEWED = 1
_HIDDEN = {"visible": False, "fixedrange": True}


def violins(findings: Findings, narrow: bool = False) -> Spec:
    """Outlines are worked out here: Plotly's own violins smooth on a linear scale, even on a log axis."""
    features = findings.plotted()
    across = min(2 if narrow else 4, len(features))
    down = math.ceil(len(features) / across)
    traces: list[Spec] = []
    layout: Spec = {"height": 30 + PANEL_HEIGHT * down, "showlegend": False, "annotations": [], "margin": {"t": 8}}
    for place, feature in enumerate(features):
        values, name = along(findings, feature, 16 if narrow else 26)
        if not len(values := values[np.isfinite(values)]):
            continue
        is_log = suits_log(values)
        at, width = _smoothed(np.log10(values) if is_log else values)
        at = 10**at if is_log else at
        row, column = divmod(place, across)
        number = _axis_number(place)
        on: Spec = {"xaxis": f"x{number}", "yaxis": f"y{number}"}
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
        outline = line(np.r_[at, at[::-1]], np.r_[width, -width[::-1]], BLUE, 1, hoverinfo="skip", **on)
        dot = {"mode": "markers", "marker": {"color": "white", "size": 6, "line": {"color": INK, "width": 1}}}
        traces += [
            outline | {"fill": "toself", "fillcolor": "rgba(47,109,181,0.25)"},
            line([low, high], [0, 0], INK, 4, hovertemplate="quartile %{x:.5~g}<extra></extra>", **on),
            line([median], [0], INK, hovertemplate="median %{x:.5~g}<extra></extra>", **on) | dot,
        ]
        sides, top = [(column + 0.06) / across, (column + 0.94) / across], 1 - (row + 0.22) / down
        scale = {"type": "log", "tickvals": _log_ticks(at[0], at[-1])} if is_log else {"nticks": 3 if narrow else 4}
        layout[f"xaxis{number}"] = {"domain": sides, "anchor": on["yaxis"], "zeroline": False, "tickangle": 0} | scale
        layout[f"yaxis{number}"] = {"domain": [1 - (row + 0.76) / down, top], "anchor": on["xaxis"]} | _HIDDEN
        title = f"<b>{text(name)}</b>{' (log)' if is_log else ''}"
        corner = {"xref": "paper", "yref": "paper", "x": sides[0], "y": top, "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append(corner | {"text": title})
    return {"data": traces, "layout": layout}


def _axis_number(place: int) -> str:
    """Plotly's axes are x, x2, x3 and so on."""
    return str(place + 1) if place else ""


def suits_log(values: Array) -> bool:
    """Positive values with a long right tail, which a logarithm shortens."""
    if values.min() <= 0 or values.max() < 10 * values.min():
        return False
    return _skew(values) > max(SKEWED, 1.5 * abs(_skew(np.log(values))))


def _skew(values: Array) -> float:
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))


def _log_ticks(low: float, high: float) -> list[float]:
    powers = np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    ticks = np.outer(10**powers, [1, 3] if high < 300 * low else [1]).ravel()
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    return ticks[:: 1 + len(ticks) // 5].tolist()


def _smoothed(values: Array) -> tuple[Array, Array]:
    """A binned Gaussian kernel density with Silverman's bandwidth, scaled to a peak of 1."""
    low, span = values.min(), np.ptp(values) or 1.0
    shares, at = (values - low) / span, np.linspace(0, 1, GRID_POINTS)
    quartiles = np.ptp(np.quantile(shares, [0.25, 0.75])) / 1.34
    bandwidth = max(0.9 * min(shares.std(), quartiles or 1) * len(values) ** -0.2, 1 / GRID_POINTS)
    counts = np.bincount(np.rint(shares * (GRID_POINTS - 1)).astype(int), minlength=GRID_POINTS)
    density = np.exp(-(((at - at[:, None]) / bandwidth) ** 2) / 2) @ counts
    return low + span * at, density / density.max()


def pairs(findings: Findings, narrow: bool = False) -> Spec:
    """Points below the diagonal, each feature's density on it, and correlations above."""
    features = findings.plotted(3 if narrow else PAIRED_FEATURES)
    size, places = len(features), findings.varying.tolist()
    columns, names = zip(*(along(findings, feature, 14 if narrow else 20) for feature in features), strict=True)
    assert findings.correlations is not None
    traces: list[Spec] = []
    layout: Spec = {"height": 420 if narrow else 200 + 110 * size, "annotations": []}
    numbers = [_axis_number(place) for place in range(2 * size)]
    for row, feature in enumerate(features):
        values, name = columns[row], text(names[row])
        across, down = [(row + 0.05) / size, (row + 0.95) / size], [1 - (row + 0.95) / size, 1 - (row + 0.05) / size]
        side = titled(name, nticks=3 if narrow else 4, zeroline=False, showline=True, linecolor=EDGE)
        side["title"]["font"] = {"size": 11}
        layout[f"xaxis{numbers[row]}"] = side | {"domain": across, "anchor": "free", "position": 0, "tickangle": 0}
        layout[f"yaxis{numbers[row]}"] = side | {"domain": down, "anchor": "x"}
        layout[f"yaxis{numbers[size + row]}"] = {"domain": down, "range": [0, 1.3]} | _HIDDEN
        if len(known := values[np.isfinite(values)]):
            on: Spec = {"xaxis": f"x{numbers[row]}", "yaxis": f"y{numbers[size + row]}", "showlegend": False}
            traces.append(line(*_smoothed(known), MUTED, 1, fill="tozeroy", fillcolor=GRID, hoverinfo="skip", **on))
        corner = {"xref": "paper", "yref": "paper", "x": across[1], "y": down[1], "xanchor": "right", "yanchor": "top"}
        layout["annotations"].append(corner | {"text": f"<b>{name}</b>", "bgcolor": "rgba(255,255,255,0.7)"})
        for column, other in enumerate(features[:row]):
            on = {"xaxis": f"x{numbers[column]}", "yaxis": f"y{numbers[row]}", "showlegend": row == 1}
            traces.append(points(findings, columns[column], values, size=0.65) | on)
            r = np.nan_to_num(findings.correlations[places.index(feature), places.index(other)])
            middle = {"xref": "paper", "yref": "paper", "x": (row + 0.5) / size, "y": 1 - (column + 0.5) / size}
            font = {"size": round(12 + (6 if narrow else 12) * abs(r)), "color": BLUE if r > 0 else ORANGE}
            words = {"text": f"r = {r:z.2f}".replace("-", "−"), "xanchor": "center", "yanchor": "middle", "font": font}
            layout["annotations"].append(middle | words)
    return {"data": traces, "layout": layout}


def correlations(findings: Findings, narrow: bool = False) -> Spec:
    """Ordered by average-linkage clustering, so that features that move together, or oppositely, are neighbours."""
    assert findings.correlations is not None
    most = 16 if narrow else None
    values = findings.correlations[:most, :most]
    distances = 1 - np.abs(np.nan_to_num(values[np.triu_indices(len(values), 1)]))
    order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    names = feature_names(findings, findings.varying[order], 16 if narrow else 24)
    figure = heatmap(values[np.ix_(order, order)], names, names, 1, narrow)
    figure["layout"]["xaxis"]["tickangle"] = -90 if narrow or len(names) > 20 else -40 if len(names) > 5 else None
    figure["layout"]["height"] = min(60 + 6 * max(map(len, names)) + (16 if narrow else 34) * max(len(names), 8), 800)
    return figure
