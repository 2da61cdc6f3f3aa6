"""The eigenproblem that a summary and the options define, and the model that its solution gives."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.choosing import choose
from streampca.core.model.model import Model, Options, oriented
from streampca.core.precision import GRAM_ERROR, SINGLE_SHIFT_ERROR, SINGLE_TOLERANCE, TOLERANCE
from streampca.core.solve import krylov, spectrum
from streampca.core.solve.spectrum import Spectrum
from streampca.core.summary.moments import Moments
from streampca.errors import DataError, count

# Vectors scaled by more than this, or by less than its inverse, could leave the range of float32.
MAX_SINGLE_MULTIPLIER = 1e25
CONSTANT_ROUNDINGS = 4  # a feature that varies by no more than this many units in its last place is a constant


class Eigenproblem:
    """All that the per-feature moments decide: the divisor, the scales, and which features vary.

    Its matrix is the scatter of the varying features, each divided by its scale. `model` turns a spectrum of that
    matrix into a model of all d features.
    """

    @np.errstate(over="ignore", invalid="ignore")  # an overflow is refused below
    def __init__(self, moments: Moments, options: Options) -> None:
        self.moments, self.options, self.divisor = moments, options, _divisor(moments, options)
        self.tolerance = SINGLE_TOLERANCE if moments.single else TOLERANCE
        # Without centring, the outer product of this vector with itself is added to the scatter.
        self.mean_row = None if options.center else np.sqrt(moments.weight) * (moments.shift + moments.residual)
        squares = moments.scatter if self.mean_row is None else moments.scatter + self.mean_row**2
        self.diagonal, self.trace = squares, float(squares.sum())  # of the scaled scatter, with all d features
        if not math.isfinite(self.trace):
            raise DataError("The values are too large: their squares overflow float64. Rescale the input.")
        if options.scale and options.center:  # or the rounding errors of a constant would be scaled up to a feature
            noise = CONSTANT_ROUNDINGS * np.spacing(
                np.abs(moments.shift).astype(np.float32 if moments.single else float)
            )
            squares = np.where(np.sqrt(squares / self.divisor) <= noise, 0.0, squares)
            self.moments = replace(moments, scatter=squares)
        self.varying = squares > 0
        self.size = int(np.count_nonzero(self.varying))  # the order of the matrix
        self.spread, self.scales = np.sqrt(squares / self.divisor), np.ones(len(squares))
        if options.scale:
            self.scales[self.varying] = self.spread[self.varying]
            self.diagonal = squares / self.scales**2
            self.trace = float(self.diagonal.sum())
        self.max_components = min(len(squares), max(moments.rows, int(moments.weight) if options.counts else 0))
        self.effective_rows = moments.weight if options.counts else moments.weight**2 / moments.squared_weight

    def wanted(self, values: Array) -> int:
        """The number of components to keep, given the leading eigenvalues."""
        chosen = choose(self.options.components, self._padded(values), self.trace, self.size, self.effective_rows)
        return min(chosen, self.max_components)

    def _padded(self, values: Array) -> Array:
        """The eigenvalues, with zeros appended to make d."""
        missing = len(self.scales) - len(values)
        return np.concatenate([values, np.zeros(missing)]) if missing else values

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
        varying, size = self.varying, self.size
        if not size:
            return Spectrum(np.empty(0), np.empty((0, 0)))
        multipliers = varying / (self.scales * np.sqrt(self.trace))  # to a trace of 1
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
        tail = found.tail * [self.trace / self.divisor, 1, 1]
        return replace(found, values=found.values * self.trace, tail=tail)

    def model(self, found: Spectrum, from_gram: bool = False, noise: float = 0.0) -> Model:
        """The model for a spectrum. Its `error` follows from the form and the `noise` of the summary, if any."""
        moments, values = self.moments, self._padded(found.values)
        kept = self.wanted(values)
        axes = oriented(_completed(found.axes[:, :kept], kept, self.varying))
        nonconstant = min(kept, self.size)  # the component of a constant feature is exact
        gram_error, sensitivity = self._relative_errors(values[:nonconstant], axes[:, :nonconstant])
        is_partial = found.tail is not None and found.tail.any()
        return Model(
            axes=axes,
            variances=values[: kept if is_partial else self.max_components] / self.divisor,
            total_variance=self.trace / self.divisor,
            shift=moments.shift,
            residual=moments.residual,
            sdev=np.sqrt(moments.scatter / self.divisor),
            spread=self.spread,
            scales=self.scales,
            effective_rows=self.effective_rows,
            centred=self.options.center,
            whitened=self.options.whiten,
            gram_error=gram_error,
            sensitivity=sensitivity,
            error=from_gram * gram_error + (noise * sensitivity + SINGLE_SHIFT_ERROR if noise else 0),
            is_single=moments.single,
            tail=np.zeros(3) if found.tail is None else found.tail,
        )

    @np.errstate(over="ignore", divide="ignore")
    def _relative_errors(self, values: Array, axes: Array) -> tuple[float, float]:
        """`Model.gram_error` and `Model.sensitivity` for these eigenpairs, capped where no digit is left.

        An eigenvalue of 0 may be a small one that was lost to rounding, so its relative error is taken to be huge.
        """
        inverse = np.where(values > 0, 1 / values, 1e200)
        gram_errors = GRAM_ERROR * spectrum.error_scale(axes, self.diagonal) ** 2 * inverse
        sensitivities = self.diagonal @ axes**2 * inverse
        return min(float(gram_errors.max(initial=0)), 1.0), min(float(sensitivities.max(initial=0)), 1e16)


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


def _completed(found: Array, kept: int, varying: NDArray[np.bool_]) -> Array:
    """From orthonormal axes of the varying features, returns (d, kept) orthonormal axes of all features.

    Those that are lacking are directions of no variance: first the constant features, then any others.
    """
    if found.shape == (len(varying), kept):
        return np.ascontiguousarray(found)
    axes, filled = np.zeros((len(varying), kept)), found.shape[1]
    axes[varying, :filled] = found
    constant = np.flatnonzero(~varying)[: kept - filled]
    axes[constant, filled + np.arange(len(constant))] = 1
    if lacking := kept - filled - len(constant):
        axes[:, -lacking:] = np.linalg.qr(axes).Q[:, -lacking:]
    return axes
