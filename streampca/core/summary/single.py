"""Float32 products, which take half the time, and the measurement of their error.

That error has no useful a priori bound. Its diagonal is measured in every block, against sums too short to drift, and
is added up with its sign: so chance errors cancel as they really do, and a bias or a repeated block does not. How much
larger the whole error is than its diagonal is measured by multiplying some rows in both precisions.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, unit_diagonal
from streampca.core.summary.scatter import GramAccumulator, cross_product

PROBE_ROWS = 1024  # enough to show the error, which arises as a BLAS sums a few hundred rows at a time
SHORT_SUM_ROWS = 16
LEAST_NOISE = 3e-8  # what the short sums themselves may hide
ACCUMULATION_ERROR = 1e-7  # allowed on top of a probe's error, for adding up partial sums
UNBIASED_ERROR = 4e-7  # unbiased float32 rounding seldom leaves more in a column's sum of squares, relative to it
LEAST_COUPLING = 2.0
USUAL_EXPONENT = 26  # a column whose range is within 2^±this needs no scaling for its squares to fit float32


class Float32Accumulator(GramAccumulator):
    """Multiplies blocks in float32 and sums their Gram matrices in float64. Other blocks are added as by its parent."""

    def __init__(self) -> None:
        super().__init__()
        self.noise = 0.0  # as in `Summary`
        self.coupling = LEAST_COUPLING  # the error's 2-norm over its largest diagonal entry, both at a unit diagonal
        self.exponents: NDArray[np.intc] | None = None  # (d,): each column is divided by 2 to this power
        self.single = GramAccumulator()
        self.residuals: list[Array] = []
        self.errors: Array | float = 0.0  # of the diagonal

    def try_add_single(self, shifted: NDArray[np.float32], ranges: Array) -> Array | None:
        """Returns the mean of `shifted` (n, d), which it overwrites. `ranges` (d,) are roughly its columns' ranges.

        Returns None if the squares leave float32's range, or if subtracting the mean would cancel.
        """
        if self.exponents is None:  # embeddings have dead dimensions, of 1e-30 and less
            exponents = np.frexp(ranges)[1]
            self.exponents = np.where(np.abs(exponents) > USUAL_EXPONENT, exponents, 0)
        if len(odd := np.flatnonzero(self.exponents)):
            shifted[:, odd] = np.ldexp(shifted[:, odd], -self.exponents[odd])
        length, gram = len(shifted), cross_product(shifted)
        mean, squares = np.dot(np.ones(length, np.float32), shifted).astype(np.float64) / length, np.diag(gram)
        if not ((squares < 1e35) & (2 * length * mean**2 <= squares)).all() or shifted[:, squares < 1e-25].any():
            return None
        if not self.noise:
            self._probe(first := shifted[:PROBE_ROWS], cross_product(first))
        errors = squares - (truth := _sums_of_squares(shifted))
        # An earlier block's probe will not do: the same bias weighs more once it is shared by more columns.
        if len(biased := np.flatnonzero(np.abs(errors) > UNBIASED_ERROR * truth)):
            self._probe(shifted[:, biased], gram[np.ix_(biased, biased)])
        self.single.add(gram)
        self.errors += errors
        self.residuals.append(math.sqrt(length) * mean)
        return np.ldexp(mean, self.exponents)

    def flush(self) -> Array | None:
        if (gram := self.single.flush()) is not None and self.exponents is not None:
            residuals, self.residuals = np.array(self.residuals), []
            gram -= residuals.T @ residuals
            odd = np.flatnonzero(self.exponents)
            gram[odd] = np.ldexp(gram[odd], self.exponents[odd, None])
            gram[:, odd] = np.ldexp(gram[:, odd], self.exponents[odd])
            self.add(gram)
        return super().flush()

    def flush_rounding(self) -> Array | float:
        """As in `Summary`, of the blocks since the last call."""
        errors, self.errors = self.errors, 0.0
        return 0.0 if self.exponents is None else self.coupling * np.ldexp(errors, 2 * self.exponents)

    def _probe(self, rows: NDArray[np.float32], gram: NDArray[np.float32]) -> None:
        exact = cross_product(rows.astype(np.float64))
        error = unit_diagonal(gram - exact, np.diag(exact))
        norm, diagonal = _spectral_norm(error), float(np.abs(np.diag(error)).max())
        self.noise = max(self.noise, LEAST_NOISE)
        if norm > max(math.sqrt(len(error)) / 2, LEAST_COUPLING) * diagonal:  # chance errors do not line up like this
            self.noise = max(self.noise, ACCUMULATION_ERROR + norm)
        elif diagonal:
            self.coupling = max(self.coupling, norm / diagonal)


def _sums_of_squares(rows: NDArray[np.float32]) -> Array:
    """Of each column. Sums of a few rows are too short for a bias to build up, and need no float64 copy."""
    whole = len(rows) - len(rows) % SHORT_SUM_ROWS
    layers = rows[:whole].reshape(SHORT_SUM_ROWS, -1, rows.shape[1])
    sums = np.einsum("ijk,ijk->jk", layers, layers).sum(axis=0, dtype=np.float64)
    return sums + np.square(rows[whole:], dtype=np.float64).sum(axis=0)


def _spectral_norm(matrix: Array) -> float:
    """Estimates the 2-norm of a symmetric matrix by power iteration from four random vectors."""
    vectors = np.random.default_rng(0).standard_normal((len(matrix), 4))
    for _ in range(8):
        vectors = matrix @ (vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300))
    return 1.1 * float(np.linalg.norm(vectors, axis=0).max())  # a few iterations underestimate the norm
