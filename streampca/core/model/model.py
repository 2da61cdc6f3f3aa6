"""A fitted model, and the scores it gives."""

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
    components: Components = 10
    center: bool = True
    scale: bool = False
    whiten: bool = False
    counts: bool = False  # weights are repeats of a row, not relative importance


@dataclass(frozen=True, eq=False)
class Model:
    axes: Array  # features × retained components, unit vectors
    variances: Array  # of every known component, retained or not
    total_variance: float
    shift: Array  # the mean is shift + residual
    residual: Array
    sdev: Array
    spread: Array  # like sdev, but about zero if the model is not centred
    scales: Array  # what each feature is divided by
    effective_rows: float  # the row count, or what unequal weights make of it
    centred: bool
    whitened: bool
    gram_error: float  # the largest relative error that a Gram matrix leaves in a retained variance
    sensitivity: float  # how much a summary's `noise` is magnified in a retained variance
    error: float  # what those come to for this model
    is_single: bool  # every feature was float32
    tail: Array  # `discarded`, where only the retained variances are known; its last two are estimates
    passes: int = 0  # Krylov's products with the rows, and the largest ‖Cv − λv‖ / λ that they left
    misfit: float = 0.0

    @property
    def is_exact(self) -> bool:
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
        """The sum of the variances not retained; then of their shares of that sum, squared and cubed."""
        rest = self.variances[self.components :]
        if not rest.any():
            return self.tail
        shares = rest / rest.sum()
        return np.array([rest.sum(), (shares**2).sum(), (shares**3).sum()])

    @property
    def ratios(self) -> Array:
        return self.variances / (self.total_variance or 1)

    @cached_property
    def projection(self) -> Array:
        """Features × components, with scaling and whitening folded in."""
        retained = self.variances[: self.components]
        lengths = np.sqrt(retained) if self.whitened else np.ones_like(retained)
        gain = np.divide(1, lengths, out=np.zeros_like(lengths), where=retained > 0)
        return self.axes / self.scales[:, None] * gain

    @np.errstate(invalid="ignore")  # a file may hold signalling NaNs
    def deviations(self, values: NDArray[Any], gaps: bool = False) -> Array:
        """The rows less the centre. With `gaps`, a NaN counts as the mean."""
        if self.centred:
            deviations = np.subtract(values, self.shift)
            deviations -= self.residual
        else:
            deviations = values.astype(np.float64)
        if gaps:
            np.copyto(deviations, 0.0 if self.centred else self.mean, where=np.isnan(values))
        return deviations

    def project(self, deviations: Array) -> Array:
        """Rows × components, each component contiguous."""
        return finite(self.projection.T @ deviations.T).T

    def scores(self, values: Any, gaps: bool = False, single: bool = False) -> NDArray[Any]:
        """Of an array or a CSR matrix. With `single`, they need only be as accurate as float32."""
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
        """The rows that scores stand for, undoing whitening, scaling and centring."""
        lengths = np.sqrt(self.variances[: self.components]) if self.whitened else 1.0
        rows = finite((self.axes * lengths * self.scales[:, None]) @ scores.T).T
        if self.centred:
            rows += self.residual
            rows += self.shift
        return rows


def component_names(number: int, prefix: str = "PC") -> list[str]:
    return [f"{prefix}{index}" for index in range(1, number + 1)]


def oriented(axes: Array) -> Array:
    """Makes each component's largest loading positive; a tie goes to the first."""
    sizes = np.abs(axes)
    leading = (sizes >= sizes.max(axis=0) - TIE).argmax(axis=0)
    return axes * np.sign(axes[leading, np.arange(axes.shape[1])]) + 0.0  # + 0.0 clears negative zeros
