"""The model that is solved from a summary, and the scores it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core import spectrum
from streampca.core.choosing import TIE, Components, choose
from streampca.core.factors import Array
from streampca.core.summary import Summary
from streampca.errors import DataError, count

TOLERANCE = 1e-9  # the relative error that a retained variance may have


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

    @property
    def components(self) -> int:
        return self.axes.shape[1]

    @property
    def mean(self) -> Array:
        return self.shift + self.residual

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
        return (self.projection.T @ deviations.T).T

    def reconstruct(self, scores: NDArray[Any]) -> Array:
        """The rows that scores stand for, undoing whitening, scaling and centring."""
        lengths = np.sqrt(self.variances[: self.components]) if self.whitened else 1.0
        rows = ((self.axes * lengths * self.scales[:, None]) @ scores.T).T
        if self.centred:
            rows += self.residual
            rows += self.shift
        return rows


def solve(summary: Summary, options: Options) -> Model:
    divisor = _divisor(summary, options)
    width, is_gram = summary.width, summary.form == "gram"
    matrix = summary.matrix[:width, :width] if is_gram else summary.matrix[:, :width]
    shift, residual = summary.shift[:width], summary.residual[:width]
    with np.errstate(over="ignore", invalid="ignore"):
        scatter = squares = np.diag(matrix) if is_gram else np.einsum("ij,ij->j", matrix, matrix)
        if not options.center:
            pull = np.sqrt(summary.weight) * (shift + residual)
            matrix = matrix + np.outer(pull, pull) if is_gram else np.vstack([pull, matrix])
            squares = scatter + pull**2
        if not np.isfinite(squares.sum()):
            raise DataError("The values are too large: their squares overflow float64. Rescale the input.")

    varying = squares > 0
    scales = np.where(varying & options.scale, np.sqrt(squares / divisor), 1.0)
    total = float((squares / scales**2).sum())
    known = min(width, max(summary.rows, int(summary.weight) if options.counts else 0))
    effective_rows = summary.weight if options.counts else summary.weight**2 / summary.squared_weight

    def wanted(values: Array) -> int:
        return min(choose(options.components, values, total, int(varying.sum()), effective_rows), known)

    values, errors = np.zeros(width), np.zeros(width)
    found = np.zeros((width, 0))
    if varying.any():
        live = matrix[:, varying] / scales[varying]
        if is_gram:
            solved = spectrum.of_gram(live[varying] / scales[varying, None], wanted)
        else:
            solved = spectrum.of_factor(live, wanted)
        size = len(solved.values)
        values[:size], errors[:size] = solved.values, solved.errors
        errors[size : varying.sum()] = np.inf
        found = np.zeros((width, min(size, wanted(values))))
        found[varying] = solved.axes[:, : found.shape[1]]
    kept = wanted(values)
    return Model(
        axes=oriented(_completed(found, kept, varying)),
        variances=values[:known] / divisor,
        total_variance=total / divisor,
        shift=shift,
        residual=residual,
        sdev=np.sqrt(scatter / divisor),
        spread=np.sqrt(squares / divisor),
        scales=scales,
        effective_rows=effective_rows,
        centred=options.center,
        whitened=options.whiten,
        gram_error=float(errors[:kept].max()),
    )


def component_names(number: int, prefix: str = "PC") -> list[str]:
    return [f"{prefix}{index}" for index in range(1, number + 1)]


def _divisor(summary: Summary, options: Options) -> float:
    """n − 1, in its weighted forms."""
    if options.counts and summary.weight > 1:
        return summary.weight - 1
    if summary.rows < 2:
        raise DataError(f"PCA needs at least 2 rows, and the input has {count(summary.rows, 'usable row')}.")
    divisor = summary.weight - summary.squared_weight / (summary.weight or 1)
    if options.counts or divisor <= 1e-14 * summary.weight:
        raise DataError("PCA needs at least 2 rows that carry weight, and the input has fewer.")
    return divisor


def _completed(axes: Array, kept: int, varying: NDArray[np.bool_]) -> Array:
    """Adds orthonormal directions of no variance, up to `kept`: constant features, then any others."""
    constant = np.flatnonzero(~varying)[: kept - axes.shape[1]]
    units = np.zeros((len(axes), len(constant)))
    units[constant, np.arange(len(constant))] = 1
    axes = np.hstack([axes, units])
    if lacking := kept - axes.shape[1]:
        basis, _ = np.linalg.qr(np.hstack([axes, np.zeros((len(axes), lacking))]))
        axes = np.hstack([axes, basis[:, -lacking:]])
    return axes


def oriented(axes: Array) -> Array:
    """Makes each component's largest loading positive; a tie goes to the first."""
    sizes = np.abs(axes)
    leading = (sizes >= sizes.max(axis=0) - TIE).argmax(axis=0)
    return axes * np.sign(axes[leading, np.arange(axes.shape[1])]) + 0.0  # + 0.0 clears negative zeros
