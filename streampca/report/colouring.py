"""Colours the points of any figure of rows by a label or a feature."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streampca import columnar
from streampca.core.factors import Array
from streampca.errors import SettingsError, suggest
from streampca.report.findings import Findings
from streampca.report.names import NAME_LENGTH, text, told_apart
from streampca.report.style import BLUE, FAINT, PALETTE, Spec
from streampca.sources import types

ROWS = "rows"  # the `meta` of a trace with one point per sampled row
PER_ROW = ("x", "y", "z", "text")
MOST_NUMBERED_GROUPS = 10
MISSING = "(missing)"
# A group named for a colour would mislead in any other.
NAMED = {"red": "#b2283c", "white": "#d6b13f", "green": "#2e9c6a", "blue": BLUE, "yellow": "#e3c928", "black": "#222"}


@dataclass(frozen=True, eq=False)
class Colouring:
    codes: NDArray[np.uint8]  # each row's part
    parts: list[Spec]  # what each part's trace overrides
    layout: Spec = field(default_factory=dict)
    groups: list[str] = field(default_factory=list)  # the parts' names, unless the colour is a scale

    def apply(self, figure: Spec) -> Spec:
        """Splits each trace of rows into one per part, so that a legend can hide it. page.js does the same."""
        traces = []
        for trace in figure["data"]:
            if trace.get("meta") != ROWS:
                traces.append(trace)
                continue
            for code, part in enumerate(self.parts):
                rows, marker = self.codes == code, trace["marker"] | part["marker"]
                if not isinstance(marker["color"], str):
                    marker["color"] = marker["color"][rows]
                taken = {key: trace[key][rows] for key in PER_ROW if key in trace}
                listed = part["showlegend"] and trace["showlegend"]
                traces.append(trace | part | taken | {"marker": marker, "showlegend": listed})
        return {"data": traces, "layout": figure["layout"] | self.layout}


def colouring(findings: Findings, name: str | None) -> Colouring:
    sample = findings.drawn
    if name is None:
        return Colouring(
            np.zeros(len(sample), np.uint8), [{"name": "", "showlegend": False, "marker": {"color": BLUE}}]
        )
    if name in sample.labels.column_names:
        return _by_label(name, _column(findings, name))
    features = {findings.names[feature]: feature for feature in sample.features.tolist()}
    if name not in features:
        choices = suggest(name, [*sample.labels.column_names, *features])
        raise SettingsError(f"The sample has no label or leading feature {name!r} to colour by. {choices}")
    values = sample.column(features[name])
    return _by_label(name, columnar.from_numpy(values, ~np.isnan(values)))


def label_texts(array: pa.Array) -> list[str]:
    """Each value as a person would write it. Arrow does the writing: Python's dates have a narrower range."""
    array = types.decoded(array)
    if pa.types.is_fixed_size_binary(array.type):  # a UUID
        return [MISSING if value is None else value.hex() for value in array.to_pylist()]
    texts = array.cast(pa.large_string())
    if pa.types.is_temporal(array.type):
        texts = pc.replace_substring_regex(texts, r"\.0+($|[Z+-])", r"\1")
    return [
        MISSING if each is None else each.decode(errors="replace") for each in texts.cast(pa.large_binary()).to_pylist()
    ]


def hover_texts(findings: Findings) -> list[str] | None:
    return None if findings.label is None else label_texts(_column(findings, findings.label))


def _column(findings: Findings, name: str) -> pa.Array:
    labels = findings.drawn.labels
    if name not in labels.column_names:
        raise SettingsError(f"The sample has no label {name!r}. {suggest(name, labels.column_names)}")
    return types.decoded(labels[name].combine_chunks())


def _by_label(name: str, array: pa.Array) -> Colouring:
    is_number = types.kind_of(array.type) is types.Kind.NUMBER
    distinct = len(np.unique(types.to_numpy(array))) if is_number else len(set(label_texts(array)))
    if distinct > (MOST_NUMBERED_GROUPS if is_number else len(PALETTE)):
        if (numbers := _cast(array, pa.float64())) is not None:
            return _scale(name, types.to_numpy(numbers), {})
        if (times := _cast(array, pa.timestamp("s"))) is not None:
            seconds = types.to_numpy(times.cast(pa.int64()))
            ends = np.array([np.nanmin(seconds), np.nanmax(seconds)])
            dates = np.datetime_as_string(ends.astype("datetime64[s]"), "D" if np.ptp(ends) > 2 * 86_400 else "m")
            return _scale(name, seconds, {"tickvals": ends.tolist(), "ticktext": dates.tolist()})
    return _groups(name, array)


def _cast(array: pa.Array, type: pa.DataType) -> Any:
    """Partition keys are text, even where they hold numbers or dates."""
    try:
        return array.cast(type, safe=False)
    except pa.ArrowException:
        return None


def _scale(name: str, values: Array, ticks: Spec) -> Colouring:
    is_missing = ~np.isfinite(values)
    low, high = np.quantile(values[~is_missing], [0, 1] if ticks else [0.01, 0.99])  # one wild value would take it all
    bar = {"orientation": "h", "y": 1.02, "yanchor": "bottom", "len": 0.7, "thickness": 10, "outlinewidth": 0}
    bar |= {"title": {"text": text(name, NAME_LENGTH), "side": "top"}, **ticks}
    scale = {"colorscale": "Viridis", "colorbar": bar} | ({"cmin": low, "cmax": high} if low < high else {})
    parts = [{"name": "", "showlegend": False, "marker": {"color": values, "coloraxis": "coloraxis"}}]
    if is_missing.any():
        parts.append({"name": MISSING, "showlegend": False, "marker": {"color": FAINT}})
    return Colouring(is_missing.astype(np.uint8), parts, {"coloraxis": scale})


def _groups(name: str, array: pa.Array) -> Colouring:
    """The commonest values in their natural order, and the rest as one."""
    texts = np.array(label_texts(array), object)
    values, firsts, places, sizes = np.unique(texts, return_index=True, return_inverse=True, return_counts=True)
    room = len(PALETTE) if len(values) <= len(PALETTE) else len(PALETTE) - 1
    kept = np.sort(np.argsort(-sizes, kind="stable")[:room])
    if (numbers := _cast(array, pa.float64())) is not None:
        kept = kept[columnar.to_numpy(pc.array_sort_indices(numbers.take(columnar.from_numpy(firsts[kept]))))]
    groups = values[kept].tolist()
    is_named = all(group.casefold() in NAMED for group in groups)
    colours = [
        NAMED[group.casefold()] if is_named else FAINT if group == MISSING else colour
        for group, colour in zip(groups, PALETTE, strict=False)
    ]
    if others := len(values) - len(kept):  # first, so that they are painted over
        groups, colours = [f"({others:,} others)", *groups], [FAINT, *colours]
    codes = np.zeros(len(values), np.uint8)
    codes[kept] = np.arange(len(kept)) + bool(others)
    parts = [
        {"name": text(group), "legendgroup": str(code), "showlegend": True, "marker": {"color": colours[code]}}
        for code, group in enumerate(told_apart(groups))
    ]
    return Colouring(
        codes[places],
        parts,
        {"legend": {"title": {"text": text(name, NAME_LENGTH), "side": "top"}, "tracegroupgap": 0}},
        groups,
    )
