"""Chooses the number of components to keep."""

import math
from typing import Literal

import numpy as np

from streampca.core.factors import Array
from streampca.errors import DataError

Components = int | float | Literal["all", "kaiser", "mle"]

TIE = 1e-9  # values this close count as equal, so that rounding decides no count, sign or order


def choose(components: Components, values: Array, total: float, features: int, rows: float) -> int:
    """The number that `components` asks for: a count, a share of the variance, or a rule.

    `values` are the (d,) eigenvalues in descending order, in any unit, and `total` is their sum in that unit.
    `features` counts those that vary, and `rows` is the effective number of rows.
    """
    if components == "all":
        return len(values)
    if components == "kaiser":  # Kaiser's rule: above the mean variance, which is 1 for scaled features
        return max(1, int((values > (1 + TIE) * total / max(features, 1)).sum()))
    if components == "mle":
        if rows < features:
            raise DataError(
                f"`components: mle` needs at least as many rows as features ({features:,}). Use a count or a share."
            )
        return _minka_rank(values[:features] / (total or 1), rows)
    if isinstance(components, int):
        return components
    return int((np.cumsum(values)[:-1] < (components - TIE) * total).sum()) + 1


def _minka_rank(values: Array, rows: float) -> int:
    """The rank with the most evidence under probabilistic PCA, by Laplace's approximation.

    See Minka (2000), "Automatic choice of dimensionality for PCA".
    """
    size, rank = len(values), int((values > 1e-15 * values[0]).sum()) if len(values) else 0
    if rank < size or size < 2:  # without any noise, the evidence for the numerical rank is unbounded
        return max(rank, 1)
    logs, evidence = np.log(values), []
    prior = gaps = inverse_gaps = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        for kept in range(1, size):
            half, newest, noise = (size - kept + 1) / 2, values[kept - 1], values[kept:].mean()
            prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
            gaps += np.log(newest - values[kept:]).sum()
            inverse_gaps += np.log(1 / newest - 1 / values[: kept - 1]).sum()
            parameters = size * kept - kept * (kept + 1) / 2
            log_determinant = gaps + inverse_gaps + (size - kept) * np.log(1 / noise - 1 / values[:kept]).sum()
            likelihood = -rows / 2 * (logs[:kept].sum() + (size - kept) * math.log(noise))
            evidence.append(
                prior + likelihood + (parameters + kept) / 2 * math.log(2 * math.pi / rows) - log_determinant / 2
            )
    return int(np.nan_to_num(evidence, nan=-np.inf, posinf=-np.inf).argmax()) + 1
