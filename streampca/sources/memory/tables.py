"""Arrow tables and pandas data frames."""

from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.sources import types
from streampca.sources.memory.arrays import WHOLE, InMemory, is_single_dtype
from streampca.sources.part import NO_COLUMNS, Part, Piece, Query, Reading, Rows
from streampca.sources.schema import Schema, categories_in, declared_in

EXAMPLE_ROWS = 1024


class ArrowTable(InMemory):
    """Messages count its rows from `first`."""

    def __init__(self, data: pa.Table, name: str = WHOLE, weights: Any = None, first: int = 0) -> None:
        super().__init__(types.without_dictionary_views(data), name, weights)
        arrow, self.first = self.data.schema, first
        # Readers give partition keys as categories too.
        self.schema = Schema(arrow, declared_in(arrow, categories=categories_in(arrow))[0]._replace(counter=None))

    @property
    def nbytes(self) -> int:
        return self.data.get_total_buffer_size()

    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        columns = self.schema.columns
        wanted = {columns[name].path[0] for name in query.names if name in columns}
        table = self.data.select([place for place, name in enumerate(self.data.column_names) if name in wanted])
        for span, weights in self._spans(piece, how.block_rows):
            batches = table.slice(span.start, len(span)).combine_chunks().to_batches()
            numbers = range(self.first + span.start, self.first + span.stop)
            yield Rows(self, numbers, batches[0] if batches else NO_COLUMNS, None, weights)


class PandasFrame(InMemory):
    """Plain numbers stay in NumPy, which is quicker than going through Arrow."""

    def __init__(self, data: Any, name: str = WHOLE, weights: Any = None) -> None:
        super().__init__(data, name, weights)
        self.dtypes, labels = data.dtypes.tolist(), data.columns.tolist()
        self.names = [str(label) for label in labels]
        if labels == list(range(len(labels))) and all(map(_is_number, self.dtypes)):
            self.width = len(labels)

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return self.example.schema

    @cached_property
    def example(self) -> Part:
        places = range(len(self.names))
        return ArrowTable(self._table(places, self._first_values, EXAMPLE_ROWS), self.name)

    @property
    def nbytes(self) -> int:
        return self.rows * sum(getattr(dtype, "itemsize", 8) for dtype in self.dtypes)

    def may_round(self, columns: tuple[str, ...]) -> bool:
        return any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in self.dtypes if _is_number(dtype))

    def is_single(self, columns: tuple[str, ...]) -> bool:
        if (places := self._numeric_places(columns)) is None:
            return super().is_single(columns)
        return all(is_single_dtype(self.dtypes[place]) for place in places)

    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        places = self._numeric_places(query.columns) if self.width or (query.is_plain and not query.labels) else None
        if places is None:
            yield from self._through_arrow(piece, query, how)
            return
        dtype = np.float32 if self.is_single(query.columns) else np.float64
        is_every_column = places == list(range(len(self.names)))
        for span, weights in self._spans(piece, how.block_rows):
            block = self.data if len(span) == self.rows else self.data.iloc[span.start : span.stop]
            matrix = (block if is_every_column else block.take(places, axis=1)).to_numpy(dtype)
            yield Rows(self, span, NO_COLUMNS, matrix, weights)

    def _through_arrow(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        wanted, span = holders_of(query.names), slice(piece.numbers.start, piece.numbers.stop)
        places = [place for place, name in enumerate(self.names) if name in wanted]
        columns = self._table(places, lambda place: _to_arrow(self.data.iloc[span, place]), piece.rows)
        table = ArrowTable(columns, self.name, None if self.weights is None else self.weights[span], span.start)
        return table.read(table.whole(), query, how)

    def _numeric_places(self, columns: tuple[str, ...]) -> list[int] | None:
        """Where these columns are, if all are NumPy numbers."""
        if self.width and not set(columns) <= set(self.names):
            return list(range(self.width))
        known = {name: place for place, name in enumerate(self.names) if _is_number(self.dtypes[place])}
        is_found = known.keys() >= set(columns) and len(set(self.names)) == len(self.names)
        return [known[name] for name in columns] if is_found else None

    def _first_values(self, place: int) -> pa.Array:
        """Padded with nulls, so that every column is as long."""
        if _is_number(dtype := self.dtypes[place]):
            return pa.nulls(EXAMPLE_ROWS, pa.from_numpy_dtype(dtype if dtype.itemsize <= 8 else np.float64))
        column = self.data.iloc[:, place]
        first = pa.chunked_array(_to_arrow((column.dropna() if dtype == "O" else column).iloc[:EXAMPLE_ROWS]))
        return pa.chunked_array([*first.chunks, pa.nulls(EXAMPLE_ROWS - len(first), first.type)])

    def _table(self, places: Iterable[int], column: Callable[[int], pa.Array], rows: int) -> pa.Table:
        found = [(self.names[place], column(place)) for place in places] or [("", pa.nulls(rows))]  # to keep its length
        return pa.Table.from_arrays([array for _, array in found], [name for name, _ in found])


def holders_of(names: Iterable[str]) -> set[str]:
    """The columns that these may be, or be fields of. A struct's own name may have dots too."""
    return {holder for name in names for holder in accumulate(name.split("."), "{}.{}".format)}


def _to_arrow(column: Any) -> pa.Array:
    try:
        return pa.array(column.sparse.to_dense() if hasattr(column, "sparse") else column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # objects of mixed types can only be labels
        return pa.array(column.astype(str), from_pandas=True)


def _is_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"
