"""Figures of how the model changed from version to version."""

from streampca.report.findings import Findings
from streampca.report.style import BLUE, ORANGE, PALETTE, Spec, line, titled

MOST_LINES = 6


def shares(findings: Findings) -> Spec:
    traces = []
    for index in range(min(findings.model.components, MOST_LINES)):
        known = [each for each in findings.history if index < len(each.ratios)]
        trace = line([each.number for each in known], [each.ratios[index] for each in known], PALETTE[index])
        trace |= {"text": [f"{each.time[:10]}, {each.rows:,} rows" for each in known], "name": f"PC{index + 1}"}
        traces.append(trace | {"mode": "lines+markers", "hovertemplate": "Version %{x}: %{y:.2%}<br>%{text}"})
    share = titled("Share of the variance", tickformat=".3~%", rangemode="tozero")
    return {"data": traces, "layout": {"height": 360, "xaxis": _versions(findings), "yaxis": share}}


def drift(findings: Findings) -> Spec:
    moves = {each.number: each.drift for each in findings.history if each.drift}
    traces = [
        {"type": "bar", "x": list(moves), "y": [move[key] for move in moves.values()], "yaxis": axis, "width": 0.6}
        | {"marker": {"color": color}, "hovertemplate": f"Version %{{x}}: {value}<extra></extra>"}
        for key, axis, color, value in (("distance", "y2", BLUE, "%{y:.2%}"), ("angle", "y", ORANGE, "%{y:.2f}°"))
    ]
    layout = {
        "height": 360,
        "showlegend": False,
        "xaxis": _versions(findings),
        "yaxis": titled("Angle", domain=[0, 0.45], ticksuffix="°", rangemode="nonnegative"),
        "yaxis2": titled("Distance", domain=[0.55, 1], tickformat=".3~%", rangemode="nonnegative"),
    }
    return {"data": traces, "layout": layout}


def _versions(findings: Findings) -> Spec:
    first, last = findings.history[0].number, findings.history[-1].number
    return titled("Version", range=[first - 0.5, last + 0.5], dtick=1 + (last - first) // 10, showgrid=False)
