"""A right preconditioner for CholeskyQR: an invertible change of columns that leaves them nearly orthogonal.

It is block Gram–Schmidt with coefficients computed from one block of rows. Each panel of columns has its projection on
the earlier panels subtracted, and is then rotated to its own principal axes. That takes half the multiplications of
rotating all the columns at once.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, unit_diagonal
from streampca.core.grouping import even_runs
from streampca.core.precision import EPSILON

PANEL_COLUMNS = 128  # wide enough for efficient matrix products, narrow enough to skip most of the zero triangle
NULL_ROUNDINGS = 1000  # a column whose norm is within this many rounding errors of the others' is numerically null
RIDGE = 8 * EPSILON  # times d, added to a unit diagonal so that any Gram matrix has a Cholesky factor


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """Defined by: rows = preconditioned rows · `inverse` · diag(`divisors`)."""

    inverse: Array  # (d, d), block upper triangular, with an orthogonal diagonal block for each panel
    scales: Array  # (d,), the original columns' norms; 0 for a constant column, which is left as it is
    is_null: NDArray[np.bool_]  # (d,), preconditioned columns that may hold only rounding; no other depends on them

    @classmethod
    def from_gram(cls, gram: Array, previous: Preconditioner | None) -> Preconditioner:
        """Computes one from the (d, d) Gram matrix of rows that `previous`, if any, has preconditioned.

        The result replaces `previous`. Each such refinement resolves about six more digits of the condition number. The
        diagonal is raised so that the factorisation succeeds, as in shifted CholeskyQR (Fukaya et al., 2020).
        """
        squares, width = np.diag(gram), len(gram)
        scales = previous.scales if previous else np.sqrt(squares)
        floor = rounding_floor(squares[scales > 0] if previous else np.ones(1), NULL_ROUNDINGS)
        unit = unit_diagonal(gram, squares * (scales > 0) * (not previous or squares > floor))
        np.fill_diagonal(unit, 1 + RIDGE * width)
        factor = np.linalg.cholesky(unit).T
        if previous:
            factor = (factor * np.sqrt(squares)) @ previous.inverse
        inverse, is_null = np.eye(width), np.zeros(width, bool)
        for panel in _panels(width):
            varying, later = panel.start + np.flatnonzero(scales[panel]), slice(panel.stop, None)
            left, singular_values, inverse[np.ix_(varying, varying)] = np.linalg.svd(factor[np.ix_(varying, varying)])
            is_null[varying] = singular_values**2 <= floor
            inverse[varying, later] = (left / np.where(is_null[varying], np.inf, singular_values)).T @ factor[
                varying, later
            ]
        return cls(inverse, scales, is_null)

    @property
    def divisors(self) -> Array:
        return np.where(self.scales > 0, self.scales, 1)

    def apply(self, rows: Array) -> Array:
        """Returns the preconditioned `rows`, (n, d), by block forward substitution."""
        result, divisors = np.empty(rows.shape[::-1]), self.divisors
        for panel in _panels(len(divisors)):
            rest = rows.T[panel]
            if panel.start:
                explained = (self.inverse[: panel.start, panel] * divisors[panel]).T @ result[: panel.start]
                rest = np.subtract(rest, explained, out=explained)
            rotation: Array = self.inverse[panel, panel] / divisors[panel]
            np.matmul(rotation, rest, out=result[panel])
        return result.T

    def restore(self, triangle: Array) -> Array:
        """From a (d, d) triangular factor of the preconditioned rows, returns one of the original rows."""
        factor, divisors = np.zeros_like(triangle), self.divisors
        for panel in _panels(len(divisors)):
            onwards = slice(panel.start, None)
            rows = triangle[panel, onwards] @ self.inverse[onwards, onwards] * divisors[onwards]
            factor[panel, onwards] = np.triu(np.linalg.qr(rows[:, : len(rows)]).Q.T @ rows)
        return factor


def rounding_floor(squares: Array, roundings: float) -> float:
    """The squared norm of `roundings` rounding errors in an average column, given the columns' squared norms."""
    return (roundings * EPSILON) ** 2 * float(squares.mean())


def _panels(width: int) -> list[slice]:
    return [slice(run.start, run.stop) for run in even_runs(width, math.ceil(width / PANEL_COLUMNS))]
