"""Dense eigensolvers for a scatter matrix, each as accurate as the form of its input allows.

A spectrum is graded if it spans so many orders of magnitude that LAPACK's usual solvers lose its small values. Those
cases go through a factor and a more accurate SVD.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
lazy from scipy.linalg.lapack import dgejsv

from streampca.core.factors import Array, cholesky_factor, compress, eigen_factor, squared_norms
from streampca.core.precision import EPSILON, GRAM_ERROR
from streampca.core.solve import lanczos

FACTOR_ERROR = 128 * EPSILON  # the error of a singular value, per unit of its `error_scale`
GRADED = 1e-5  # LAPACK's usual solvers err by ε × the largest value, which nears the tolerance below this share of it
SMALL_SIZE = 256  # up to this size, it costs little to make the discarded components accurate too
MAX_JACOBI_SIZE = 1000  # beyond this, the Jacobi SVD is too slow
PANEL_VALUES = 2**21  # bounds the scaled copy of a wide factor to 16 MiB at a time


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenvalues and eigenvectors of a scatter matrix."""

    values: Array  # descending; 0 beyond the numerical rank
    axes: Array  # eigenvectors as columns, at least as many as are wanted and within the rank
    tail: Array | None = None  # if only the leading values were computed: the others, as in `Model.discarded`
    passes: int = 0  # the number of matrix products, for an iterative solver
    residual: float = 0.0  # the largest relative residual ‖Cv − λv‖ / λ


Wanted = Callable[[Array], int]  # given the eigenvalues, how many components the caller will keep


def of_gram(gram: Array, wanted: Wanted, is_noisy: bool) -> Spectrum:
    """The spectrum of a (d, d) Gram matrix. `is_noisy` says that float32 products may have left it indefinite."""
    values, axes = np.linalg.eigh(gram)
    values, axes = values[::-1], axes[:, ::-1]
    floor = GRAM_ERROR * values[0]
    if _is_graded(values, len(values) if len(values) <= SMALL_SIZE else wanted(values)):
        factor = eigen_factor(gram) if is_noisy else cholesky_factor(gram)
        singular_values, axes, singular_floor = _svd(factor, squared_norms(factor), wanted)
        values, floor = singular_values**2, singular_floor**2
    return _zeroed_below(values, axes, np.maximum(GRAM_ERROR * error_scale(axes, np.diag(gram)) ** 2, floor))


def of_factor(factor: Array, wanted: Wanted) -> Spectrum:
    """The spectrum of FᵀF, from the SVD of the (m, d) factor F."""
    squares = squared_norms(factor)
    singular_values, axes, floor = _svd(factor, squares, wanted)
    noise = FACTOR_ERROR * error_scale(axes, squares)
    return _zeroed_below(singular_values**2, axes, np.maximum(noise, floor) ** 2)


def of_few_rows(factor: Array, multipliers: Array, wanted: Wanted) -> Spectrum:
    """The spectrum of an (m, d) factor with m ≪ d, whose columns are multiplied by `multipliers` (d,).

    It solves the m × m problem FFᵀ, and scales one panel of columns at a time to avoid copying the factor.
    """
    length, step = len(factor), max(2 * len(factor), PANEL_VALUES // len(factor))

    def panels() -> Iterator[Array]:
        return (factor[:, at : at + step] * multipliers[at : at + step] for at in range(0, len(multipliers), step))

    row_gram = np.zeros((length, length))
    for panel in [factor] if (multipliers == 1).all() else panels():
        row_gram += panel @ panel.T
    values, left = np.linalg.eigh(row_gram)
    values, left, floor = values[::-1], left[:, ::-1], GRAM_ERROR * values[-1]
    if _is_graded(values, length if length <= SMALL_SIZE else wanted(values)):
        triangle = reduce(lambda factored, panel: compress(np.vstack([factored, panel.T])), panels(), row_gram[:0])
        left, singular_values, _ = np.linalg.svd(triangle.T)
        values, floor = singular_values**2, (FACTOR_ERROR * singular_values[0]) ** 2
    values = np.where(values > floor, values, 0)
    axes = (left[:, : min(wanted(values), np.count_nonzero(values))].T @ factor) * multipliers
    return Spectrum(values, lanczos.orthonormal(axes, axes[:0]).T)


def error_scale(axes: Array, squares: Array) -> Array:
    """Σⱼ |vⱼ|·‖column j‖ for each axis v in `axes` (d, k), as (k,). `squares` are the columns' squared norms.

    It is the norm that a component's scores would have if nothing cancelled. Rounding errors are proportional to it.
    """
    return np.sqrt(squares) @ np.abs(axes)


def _is_graded(values: Array, kept: int) -> bool:
    return bool(values[min(kept, len(values)) - 1] < GRADED * values[0])


def _zeroed_below(values: Array, axes: Array, floor: Array) -> Spectrum:
    """Sets the values that do not exceed their rounding `floor` to 0, and moves them and their axes to the end."""
    is_resolved = values > floor
    if is_resolved.all():
        return Spectrum(values, axes)
    order = np.argsort(~is_resolved, kind="stable")
    return Spectrum(np.where(is_resolved, values, 0)[order], axes[:, order])


def _svd(factor: Array, squares: Array, wanted: Wanted) -> tuple[Array, Array, float]:
    """Returns the singular values, the right vectors as columns, and the level below which a value is rounding.

    Columns are first sorted by their squared norms `squares`, which keeps more digits where their scales differ.
    """
    order = (-squares).argsort(kind="stable")
    sorted_axes, singular_values, _ = np.linalg.svd(factor.T[order], full_matrices=False)
    axes = np.empty_like(sorted_axes)
    axes[order] = sorted_axes
    size = len(singular_values)
    kept = size if size <= SMALL_SIZE else wanted(singular_values**2)
    if _is_graded(singular_values, kept) and size <= MAX_JACOBI_SIZE and (accurate := _jacobi_svd(factor)):
        return *accurate, 0.0
    return singular_values, axes, FACTOR_ERROR * singular_values[0]


def _jacobi_svd(factor: Array) -> tuple[Array, Array] | None:
    """Singular values and right vectors by preconditioned Jacobi SVD (Drmač and Veselić, 2008). None if it fails.

    Small values keep their relative accuracy however differently the columns are scaled.
    """
    wide = len(factor) < factor.shape[1]
    singular_values, left, right, scaling, _, failed = dgejsv(factor.T if wide else factor, joba=2, jobr=0, jobp=0)
    return None if failed else (singular_values * (scaling[0] / scaling[1]), left if wide else right)
