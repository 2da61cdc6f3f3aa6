"""The look that all figures share.

Figures are built as plain dicts: Plotly's own classes would spend seconds validating them.
"""

from typing import Any

from streampca.report.findings import Findings
from streampca.report.names import text

Spec = dict[str, Any]

INK, MUTED, FAINT, EDGE, GRID = "#1c2530", "#5b6775", "#b4bcc6", "#d9dee5", "#e9ecf0"
BLUE, ORANGE, RED = "#2f6db5", "#e0812b", "#c2362f"
PALETTE = [
    *(BLUE, ORANGE, "#2e9c6a", "#c9415a", "#8360b8", "#27a9c4", "#8c6239", "#d977b8", "#a3a526", "#27406b"),
    *("#8fb8e8", "#f2bb7c", "#8fd1a8", "#f09a9a", "#c0aae0", "#136b66", "#7a1f3d", "#e3c928", "#586b1f", "#6f7b8a"),
]
DIVERGING = [[0, "#e58a35"], [0.5, "#fafaf8"], [1, "#5b9ae0"]]  # light enough to write on
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Liberation Sans', Arial, sans-serif"

_AXIS = {
    "gridcolor": GRID,
    "zerolinecolor": FAINT,
    "automargin": True,
    "exponentformat": "SI",
    "title": {"standoff": 8, "font": {"size": 13}},
    "tickfont": {"size": 11, "color": MUTED},
}
_WALL = {
    "gridcolor": EDGE,
    "showbackground": True,
    "backgroundcolor": "#f7f8fa",
    "showspikes": False,
    "nticks": 5,
    "zeroline": False,
}
TEMPLATE = {
    "layout": {
        "font": {"family": FONT, "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": PALETTE,
        "margin": {"l": 8, "r": 12, "t": 28, "b": 8},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "bordercolor": FAINT, "font": {"color": INK}, "namelength": -1},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "itemsizing": "constant"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "scene": {
            f"{name}axis": _WALL | {"tickfont": {"size": 10, "color": MUTED}, "title": {"font": {"size": 12}}}
            for name in "xyz"
        },
        "annotationdefaults": {"showarrow": False, "font": {"size": 11}},
    }
}


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return "100%" if share > 1 - 1e-12 else ">99.9%" if share >= 0.9995 else f"{share:.1%}"


def titled(title: str, **axis: Any) -> Spec:
    return {"title": {"text": title}, **axis}


def component_title(findings: Findings, component: int) -> str:
    return f"PC{component} ({percent(findings.model.ratios[component - 1])})"


def named_axis(names: list[str], **axis: Any) -> Spec:
    """By position: a category axis would read names as numbers or dates, and merge those that look alike."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": [text(name) for name in names]}
    look = {"showgrid": False, "zeroline": False, "tickfont": {"color": INK}, "ticks": "", "ticklabelstandoff": 4}
    return {"fixedrange": True, **ticks, **look, **axis}


def line(x: Any, y: Any, color: str, width: float = 2, dash: str = "solid", **trace: Any) -> Spec:
    return {
        "type": "scatter",
        "mode": "lines",
        "x": x,
        "y": y,
        "line": {"color": color, "width": width, "dash": dash},
    } | trace


def rule(axis: str, at: float, color: str) -> Spec:
    """A dashed line across the plot, at a value of one axis."""
    other = "y" if axis == "x" else "x"
    ends = {f"{axis}0": at, f"{axis}1": at, f"{other}0": 0, f"{other}1": 1, f"{other}ref": "paper"}
    return {"type": "line", "line": {"color": color, "width": 1.2, "dash": "dash"}, **ends}


def tag(x: float, y: float, words: str, color: str, size: int = 11, name: str = "tag") -> Spec:
    """A name beside a point. The page moves tags apart, and drops an "optional" one that finds no room."""
    place = {"x": float(x), "y": float(y), "ax": 0, "ay": -11 if y >= 0 else 11}
    leader = {"showarrow": True, "arrowhead": 0, "arrowwidth": 0.5, "arrowcolor": FAINT, "borderpad": 0}
    return {"name": name, "text": words, "font": {"color": color, "size": size}, **place, **leader}


def arrows(tips: Any, names: list[str], color: str) -> list[Spec]:
    """From the origin, each with its name."""
    shaft = {"ax": 0, "ay": 0, "axref": "x", "ayref": "y", "showarrow": True, "arrowhead": 2, "arrowwidth": 1.2}
    shafts: list[Spec] = [
        {"x": float(f"{x:.4g}"), "y": float(f"{y:.4g}"), "text": "", "arrowcolor": color} | shaft for x, y in tips
    ]
    backed = {"bgcolor": "rgba(255,255,255,0.8)"}
    return shafts + [tag(s["x"], s["y"], text(name), INK) | backed for s, name in zip(shafts, names, strict=True)]
