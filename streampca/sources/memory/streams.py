"""An Arrow batch reader, which can be read once."""

from collections.abc import Generator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.core.grouping import runs
from streampca.errors import DataError
from streampca.sources.memory.arrays import WHOLE
from streampca.sources.memory.tables import ArrowTable
from streampca.sources.part import GUESSED_ROWS, Part, Piece, Query, Reading, Rows

JOINED_BYTES, JOINED_BATCHES = 12 * 2**20, 1024  # small batches are joined, since each table has its columns checked


class BatchStream(Part):
    name, sections, is_counted, is_repeatable = WHOLE, (GUESSED_ROWS,), False, False

    def __init__(self, reader: pa.RecordBatchReader, weights: Any = None) -> None:
        if np.ndim(weights):
            raise DataError("For a batch reader, `sample_weight` must be the name of a column.")
        batches = (batch for batch in reader if len(batch))
        if (first := next(batches, None)) is None:
            raise DataError(
                "The batch reader gave no rows. A reader can be read only once: if it has been, make another."
            )
        self.batches, self.weights, self.first = chain([first], batches), weights, ArrowTable(pa.table(first))
        self.schema = self.first.schema

    @property
    def example(self) -> Part:
        return self.first

    @property
    def first_rows(self) -> Part:
        return self.first

    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        first = 0
        for run in runs(self.batches, pa.RecordBatch.get_total_buffer_size, JOINED_BYTES, JOINED_BATCHES):
            table = ArrowTable(pa.Table.from_batches(run), weights=self.weights, first=first)
            yield from table.read(table.whole(), query, how)
            first += table.rows
