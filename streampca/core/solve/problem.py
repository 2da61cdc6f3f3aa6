"""The eigenproblem that a summary and the options define, and the model that its solution gives."""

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

# Vectors scaled by more than this, or by less than its inverse, could leave the range of float32.
MAX_SINGLE_MULTIPLIER = 1e25


class Eigenproblem:
    """All that the per-feature moments decide: the divisor, the scales, and which features vary.

    Its matrix is the scatter of the varying features, each divided by its scale. `model` turns a spectrum of that
    matrix into a model of all d features.
    """

    def __init__(self, moments: Moments, options: Options) -> None:
        self.moments, self.options, self.divisor = moments, options, _divisor(moments, options)
        self.tolerance = SINGLE_TOLERANCE if moments.single else TOLERANCE
        with np.errstate(over="ignore", invalid="ignore"):
            # Without centring, the outer product of this vector with itself is added to the scatter.
            self.mean_row = None if options.center else np.sqrt(moments.weight) * (moments.shift + moments.residual)
            self.squares = moments.scatter + (0 if self.mean_row is None else self.mean_row**2)
            if not np.isfinite(self.squares.sum()):
                raise DataError("The values are too large: their squares overflow float64. Rescale the input.")
        self.varying = self.squares > 0
        self.scales = np.where(self.varying & options.scale, np.sqrt(self.squares / self.divisor), 1.0)
        self.total = float((self.squares / self.scales**2).sum())
        self.max_components = min(len(self.scales), max(moments.rows, int(moments.weight) if options.counts else 0))
        self.effective_rows = moments.weight if options.counts else moments.weight**2 / moments.squared_weight

    def wanted(self, values: Array) -> int:
        """The number of components to keep, given the leading eigenvalues."""
        features = int(self.varying.sum())
        values = np.concatenate([values, np.zeros(len(self.scales) - len(values))])
        return min(
            choose(self.options.components, values, self.total, features, self.effective_rows), self.max_components
        )

    def leading(
        self,
        multiply: krylov.Multiply,
        tolerance: float,
        limits: krylov.Limits,
        single: bool = False,
        start: Array | None = None,
    ) -> Spectrum:
        """Finds the wanted eigenpairs by Krylov iteration. `multiply` applies the unscaled, centred scatter.

        `single` allows float32 products. `start` (d, m) holds axes near the answer.
        """
        varying, size = self.varying, int(self.varying.sum())
        if not size:
            return Spectrum(np.empty(0), np.empty((0, 0)))
        multipliers = varying / (self.scales * np.sqrt(self.total))  # to a trace of 1
        single = single and bool(
            multipliers[varying].min() > 1 / MAX_SINGLE_MULTIPLIER and multipliers.max() < MAX_SINGLE_MULTIPLIER
        )

        def scaled(vectors: Array, single: bool) -> Array:
            if size < len(varying):
                vectors, live = np.zeros((len(vectors), len(varying))), vectors
                vectors[:, varying] = live
            product = multiply(vectors := vectors * multipliers, single)
            if self.mean_row is not None:
                product += np.outer(vectors @ self.mean_row, self.mean_row)
            product *= multipliers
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

        # A constant feature's component is exact. Any other variance of 0 may be a small one that was lost to
        # rounding, so its relative error is taken to be huge.
        live = min(kept, int(varying.sum()))
        squares = self.squares / self.scales**2
        with np.errstate(over="ignore"):
            inverse = np.divide(1, values[:live], out=np.full(live, 1e200), where=values[:live] > 0)
            gram_error = GRAM_ERROR * spectrum.error_scale(axes[:, :live], squares) ** 2 * inverse
            sensitivity = squares @ axes[:, :live] ** 2 * inverse
        is_partial = found.tail is not None and found.tail.any()
        return Model(
            axes=axes,
            variances=values[: kept if is_partial else self.max_components] / self.divisor,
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


def _divisor(moments: Moments, options: Options) -> float:
    """What the scatter is divided by: n − 1, or its unbiased form for frequency or reliability weights."""
    if options.counts and moments.weight > 1:
        return moments.weight - 1
    if moments.rows < 2:
        raise DataError(f"PCA needs at least 2 rows, and the input has {count(moments.rows, 'usable row')}.")
    divisor = moments.weight - moments.squared_weight / (moments.weight or 1)
    if options.counts or divisor <= 1e-14 * moments.weight:
        raise DataError("PCA needs at least 2 rows that carry weight, and the input has fewer.")
    return divisor


def _completed(axes: Array, kept: int, varying: NDArray[np.bool_]) -> Array:
    """Extends orthonormal `axes` to (d, kept) with directions of no variance, those of constant features first."""
    constant = np.flatnonzero(~varying)[: kept - axes.shape[1]]
    units = np.zeros((len(axes), len(constant)))
    units[constant, np.arange(len(constant))] = 1
    axes = np.hstack([axes, units])
    if lacking := kept - axes.shape[1]:
        basis, _ = np.linalg.qr(np.hstack([axes, np.zeros((len(axes), lacking))]))
        axes = np.hstack([axes, basis[:, -lacking:]])
    return axes
