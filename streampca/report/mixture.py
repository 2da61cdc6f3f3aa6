"""Two Gaussians fitted to one component's scores, to tell whether the rows fall into groups."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array

RUNS = 200  # neighbouring scores move between groups together, which makes a step cost the same for any sample
STARTS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])  # the share of the rows first put in the lower group
MOST_STEPS = 300
LEAST_VARIANCE = 1e-3  # as a share of the whole, or a Gaussian would collapse onto one repeated value
LEAST_SHARE = 0.02
DEEP_DIP = 0.6  # of the lower peak
SURE_DIP = 3.5  # standard errors


@dataclass(frozen=True, eq=False)
class Mixture:
    shares: Array  # each of these is for the lower group, then the higher
    means: Array
    sdevs: Array
    is_split: bool  # whether they are two real groups

    @classmethod
    def of(cls, scores: Array) -> Mixture:
        """Expectation-maximisation from several splits at once; the likeliest wins."""
        centre, spread = scores.mean(), scores.std() or 1.0
        ordered = np.sort(scores - centre) / spread
        by_value = np.searchsorted(ordered, np.linspace(ordered[0], ordered[-1], RUNS))  # so that no run spans a gap
        edges = np.union1d(np.linspace(0, len(ordered), RUNS + 1).astype(int), by_value)
        sizes = np.diff(edges)
        first, second = (np.add.reduceat(ordered**power, edges[:-1]) / sizes for power in (1, 2))
        is_lower = edges[:-1] < STARTS[:, None] * len(ordered)
        belonging = np.stack([is_lower, ~is_lower]) + 1e-9  # group × start × run
        likelihood = np.full(len(STARTS), -np.inf)
        for _ in range(MOST_STEPS):
            weights = belonging * sizes
            counts = weights.sum(axis=2) + 1e-12
            means = weights @ first / counts
            variances = np.maximum(weights @ second / counts - means**2, LEAST_VARIANCE)
            squares = second - 2 * means[..., None] * first + means[..., None] ** 2
            logs = np.log(counts / len(ordered) / np.sqrt(variances))[..., None] - squares / (2 * variances[..., None])
            either = np.logaddexp(*logs)
            belonging, before, likelihood = np.exp(logs - either), likelihood, either @ sizes
            if (likelihood - before).max() < 1e-8 * len(ordered):
                break
        best = likelihood.argmax()
        order = means[:, best].argsort()
        return cls(
            counts[order, best] / len(ordered),
            centre + spread * means[order, best],
            spread * np.sqrt(variances[order, best]),
            bool(counts[:, best].min() > LEAST_SHARE * len(ordered)) and _has_dip(ordered, *means[order, best]),
        )

    def _logs(self, at: Array) -> Array:
        distances = (at - self.means[:, None]) / self.sdevs[:, None]
        return np.log(self.shares / self.sdevs / np.sqrt(2 * np.pi))[:, None] - distances**2 / 2

    def densities(self, at: Array) -> Array:
        """Of each group, weighted by its share."""
        return np.exp(self._logs(at))

    def groups(self, scores: Array) -> NDArray[np.intp]:
        return self._logs(scores).argmax(axis=0)


def _has_dip(ordered: Array, low: float, high: float) -> bool:
    """Whether the rows themselves thin out between two means: two Gaussians also fit a flat or skewed heap better."""
    at, reach = np.linspace(low, high, 25), (high - low) / 6
    near = np.searchsorted(ordered, at + reach) - np.searchsorted(ordered, at - reach)
    peak = np.minimum(np.maximum.accumulate(near), np.maximum.accumulate(near[::-1])[::-1])
    return bool(((near < DEEP_DIP * peak) & (peak - near > SURE_DIP * np.sqrt(peak + near))).any())
