"""The mean and variance of each feature: a summary without the products between features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from streampca.core.factors import Array


@dataclass(frozen=True, eq=False)
class Moments:
    """Per-feature statistics of some rows. Each array has shape (d,)."""

    shift: Array  # the mean is shift + residual, kept apart so that a large offset costs no digits
    residual: Array
    scatter: Array  # the weighted sum of squares about the mean
    observed: Array  # the total weight of the values that are not missing
    rows: int = 0
    weight: float = 0.0
    squared_weight: float = 0.0  # the sum of the squared weights
    tally: Counter[str] = field(default_factory=Counter)
    single: bool = False  # every value was float32 or float16

    @classmethod
    def empty(cls, width: int, tally: Counter[str] | None = None) -> Moments:
        zeros = np.zeros(width)
        return cls(zeros, zeros, zeros, zeros, tally=tally or Counter(), single=True)

    def __sizeof__(self) -> int:
        return 4 * self.shift.nbytes


def merge_moments(parts: Sequence[Moments]) -> Moments:
    """The moments of all the rows together, by the pairwise update of Chan, Golub and LeVeque (1979)."""
    return reduce(_merge_two, parts)


def _merge_two(a: Moments, b: Moments) -> Moments:
    observed = a.observed + b.observed
    share = b.observed / np.where(observed > 0, observed, 1)
    difference = (b.shift - a.shift) + (b.residual - a.residual)
    # The mean moves from that of the heavier part, so that nothing cancels.
    from_b = share > 0.5
    step = np.where(from_b, -a.observed, b.observed) / np.where(observed > 0, observed, 1)
    residual = np.where(from_b, b.residual, a.residual) + step * difference
    return Moments(
        *add_exactly(np.where(from_b, b.shift, a.shift), residual),
        a.scatter + b.scatter + a.observed * share * difference * difference,
        observed,
        a.rows + b.rows,
        a.weight + b.weight,
        a.squared_weight + b.squared_weight,
        a.tally + b.tally,
        a.single and b.single,
    )


def add_exactly(a: Array, b: Array) -> tuple[Array, Array]:
    """Returns the rounded sum and its rounding error, which add up to a + b exactly (Knuth's TwoSum)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
