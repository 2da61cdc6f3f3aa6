"""How many components to keep."""

import math
from typing import Literal

import numpy as np

from streampca.core.factors import Array
from streampca.errors import DataError

Components = int | float | Literal["all", "kaiser", "mle"]

TIE = 1e-9


def choose(components: Components, values: Array, total: float, features: int, rows: float) -> int:
    """`values` are proportional to the variances, descending; `features` counts those that vary."""
    if components == "all":
        return len(values)
    if components == "kaiser":  # above the average feature, which is 1 when scaled
        return max(1, int((values > (1 + TIE) * total / max(features, 1)).sum()))
    if components == "mle":
        if rows < features:
            raise DataError(
                f"`components: mle` needs at least as many rows as features ({features:,}). Use a count or a share."
            )
        return _most_likely(values[:features] / (total or 1), rows)
    if isinstance(components, int):
        return components
    return int((np.cumsum(values)[:-1] < (components - TIE) * total).sum()) + 1


def _most_likely(values: Array, rows: float) -> int:
    """The rank with the most evidence under probabilistic PCA: Minka (2000), by Laplace's approximation."""
    size, rank = len(values), int((values > 1e-15 * values[0]).sum()) if len(values) else 0
    if rank < size or size < 2:  # no noise at all is the best evidence there is
        return max(rank, 1)
    logs, evidence = np.log(values), []
    prior = gaps = inverse_gaps = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        for kept in range(1, size):
            half, newest, noise = (size - kept + 1) / 2, values[kept - 1], values[kept:].mean()
            prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
            gaps += np.log(newest - values[kept:]).sum()
            inverse_gaps += np.log(1 / newest - 1 / values[: kept - 1]).sum()
            pairs = size * kept - kept * (kept + 1) / 2
            curvature = gaps + inverse_gaps + (size - kept) * np.log(1 / noise - 1 / values[:kept]).sum()
            fit = -rows / 2 * (logs[:kept].sum() + (size - kept) * math.log(noise))
            evidence.append(prior + fit + (pairs + kept) / 2 * math.log(2 * math.pi / rows) - curvature / 2)
    return int(np.nan_to_num(evidence, nan=-np.inf, posinf=-np.inf).argmax()) + 1
