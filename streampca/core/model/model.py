"""A fitted PCA model, and the maps between rows and scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.choosing import TIE, Components
from streampca.core.model.projecting import Projector, finite
from streampca.core.precision import SINGLE_TOLERANCE, TOLERANCE


@dataclass(frozen=True)
class Options:
    """What a solve needs to know besides the summary."""

    components: Components = 10
    center: bool = True
    scale: bool = False
    whiten: bool = False
    counts: bool = False  # weights are frequency weights (repeats of a row), not reliability weights


@dataclass(frozen=True, eq=False)
class Model:
    """A PCA of d features with k retained components. Variances are those of the features divided by `scales`."""

    axes: Array  # (d, k), orthonormal columns: the transpose of scikit-learn's `components_`
    variances: Array  # descending, of every component that was computed, retained or not
    total_variance: float
    shift: Array  # (d,); the mean is shift + residual
    residual: Array
    sdev: Array  # (d,), each feature's standard deviation
    spread: Array  # (d,), like sdev, but about zero if the model is not centred
    scales: Array  # (d,), what each feature is divided by
    effective_rows: float  # the row count, the sum of frequency weights, or Kish's effective sample size
    centred: bool
    whitened: bool
    gram_error: float  # the largest relative error that forming a Gram matrix would leave in a retained variance
    sensitivity: float  # how much a summary's `noise` is magnified in a retained variance
    error: float  # the estimated relative error from those two, for the summary that was solved
    is_single: bool  # every feature was float32 or float16
    tail: Array  # `discarded`, where only the retained variances were computed; its last two are estimates
    passes: int = 0  # the number of Krylov products with the rows
    misfit: float = 0.0  # the largest relative residual ‖Cv − λv‖ / λ that they left
    rotation: Array | None = None  # (k, k), from varimax, where that is asked for: it is slow, so it is kept

    @property
    def is_exact(self) -> bool:
        """Whether the estimated error of every retained variance is within the promised tolerance."""
        return self.error <= self.tolerance

    @property
    def tolerance(self) -> float:
        return SINGLE_TOLERANCE if self.is_single else TOLERANCE

    @property
    def components(self) -> int:
        return self.axes.shape[1]

    @property
    def mean(self) -> Array:
        return self.shift + self.residual

    @property
    def discarded(self) -> Array:
        """The (3,) moments of the discarded variances: their sum s, then Σ(λ/s)² and Σ(λ/s)³."""
        rest = self.variances[self.components :]
        if not rest.any():
            return self.tail
        shares = rest / rest.sum()
        return np.array([rest.sum(), (shares**2).sum(), (shares**3).sum()])

    @property
    def ratios(self) -> Array:
        """Each of `variances` as a share of the total variance."""
        return self.variances / (self.total_variance or 1)

    @cached_property
    def projection(self) -> Array:
        """The (d, k) map from deviations to scores, with scaling and whitening. Null components map to 0."""
        retained = self.variances[: self.components]
        lengths = np.sqrt(retained) if self.whitened else np.ones_like(retained)
        gain = np.divide(1, lengths, out=np.zeros_like(lengths), where=retained > 0)
        return self.axes / self.scales[:, None] * gain

    @np.errstate(invalid="ignore")  # a file may hold signalling NaNs
    def deviations(self, values: NDArray[Any], gaps: bool = False) -> Array:
        """Returns (n, d) `values` in float64, less the mean if centred. With `gaps`, a NaN counts as the mean."""
        if self.centred:
            deviations = np.subtract(values, self.shift)
            deviations -= self.residual
        else:
            deviations = values.astype(np.float64)
        if gaps:
            np.copyto(deviations, 0.0 if self.centred else self.mean, where=np.isnan(values))
        return deviations

    def project(self, deviations: Array) -> Array:
        """Returns the (n, k) scores of (n, d) `deviations`, with each component contiguous in memory."""
        return finite(self.projection.T @ deviations.T).T

    def scores(self, values: Any, gaps: bool = False, single: bool = False) -> NDArray[Any]:
        """Returns the (n, k) scores of an (n, d) array or CSR matrix.

        With `gaps`, a NaN counts as the mean. With `single`, the scores need only be as accurate as float32.
        """
        if isinstance(values, np.ndarray):
            return self.project(self.deviations(values, gaps)) if gaps else self._projector.dense(values, single)
        if gaps:
            values = values.astype(np.float64)
            values.data = np.where(np.isnan(values.data), self.mean[values.indices], values.data)
        return self._projector.sparse(values)

    @cached_property
    def _projector(self) -> Projector:
        retained = self.variances[: self.components]
        lengths = np.sign(retained) if self.whitened else np.sqrt(retained)
        return Projector(self.projection, self.shift * self.centred, self.residual * self.centred, self.spread, lengths)

    def reconstruct(self, scores: NDArray[Any]) -> Array:
        """Maps (n, k) scores back to (n, d) rows, undoing whitening, scaling and centring."""
        lengths = np.sqrt(self.variances[: self.components]) if self.whitened else 1.0
        rows = finite((self.axes * lengths * self.scales[:, None]) @ scores.T).T
        if self.centred:
            rows += self.residual
            rows += self.shift
        return rows


def component_names(number: int, prefix: str = "PC") -> list[str]:
    return [f"{prefix}{index}" for index in range(1, number + 1)]


def oriented(axes: Array) -> Array:
    """Flips each column of `axes` (d, k) so that its largest loading is positive. A tie goes to the first."""
    sizes = np.abs(axes)
    leading = (sizes >= sizes.max(axis=0) - TIE).argmax(axis=0)
    return axes * np.sign(axes[leading, np.arange(axes.shape[1])]) + 0.0  # + 0.0 clears negative zeros
