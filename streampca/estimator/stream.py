"""Arrow batches, which can be read once."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.core import grouping
from streampca.data.catalog import Catalog
from streampca.data.frames import Table
from streampca.data.recipe import Recipe
from streampca.data.scores import is_single
from streampca.engine.shape import BLOCK_BYTES, block_rows
from streampca.errors import DataError
from streampca.estimator.memory import blocks_of, mapped
from streampca.estimator.source import Fold, RowSource, Rowwise

JOINED_BYTES, JOINED_BATCHES = 3 * BLOCK_BYTES, 1024


class Stream(RowSource):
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
        blocks = (blocks_of(table, fold, fold.weights) for table in self._tables())
        return fold.work(chain.from_iterable(blocks), block_rows(fold.recipe.width))

    def is_single(self, recipe: Recipe) -> bool:
        return is_single(self.catalog, recipe)

    def passes(self, recipe: Recipe, weights: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def map(self, rowwise: Rowwise) -> Any:
        parts = [mapped(table, rowwise, self.is_single(rowwise.recipe)) for table in self._tables()]
        return rowwise.contained(np.concatenate(parts))

    def _tables(self) -> Iterator[Table]:
        """Small batches are joined, since each table has its columns checked."""
        batches, first = chain([self.first], self.batches), 0
        for run in grouping.runs(batches, pa.RecordBatch.get_total_buffer_size, JOINED_BYTES, JOINED_BATCHES):
            table = Table(pa.Table.from_batches(run), first=first)
            yield table
            first += table.rows
