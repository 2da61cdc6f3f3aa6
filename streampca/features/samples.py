"""A column's first values, for the few questions about it that a schema cannot answer."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import dropwhile, islice

import numpy as np
import pyarrow as pa

from streampca.core.factors import Array
from streampca.fs.storage import Storage
from streampca.sources.part import Part, Query, Reading, Rows
from streampca.sources.types import Kind, to_matrix

BLOCK_ROWS, LIST_BLOCK_ROWS = 1024, 64
BLOCK_BYTES = 16 * 2**20
NUMBER_ROWS = 256
LISTS_AT_ONCE = 32


class Samples:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._lists: dict[tuple[Part, str], pa.Array] = {}

    def of(self, part: Part, name: str) -> Iterator[pa.Array]:
        """The whole column in small blocks, but read only as far as it is asked for."""
        if not part.rows or name in part.schema.repeated:  # that is refused later, unless it is left out
            return
        is_list = part.schema.columns[name].kind is Kind.VECTOR
        if is_list:
            yield self._first_block_of_list(part, name)
        with closing(self._read(part, [name], LIST_BLOCK_ROWS if is_list else BLOCK_ROWS)) as blocks:
            for block in islice(blocks, 1 if is_list else 0, None):
                yield block.column(name)

    def numbers(self, part: Part, names: Sequence[str]) -> Array:
        """The first values of these numeric columns, as rows × names."""
        rows, query = min(NUMBER_ROWS, 2 + BLOCK_BYTES // (8 * len(names))), Query(tuple(names), is_plain=True)
        with closing(part.read(part.whole(), query, Reading(self.storage, rows, first_only=True))) as blocks:
            if (block := next(blocks, None)) is None:
                return np.empty((0, len(names)))
        return np.asarray(to_matrix(block.select(query.columns)) if block.matrix is None else block.matrix, np.float64)

    def _first_block_of_list(self, part: Part, name: str) -> pa.Array:
        """Every list is looked at in turn, so the next few come with it: opening a wide file is dear."""
        if (part, name) not in self._lists:
            columns = dropwhile(lambda each: each[0] != name, part.schema.columns.items())
            lists = (each for each, column in columns if column.kind is Kind.VECTOR)
            names = [each for each in islice(lists, LISTS_AT_ONCE) if each not in part.schema.repeated]
            with closing(self._read(part, names, LIST_BLOCK_ROWS)) as blocks:
                block = next(blocks)
            self._lists = {(part, each): block.column(each) for each in names}
        return self._lists[part, name]

    def _read(self, part: Part, names: list[str], most_rows: int) -> Generator[Rows]:
        rows = min(most_rows, 2 + BLOCK_BYTES // (part.row_bytes() + 1))
        return part.read(part.whole(), Query(tuple(names)), Reading(self.storage, rows))
