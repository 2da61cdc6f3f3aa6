"""Three ways to add up the centred products of blocks, from the fastest to the most accurate."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, stacked, unit_diagonal
from streampca.core.precision import GRAM_ERROR, TOLERANCE
from streampca.core.summary.preconditioner import NULL_ROUNDINGS, Turn, rounding

PROBE_ROWS = 1024  # a BLAS sums a few hundred rows at a time, and the rounding is in those sums
BETWEEN_SUMS = 1e-7  # and this much more in adding those up
UNBIASED = 4e-7  # the most that rounding at random leaves in a column's sum of squares
LEAST_SHAPE = 1.3  # rows per column, for a block to show axes in which other rows are well-conditioned
ROUNDS = 3  # of learning a turn
MARGIN = 16.0  # how far the diagonal of a sum may grow before it is checked again
USUAL_EIGENVALUE = 0.05  # the least of a turned sum with a unit diagonal
LEAST_WORK = 1_000_000  # rows × columns², below which a QR is as quick


class GramScatter:
    """A Gram matrix in float64."""

    noise = 0.0

    def __init__(self) -> None:
        self.sum: Array | None = None

    def absorb(self, centred: Array, residual: Array) -> bool:
        """Takes in FᵀF − rrᵀ, or declines."""
        self._add(_gram(centred, residual))
        return True

    def drain(self) -> Array | None:
        drained, self.sum = self.sum, None
        return drained

    def _add(self, gram: NDArray[np.floating]) -> None:
        if self.sum is None:
            self.sum = gram.astype(np.float64, copy=False)
        else:
            self.sum += gram


class SingleScatter(GramScatter):
    """Float32 products, summed in float64. They have no useful error bound, so some rows are multiplied both ways.

    Those are the first rows, and the whole of any block whose sums round further one way than any before.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bias = UNBIASED  # the most that `noise` allows for
        self.residuals: list[Array] = []

    def absorb_single(self, shifted: NDArray[np.float32], residual: Array) -> bool:
        """Declines if float32 has too little range for it, or if the correction would cancel."""
        gram = _cross(shifted)
        squares = np.diag(gram)
        if not ((squares < 1e35) & (2 * residual**2 <= squares)).all() or shifted[:, squares < 1e-25].any():
            return False
        if (bias := _bias(shifted, squares)) > self.bias:
            self.bias = 1.1 * bias
            self._probe(shifted, gram)
        elif not self.noise:
            self._probe(first := shifted[:PROBE_ROWS], _cross(first))
        self._add(gram)
        self.residuals.append(residual)
        return True

    def drain(self) -> Array | None:
        if (gram := super().drain()) is not None and self.residuals:
            residuals, self.residuals = np.array(self.residuals), []
            gram -= residuals.T @ residuals
        return gram

    def _probe(self, rows: NDArray[np.float32], gram: NDArray[np.float32]) -> None:
        double = rows.astype(np.float64)
        exact = _cross(double)
        self.noise = max(self.noise, BETWEEN_SUMS + _spectral_norm(unit_diagonal(gram - exact, np.diag(exact))))


class FactorScatter(GramScatter):
    """A QR factor at the speed of matrix products.

    A Gram matrix is as good as a QR where the columns are far from dependent. If they are not, a turn makes
    them so. The sum is checked, and a block is declined if neither holds.
    """

    def __init__(self, may_turn: bool = True) -> None:
        super().__init__()
        self.may_turn = may_turn
        self.turn: Turn | None = None
        self.vouched: Array | float = -1.0  # the sum stays well-conditioned while its diagonal is at most this
        self.margin = MARGIN
        self.factor: Array | None = None  # of the sums that are closed
        self.failures = self.rest = 0

    def absorb(self, centred: Array, residual: Array) -> bool:
        length, width = centred.shape
        is_long = length >= LEAST_SHAPE * width and length * width**2 >= LEAST_WORK
        self.rest -= 1
        if self.rest >= 0 or (self.sum is None and not is_long):
            return False
        if self._take(gram := self._products(centred, residual)):
            return True
        if not is_long:
            return False
        self._close()
        if self.turn and self.may_turn:  # the rows have changed, so it is learnt afresh
            self.turn = None
            gram = self._products(centred, residual)
        with suppress(np.linalg.LinAlgError):
            for _ in range(ROUNDS if self.may_turn and np.isfinite(gram).all() else 0):
                self.turn, self.margin = Turn.learn(gram, self.turn), MARGIN
                if self._take(gram := self._products(centred, residual)):
                    return True
        self.failures, self.rest = self.failures + 1, 2**self.failures - 1
        return False

    def drain(self) -> Array | None:
        self._close()
        factor, self.factor = self.factor, None
        return factor

    def _products(self, centred: Array, residual: Array) -> Array:
        if not self.turn:
            return _gram(centred, residual)
        turned = self.turn.apply(centred)
        return _gram(turned, np.full(len(turned), residual.any() / np.sqrt(len(turned))) @ turned)

    def _take(self, gram: Array) -> bool:
        """Rows can only lengthen each direction, so one check with a margin serves until the columns outgrow it."""
        squares = self._floored(np.diag(gram) + (0 if self.sum is None else np.diag(self.sum)), NULL_ROUNDINGS)
        if not (squares <= self.vouched).all():
            total = gram if self.sum is None else gram + self.sum
            least = GRAM_ERROR * len(gram) / TOLERANCE
            self.margin = max(min(self.margin, USUAL_EIGENVALUE / least), 1)
            if not _exceeds(total, squares, least * self.margin):
                if self.margin == 1 or not _exceeds(total, squares, least):
                    return False
                self.margin = 1
            self.vouched = self.margin * squares
        self._add(gram)
        return True

    def _floored(self, squares: Array, roundings: float) -> Array:
        """A direction of no variance holds only its rounding, which need not be independent of another's."""
        if not self.turn or not self.turn.is_null.any():
            return squares
        return squares + self.turn.is_null * rounding(squares[self.turn.scales > 0], roundings)

    def _close(self) -> None:
        self.vouched = -1.0
        if (gram := super().drain()) is None:
            return
        squares = self._floored(np.diag(gram), 0.5) * (np.diag(gram) > 0)
        unit = unit_diagonal(gram, squares)
        np.fill_diagonal(unit, 1)
        factor = np.linalg.cholesky(unit).T * np.sqrt(np.maximum(squares, 0))
        factor = self.turn.undo(factor) if self.turn else factor
        self.factor = factor if self.factor is None else stacked([self.factor, factor])


def _exceeds(gram: Array, squares: Array, least: float) -> bool:
    """Whether every eigenvalue is above `least`, with `squares` as the diagonal and then scaled to 1."""
    unit = unit_diagonal(gram, squares)
    np.fill_diagonal(unit, 1 - least)
    try:
        return bool(np.isfinite(np.diag(np.linalg.cholesky(unit)) + squares).all())
    except np.linalg.LinAlgError:
        return False


def _cross(rows: NDArray[Any]) -> NDArray[Any]:
    """NumPy mirrors half of RᵀR down its columns, which is slow where their stride is a multiple of 1 kB."""
    width = rows.shape[1]
    padded = np.empty((width, width + 16 * (width * rows.itemsize % 1024 == 0)), rows.dtype)
    return np.matmul(rows.T, rows, out=padded[:, :width])


def _gram(centred: Array, residual: Array) -> Array:
    gram = _cross(centred)
    if (2 * residual**2 > np.diag(gram)).any():  # the shift misled, and correcting would cancel
        return _cross(centred - residual / np.sqrt(len(centred)))
    step = max(1, 65_536 // len(gram))
    for start in range(0, len(gram) * residual.any(), step):
        gram[start : start + step] -= np.outer(residual[start : start + step], residual)
    return gram


def _bias(rows: NDArray[np.float32], squares: NDArray[np.float32]) -> float:
    """The relative error in the float32 `squares` of a few columns: the largest, and a middling one."""
    watched = np.argsort(squares)[[-1, -2 % len(squares), len(squares) // 2]]
    exact = np.array([np.square(rows[:, column], dtype=np.float64).sum() for column in watched])
    return float((np.abs(squares[watched] - exact) / np.where(exact > 0, exact, 1)).max())


def _spectral_norm(matrix: Array) -> float:
    vectors = np.random.default_rng(0).standard_normal((len(matrix), 4))
    for _ in range(8):
        vectors = matrix @ (vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300))
    return 1.1 * float(np.linalg.norm(vectors, axis=0).max())  # a few steps fall a little short
