"""A change of columns that loses nothing, and leaves them nearly orthogonal.

It is Gram-Schmidt by panels, with coefficients learnt from one block: each panel of columns loses what the
earlier ones explain, and is then rotated to its own axes. That takes half the products of rotating all at once.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, unit_diagonal
from streampca.core.grouping import even_runs
from streampca.core.precision import EPSILON

PANEL = 128
NULL_ROUNDINGS = 1000  # a column no longer than this many roundings of the others is taken to hold nothing else
RIDGE = 8 * EPSILON  # times the width: enough for a Cholesky factor of any Gram matrix with a unit diagonal


@dataclass(frozen=True, eq=False)
class Turn:
    """Rows = turned rows · `back` · diag(`scales`)."""

    back: Array  # upper triangular by panels, and orthogonal within each
    scales: Array  # 0 for a column that was constant, which is left as it is
    is_null: NDArray[np.bool_]  # turned columns that may hold only rounding; no other depends on them

    @classmethod
    def learn(cls, gram: Array, before: "Turn | None") -> "Turn":
        """From the Gram matrix of rows that `before` has turned. Each round resolves about six more digits."""
        squares, width = np.diag(gram), len(gram)
        scales = before.scales if before else np.sqrt(squares)
        floor = rounding(squares[scales > 0] if before else np.ones(1), NULL_ROUNDINGS)
        unit = unit_diagonal(gram, squares * (scales > 0) * (not before or squares > floor))
        np.fill_diagonal(unit, 1 + RIDGE * width)
        factor = np.linalg.cholesky(unit).T
        if before:
            factor = (factor * np.sqrt(squares)) @ before.back
        back, is_null = np.eye(width), np.zeros(width, bool)
        for panel in _panels(width):
            live, later = panel.start + np.flatnonzero(scales[panel]), slice(panel.stop, None)
            sides, lengths, back[np.ix_(live, live)] = np.linalg.svd(factor[np.ix_(live, live)])
            is_null[live] = lengths**2 <= floor
            back[live, later] = (sides / np.where(is_null[live], np.inf, lengths)).T @ factor[live, later]
        return cls(back, scales, is_null)

    @property
    def units(self) -> Array:
        return np.where(self.scales > 0, self.scales, 1)

    def apply(self, rows: Array) -> Array:
        turned, units = np.empty(rows.shape[::-1]), self.units
        for panel in _panels(len(units)):
            rest = rows.T[panel]
            if panel.start:
                explained = (self.back[: panel.start, panel] * units[panel]).T @ turned[: panel.start]
                rest = np.subtract(rest, explained, out=explained)
            np.matmul(self.back[panel, panel] / units[panel], rest, out=turned[panel])
        return turned.T

    def undo(self, triangle: Array) -> Array:
        """From a triangular factor of the turned rows, one of the rows themselves."""
        factor, units = np.zeros_like(triangle), self.units
        for panel in _panels(len(units)):
            onwards = slice(panel.start, None)
            rows = triangle[panel, onwards] @ self.back[onwards, onwards] * units[onwards]
            factor[panel, onwards] = np.triu(np.linalg.qr(rows[:, : len(rows)]).Q.T @ rows)
        return factor


def rounding(squares: Array, roundings: float) -> float:
    """The square of that many roundings of a usual column."""
    return (roundings * EPSILON) ** 2 * float(squares.mean())


def _panels(width: int) -> list[slice]:
    return [slice(run.start, run.stop) for run in even_runs(width, math.ceil(width / PANEL))]
