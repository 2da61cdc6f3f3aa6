"""Products of a scatter matrix with vectors, computed block by block without forming the matrix.

Each block is stored less a shift near its own mean. The rest of the centring is a rank-one correction to each product,
so sparse blocks stay sparse.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from streampca.core.factors import Array
from streampca.core.summary.blocks import Block
from streampca.core.summary.moments import Moments
from streampca.core.summary.summary import Summary

GapIndices = tuple[NDArray[np.intp], NDArray[np.intp]]  # the row and the column of each missing value


@dataclass(frozen=True, eq=False)
class Shifted:
    """A dense or sparse block, prepared for repeated products."""

    values: Any  # (n, d), the rows less `shift`: an array or a CSR matrix
    shift: Array  # (d,), near enough to the mean that nothing cancels
    weights: Array | None
    gaps: GapIndices | None  # each product overwrites these entries with the mean

    @classmethod
    def of(cls, block: Block, single: bool) -> tuple[Shifted | None, Moments]:
        """Returns the prepared block, or None if no row has any weight, and its moments.

        With `single`, it is stored and multiplied in float32.
        """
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

    def times(self, vectors: Array, columns: NDArray[Any], mean: Moments) -> tuple[NDArray[Any], Array, Array, Array]:
        """Multiplies `vectors` (b, d) by this block's scatter G about `mean`, which also imputes its gaps.

        `columns` is `vectors.T` in the block's dtype. Returns A (b, d), u (b,) and w (d,), where the product is A +
        u·wᵀ, and then vᵀGv for each vector, (b,).
        """
        offset = (self.shift - mean.shift) - mean.residual
        if self.gaps:
            self.values[self.gaps] = -offset[self.gaps[1]]
        is_double = isinstance(self.values, np.ndarray) and columns.dtype == np.float64
        scores = (vectors @ self.values.T).T if is_double else self.values @ columns  # the quicker order for each
        scores = scores + (origin := vectors @ offset)
        if columns.dtype == np.float32 and len(dominant := _dominant_rows(scores, self.weights)):
            scores[dominant] = self.values[dominant] @ vectors.T + origin
        weighted = scores if self.weights is None else scores * self.weights[:, None]
        product = weighted.astype(columns.dtype, copy=False).T @ self.values
        return product, weighted.sum(axis=0), offset, np.einsum("ij,ij->j", weighted, scores)


class Product:
    """Accumulates `vectors` (b, d) times the scatter of blocks about `mean`."""

    def __init__(self, vectors: Array, mean: Moments, single: bool) -> None:
        self.vectors, self.mean, self.single = vectors, mean, single
        self.columns = np.ascontiguousarray(vectors.T, np.float32 if single else np.float64)
        self.total, self.squares = np.zeros(vectors.shape), np.zeros(len(vectors))
        self.outer: list[tuple[Array, Array]] = []

    def add(self, block: Shifted | Summary) -> None:
        if isinstance(block, Summary):
            product = block.times(self.vectors, self.mean)
            squares = np.einsum("ij,ij->i", self.vectors, product)
        else:
            product, left, right, squares = block.times(self.vectors, self.columns, self.mean)
            self.outer.append((left, right))
        self.total += product
        self.squares += squares
        if len(self.outer) == len(self.vectors):
            self._add_outer()

    def result(self) -> Array:
        """The (b, d) product.

        Float32 sums of repeated values round in one direction, which rescales a product without raising its residual.
        Each row is therefore rescaled to agree with vᵀGv, which was summed in float64.
        """
        self._add_outer()
        if self.single:
            found = np.einsum("ij,ij->i", self.vectors, self.total)
            self.total *= np.divide(self.squares, found, out=np.ones_like(found), where=found > 0)[:, None]
        return self.total

    def _add_outer(self) -> None:
        """Applies the pending rank-one corrections as one matrix product."""
        if self.outer:
            lefts, rights = map(np.array, zip(*self.outer, strict=True))
            self.total += lefts.T @ rights
            self.outer = []


def _dominant_rows(scores: Array, weights: Array | None) -> NDArray[np.intp]:
    """The rows that hold so much of the scatter along some vector that their float32 errors would not average out."""
    squares = scores * scores if weights is None else scores * scores * weights[:, None]
    most = squares.sum(axis=0) * min(0.1 + 10 / len(scores), 0.5)
    return np.unique(np.flatnonzero(squares > most) // len(most))


def _shift_dense(values: Any, weights: Array | None, dtype: Any) -> tuple[Any, Array, GapIndices | None, Array, Array]:
    """Returns the shifted values, the shift, the gaps, and the shifted columns' weighted sums and sums of squares.

    The shift is an observed value where possible, so a constant column becomes exactly 0 and integers stay exact.
    """
    each = np.ones(len(values)) if weights is None else weights
    shift, gaps, observed = values[0].astype(dtype), None, np.full(values.shape[1], each.sum())
    sums, squares = _sums(values, shift, each, has_gaps=False)
    if np.isnan(sums).any() and (missing := np.isnan(values)).any():
        rows, columns = np.nonzero(missing)
        shift = np.nan_to_num(values[missing.argmin(axis=0), np.arange(len(shift))]).astype(dtype)
        gaps, observed = (rows, columns), np.einsum("i,ij->j", each, ~missing)
        sums, squares = _sums(values, shift, each, has_gaps=True)
    # Where the first value lies many standard deviations from the mean, shift by the mean instead.
    if len(far := np.flatnonzero(np.abs(sums) > 0.99 * np.sqrt(observed) * np.sqrt(squares))):
        shift[far] += sums[far] / observed[far]
        sums[far], squares[far] = _sums(values[:, far], shift[far], each, bool(gaps))
    return np.subtract(values, shift, dtype=dtype), shift.astype(np.float64), gaps, sums, squares


def _sums(values: NDArray[Any], shift: NDArray[Any], weights: Array, has_gaps: bool) -> tuple[Array, Array]:
    """The (d,) weighted sums of values − shift and of their squares, in float64, in slices that fit the cache."""
    sums, squares = np.zeros((2, len(shift)))
    step = max(1, 65_536 // len(values))
    for start in range(0, len(shift), step):
        columns = slice(start, start + step)
        part = values[:, columns].astype(np.float64)
        part -= shift[columns].astype(np.float64)
        if has_gaps:
            part[np.isnan(part)] = 0
        sums[columns] = weights @ part
        squares[columns] = weights @ np.square(part, out=part)
    return sums, squares


def _shift_sparse(values: Any, weights: Array | None, dtype: Any) -> tuple[Any, Array, GapIndices | None, Array, Array]:
    """Like `_shift_dense`, for a CSR matrix.

    A column that is at least half zeros has a mean within one standard deviation of 0, and needs no shift. Only fuller
    columns are shifted, which makes them dense.
    """
    length, width = values.shape
    each, shifted = np.ones(length) if weights is None else weights, csr_array(values, dtype=dtype)

    def column_sums(data: NDArray[Any]) -> Array:
        return each @ csr_array((data, shifted.indices, shifted.indptr), values.shape)

    shift, gaps = np.zeros(width), None
    if len(full := np.flatnonzero(column_sums(np.ones(shifted.nnz)) > each.sum() / 2)):
        shift[full] = _shift_dense(shifted[:, full].toarray(), weights, dtype)[1]
        entries = np.tile(shift[full], length), np.tile(full, length), len(full) * np.arange(length + 1)
        shifted = shifted - csr_array(entries, values.shape)
    data = shifted.data.astype(np.float64, copy=False)
    if len(positions := np.flatnonzero(np.isnan(data))):
        shifted, data = shifted.copy(), np.nan_to_num(data)
        gaps = np.searchsorted(shifted.indptr, positions, "right") - 1, shifted.indices[positions]
    return shifted.astype(dtype, copy=False), shift, gaps, column_sums(data), column_sums(data * data)
