"""Three ways to add up the centred products of blocks, from the fastest to the most accurate."""

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, compress
from streampca.core.spectrum import EPSILON, GRAM_ERROR, TOLERANCE

PROBE_ROWS = 1024  # a BLAS sums a few hundred rows at a time, and the rounding is in those sums
BETWEEN_SUMS = 1e-7  # and this much more in adding those up
UNBIASED = 4e-7  # the most that rounding at random leaves in a column's sum of squares
BASIS_ROWS = 6  # per column: enough to find axes in which the other rows are well-conditioned
LEAST_WORK = 1_000_000  # rows × columns², below which a QR is as quick


class GramScatter:
    """A Gram matrix in float64."""

    noise = 0.0

    def __init__(self) -> None:
        self.sum: Array | None = None

    def absorb(self, centred: Array, residual: Array) -> bool:
        """Takes in FᵀF − rrᵀ, or declines. It may overwrite F."""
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
        gram = shifted.T @ shifted
        squares = np.diag(gram)
        if not ((squares < 1e35) & (2 * residual**2 <= squares)).all() or shifted[:, squares < 1e-25].any():
            return False
        if (bias := _bias(shifted, squares)) > self.bias:
            self.bias = 1.1 * bias
            self._probe(shifted, gram)
        elif not self.noise:
            self._probe(first := shifted[:PROBE_ROWS], first.T @ first)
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
        exact = double.T @ double
        self.noise = max(self.noise, BETWEEN_SUMS + _spectral_norm(_unit_diagonal(gram - exact, np.diag(exact))))


class FactorScatter(GramScatter):
    """A QR factor at the speed of matrix products.

    A Gram matrix is as good as a QR where the columns are far from dependent. If they are not, an orthogonal
    rotation, which loses nothing, makes them so. Each block is checked, and declined if neither holds.
    """

    def __init__(self, may_turn: bool = True) -> None:
        super().__init__()
        self.may_turn = may_turn
        self.scales: Array = np.ones(1)
        self.rotation: Array | None = None
        self.factors: list[Array] = []
        self.failures = self.rest = 0

    def absorb(self, centred: Array, residual: Array) -> bool:
        length, width = centred.shape
        self.rest -= 1
        if length < 2 * width or length * width**2 < LEAST_WORK or self.rest >= 0:
            return False
        if self._try(centred, residual):
            return True
        self._close()
        if self.may_turn and self._turn(centred, residual) and self._try(centred, residual):
            return True
        self.failures, self.rest = self.failures + 1, 2**self.failures - 1
        return False

    def drain(self) -> Array | None:
        self._close()
        factors, self.factors = self.factors, []
        return np.vstack(factors) if factors else None

    def _try(self, centred: Array, residual: Array) -> bool:
        if self.rotation is not None:
            centred = ((self.rotation / self.scales) @ centred.T).T
            residual = np.full(len(centred), residual.any() / np.sqrt(len(centred))) @ centred
        gram = _gram(centred, residual, overwrite=self.rotation is not None)
        if self.sum is not None:
            gram += self.sum
        squares = np.diag(gram) + self._floor(gram, 1000)
        checked = _unit_diagonal(gram, squares)
        np.fill_diagonal(checked, 1 - GRAM_ERROR * len(gram) / TOLERANCE)
        try:
            if not np.isfinite(np.diag(np.linalg.cholesky(checked)) + squares).all():
                return False
        except np.linalg.LinAlgError:
            return False
        self.sum = gram
        return True

    def _floor(self, gram: Array, roundings: float) -> float:
        """After a rotation, a direction of no variance holds only its rounding."""
        return 0.0 if self.rotation is None else (roundings * EPSILON) ** 2 * float(np.trace(gram)) / len(gram)

    def _turn(self, centred: Array, residual: Array) -> bool:
        length, width = centred.shape
        sample = centred[:: max(1, length // (BASIS_ROWS * width))]
        norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
        if not np.isfinite(norms).all():
            return False
        live, self.scales, self.rotation = norms > 0, np.where(norms > 0, norms, 1), np.eye(width)
        factor = compress((sample - sample.mean(axis=0) * residual.any())[:, live] / norms[live])
        self.rotation[np.ix_(live, live)] = np.linalg.svd(factor)[2]
        return True

    def _close(self) -> None:
        if (gram := super().drain()) is None:
            return
        live = np.diag(gram) > 0
        squares = np.diag(gram) + live * self._floor(gram, 0.5)
        unit = _unit_diagonal(gram, squares)
        np.fill_diagonal(unit, 1)
        factor = np.linalg.cholesky(unit).T[live] * np.sqrt(np.maximum(squares, 0))
        self.factors.append(factor if self.rotation is None else factor @ self.rotation * self.scales)


def _gram(centred: Array, residual: Array, overwrite: bool = True) -> Array:
    gram = centred.T @ centred
    if (2 * residual**2 > np.diag(gram)).any():  # the shift misled, and correcting would cancel
        centred = np.subtract(centred, residual / np.sqrt(len(centred)), out=centred if overwrite else None)
        return centred.T @ centred
    step = max(1, 65_536 // len(gram))
    for start in range(0, len(gram) * residual.any(), step):
        gram[start : start + step] -= np.outer(residual[start : start + step], residual)
    return gram


def _bias(rows: NDArray[np.float32], squares: NDArray[np.float32]) -> float:
    """The relative error in the float32 `squares` of a few columns: the largest, and a middling one."""
    watched = np.argsort(squares)[[-1, -2 % len(squares), len(squares) // 2]]
    exact = np.array([np.square(rows[:, column], dtype=np.float64).sum() for column in watched])
    return float((np.abs(squares[watched] - exact) / np.where(exact > 0, exact, 1)).max())


def _unit_diagonal(matrix: Array, squares: Array) -> Array:
    gains = np.where(squares > 0, squares, np.inf) ** -0.5
    scaled = matrix * gains
    scaled *= gains[:, None]
    return scaled


def _spectral_norm(matrix: Array) -> float:
    vectors = np.random.default_rng(0).standard_normal((len(matrix), 4))
    for _ in range(8):
        vectors = matrix @ (vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300))
    return 1.1 * float(np.linalg.norm(vectors, axis=0).max())  # a few steps fall a little short
