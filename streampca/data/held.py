"""Rows that are already in memory. They are chosen and prepared by the same rules as the rows of a file."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.core.summary.blocks import DENSE_VALUES, Block
from streampca.data import types
from streampca.data.catalog import Catalog
from streampca.data.footers import Footer
from streampca.data.listing import File
from streampca.data.prepare import Preparation, Prepared
from streampca.data.reader import Rows
from streampca.data.recipe import Recipe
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
        return is_single_dtype(self.data.dtype)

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

        footer = footer_of(self.name, self.rows)
        dtype = np.float32 if self.is_single(recipe) else np.float64

        def read(span: range) -> Prepared:
            values, numbers = csr_array(self.data[span.start : span.stop], dtype=dtype), self._numbers(span)
            values.sum_duplicates()  # a slice is a copy
            not_finite = np.flatnonzero(~np.isfinite(values.data))
            odd = np.unique(np.searchsorted(values.indptr, not_finite, "right") - 1)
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


class _Ready(Preparation):
    """For rows that are a matrix of the features already."""

    def __init__(self, rows: Rows, recipe: Recipe, values: NDArray[Any]) -> None:
        super().__init__(rows, recipe)
        self.values = values

    def _features(self) -> NDArray[Any]:
        return self.values


def is_single_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" and dtype.itemsize <= 4
