"""Computes (rows − centre) · projection by the cheapest arithmetic that keeps the scores accurate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.errors import DataError

# The terms of a score's sum may be this many times its standard deviation before their rounding errors show in it.
DOUBLE_AMPLIFICATION, SINGLE_AMPLIFICATION = 1000, 5
SINGLE_RANGE = 1e15  # the product of two numbers within this factor of 1 stays well inside the range of float32


@contextmanager
def within_range(rows: str) -> Iterator[None]:
    """Raises a DataError if a result overflows to infinity or NaN. `rows` names the input in the message."""
    try:
        with np.errstate(over="raise"):
            yield
    except FloatingPointError as error:
        raise DataError(
            f"Some values of {rows} are so large that what the model makes of them overflows. If they mark missing "
            "data, as -3.4e38 often does, replace them with nulls; otherwise divide the features by a constant."
        ) from error


def finite(product: NDArray[Any]) -> NDArray[Any]:
    """Returns `product`, or raises FloatingPointError for `within_range` if it is not finite.

    NumPy's error state misses an overflow in the BLAS's other threads, or in a sparse product.
    """
    if not np.isfinite(product).all():
        raise FloatingPointError
    return product


class Projector:
    """Decides once for a model whether float32 suffices, and whether rows must be centred before the product.

    Subtracting the projected centre afterwards saves a copy of the rows, but cancels if the centre is far from 0. The
    dictionaries are keyed by whether the product is in float32.
    """

    def __init__(self, projection: Array, shift: Array, residual: Array, spread: Array, score_sdev: Array) -> None:
        """`projection` is (d, k) and `score_sdev` (k,). The centre is shift + residual, and `spread` is about it."""
        self.projection, self.shift, self.residual = projection, shift, residual
        self.is_far = np.abs(shift) > DOUBLE_AMPLIFICATION * spread

        def amplification(sizes: Array) -> float:
            lengths = np.sqrt(sizes**2 @ projection**2)
            return float(np.divide(lengths, score_sdev, out=np.zeros_like(lengths), where=score_sdev > 0).max())

        with np.errstate(over="ignore", invalid="ignore"):
            in_range = 1 / SINGLE_RANGE < np.abs(projection).max() < SINGLE_RANGE and spread.max() < SINGLE_RANGE
            self.suits_single = bool(in_range) and amplification(spread) <= SINGLE_AMPLIFICATION
            self.needs_shift = {
                False: not amplification(shift) <= DOUBLE_AMPLIFICATION,
                True: not amplification(shift) <= SINGLE_AMPLIFICATION,
            }
        self.operators = {False: np.ascontiguousarray(projection.T)}
        self.operators |= {True: self.operators[False].astype(np.float32)} if self.suits_single else {}
        self.origins = {False: shift, True: shift.astype(np.float32) if self.suits_single else shift}
        # The projection of whatever part of the centre is not subtracted from the rows themselves.
        self.offsets = {
            single: (((shift - origin if self.needs_shift[single] else shift) + residual) @ projection)[:, None]
            for single, origin in self.origins.items()
        }

    def dense(self, values: NDArray[Any], single: bool) -> NDArray[Any]:
        """Returns the (n, k) scores of an array, in float32 if `single` allows it and that is accurate enough."""
        single = single and self.suits_single and values.dtype == np.float32
        if self.needs_shift[single]:
            values = values - self.origins[single]
        scores = self.operators[single] @ (values if single else values.astype(np.float64, copy=False)).T
        scores -= self.offsets[single]
        return finite(scores).T

    def sparse(self, values: Any) -> Array:
        """Returns the (n, k) scores of a CSR matrix. Only columns whose centre is far from 0 are made dense."""
        near, far = self.projection, np.flatnonzero(self.is_far)
        if len(far):
            near = near * ~self.is_far[:, None]
        scores = values @ near - (self.shift @ near + self.residual @ self.projection)
        if len(far):
            scores += (values[:, far].toarray() - self.shift[far]) @ self.projection[far]
        return finite(scores)
