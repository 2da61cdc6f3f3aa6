"""Figures of the sampled rows along the components."""

import json
from typing import Any, NamedTuple

import numpy as np

from streampca.core.factors import Array
from streampca.report import style
from streampca.report.colouring import ROWS, Colouring, colouring, hover_texts
from streampca.report.components import plane
from streampca.report.findings import Findings, once
from streampca.report.mixture import Mixture
from streampca.report.names import NAME_LENGTH, feature_names, text, text_3d
from streampca.report.style import INK, MUTED, RED, Spec, component_title, line, tag, titled

MOST_SVG_POINTS = 1_000
MOST_NAMED_POINTS = 60
HOVER_BYTES = 90  # per row, so that a page stays small whatever the labels hold
AXIS_COLOURS = (RED, INK, "#0b7a4b")
CURVE_POINTS = 200


def points(findings: Findings, *coordinates: Array, size: float = 1) -> Spec:
    """One point for each sampled row, which a colouring then paints."""
    is_few = len(findings.drawn) <= MOST_SVG_POINTS
    type = "scatter3d" if len(coordinates) == 3 else "scatter" if is_few else "scattergl"
    marker = {"size": size * (7 if is_few else 4), "opacity": 0.85 if is_few else 0.55, "line": {"width": 0}}
    trace: Spec = {"type": type, "mode": "markers", "meta": ROWS, "showlegend": True, "marker": marker}
    trace |= zip("xyz", coordinates, strict=False)
    hover = ", ".join(f"%{{{axis}:.5~g}}" for axis in "xyz"[: len(coordinates)])
    if (texts := _hovers(findings)) is not None:
        return trace | {"text": texts, "hovertemplate": f"<b>%{{text}}</b><br>{hover}"}
    return trace | {"hovertemplate": hover}


@once
def _hovers(findings: Findings) -> Any:
    def fitted(label: str) -> str:
        most = HOVER_BYTES
        while _page_bytes(found := text(label, most)) > HOVER_BYTES:
            most = most * 2 // 3
        return found

    labels = hover_texts(findings)
    return None if labels is None else np.array([fitted(label) for label in labels], object)


def _page_bytes(words: str) -> int:
    return len(json.dumps(words, ensure_ascii=False)[1:-1].encode())


def along(findings: Findings, feature: int, most: int) -> tuple[Array, str]:
    """A feature's sampled values for an axis, and its title."""
    origin, (name,) = findings.origin(feature), feature_names(findings, [feature], most)
    less = f" {'−' if origin > 0 else '+'} {np.format_float_scientific(abs(origin), trim='-')}" if origin else ""
    return findings.drawn.column(feature) - origin, name + less


def biplot(findings: Findings, x: int = 1, y: int = 2) -> Spec:
    """Arrows are correlations, stretched along each axis as its scores are."""
    scores = findings.drawn.scores[:, x - 1], findings.drawn.scores[:, y - 1]
    spreads = np.array([np.sqrt(np.mean(each**2)) for each in scores])
    tips, names = plane(findings, x, y)
    tips = tips * spreads * (2.4 if len(scores[0]) > MOST_NAMED_POINTS else 1.8) / (np.abs(tips).max(initial=0) or 1)
    notes = style.arrows(tips, names, INK)
    if len(scores[0]) <= MOST_NAMED_POINTS and (labels := hover_texts(findings)):
        notes += [
            tag(a, b, text(label, NAME_LENGTH), MUTED, 10, "optional")
            for a, b, label in zip(*scores, labels, strict=True)
        ]
    layout = {"height": 600, "meta": {"phone_height": 480}, "annotations": notes}
    for axis, component, values, ends in zip(("xaxis", "yaxis"), (x, y), scores, tips.T, strict=True):
        low, high = min(values.min(), ends.min(initial=0)), max(values.max(), ends.max(initial=0))
        room = 0.07 * (high - low)
        layout[axis] = titled(component_title(findings, component), range=[low - room, high + room])
    return {"data": [points(findings, *scores)], "layout": layout}


def scores_3d(findings: Findings) -> Spec:
    titles = [component_title(findings, component) for component in (1, 2, 3)]
    return {"data": [points(findings, *findings.drawn.scores.T[:3], size=0.55)], "layout": _scene(titles)}


def axes(findings: Findings) -> Spec:
    """Three features, or two, with the principal axes through them: thick for two standard deviations, then thin."""
    model, features = findings.model, findings.plotted(3)
    is_flat = len(features) == 2
    columns, names = zip(*(along(findings, feature, 40 if is_flat else 18) for feature in features), strict=True)
    cloud = points(findings, *columns, size=1 if is_flat else 0.5)
    centre = model.mean[features] * model.centred - [findings.origin(feature) for feature in features]
    traces = [cloud]
    edge = np.sqrt(2 * np.log(len(findings.drawn) + 1))  # about as many deviations as the furthest row lies out
    for index, colour in enumerate(AXIS_COLOURS[: min(findings.rank, len(features))]):
        step = np.sqrt(model.variances[index]) * model.axes[features, index] * model.scales[features]
        clear = edge / (np.linalg.norm(step / model.spread[features]) or 1)
        for reach, width, name in ((2, 3, ""), (max(clear, 2), 1, f"PC{index + 1}")):
            ends = dict(zip("xyz", (centre + np.outer([-reach, reach], step)).T.tolist(), strict=False))
            shaft = line(None, None, colour, width * (1 if is_flat else 2.5), hoverinfo="skip", showlegend=False) | ends
            words = {"text": ["", name], "textposition": "top center", "textfont": {"color": colour, "size": 13}}
            traces.append(shaft | words | {"type": cloud["type"], "mode": "lines+text"})
    if is_flat:
        sides = {axis: titled(text(name)) for axis, name in zip(("xaxis", "yaxis"), names, strict=True)}
        sides["yaxis"] |= {"scaleanchor": "x", "scaleratio": model.scales[features[0]] / model.scales[features[1]]}
        return {"data": traces, "layout": {"height": 520, **sides}}  # on that scale, the axes meet at a right angle
    return {"data": traces, "layout": _scene(list(names))}


def _scene(titles: list[str]) -> Spec:
    scene = {f"{axis}axis": titled(text_3d(title)) for axis, title in zip("xyz", titles, strict=True)}
    camera = {"eye": {"x": 1.35, "y": -1.75, "z": 0.75}, "center": {"x": 0, "y": 0, "z": -0.15}}
    return {
        "height": 500,
        "meta": {"phone_height": 370},
        "margin": {"l": 0, "r": 0, "b": 0},
        "scene": scene | {"aspectmode": "cube", "camera": camera},
    }


def density(findings: Findings, component: int = 1) -> Spec:
    scores, mixture = findings.drawn.scores[:, component - 1], mixture_of(findings, component)
    low, high = np.quantile(scores, [0.001, 0.999], method="nearest")  # one wild row would leave one bar
    edges = np.histogram_bin_edges(scores, int(np.clip(1.5 * np.sqrt(len(scores)), 5, 70)), (low, high))
    width, colours = edges[1] - edges[0], grouping(findings)
    traces: list[Spec] = []
    for code, part in enumerate(colours.parts):
        heights = np.histogram(scores[colours.codes == code], edges)[0]
        bars = {"type": "bar", "x": edges[:-1] + width / 2, "y": heights, "opacity": 0.7, "hoverinfo": "skip"}
        traces.append(bars | part)
    at = np.linspace(edges[0] - 2 * width, edges[-1] + 2 * width, CURVE_POINTS)
    lower, higher = mixture.densities(at) * len(scores) * width
    traces += [
        line(at, curve, INK, thickness, dash, showlegend=False, hoverinfo="skip")
        for curve, thickness, dash in ((lower, 1.2, "dot"), (higher, 1.2, "dot"), (lower + higher, 2, "solid"))
    ]
    layout = {"height": 400, "barmode": "stack", "bargap": 0.04, "legend": {"traceorder": "normal"}}
    sides = {"xaxis": titled(component_title(findings, component), zeroline=False), "yaxis": titled("Rows")}
    return {"data": traces, "layout": layout | sides}


@once
def mixture_of(findings: Findings, component: int) -> Mixture:
    return Mixture.of(findings.drawn.scores[:, component - 1])


@once
def grouping(findings: Findings) -> Colouring:
    """The chosen colour if it is by groups, and otherwise none."""
    chosen = colouring(findings, findings.color)
    return chosen if chosen.groups else colouring(findings, None)


def cross_table(findings: Findings, component: int) -> dict[str, list[int]]:
    """For each group of the colour, its rows in the mixture's lower and higher group."""
    colours = grouping(findings)
    sides = mixture_of(findings, component).groups(findings.drawn.scores[:, component - 1])
    return {
        group: np.bincount(sides[colours.codes == code], minlength=2).tolist()
        for code, group in enumerate(colours.groups)
    }


class _Side(NamedTuple):
    """One axis of the figure of outliers."""

    title: str
    sampled: Array
    worst: list[float]
    limit: float  # 0 if it has none


def outliers(findings: Findings) -> Spec:
    """T² against Q; or, where the components leave no residual, against the first score."""
    sample, limits = findings.drawn, findings.outliers
    assert limits
    assert sample.t2 is not None
    assert sample.q is not None
    worst = findings.flagged.worst if findings.flagged else []
    t2 = _Side("T², along the components", sample.t2, [row.t2 for row in worst], limits.t2_limit)
    if limits.q_limit:
        x, y = t2, _Side("Q, off the components", sample.q, [row.q for row in worst], limits.q_limit)
    else:
        x, y = _Side(component_title(findings, 1), sample.scores[:, 0], [row.score for row in worst], 0), t2
    (xaxis, across), (yaxis, up) = _axis_of(x), _axis_of(y)
    layout = {
        "height": 480,
        "xaxis": xaxis,
        "yaxis": yaxis,
        "shapes": [style.rule(axis, side.limit, RED) for axis, side in (("x", x), ("y", y)) if side.limit],
        "annotations": [
            tag(a, b, str(rank), RED) | {"borderpad": 3} for rank, (a, b) in enumerate(zip(across, up, strict=True), 1)
        ],
    }
    rings = {
        "type": "scatter",
        "mode": "markers",
        "x": x.worst,
        "y": y.worst,
        "showlegend": False,
        "marker": {"symbol": "circle-open", "size": 11, "color": RED},
        "text": [text(row.name(findings.label), 60) for row in worst],
        "hovertemplate": "<b>%{text}</b><br>%{x:.5~g}, %{y:.5~g}<extra></extra>",
    }
    return {"data": [points(findings, x.sampled, y.sampled), rings], "layout": layout}


def _axis_of(side: _Side) -> tuple[Spec, list[float]]:
    """The axis, logarithmic if rows lie far past its limit, and where annotations go for the worst of them."""
    if not side.limit:
        return titled(side.title), side.worst
    top = max([side.sampled.max(), side.limit, *side.worst])
    if top <= 8 * side.limit:
        return titled(side.title, range=[-0.02 * top, 1.08 * top]), side.worst
    bottom = max(np.quantile(side.sampled, 0.005), side.limit / 1000) / 1.5
    span = np.log10([min(bottom, side.limit / 10), 1.6 * top])
    axis = titled(side.title, type="log", range=span.tolist(), dtick=1 + int(np.ptp(span)) // 8)
    return axis, np.log10(np.maximum(side.worst, bottom)).tolist()
