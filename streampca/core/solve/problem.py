"""From moments and a spectrum to a model: divisors, scaling, constant features and the count to keep."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.choosing import choose
from streampca.core.model.model import Model, Options, oriented
from streampca.core.precision import GRAM_ERROR, SINGLE_TOLERANCE, TOLERANCE
from streampca.core.solve import krylov, spectrum
from streampca.core.solve.spectrum import Spectrum
from streampca.core.summary.moments import Moments
from streampca.errors import DataError, count

SINGLE_GAIN = 1e25  # beyond this, vectors would leave the range of float32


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
        gains = varying / (self.scales * np.sqrt(self.total))  # to a trace of 1
        single = single and bool(gains[varying].min() > 1 / SINGLE_GAIN and gains.max() < SINGLE_GAIN)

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
        tail = found.tail * [self.total / self.divisor, 1, 1]
        return replace(found, values=found.values * self.total, tail=tail)

    def model(self, found: Spectrum) -> Model:
        moments, varying, width, kept = self.moments, self.varying, len(self.scales), self.wanted(found.values)
        values, axes = np.zeros(width), np.zeros((width, min(kept, found.axes.shape[1])))
        values[: len(found.values)], axes[varying] = found.values, found.axes[:, :kept]
        axes = oriented(_completed(axes, kept, varying))

        # A constant feature's component is exact. Any other of no variance may be a small one that was lost.
        live = min(kept, int(varying.sum()))
        squares = self.squares / self.scales**2
        with np.errstate(over="ignore"):
            inverse = np.divide(1, values[:live], out=np.full(live, 1e200), where=values[:live] > 0)
            gram_error = GRAM_ERROR * spectrum.reach(axes[:, :live], squares) ** 2 * inverse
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
