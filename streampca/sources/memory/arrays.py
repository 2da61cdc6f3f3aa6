"""Rows in this process's memory, and the simplest kind of them: a NumPy array or a sparse matrix."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from streampca.core.grouping import even_runs
from streampca.errors import DataError
from streampca.sources.part import NO_COLUMNS, Part, Piece, Query, ReadCost, Reading, Rows
from streampca.sources.schema import Schema

WHOLE = "the input"  # what messages call rows that have no file
NO_SCHEMA = Schema(NO_COLUMNS.schema)


class InMemory(Part):
    """Any run of its rows can be read, by several threads at once. Only a block is ever converted."""

    def __init__(self, data: Any, name: str = WHOLE, weights: Any = None) -> None:
        self.data, self.name, self.sections = data, name, (data.shape[0],)
        self.weights = None if weights is None else _checked(weights, data.shape[0])

    @classmethod
    def cost(cls, parts: Sequence[Self], query: Query) -> ReadCost:
        return ReadCost(resident=sum(part.nbytes for part in parts))

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def split(self, least: int) -> list[Piece]:
        return [Piece(self, range(1), run) for run in even_runs(self.rows, max(self.rows // least, 1))]

    def _spans(self, piece: Piece, block_rows: int) -> Iterator[tuple[range, NDArray[np.float64] | None]]:
        """The rows of each block, and their weights."""
        for start in range(0, piece.rows, block_rows):
            span = piece.numbers[start : start + block_rows]
            yield span, None if self.weights is None else self.weights[span.start : span.stop]


class DenseArray(InMemory):
    schema = NO_SCHEMA

    def __init__(self, data: Any, name: str = WHOLE, weights: Any = None) -> None:
        super().__init__(data, name, weights)
        self.width = data.shape[1]

    def is_single(self, columns: tuple[str, ...]) -> bool:
        return is_single_dtype(self.data.dtype)

    def may_round(self, columns: tuple[str, ...]) -> bool:
        return self.data.dtype.kind in "iu" and self.data.dtype.itemsize == 8

    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        for span, weights in self._spans(piece, how.block_rows):
            yield Rows(self, span, NO_COLUMNS, self._floats(self.data[span.start : span.stop]), weights)

    def _floats(self, block: Any) -> Any:
        if isinstance(block, np.ma.MaskedArray):
            return np.ma.filled(block.astype(np.float64), np.nan)
        values = np.asarray(block)
        return values if values.dtype in (np.float64, np.float32) else values.astype(np.float64)


class SparseArray(DenseArray):
    """A CSR matrix, whose blocks stay sparse."""

    def __init__(self, data: Any, name: str = WHOLE, weights: Any = None) -> None:
        super().__init__(data, name, weights)
        self.density = min(max(data.nnz, 1) / max(data.shape[0] * data.shape[1], 1), 0.999)

    @property
    def nbytes(self) -> int:
        return self.data.data.nbytes + self.data.indices.nbytes

    def _floats(self, block: Any) -> Any:
        values = csr_array(block, dtype=np.float32 if is_single_dtype(block.dtype) else np.float64)
        values.sum_duplicates()  # a slice is a copy, so the caller's matrix stays as it was
        return values


def is_single_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" and dtype.itemsize <= 4


def _checked(weights: Any, rows: int) -> NDArray[np.float64]:
    values = np.asarray(weights, np.float64)
    if values.ndim and values.shape != (rows,):
        raise DataError(
            f"`sample_weight` has the shape {values.shape}, and needs one weight for each of {rows:,} rows."
        )
    if not (usable := np.isfinite(values) & (values >= 0)).all():
        raise DataError(f"`sample_weight` holds {values[~usable][0]:g}. Weights must be finite and at least 0.")
    return np.broadcast_to(values, rows)
