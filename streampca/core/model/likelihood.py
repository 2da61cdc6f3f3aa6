"""The Gaussian of probabilistic PCA (Tipping and Bishop, 1999), in the features' own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.model import Model
from streampca.core.summary.blocks import Block

OFF_SUPPORT = 1e-20  # of a row's squared length plus the total variance; less than this is rounding


def noise_variance(model: Model, rows: float) -> float:
    """The mean variance of the components that were not retained, of min(rows, features) in all."""
    kept, every = model.components, min(int(rows), len(model.axes))
    if every <= kept:
        return 0.0
    if len(model.variances) >= every:  # their own sum keeps the digits that a difference would lose
        return float(model.variances[kept:every].mean())
    return max(model.total_variance - float(model.variances[:kept].sum()), 0.0) / (every - kept)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Where its covariance is singular, it has a pseudo-inverse, and a row off its support has no density."""

    model: Model
    axes: Array  # the retained ones that have variance
    variances: Array  # along them
    noise: float  # along every other direction

    @classmethod
    def of(cls, model: Model, noise: float) -> Gaussian:
        variances = model.variances[: model.components]
        axes, variances = model.axes[:, variances > 0], variances[variances > 0]
        return cls(model, axes, np.maximum(variances, noise), noise)

    def covariance(self) -> Array:
        return self._matrix(self.variances, self.noise) * np.outer(self.model.scales, self.model.scales)

    def precision(self) -> Array:
        inverse = self._matrix(1 / self.variances, 1 / self.noise if self.noise else 0.0)
        return inverse / np.outer(self.model.scales, self.model.scales)

    def log_density(self, values: Any, gaps: bool, single: bool = False) -> Array:
        """Rows × 1, of an array or a CSR matrix. No features × features matrix is formed."""
        return np.vstack([self._log_density(part.values, gaps) for part in Block(values).dense()])

    def _log_density(self, values: NDArray[Any], gaps: bool) -> Array:
        model, (width, rank) = self.model, self.axes.shape
        rows = model.deviations(values, gaps) / model.scales
        along = rows @ self.axes
        distance = along**2 @ (1 / self.variances)
        volume = np.log(2 * np.pi * self.variances).sum() + 2 * np.log(model.scales).sum()
        if rank < width:
            rows -= along @ self.axes.T
            off = np.einsum("ij,ij->i", rows, rows)
            if self.noise:
                distance += off / self.noise
                volume += (width - rank) * np.log(2 * np.pi * self.noise)
            else:
                distance[off > OFF_SUPPORT * ((along**2).sum(axis=1) + model.total_variance)] = np.inf
        return -(distance + volume)[:, None] / 2

    def _matrix(self, along: Array, elsewhere: float) -> Array:
        matrix = self.axes * (along - elsewhere) @ self.axes.T
        matrix[np.diag_indices_from(matrix)] += elsewhere
        return matrix
