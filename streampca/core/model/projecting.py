"""(rows − centre) · projection, by the cheapest arithmetic that loses nothing the scores could show."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.errors import DataError

# How many times a score's own spread the terms of its sum may reach, before their rounding would show.
DOUBLE_REACH, SINGLE_REACH = 1000, 5
SINGLE_RANGE = 1e15


@contextmanager
def within_range(rows: str) -> Iterator[None]:
    """Refuses a result that would be written as infinity, or as the NaN of two that meet."""
    try:
        with np.errstate(over="raise"):
            yield
    except FloatingPointError as error:
        raise DataError(
            f"Some values of {rows} are so large that what the model makes of them overflows. If they mark missing "
            "data, as -3.4e38 often does, replace them with nulls; otherwise divide the features by a constant."
        ) from error


def finite(product: NDArray[Any]) -> NDArray[Any]:
    """For `within_range`: NumPy hears of no overflow in the BLAS's other threads, or in a sparse product."""
    if not np.isfinite(product).all():
        raise FloatingPointError
    return product


class Projector:
    def __init__(self, projection: Array, shift: Array, residual: Array, spread: Array, score_sdev: Array) -> None:
        """The centre is shift + residual, and `spread` is each feature's about it."""
        self.projection, self.shift, self.residual = projection, shift, residual
        self.is_far = np.abs(shift) > DOUBLE_REACH * spread

        def reach(sizes: Array) -> float:
            lengths = np.sqrt(sizes**2 @ projection**2)
            return float(np.divide(lengths, score_sdev, out=np.zeros_like(lengths), where=score_sdev > 0).max())

        with np.errstate(over="ignore", invalid="ignore"):
            in_range = 1 / SINGLE_RANGE < np.abs(projection).max() < SINGLE_RANGE and spread.max() < SINGLE_RANGE
            self.suits_single = in_range and reach(spread) <= SINGLE_REACH
            self.needs_shift = {False: not reach(shift) <= DOUBLE_REACH, True: not reach(shift) <= SINGLE_REACH}
        self.rows = {False: np.ascontiguousarray(projection.T)}
        self.rows |= {True: self.rows[False].astype(np.float32)} if self.suits_single else {}
        self.origins = {False: shift, True: shift.astype(np.float32) if self.suits_single else shift}
        # What is left of the centre, projected, once the rows have lost their origin.
        self.rest = {
            single: (((shift - origin if self.needs_shift[single] else shift) + residual) @ projection)[:, None]
            for single, origin in self.origins.items()
        }

    def dense(self, values: NDArray[Any], single: bool) -> NDArray[Any]:
        single = single and self.suits_single and values.dtype == np.float32
        if self.needs_shift[single]:
            values = values - self.origins[single]
        scores = self.rows[single] @ (values if single else values.astype(np.float64, copy=False)).T
        scores -= self.rest[single]
        return finite(scores).T

    def sparse(self, values: Any) -> Array:
        """Only the columns whose centre is far from 0 are made dense."""
        near, far = self.projection, np.flatnonzero(self.is_far)
        if len(far):
            near = near * ~self.is_far[:, None]
        scores = values @ near - (self.shift @ near + self.residual @ self.projection)
        if len(far):
            scores += (values[:, far].toarray() - self.shift[far]) @ self.projection[far]
        return finite(scores)
