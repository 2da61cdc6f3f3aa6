"""Solves a summary, or a scatter matrix known only by its products, with the cheapest accurate eigensolver."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from streampca.core.factors import Array
from streampca.core.model.choosing import Components
from streampca.core.model.model import Model, Options
from streampca.core.solve import krylov, spectrum
from streampca.core.solve.problem import Eigenproblem
from streampca.core.solve.spectrum import Spectrum
from streampca.core.summary.moments import Moments
from streampca.core.summary.summary import Summary
from streampca.errors import ConvergenceError

ITERATED_SIZE = 1200  # from this size, finding a few components of a summary is much quicker than finding all
SUMMARY_TOLERANCE = 1e-13  # near rounding level, so that iterating on a summary costs no accuracy
FEW_ROWS_VALUES = 200_000  # a wide factor with fewer values is quick enough by a plain SVD


def solve(summary: Summary, options: Options) -> Model:
    """The PCA of the summarised rows, with an estimate of its own error. Raises DataError for unusable data."""
    problem = Eigenproblem(summary.moments(), options)
    found = _iterative_spectrum(summary, problem) or _dense_spectrum(summary, problem)
    return problem.model(found, from_gram=summary.form == "gram", noise=summary.total_noise)


def solve_by_products(
    moments: Moments, options: Options, multiply: krylov.Multiply, limits: krylov.Limits, start: Array | None = None
) -> Model:
    """The PCA of rows whose centred scatter `multiply` applies. Raises ConvergenceError.

    `start` (d, m) holds axes near the answer, such as those of an earlier model.
    """
    problem = Eigenproblem(moments, options)
    found = problem.leading(multiply, problem.tolerance, limits, moments.single, start)
    return replace(problem.model(found), passes=found.passes, misfit=found.residual)


def is_iterated(size: int, components: Components) -> bool:
    """Whether a summary of rank up to `size` is solved by Krylov iteration, not by a full decomposition."""
    return isinstance(components, int) and size >= max(ITERATED_SIZE, 25 * components)


def _iterative_spectrum(summary: Summary, problem: Eigenproblem) -> Spectrum | None:
    """The leading eigenpairs, or None if iterating is not worthwhile or does not converge."""
    size = min(len(summary.matrix), problem.size)
    if is_iterated(size, problem.options.components):
        with suppress(ConvergenceError):  # the limits stop it at a fraction of the cost of a full decomposition
            limits = krylov.Limits(16, min(size // 3, 300 + 4 * int(problem.options.components)), size // 40)
            return problem.leading(lambda vectors, _: summary.times(vectors), SUMMARY_TOLERANCE, limits)
    return None


def _dense_spectrum(summary: Summary, problem: Eigenproblem) -> Spectrum:
    width, varying, mean_row = summary.width, problem.varying, problem.mean_row
    if not problem.size:
        return Spectrum(np.empty(0), np.empty((0, 0)))
    if summary.form == "gram":
        gram = summary.matrix[np.ix_(*[np.flatnonzero(varying)] * 2)]
        gram += 0 if mean_row is None else np.outer(mean_row[varying], mean_row[varying])
        gram /= problem.scales[varying]
        gram /= problem.scales[varying, None]
        return spectrum.of_gram(gram, problem.wanted, summary.noise > 0)
    factor = summary.matrix[:, :width] if mean_row is None else np.vstack([mean_row, summary.matrix[:, :width]])
    if problem.size > 2 * len(factor) and factor.size > FEW_ROWS_VALUES:
        found = spectrum.of_few_rows(factor, 1 / problem.scales, problem.wanted)
        return replace(found, axes=found.axes[varying])
    if problem.options.scale:
        factor = factor / problem.scales
    return spectrum.of_factor(factor if problem.size == width else factor[:, varying], problem.wanted)
