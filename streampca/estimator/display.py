"""A fitted model in a notebook: a table of its components, and the report's figures."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.core.diagnostics import varimax
from streampca.core.factors import Array
from streampca.core.outliers import Outliers
from streampca.data.prepare import Prepared
from streampca.errors import DataError, SettingsError, count, some
from streampca.estimator.fit import Fit
from streampca.estimator.inputs import matched
from streampca.estimator.memory import InMemory
from streampca.estimator.source import Fold, RowSource

SHOWN_COMPONENTS, SHOWN_LOADINGS = 10, 3
CONFIDENCE = 0.99
SAMPLE_VALUES = 20_000_000


def html(title: str, fit: Fit) -> str:
    model, contents = fit.model, fit.contents
    names, shares, lines = contents.recipe.names, model.ratios, []
    for index, axis in enumerate(model.axes.T[:SHOWN_COMPONENTS]):
        places = np.argsort(-np.abs(axis).round(9), kind="stable")[:SHOWN_LOADINGS]
        loadings = escape(", ".join(f"{names[place]} {axis[place]:+.2f}" for place in places))
        cells = f"{model.variances[index]:.4g}", f"{shares[index]:.1%}", f"{shares[: index + 1].sum():.1%}"
        numbers = "".join(f"<td>{cell}</td>" for cell in cells)
        lines.append(f'<tr><th>PC{index + 1}</th>{numbers}<td style="text-align:left">{loadings}</td></tr>')
    facts = [
        f"{count(model.components, 'component')} of {count(len(names), 'feature')}, from "
        f"{count(contents.total.rows, 'row')}, hold {shares[: model.components].sum():.1%} of the variance."
    ]
    if dropped := contents.total.tally["dropped"]:
        facts.append(f"Dropped for missing values: {count(dropped, 'row')}.")
    if others := [*contents.labels, *contents.left_out]:
        facts.append(f"Not features: {some(others)}.")
    head = "".join(f"<th>{name}</th>" for name in ("", "variance", "share", "cumulative", "strongest loadings"))
    return (
        f"<div><p><code>{escape(title)}</code><br>{escape(' '.join(facts))}</p>"
        f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table></div>"
    )


def figure(fit: Fit, name: str, source: RowSource | None, color: Any, label: Any, options: dict[str, Any]) -> Any:
    from streampca import report

    model, contents = fit.model, fit.contents
    if not model.total_variance:
        raise DataError("Every feature is constant, so there is nothing to draw.")
    names, marks = contents.recipe.names, {"color": color, "label": label}
    findings = report.Findings(
        model,
        names,
        contents.total.rows,
        report.correlation_of(contents.total, model) if name == "correlations" and contents.is_summarised else None,
        outliers=Outliers.of(model, CONFIDENCE) if name == "outliers" else None,
        rotated=varimax(model)[0] if name == "rotated" else None,
    )
    if source:
        named = {role: each for role, each in marks.items() if isinstance(each, str)}
        drawn = _draw(fit, source, [each for each in named.values() if each not in names])
        given = {role: _taken(each, role, source, drawn) for role, each in marks.items() if np.ndim(each)}
        coloured = [names.index(named["color"])] if named.get("color") in names else []
        features = np.array(list(dict.fromkeys([*findings.shown.tolist(), *coloured])))
        labels = {each: drawn.values[:, names.index(each)] for each in [named.get("label")] if each in names}
        sample = report.Sample.of(
            model, drawn.values, pa.table(labels | drawn.labels | given), findings.outliers, features
        )
        shown = named | {role: role for role in given}
        findings = replace(
            findings, sample=sample, rows_read=drawn.among, color=shown.get("color"), label=shown.get("label")
        )
    return report.figure(findings, name, **options)


@dataclass(frozen=True)
class _Drawn:
    """The rows with the smallest random keys. Two of these merge into a uniform sample of both."""

    keys: Array
    numbers: NDArray[np.intp]
    values: NDArray[Any]
    labels: dict[str, pa.Array]
    among: int


def _draw(fit: Fit, source: RowSource, columns: list[str]) -> _Drawn:
    from streampca.report import SAMPLE_ROWS

    if columns and not source.has_names:
        raise SettingsError(f"X has no column names, and no feature is named {columns[0]!r}. Pass the values instead.")
    for name in columns:
        source.catalog.require(name, "color or label")
    recipe = matched(source, fit.contents.recipe_for_new_rows, fit.contents.has_names)
    combine = partial(_smallest, min(SAMPLE_ROWS, max(SAMPLE_VALUES // recipe.width, 100)))
    if not (drawn := source.fold(Fold(recipe, partial(_draw_from, columns, combine), combine, also=columns))):
        raise DataError("X has no usable row to draw.")
    return drawn


def _draw_from(columns: list[str], combine: Any, blocks: Iterator[Prepared], block_rows: int) -> _Drawn | None:
    drawn = None
    for prepared in blocks:
        if len(values := prepared.block.values):
            rows = prepared.rows
            places = np.arange(len(rows)) if prepared.kept is None else np.flatnonzero(prepared.kept)
            keys = np.random.default_rng([zlib.crc32(values[0].tobytes()), rows.numbers.start]).random(len(values))
            labels = {name: rows.column(name).take(places) for name in columns}
            drawn = combine([drawn, _Drawn(keys, rows.numbers.start + places, values, labels, len(values))])
    return drawn


def _smallest(most: int, parts: list[_Drawn | None]) -> _Drawn | None:
    if not (found := [part for part in parts if part]):
        return None
    keys = np.concatenate([part.keys for part in found])
    kept = np.sort(np.argsort(keys)[:most])
    tables = pa.concat_tables([pa.table(part.labels) for part in found], promote_options="permissive")
    return _Drawn(
        keys[kept],
        np.concatenate([part.numbers for part in found])[kept],
        np.concatenate([part.values for part in found])[kept],
        {name: tables[name].take(kept) for name in tables.column_names},
        sum(part.among for part in found),
    )


def _taken(values: Any, role: str, source: RowSource, drawn: _Drawn) -> pa.Array:
    if not isinstance(source, InMemory) or np.shape(values) != (source.rows,):
        raise SettingsError(f"`{role}` must name a column or, where X is in memory, hold one value for each row.")
    return pa.array(np.asarray(values)[drawn.numbers], from_pandas=True)
