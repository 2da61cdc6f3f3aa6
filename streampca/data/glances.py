"""A column's values in small blocks, for the few questions about it that a footer cannot answer."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import dropwhile, islice

import pyarrow as pa

from streampca.data import reader
from streampca.data.footers import Footer
from streampca.data.listing import File
from streampca.data.types import Kind
from streampca.fs.storage import Storage

GLANCE_ROWS, GLANCE_LIST_ROWS = 1024, 64
GLANCE_BYTES = 16 * 2**20
LISTS_AT_ONCE = 32


class Glances:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._lists: dict[tuple[File, str], pa.Array] = {}

    def at(self, footer: Footer, name: str) -> Iterator[pa.Array]:
        """The whole column, but read only as far as it is asked for."""
        if not footer.rows or name in footer.schema.repeated:  # that is refused later, unless it is left out
            return
        is_list = footer.schema.columns[name].kind is Kind.VECTOR
        if is_list:
            yield self._first_block_of_list(footer, name)
        with closing(self._read(footer, [name], GLANCE_LIST_ROWS if is_list else GLANCE_ROWS)) as blocks:
            for block in islice(blocks, 1 if is_list else 0, None):
                yield block.column(name)

    def _first_block_of_list(self, footer: Footer, name: str) -> pa.Array:
        """Every list is looked at in turn, so the next few come with it: opening a wide file is dear."""
        if (footer.file, name) not in self._lists:
            columns = dropwhile(lambda each: each[0] != name, footer.schema.columns.items())
            lists = (each for each, column in columns if column.kind is Kind.VECTOR)
            names = [each for each in islice(lists, LISTS_AT_ONCE) if each not in footer.schema.repeated]
            with closing(self._read(footer, names, GLANCE_LIST_ROWS)) as blocks:
                block = next(blocks)
            self._lists = {(footer.file, each): block.column(each) for each in names}
        return self._lists[footer.file, name]

    def _read(self, footer: Footer, names: list[str], most_rows: int) -> Generator[reader.Rows, None, None]:
        rows = min(most_rows, 2 + GLANCE_BYTES * footer.rows // (sum(footer.group_bytes) + 1))
        return reader.read(reader.Piece.whole(footer), names, reader.Reading(self.storage, rows))
