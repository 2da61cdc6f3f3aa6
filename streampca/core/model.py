"""The model that is solved from a summary, and the scores it gives."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core import krylov, spectrum
from streampca.core.choosing import TIE, Components, choose
from streampca.core.factors import Array
from streampca.core.moments import Moments
from streampca.core.projecting import Projector
from streampca.core.spectrum import SINGLE_TOLERANCE, TOLERANCE, Spectrum
from streampca.core.summary import Summary
from streampca.errors import ConvergenceError, DataError, count

ITERATED_SIZE = 1200  # beyond this, finding only a few components of a summary is much quicker than finding all
SUMMARY_TOLERANCE = 1e-13  # so that iterating on a summary costs no accuracy
FEW_ROWS_VALUES = 200_000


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
    tail: Array  # the sums of the unknown variances to the powers 1, 2 and 3; the last two are estimates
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
        """The sums of the variances that are not retained, to the powers 1, 2 and 3."""
        return (self.variances[self.components :, None] ** np.arange(1, 4)).sum(axis=0) + self.tail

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
        return (self.projection.T @ deviations.T).T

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
        rows = ((self.axes * lengths * self.scales[:, None]) @ scores.T).T
        if self.centred:
            rows += self.residual
            rows += self.shift
        return rows


def solve(summary: Summary, options: Options) -> Model:
    frame, is_gram = Frame(summary.moments(), options), summary.form == "gram"
    model = frame.model(_iterated(summary, frame) or _decomposed(summary, frame))
    return replace(model, error=is_gram * model.gram_error + summary.noise * model.sensitivity)


def solve_by_products(
    moments: Moments, options: Options, multiply: krylov.Multiply, limits: krylov.Limits, start: Array | None = None
) -> Model:
    """`multiply` applies the centred scatter of the rows. `start` holds axes near the answer."""
    frame = Frame(moments, options)
    found = frame.leading(multiply, frame.tolerance, limits, moments.single, start)
    return replace(frame.model(found), passes=found.passes, misfit=found.residual)


def is_iterated(size: int, components: Components) -> bool:
    return isinstance(components, int) and size >= max(ITERATED_SIZE, 25 * components)


def _iterated(summary: Summary, frame: "Frame") -> Spectrum | None:
    size = min(len(summary.matrix), int(frame.varying.sum()))
    if is_iterated(size, frame.options.components):
        with suppress(ConvergenceError):  # by then, it has cost a part of what finding all would
            limits = krylov.Limits(16, min(size // 3, 300 + 4 * int(frame.options.components)), size // 40)
            return frame.leading(lambda vectors, _: summary.times(vectors), SUMMARY_TOLERANCE, limits)
    return None


def _decomposed(summary: Summary, frame: "Frame") -> Spectrum:
    width, varying, pull = summary.width, frame.varying, frame.pull
    if not varying.any():
        return Spectrum(np.empty(0), np.empty((0, 0)))
    if summary.form == "gram":
        gram = summary.matrix[np.ix_(*[np.flatnonzero(varying)] * 2)]
        gram += 0 if pull is None else np.outer(pull[varying], pull[varying])
        gram /= frame.scales[varying]
        gram /= frame.scales[varying, None]
        return spectrum.of_gram(gram, frame.wanted)
    factor = summary.matrix[:, :width] if pull is None else np.vstack([pull, summary.matrix[:, :width]])
    if varying.sum() > 2 * len(factor) and factor.size > FEW_ROWS_VALUES:
        found = spectrum.of_few_rows(factor, 1 / frame.scales, frame.wanted)
        return replace(found, axes=found.axes[varying])
    return spectrum.of_factor(factor[:, varying] / frame.scales[varying], frame.wanted)


class Frame:
    """All that the moments decide about a model. A spectrum of the scaled, varying features completes it."""

    def __init__(self, moments: Moments, options: Options) -> None:
        self.moments, self.options, self.divisor = moments, options, _divisor(moments, options)
        self.tolerance = SINGLE_TOLERANCE if moments.single else TOLERANCE
        with np.errstate(over="ignore", invalid="ignore"):
            # Without centring, the scatter gains this times itself.
            self.pull = None if options.center else np.sqrt(moments.weight) * (moments.shift + moments.residual)
            self.squares = moments.scatter + (0 if self.pull is None else self.pull**2)
            if not np.isfinite(self.squares.sum()):
                raise DataError("The values are too large: their squares overflow float64. Rescale the input.")
        self.varying = self.squares > 0
        self.scales = np.where(self.varying & options.scale, np.sqrt(self.squares / self.divisor), 1.0)
        self.total = float((self.squares / self.scales**2).sum())
        self.known = min(len(self.scales), max(moments.rows, int(moments.weight) if options.counts else 0))
        self.effective_rows = moments.weight if options.counts else moments.weight**2 / moments.squared_weight

    def wanted(self, values: Array) -> int:
        features = int(self.varying.sum())
        values = np.concatenate([values, np.zeros(len(self.scales) - len(values))])
        return min(choose(self.options.components, values, self.total, features, self.effective_rows), self.known)

    def leading(
        self,
        multiply: krylov.Multiply,
        tolerance: float,
        limits: krylov.Limits,
        single: bool = False,
        start: Array | None = None,
    ) -> Spectrum:
        varying, size = self.varying, int(self.varying.sum())
        if not size:
            return Spectrum(np.empty(0), np.empty((0, 0)))
        gains = varying / (self.scales * np.sqrt(self.total))  # to a trace of 1, well within float32's range

        def scaled(vectors: Array, single: bool) -> Array:
            if size < len(varying):
                vectors, live = np.zeros((len(vectors), len(varying))), vectors
                vectors[:, varying] = live
            product = multiply(vectors := vectors * gains, single)
            if self.pull is not None:
                product += np.outer(vectors @ self.pull, self.pull)
            product *= gains
            return product[:, varying] if size < len(varying) else product

        start = None if start is None else start[varying].T
        found = krylov.leading(scaled, size, self.wanted(np.empty(0)), tolerance, limits, single, start)
        assert found.tail is not None
        tail = found.tail * (self.total / self.divisor) ** np.arange(1, 4)
        return replace(found, values=found.values * self.total, tail=tail)

    def model(self, found: Spectrum) -> Model:
        moments, varying, width, kept = self.moments, self.varying, len(self.scales), self.wanted(found.values)
        values, axes = np.zeros(width), np.zeros((width, min(kept, found.axes.shape[1])))
        values[: len(found.values)], axes[varying] = found.values, found.axes[:, :kept]
        axes = oriented(_completed(axes, kept, varying))

        # A constant feature's component is exact. Any other of no variance may be a small one that was lost.
        live = min(kept, int(varying.sum()))
        inverse = np.divide(1, values[:live], out=np.full(live, 1e200), where=values[:live] > 0)
        squares = self.squares / self.scales**2
        with np.errstate(over="ignore"):
            gram_error = spectrum.GRAM_ERROR * spectrum.reach(axes[:, :live], squares) ** 2 * inverse
            sensitivity = squares @ axes[:, :live] ** 2 * inverse
        is_partial = found.tail is not None and found.tail.any()
        return Model(
            axes=axes,
            variances=values[: kept if is_partial else self.known] / self.divisor,
            total_variance=self.total / self.divisor,
            shift=moments.shift,
            residual=moments.residual,
            sdev=np.sqrt(moments.scatter / self.divisor),
            spread=np.sqrt(self.squares / self.divisor),
            scales=self.scales,
            effective_rows=self.effective_rows,
            centred=self.options.center,
            whitened=self.options.whiten,
            gram_error=min(float(gram_error.max(initial=0)), 1.0),
            sensitivity=min(float(sensitivity.max(initial=0)), 1e16),
            error=0.0,
            is_single=moments.single,
            tail=np.zeros(3) if found.tail is None else found.tail,
        )


def component_names(number: int, prefix: str = "PC") -> list[str]:
    return [f"{prefix}{index}" for index in range(1, number + 1)]


def _divisor(summary: Moments, options: Options) -> float:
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
