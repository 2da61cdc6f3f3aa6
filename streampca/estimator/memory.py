"""Arrays and tables in this process."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils import check_array

from streampca.core.factors import Array
from streampca.core.grouping import even_runs
from streampca.core.summary.blocks import Block
from streampca.data.catalog import Catalog
from streampca.data.frames import Frame, Table
from streampca.data.held import WHOLE, Held, Matrix, Sparse
from streampca.data.prepare import Prepared
from streampca.data.reader import Reading
from streampca.data.recipe import Recipe
from streampca.engine import machine, threads
from streampca.engine.products import Part
from streampca.engine.runner import Advance, Runner
from streampca.engine.shape import PRODUCT_ROWS, block_rows
from streampca.errors import DataError
from streampca.estimator.running import Settings
from streampca.estimator.source import Fold, Passes, RowSource, Rowwise
from streampca.fs.storage import Storage
from streampca.settings.loading import load_config

PART_VALUES = 4_000_000  # in one of Krylov's tasks


def local_runner(settings: Settings | None) -> Runner:
    config = load_config(settings)
    return Runner(Storage(), config.workers, config.memory, None)


def kind_of(data: object) -> set[tuple[str, str]]:
    """The library and name of each of its classes, which tells what it is without importing any."""
    return {(each.__module__.partition(".")[0], each.__name__) for each in type(data).__mro__}


def held(data: Any, name: str = WHOLE) -> Held:
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "fiub" and data.shape[1]:
        return Matrix(data, name)
    kind = kind_of(data)
    if ("pandas", "DataFrame") in kind and data.shape[1]:
        return Frame(data, name)
    if isinstance(data, pa.Table | pa.RecordBatch) or ("polars", "DataFrame") in kind:
        return Table(data if isinstance(data, pa.Table) else pa.table(data), name)
    return Matrix(check_array(data, "csr", ensure_all_finite=False, ensure_min_samples=0, input_name="X"), name)


def checked_weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    values = np.asarray(weights, np.float64)
    if values.ndim and values.shape != (rows,):
        raise DataError(
            f"`sample_weight` has the shape {values.shape}, and needs one weight for each of {rows:,} rows."
        )
    if not (usable := np.isfinite(values) & (values >= 0)).all():
        raise DataError(f"`sample_weight` holds {values[~usable][0]:g}. Weights must be finite and at least 0.")
    return np.broadcast_to(values, rows)


def blocks_of(rows: Held, fold: Fold, weights: Any) -> Iterator[Prepared]:
    """All the rows, on this thread."""
    spans = threads.spans(range(rows.rows), fold.recipe.width)
    return _prepared(rows, fold.recipe, fold.also, checked_weights(weights, rows.rows), spans)


def _prepared(
    rows: Held, recipe: Recipe, also: Sequence[str], weights: Array | None, spans: Iterable[range]
) -> Iterator[Prepared]:
    if rows.rows:  # the types of an empty table mean nothing
        read = rows.reader(recipe, also)
        for span in spans:
            yield read(span) if weights is None else _weighed(read(span), weights[span.start : span.stop])


def _weighed(prepared: Prepared, weights: Array) -> Prepared:
    """A row that occurs 0 times is not a row."""
    block, values = prepared.block, prepared.block.values
    if prepared.kept is not None:
        weights = weights[prepared.kept]
    weights = weights * (1 if block.weights is None else block.weights)  # a copy, since the block may be kept
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    return replace(prepared, block=replace(block, values=values, weights=weights))


def read_again(
    rows: Held, recipe: Recipe, weights: Array | None, span: range, how: Reading, advance: Advance
) -> Iterator[Block]:
    """For Krylov's products. A sparse span is one block."""
    rows = rows.kept_sparse()
    step = len(span) if isinstance(rows, Sparse) else how.block_rows
    spans = (span[start : start + step] for start in range(0, len(span), max(step, 1)))
    for prepared in _prepared(rows, recipe, (), weights, spans):
        yield prepared.block
        advance(len(prepared.rows))


def mapped(rows: Held, rowwise: Rowwise, is_single: bool, workers: threads.Workers = lambda: 1) -> NDArray[Any]:
    rows = rows.kept_sparse() if rowwise.takes_sparse else rows
    out = rowwise.empty(rows.rows, is_single)
    if not rows.rows:  # the types of an empty table mean nothing
        return out
    read = rows.reader(rowwise.recipe)

    def work(spans: Iterator[range]) -> None:
        for span in spans:
            rowwise.apply(read(span), out[span.start : span.stop])

    threads.share_out(work, rows.rows, max(rows.row_values(rowwise.recipe), len(rowwise.names)), workers)
    return out


class InMemory(RowSource):
    def __init__(self, rows: Held, config: Settings | None) -> None:
        self.held, self.config = rows, config
        self.has_names, self.width, self.rows = rows.has_names, rows.width, rows.rows
        if isinstance(rows.kept_sparse(), Sparse):
            self.density = min(max(rows.data.nnz, 1) / max(rows.rows * rows.width, 1), 0.999)

    @property
    def catalog(self) -> Catalog:
        return self.held.catalog

    def fold(self, fold: Fold) -> Any:
        weights, width = checked_weights(fold.weights, self.held.rows), fold.recipe.width

        def work(spans: Iterator[range]) -> Any:
            return fold.work(_prepared(self.held, fold.recipe, fold.also, weights, spans), block_rows(width))

        results = threads.share_out(work, self.held.rows, width, self._workers)
        return results[0] if len(results) == 1 else fold.combine(results)

    def is_single(self, recipe: Recipe) -> bool:
        return self.held.is_single(recipe)

    def passes(self, recipe: Recipe, weights: Any) -> AbstractContextManager[Passes]:
        runner, rows = local_runner(self.config), self.held.rows
        cores = runner.workers or machine.cores()
        step = max(PART_VALUES // self.held.kept_sparse().row_values(recipe), PRODUCT_ROWS)
        parts = max(min(cores * math.ceil(rows / step / cores), rows // PRODUCT_ROWS), 1)  # as many for each core
        read = partial(read_again, self.held, recipe, checked_weights(weights, rows))
        items = [Part(index, span, len(span)) for index, span in enumerate(even_runs(rows, parts))]
        summary_tasks = max(min(cores, rows // (4 * recipe.width)), 1)
        return nullcontext(Passes.of_rows(runner, read, items, summary_tasks, recipe))

    def map(self, rowwise: Rowwise) -> Any:
        values = mapped(self.held, rowwise, self.is_single(rowwise.recipe), self._workers)
        return rowwise.contained(values, self.held.data.index if isinstance(self.held, Frame) else None)

    def _workers(self) -> int | None:
        return load_config(self.config).workers if self.config else None
