"""The report's figures of a fit in memory, with a sample of any input's rows."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.diagnostics import varimax
from streampca.core.model.outliers import Outliers
from streampca.core.summary.blocks import Block
from streampca.core.summary.summary import Summary
from streampca.engine.folding import fold_blocks
from streampca.engine.runner import Runner
from streampca.errors import DataError, SettingsError
from streampca.features.catalog import Catalog
from streampca.features.labels import as_type, common_type
from streampca.features.matching import matched
from streampca.features.prepare import Prepared
from streampca.fit.fit import Fit
from streampca.sources.memory.arrays import InMemory
from streampca.sources.part import Part
lazy from streampca import report

CONFIDENCE = 0.99
SAMPLE_VALUES = 20_000_000


def figure(
    fit: Fit, name: str, parts: list[Part], marks: dict[str, Any], options: dict[str, Any], runner: Runner
) -> Any:
    model, total = fit.model, fit.total if isinstance(fit.total, Summary) else None
    assert model
    if not model.total_variance:
        raise DataError("Every feature is constant, so there is nothing to draw.")
    findings = report.Findings(
        model,
        fit.recipe.names,
        fit.rows,
        report.correlation_of(total, model) if name == "correlations" and total else None,
        outliers=Outliers.of(model, CONFIDENCE) if name == "outliers" else None,
        rotated=varimax(model)[0] if name == "rotated" else None,
    )
    if parts:
        findings = _with_rows(findings, fit, parts, marks, runner)
    return report.figure(findings, name, **options)


def _with_rows(
    findings: report.Findings, fit: Fit, parts: list[Part], marks: dict[str, Any], runner: Runner
) -> report.Findings:
    """A mark is the name of a feature or of another column, or holds a value for each row."""
    names = fit.recipe.names
    named = {role: mark for role, mark in marks.items() if isinstance(mark, str)}
    drawn = _draw(fit, parts, [name for name in named.values() if name not in names], runner)
    given = {role: _taken(mark, role, parts[0], drawn) for role, mark in marks.items() if np.ndim(mark)}
    features, labels = findings.shown.tolist(), drawn.labels | given
    if named.get("color") in names:
        features.append(names.index(named["color"]))
    if named.get("label") in names:
        labels = {named["label"]: drawn.values[:, names.index(named["label"])]} | labels
    sample = report.Sample.of(
        findings.model, drawn.values, pa.table(labels), findings.outliers, np.array([*dict.fromkeys(features)])
    )
    shown = named | {role: role for role in given}
    return replace(findings, sample=sample, rows_read=drawn.among, color=shown.get("color"), label=shown.get("label"))


@dataclass(frozen=True)
class _Drawn:
    """The rows with the smallest random keys. Two of these merge into a uniform sample of both."""

    keys: Array
    numbers: NDArray[np.intp]
    values: NDArray[Any]
    labels: dict[str, pa.Array]
    among: int


def _draw(fit: Fit, parts: list[Part], columns: list[str], runner: Runner) -> _Drawn:
    if columns and parts[0].width:
        raise SettingsError(f"X has no column names, and no feature is named {columns[0]!r}. Pass the values instead.")
    for name in columns:
        Catalog(parts, runner.storage).require(name, "color or label")
    recipe = matched(parts, fit.recipe.for_new_rows, fit.columns.has_names, runner.storage)
    most = min(report.SAMPLE_ROWS, max(SAMPLE_VALUES // recipe.width, 100))
    work, combine = partial(_draw_from, columns, most), partial(_smallest, most)
    if not (drawn := fold_blocks("sampling", parts, recipe, work, combine, runner, columns)):
        raise DataError("X has no usable row to draw.")
    return drawn


def _draw_from(columns: list[str], most: int, blocks: Iterator[Prepared]) -> _Drawn | None:
    drawn = None
    for prepared in blocks:
        if len(prepared.block):
            drawn = _smallest(most, [drawn, _of_block(prepared, columns, most)])
    return drawn


def _of_block(prepared: Prepared, columns: list[str], most: int) -> _Drawn:
    rows, block = prepared.rows, prepared.block
    seed = [zlib.crc32(_dense(block.values[:1]).tobytes()), rows.numbers.start]
    keys = np.random.default_rng(seed).random(len(block))
    picked = _lowest(keys, most)
    places = picked if prepared.kept is None else np.flatnonzero(prepared.kept)[picked]
    labels = {name: _joined([rows.column(name)]).take(places) for name in columns}
    return _Drawn(keys[picked], rows.numbers.start + places, _dense(block.values[picked]), labels, len(block))


def _smallest(most: int, parts: list[_Drawn | None]) -> _Drawn | None:
    if not (found := [part for part in parts if part]):
        return None
    keys = np.concatenate([part.keys for part in found])
    kept = _lowest(keys, most)
    return _Drawn(
        keys[kept],
        np.concatenate([part.numbers for part in found])[kept],
        np.concatenate([part.values for part in found])[kept],
        {name: _joined([part.labels[name] for part in found]).take(kept) for name in found[0].labels},
        sum(part.among for part in found),
    )


def _lowest(keys: Array, most: int) -> NDArray[np.intp]:
    return np.sort(np.argsort(keys)[:most])


def _dense(values: Any) -> NDArray[Any]:
    return np.vstack([part.values for part in Block(values).dense()])


def _joined(arrays: list[pa.Array]) -> pa.Array:
    """In one type that PyArrow can take rows of, as labels are beside scores."""
    type = common_type([array.type for array in arrays])
    return pa.concat_arrays([as_type(array, type) for array in arrays])


def _taken(values: Any, role: str, part: Part, drawn: _Drawn) -> pa.Array:
    if not isinstance(part, InMemory) or np.shape(values) != (part.rows,):
        raise SettingsError(f"`{role}` must name a column or, where X is in memory, hold one value for each row.")
    return pa.array(np.asarray(values)[drawn.numbers], from_pandas=True)
