"""Accumulators for the scatter matrices of blocks, each about its own mean.

The faster is a float64 Gram matrix, and the more accurate is preconditioned CholeskyQR. `single` has a third.

A block arrives as `shifted` (n, d), its rows less an estimate of their mean, and `residual` (d,), which is √n times the
mean of `shifted`. Its scatter is then shiftedᵀ·shifted − residual·residualᵀ.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, stacked, unit_diagonal
from streampca.core.precision import GRAM_ERROR, TOLERANCE
from streampca.core.summary.preconditioner import NULL_ROUNDINGS, Preconditioner, rounding_floor

MIN_ASPECT_RATIO = 1.3  # rows per column; a preconditioner from a shorter block does not suit other rows
MAX_REFINEMENTS = 3  # of a preconditioner; at about six digits each, they cover float64's sixteen
GROWTH_MARGIN = 16.0  # the diagonal of a sum may grow by this factor before the next check, so that checks are rare
TYPICAL_MIN_EIGENVALUE = 0.05  # of a preconditioned sum with a unit diagonal; it caps the margin worth trying
MIN_CHOLESKY_WORK = 1_000_000  # n × d², below which Householder QR is as quick


class GramAccumulator:
    """Sums the blocks' Gram matrices in float64."""

    def __init__(self) -> None:
        self.sum: Array | None = None

    def try_add(self, shifted: Array, residual: Array) -> bool:
        """Adds a block's scatter. A subclass may return False, which leaves the block to the caller."""
        self.add(_centred_gram(shifted, residual))
        return True

    def flush(self) -> Array | None:
        """Returns the (d, d) sum and starts a new one. None if nothing was added."""
        total, self.sum = self.sum, None
        return total

    def add(self, gram: NDArray[np.floating]) -> None:
        if self.sum is None:
            self.sum = gram.astype(np.float64, copy=False)
        else:
            self.sum += gram


class CholeskyQRAccumulator(GramAccumulator):
    """Computes the R of a QR at the speed of matrix products, as the Cholesky factor of a Gram matrix.

    That is as accurate as Householder QR while the columns, scaled to unit norm, are well-conditioned. Ill-conditioned
    blocks are first multiplied by a preconditioner. The conditioning of the sum is checked, and a block that still
    fails is left to the caller.
    """

    def __init__(self, may_precondition: bool = True) -> None:
        super().__init__()
        self.may_precondition = may_precondition
        self.preconditioner: Preconditioner | None = None
        self.safe_diagonal: Array | float = -1.0  # the sum is well-conditioned while its diagonal is at most this
        self.margin = GROWTH_MARGIN
        self.factor: Array | None = None  # of the earlier sums, in the original columns
        self.failures = 0
        self.blocks_to_skip = 0

    def try_add(self, shifted: Array, residual: Array) -> bool:
        length, width = shifted.shape
        is_tall = length >= MIN_ASPECT_RATIO * width and length * width**2 >= MIN_CHOLESKY_WORK
        self.blocks_to_skip -= 1
        if self.blocks_to_skip >= 0 or (self.sum is None and not is_tall):
            return False
        if self._add_if_well_conditioned(gram := self._preconditioned_gram(shifted, residual)):
            return True
        if not is_tall:
            return False
        self._factorise_sum()
        if self.preconditioner and self.may_precondition:  # it no longer suits the rows, so start afresh
            self.preconditioner = None
            gram = self._preconditioned_gram(shifted, residual)
        with suppress(np.linalg.LinAlgError):
            for _ in range(MAX_REFINEMENTS if self.may_precondition and np.isfinite(gram).all() else 0):
                self.preconditioner, self.margin = Preconditioner.from_gram(gram, self.preconditioner), GROWTH_MARGIN
                if self._add_if_well_conditioned(gram := self._preconditioned_gram(shifted, residual)):
                    return True
        # Exponential backoff, so that data which no preconditioner suits wastes little work.
        self.failures, self.blocks_to_skip = self.failures + 1, 2**self.failures - 1
        return False

    def flush(self) -> Array | None:
        """Returns a (d, d) triangular factor of the sum and starts a new one. None if nothing was added."""
        self._factorise_sum()
        factor, self.factor = self.factor, None
        return factor

    def _preconditioned_gram(self, shifted: Array, residual: Array) -> Array:
        if not self.preconditioner:
            return _centred_gram(shifted, residual)
        rows = self.preconditioner.apply(shifted)
        # The residual of the preconditioned rows is summed afresh, unless the block was already centred.
        return _centred_gram(rows, np.full(len(rows), residual.any() / np.sqrt(len(rows))) @ rows)

    def _add_if_well_conditioned(self, gram: Array) -> bool:
        """Adds `gram` if the sum, scaled to a unit diagonal, has no eigenvalue too small for the tolerance.

        Adding rows never lowers an eigenvalue. So a check that passes with a margin stays valid until the diagonal has
        grown by that margin.
        """
        squares = self._floored(np.diag(gram) + (0 if self.sum is None else np.diag(self.sum)), NULL_ROUNDINGS)
        if not (squares <= self.safe_diagonal).all():
            total = gram if self.sum is None else gram + self.sum
            least = GRAM_ERROR * len(gram) / TOLERANCE
            self.margin = max(min(self.margin, TYPICAL_MIN_EIGENVALUE / least), 1)
            if not _eigenvalues_exceed(total, squares, least * self.margin):
                if self.margin == 1 or not _eigenvalues_exceed(total, squares, least):
                    return False
                self.margin = 1
            self.safe_diagonal = self.margin * squares
        self.add(gram)
        return True

    def _floored(self, squares: Array, roundings: float) -> Array:
        """Raises the squared norms of null columns, which hold only rounding errors that may be correlated."""
        if not self.preconditioner or not self.preconditioner.is_null.any():
            return squares
        floor = rounding_floor(squares[self.preconditioner.scales > 0], roundings)
        return squares + self.preconditioner.is_null * floor

    def _factorise_sum(self) -> None:
        """Moves the Gram sum into `factor`, in the original columns, so that the preconditioner may change."""
        self.safe_diagonal = -1.0
        if (gram := super().flush()) is None:
            return
        squares = self._floored(np.diag(gram), 0.5) * (np.diag(gram) > 0)
        unit = unit_diagonal(gram, squares)
        np.fill_diagonal(unit, 1)
        factor = np.linalg.cholesky(unit).T * np.sqrt(np.maximum(squares, 0))
        factor = self.preconditioner.restore(factor) if self.preconditioner else factor
        self.factor = factor if self.factor is None else stacked([self.factor, factor])


def _eigenvalues_exceed(gram: Array, squares: Array, least: float) -> bool:
    """Whether all eigenvalues exceed `least`, once the diagonal is replaced by `squares` and scaled to 1.

    They do exactly if the matrix less `least` × I has a Cholesky factor.
    """
    unit = unit_diagonal(gram, squares)
    np.fill_diagonal(unit, 1 - least)
    try:
        return bool(np.isfinite(np.diag(np.linalg.cholesky(unit)) + squares).all())
    except np.linalg.LinAlgError:
        return False


def cross_product(rows: NDArray[Any]) -> NDArray[Any]:
    """Returns rowsᵀ·rows, (d, d), in the rows' own precision.

    NumPy computes one triangle and mirrors it column by column. That is slow when the stride is a multiple of 1 kB, so
    such an output is padded.
    """
    width = rows.shape[1]
    padded = np.empty((width, width + 16 * (width * rows.itemsize % 1024 == 0)), rows.dtype)
    return np.matmul(rows.T, rows, out=padded[:, :width])


def _centred_gram(shifted: Array, residual: Array) -> Array:
    """The (d, d) scatter matrix of one block."""
    gram = cross_product(shifted)
    if (2 * residual**2 > np.diag(gram)).any():  # the shift was far from the mean, so the correction would cancel
        return cross_product(shifted - residual / np.sqrt(len(shifted)))
    step = max(1, 65_536 // len(gram))  # rows of the rank-one update at a time, to keep its temporary small
    for start in range(0, len(gram) * residual.any(), step):
        gram[start : start + step] -= np.outer(residual[start : start + step], residual)
    return gram
