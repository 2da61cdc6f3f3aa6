"""Rows that are already in memory. They are chosen and prepared by the same rules as the rows of a file."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.core.blocks import DENSE_VALUES, Block
from streampca.data import types
from streampca.data.catalog import PEEK_ROWS, Catalog
from streampca.data.footers import Footer
from streampca.data.listing import File
from streampca.data.prepare import Preparation, Prepared
from streampca.data.reader import Rows
from streampca.data.recipe import Recipe
from streampca.data.scores import is_single
from streampca.data.storage import Storage
from streampca.data.types import Schema

Reader = Callable[[range], Prepared]  # of some neighbouring rows; several threads may call it

WHOLE = "the input"
_NO_COLUMNS = pa.RecordBatch.from_pylist([])


def footer_of(name: str, rows: int, schema: pa.Schema = _NO_COLUMNS.schema) -> Footer:
    """As if the rows were a file. Categories are labels, as an index is: readers give partition keys so."""
    labels = (*types.pandas_index(schema)[0], *(each.name for each in schema if pa.types.is_dictionary(each.type)))
    return Footer(File(name, name, 0, "", ""), Schema(schema, labels), 0, "", (max(rows, 1),), (0,), 0, None)


class Held(ABC):
    """An array or a table. Messages call it `name`, and count its rows from `first`."""

    has_names = True

    def __init__(self, data: Any, name: str = WHOLE, first: int = 0) -> None:
        self.data, self.name, self.first = data, name, first
        self.rows, self.width = data.shape

    @abstractmethod
    def reader(self, recipe: Recipe, also: Sequence[str] = ()) -> Reader:
        """`also` names other columns that the prepared rows must have."""

    @abstractmethod
    def is_single(self, recipe: Recipe) -> bool:
        """Whether every feature is float32 or narrower."""

    @property
    def catalog(self) -> Catalog:
        raise TypeError("Only a table has a catalog of columns.")

    def kept_sparse(self) -> "Held":
        """The same rows, for a caller that takes sparse blocks."""
        return self

    def row_values(self, recipe: Recipe) -> int:
        """How many numbers a row of a block holds."""
        return recipe.width

    def _numbers(self, span: range) -> range:
        return range(self.first + span.start, self.first + span.stop)

    def _reader_of(self, features: Callable[[slice], NDArray[Any]], recipe: Recipe) -> Reader:
        footer = footer_of(self.name, self.rows)

        def read(span: range) -> Prepared:
            rows = Rows(footer, _NO_COLUMNS, self._numbers(span))
            return _Ready(rows, recipe, features(slice(span.start, span.stop))).run()

        return read


class Matrix(Held):
    """A NumPy array or a CSR matrix of the features themselves. Only a block is ever converted."""

    has_names = False

    def reader(self, recipe: Recipe, also: Sequence[str] = ()) -> Reader:
        return self._reader_of(self._dense, recipe)

    def is_single(self, recipe: Recipe) -> bool:
        return _is_single(self.data.dtype)

    def kept_sparse(self) -> Held:
        return self if isinstance(self.data, np.ndarray) else Sparse(self.data, self.name, self.first)

    def _dense(self, rows: slice) -> NDArray[Any]:
        block = self.data[rows]
        if isinstance(block, np.ma.MaskedArray):
            return np.ma.filled(block.astype(np.float64), np.nan)
        values = np.asarray(block) if isinstance(block, np.ndarray) else block.toarray()
        return values if values.dtype in (np.float64, np.float32) else values.astype(np.float64)


class Sparse(Matrix):
    """A CSR matrix whose blocks stay sparse."""

    def row_values(self, recipe: Recipe) -> int:
        return max(self.data.nnz // max(self.rows, 1), 1)

    def reader(self, recipe: Recipe, also: Sequence[str] = ()) -> Reader:
        from scipy.sparse import csr_array

        footer, dtype = footer_of(self.name, self.rows), np.float32 if self.is_single(recipe) else np.float64

        def read(span: range) -> Prepared:
            values, numbers = csr_array(self.data[span.start : span.stop], dtype=dtype), self._numbers(span)
            values.sum_duplicates()  # a slice is a copy
            odd = np.unique(np.searchsorted(values.indptr, np.flatnonzero(~np.isfinite(values.data)), "right") - 1)
            tally: Counter[str] = Counter()
            step = max(DENSE_VALUES // self.width, 1)
            for start in range(0, len(odd), step):  # only these rows are made dense, to be counted or refused
                some: Any = odd[start : start + step]
                found = _Ready(Rows(footer, _NO_COLUMNS, some + numbers.start), recipe, values[some].toarray()).run()
                tally += found.block.tally
            kept = ~np.isin(np.arange(len(span)), odd) if tally["dropped"] else None
            block = Block(values if kept is None else values[kept], tally=tally)
            return Prepared(Rows(footer, _NO_COLUMNS, numbers), block, kept, kept is None and bool(len(odd)))

        return read


class Table(Held):
    """An Arrow table."""

    @cached_property
    def catalog(self) -> Catalog:
        return _TableCatalog(footer_of(self.name, self.rows, self.data.schema), self.data)

    def reader(self, recipe: Recipe, also: Sequence[str] = ()) -> Reader:
        self.catalog.check(recipe)
        footer, columns = self.catalog.footers[0], self.catalog.footers[0].schema.columns
        wanted = (columns[name].path[0] for name in [*recipe.columns, *also] if name in columns)
        table = self.data.select(list(dict.fromkeys(wanted)))

        def read(span: range) -> Prepared:
            batches = table.slice(span.start, len(span)).combine_chunks().to_batches()
            batch = batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema)
            return Preparation(Rows(footer, batch, self._numbers(span)), recipe).run()

        return read

    def is_single(self, recipe: Recipe) -> bool:
        return is_single(self.catalog, recipe)


class Frame(Held):
    """A pandas data frame. Plain numbers stay in NumPy, which is quicker than going through Arrow."""

    def __init__(self, data: Any, name: str = WHOLE, first: int = 0) -> None:
        super().__init__(data, name, first)
        self.dtypes, labels = data.dtypes.tolist(), data.columns.tolist()
        self.names = [str(label) for label in labels]
        self.has_names = any(isinstance(label, str) for label in labels) or not all(map(_is_number, self.dtypes))

    @cached_property
    def catalog(self) -> Catalog:
        return self._table(list(range(self.width)), self._example).catalog

    def reader(self, recipe: Recipe, also: Sequence[str] = ()) -> Reader:
        if (places := self._plain_places(recipe)) is None or also:
            wanted = {each for name in [*recipe.columns, *also] for each in (name, name.partition(".")[0])}
            self.catalog.check(recipe)
            places = [place for place, name in enumerate(self.names) if name in wanted]
            return self._table(places, lambda place: _to_arrow(self.data.iloc[:, place])).reader(recipe, also)
        dtype = np.float32 if self.is_single(recipe) else np.float64
        is_every_column = places == list(range(self.width))

        def features(rows: slice) -> NDArray[Any]:
            block = self.data if rows.stop - rows.start == self.rows else self.data.iloc[rows]
            return (block if is_every_column else block.take(places, axis=1)).to_numpy(dtype)

        return self._reader_of(features, recipe)

    def is_single(self, recipe: Recipe) -> bool:
        if (places := self._plain_places(recipe)) is None:
            return is_single(self.catalog, recipe)
        return all(_is_single(self.dtypes[place]) for place in places)

    def _plain_places(self, recipe: Recipe) -> list[int] | None:
        """Where the features are, if they are NumPy numbers that need no preparing."""
        if not self.has_names:
            return list(range(self.width))
        known = {name: place for place, name in enumerate(self.names) if _is_number(self.dtypes[place])}
        is_plain = recipe.columns == recipe.names and all(source.step == "none" for source in recipe.sources)
        if not is_plain or recipe.conditions or recipe.weights or len(set(self.names)) < self.width:
            return None
        return [known[name] for name in recipe.names] if known.keys() >= set(recipe.names) else None

    def _example(self, place: int) -> pa.Array:
        """The first values of a column, as long as any other column's."""
        if _is_number(dtype := self.dtypes[place]):
            return pa.nulls(PEEK_ROWS, pa.from_numpy_dtype(dtype if dtype.itemsize <= 8 else np.float64))
        column = self.data.iloc[:, place]
        first = pa.chunked_array(_to_arrow((column.dropna() if dtype == "O" else column).iloc[:PEEK_ROWS]))
        return pa.chunked_array([*first.chunks, pa.nulls(PEEK_ROWS - len(first), first.type)])

    def _table(self, places: list[int], column: Callable[[int], pa.Array]) -> Table:
        arrays, names = [column(place) for place in places], [self.names[place] for place in places]
        if not arrays:  # Arrow would forget how many rows there are
            arrays, names = [pa.nulls(self.rows)], [""]
        return Table(pa.Table.from_arrays(arrays, names), self.name, self.first)


class _Ready(Preparation):
    """For rows that are a matrix of the features already."""

    def __init__(self, rows: Rows, recipe: Recipe, values: NDArray[Any]) -> None:
        super().__init__(rows, recipe)
        self.values = values

    def _features(self) -> NDArray[Any]:
        return self.values


class _TableCatalog(Catalog):
    def __init__(self, footer: Footer, table: pa.Table) -> None:
        self.table = table
        super().__init__([footer], Storage())

    def _peek(self, footer: Footer, name: str) -> Iterator[pa.Array]:
        for batch in self.table.select([footer.schema.columns[name].path[0]]).to_reader(PEEK_ROWS):
            yield Rows(footer, batch, range(len(batch))).column(name)


def _to_arrow(column: Any) -> pa.Array:
    try:
        return pa.array(column.sparse.to_dense() if hasattr(column, "sparse") else column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of mixed types can only be labels
        return pa.array(column.astype(str), from_pandas=True)


def _is_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _is_single(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" and dtype.itemsize <= 4
