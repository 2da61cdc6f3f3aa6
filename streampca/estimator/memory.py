"""Arrays and tables in this process, and streams of Arrow batches."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils import check_array

from streampca.core.factors import Array
from streampca.data.catalog import Catalog
from streampca.data.frames import WHOLE, Frame, Held, Matrix, Table
from streampca.data.prepare import Prepared
from streampca.engine import threads
from streampca.errors import DataError
from streampca.estimator.running import Settings
from streampca.estimator.source import Fold, RowSource, Rowwise
from streampca.pipeline.loading import load_config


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


def blocks_of(
    rows: Held, fold: Fold, weights: Array | None, spans: Iterable[range] | None = None
) -> Iterator[Prepared]:
    if rows.rows:  # the types of an empty table mean nothing
        read = rows.reader(fold.recipe, fold.also)
        for span in spans or threads.spans(range(rows.rows), fold.recipe.width):
            yield read(span) if weights is None else _weighed(read(span), weights[span.start : span.stop])


def _weighed(prepared: Prepared, weights: Array) -> Prepared:
    """A row that occurs 0 times is not a row."""
    block, weights = prepared.block, weights if prepared.kept is None else weights[prepared.kept]
    weights = weights * (1 if block.weights is None else block.weights)
    occurs = slice(None) if weights.all() else weights > 0
    return replace(prepared, block=replace(block, values=block.values[occurs], weights=weights[occurs]))


def mapped(rows: Held, rowwise: Rowwise, is_single: bool, workers: threads.Workers = lambda: 1) -> NDArray[Any]:
    out, read = rowwise.empty(rows.rows, is_single), rows.reader(rowwise.recipe) if rows.rows else None

    def work(spans: Iterator[range]) -> None:
        for span in spans:
            assert read
            rowwise.apply(read(span), out[span.start : span.stop])

    threads.share_out(work, rows.rows, rowwise.recipe.width, workers)
    return out


class InMemory(RowSource):
    def __init__(self, rows: Held, config: Settings | None) -> None:
        self.held, self.config = rows, config
        self.has_names, self.width, self.rows = rows.has_names, rows.width, rows.rows

    @property
    def catalog(self) -> Catalog:
        return self.held.catalog

    def fold(self, fold: Fold) -> Any:
        weights, width = checked_weights(fold.weights, self.held.rows), fold.recipe.width

        def work(spans: Iterator[range]) -> Any:
            return fold.work(blocks_of(self.held, fold, weights, spans), threads.block_rows(width))

        results = threads.share_out(work, self.held.rows, width, self._workers)
        return results[0] if len(results) == 1 else fold.combine(results)

    def map(self, rowwise: Rowwise) -> Any:
        values = mapped(self.held, rowwise, self.held.is_single(rowwise.recipe), self._workers)
        return rowwise.contained(values, self.held.data.index if isinstance(self.held, Frame) else None)

    def _workers(self) -> int | None:
        return load_config(self.config).workers if self.config else None


class Stream(RowSource):
    """Arrow batches, which can be read once."""

    is_rereadable = False

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.batches = (batch for batch in reader if len(batch))

    @cached_property
    def first(self) -> pa.RecordBatch:
        if (batch := next(self.batches, None)) is None:
            raise DataError(
                "The batch reader gave no rows. A reader can be read only once: if it has been, make another."
            )
        return batch

    @cached_property
    def catalog(self) -> Catalog:
        return Table(pa.table(self.first)).catalog

    def fold(self, fold: Fold) -> Any:
        if np.ndim(fold.weights):
            raise DataError("For a batch reader, `sample_weight` must be the name of a column.")
        blocks = (blocks_of(table, fold, checked_weights(fold.weights, table.rows)) for table in self._tables())
        return fold.work(chain.from_iterable(blocks), threads.block_rows(fold.recipe.width))

    def map(self, rowwise: Rowwise) -> Any:
        parts = [mapped(table, rowwise, table.is_single(rowwise.recipe)) for table in self._tables()]
        return rowwise.contained(np.concatenate(parts))

    def _tables(self) -> Iterator[Table]:
        """Small batches are joined, since each table has its columns checked."""
        batches: list[pa.RecordBatch] = []
        first = size = 0
        for batch in chain([self.first], self.batches):
            batches.append(batch)
            size += batch.get_total_buffer_size()
            if size >= 32 * threads.BLOCK_VALUES or len(batches) == 1024:
                yield (table := Table(pa.Table.from_batches(batches), first=first))
                batches, first, size = [], first + table.rows, 0
        if batches:
            yield Table(pa.Table.from_batches(batches), first=first)
