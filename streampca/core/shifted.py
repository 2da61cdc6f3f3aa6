"""A block made ready for repeated products, dense or sparse. Its rows are centred only implicitly."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.blocks import Block
from streampca.core.factors import Array
from streampca.core.moments import Moments
from streampca.core.summary import Summary

Places = tuple[NDArray[np.intp], NDArray[np.intp]]


@dataclass(frozen=True, eq=False)
class Shifted:
    values: Any  # the rows less `shift`: an array or a CSR matrix
    shift: Array  # near enough to the mean that nothing cancels
    weights: Array | None
    gaps: Places | None  # the rows and columns of missing values

    @classmethod
    def of(cls, block: Block, single: bool) -> tuple["Shifted | None", Moments]:
        """With `single`, it is kept and multiplied in float32. None if no row has any weight."""
        values, weights = block.values, block.weights
        if weights is not None and not weights.all():
            values, weights = values[weights > 0], weights[weights > 0]
        if not values.shape[0]:
            return None, replace(Moments.empty(values.shape[1], block.tally), rows=len(block))
        each = np.ones(values.shape[0]) if weights is None else weights
        shifting = _shift_sparse if block.is_sparse else _shift_dense
        with np.errstate(over="ignore", invalid="ignore"):  # the solve refuses what overflowed
            shifted, shift, gaps, sums, squares = shifting(values, weights, np.float32 if single else np.float64)
            observed = np.full(len(shift), each.sum())
            if gaps:
                is_empty = np.bincount(gaps[1], minlength=len(shift)) == len(each)
                observed = np.where(is_empty, 0, observed - np.bincount(gaps[1], each[gaps[0]], len(shift)))
            residual = sums / np.where(observed > 0, observed, 1)
            scatter = np.maximum(squares - sums * residual, 0)
        counts = len(block), float(each.sum()), float(each @ each)
        moments = Moments(shift, residual, scatter, observed, *counts, block.tally, single)
        return cls(shifted, shift, weights, gaps), moments

    def __sizeof__(self) -> int:
        arrays = [self.values] if isinstance(self.values, np.ndarray) else [self.values.data, self.values.indices]
        return sum(array.nbytes for array in [*arrays, self.shift, *(self.gaps or ())])

    def times(self, vectors: Array, columns: NDArray[Any], mean: Moments) -> tuple[NDArray[Any], Array, Array]:
        """The scatter about `mean` times the vectors, as A + b ⊗ c. `columns` is `vectors.T` in this block's type."""
        offset = (self.shift - mean.shift) - mean.residual
        if self.gaps:
            self.values[self.gaps] = -offset[self.gaps[1]]
        along = self.values @ columns + vectors @ offset
        if self.weights is not None:
            along *= self.weights[:, None]
        return along.astype(columns.dtype, copy=False).T @ self.values, along.sum(axis=0), offset


class Product:
    """Adds up the scatter of blocks times some vectors."""

    def __init__(self, vectors: Array, mean: Moments, single: bool) -> None:
        self.vectors, self.mean, self.total = vectors, mean, np.zeros(vectors.shape)
        self.columns = np.ascontiguousarray(vectors.T, np.float32 if single else np.float64)
        self.outer: list[tuple[Array, Array]] = []

    def add(self, block: Shifted | Summary) -> None:
        if isinstance(block, Summary):
            self.total += block.times(self.vectors, self.mean)
            return
        product, *outer = block.times(self.vectors, self.columns, self.mean)
        self.total += product
        self.outer.append((outer[0], outer[1]))
        if len(self.outer) == len(self.vectors):
            self.result()

    def result(self) -> Array:
        if self.outer:
            lefts, rights = map(np.array, zip(*self.outer, strict=True))
            self.total += lefts.T @ rights
            self.outer = []
        return self.total


def _shift_dense(values: Any, weights: Array | None, type: Any) -> tuple[Any, Array, Places | None, Array, Array]:
    """About a real row: a constant column then becomes exactly 0, and whole numbers stay whole."""
    shift, gaps = values[0].astype(type), None
    shifted = np.subtract(values, shift, dtype=type)
    sums, squares = _sums(shifted, weights)
    if np.isnan(sums).any() and (missing := np.isnan(values)).any():
        rows, columns = np.nonzero(missing)
        shift = np.nan_to_num(values[missing.argmin(axis=0), np.arange(len(shift))]).astype(type)
        np.subtract(values, shift, out=shifted, dtype=type)
        shifted[rows, columns], gaps = 0, (rows, columns)
        sums, squares = _sums(shifted, weights)
    weight = len(values) if weights is None else weights.sum()
    if len(far := np.flatnonzero(sums**2 > 0.98 * weight * squares)):  # that row was an outlier here
        shift[far] += sums[far] / weight
        shifted[:, far] = np.nan_to_num(np.subtract(values[:, far], shift[far], dtype=type))
        sums[far], squares[far] = _sums(shifted[:, far], weights)
    return shifted, shift.astype(np.float64), gaps, sums, squares


def _sums(shifted: NDArray[Any], weights: Array | None) -> tuple[Array, Array]:
    """In float64, a slice at a time so that it stays in the cache."""
    sums, squares = np.zeros((2, shifted.shape[1]))
    each, step = np.ones(len(shifted)) if weights is None else weights, max(1, 65_536 // len(shifted))
    for start in range(0, shifted.shape[1], step):
        part, columns = shifted[:, start : start + step].astype(np.float64), slice(start, start + step)
        sums[columns] = each @ part
        squares[columns] = each @ np.square(part, out=part)
    return sums, squares


def _shift_sparse(values: Any, weights: Array | None, type: Any) -> tuple[Any, Array, Places | None, Array, Array]:
    """A column that is half zeros has a mean within its spread. Only fuller ones are shifted, and so made dense."""
    from scipy.sparse import csr_array

    length, width = values.shape
    each, shifted = np.ones(length) if weights is None else weights, csr_array(values, dtype=type)

    def column_sums(data: NDArray[Any]) -> Array:
        return each @ csr_array((data, shifted.indices, shifted.indptr), values.shape)

    shift, gaps = np.zeros(width), None
    if len(full := np.flatnonzero(column_sums(np.ones(shifted.nnz)) > each.sum() / 2)):
        shift[full] = _shift_dense(shifted[:, full].toarray(), weights, type)[1]
        entries = np.tile(shift[full].astype(type), length), np.tile(full, length), len(full) * np.arange(length + 1)
        shifted = shifted - csr_array(entries, values.shape)
    data = shifted.data.astype(np.float64, copy=False)
    if len(places := np.flatnonzero(np.isnan(data))):
        shifted, data = shifted.copy(), np.nan_to_num(data)
        gaps = np.searchsorted(shifted.indptr, places, "right") - 1, shifted.indices[places]
    return shifted, shift, gaps, column_sums(data), column_sums(data * data)
