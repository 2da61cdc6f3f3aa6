"""Solves a summary, or a scatter known only by its products, by the cheapest exact route."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from streampca.core.factors import Array
from streampca.core.model.choosing import Components
from streampca.core.model.model import Model, Options
from streampca.core.solve import krylov, spectrum
from streampca.core.solve.problem import Frame
from streampca.core.solve.spectrum import Spectrum
from streampca.core.summary.moments import Moments
from streampca.core.summary.summary import Summary
from streampca.errors import ConvergenceError

ITERATED_SIZE = 1200  # beyond this, finding only a few components of a summary is much quicker than finding all
SUMMARY_TOLERANCE = 1e-13  # so that iterating on a summary costs no accuracy
FEW_ROWS_VALUES = 200_000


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


def _iterated(summary: Summary, frame: Frame) -> Spectrum | None:
    size = min(len(summary.matrix), int(frame.varying.sum()))
    if is_iterated(size, frame.options.components):
        with suppress(ConvergenceError):  # by then, it has cost a part of what finding all would
            limits = krylov.Limits(16, min(size // 3, 300 + 4 * int(frame.options.components)), size // 40)
            return frame.leading(lambda vectors, _: summary.times(vectors), SUMMARY_TOLERANCE, limits)
    return None


def _decomposed(summary: Summary, frame: Frame) -> Spectrum:
    width, varying, pull = summary.width, frame.varying, frame.pull
    if not varying.any():
        return Spectrum(np.empty(0), np.empty((0, 0)))
    if summary.form == "gram":
        gram = summary.matrix[np.ix_(*[np.flatnonzero(varying)] * 2)]
        gram += 0 if pull is None else np.outer(pull[varying], pull[varying])
        gram /= frame.scales[varying]
        gram /= frame.scales[varying, None]
        return spectrum.of_gram(gram, frame.wanted, summary.noise > 0)
    factor = summary.matrix[:, :width] if pull is None else np.vstack([pull, summary.matrix[:, :width]])
    if varying.sum() > 2 * len(factor) and factor.size > FEW_ROWS_VALUES:
        found = spectrum.of_few_rows(factor, 1 / frame.scales, frame.wanted)
        return replace(found, axes=found.axes[varying])
    return spectrum.of_factor(factor[:, varying] / frame.scales[varying], frame.wanted)
