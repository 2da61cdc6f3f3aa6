"""Eigenvalues and axes of a scatter matrix, each as accurate as its form allows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from streampca.core.factors import Array, cholesky_factor, compress, eigen_factor
from streampca.core.precision import EPSILON, GRAM_ERROR
from streampca.core.solve import lanczos

FACTOR_ERROR = 128 * EPSILON  # per unit of its reach
GRADED = 1e-5  # LAPACK's usual solvers err by ε × the largest value, which matters below this share of it
SMALL = 256  # up to this size, care for every component costs next to nothing
JACOBI_MOST = 1000
PANEL_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Spectrum:
    values: Array  # descending; 0 beyond the numerical rank
    axes: Array  # features × components, for the wanted ones at least
    tail: Array | None = None  # if only the leading values are known: the rest, as in `Model.discarded`
    passes: int = 0
    residual: float = 0.0  # the largest ‖Cv − λv‖ / λ


Wanted = Callable[[Array], int]  # how many of these values the caller will keep


def of_gram(gram: Array, wanted: Wanted, is_noisy: bool) -> Spectrum:
    values, axes = np.linalg.eigh(gram)
    values, axes = values[::-1], axes[:, ::-1]
    floor = GRAM_ERROR * values[0]
    if _is_graded(values, len(values) if len(values) <= SMALL else wanted(values)):
        roots, axes, root_floor = _singular(eigen_factor(gram) if is_noisy else cholesky_factor(gram), wanted)
        values, floor = roots**2, root_floor**2
    return _ranked(values, axes, np.maximum(GRAM_ERROR * reach(axes, np.diag(gram)) ** 2, floor))


def of_factor(factor: Array, wanted: Wanted) -> Spectrum:
    roots, axes, floor = _singular(factor, wanted)
    noise = FACTOR_ERROR * reach(axes, np.einsum("ij,ij->j", factor, factor))
    return _ranked(roots**2, axes, np.maximum(noise, floor) ** 2)


def of_few_rows(factor: Array, gains: Array, wanted: Wanted) -> Spectrum:
    """Of a wide factor with its columns times `gains`. It works on the short side, and copies nothing large."""
    length, step = len(factor), max(2 * len(factor), PANEL_VALUES // len(factor))

    def panels() -> Iterator[Array]:
        return (factor[:, at : at + step] * gains[at : at + step] for at in range(0, len(gains), step))

    small = np.zeros((length, length))
    for panel in [factor] if (gains == 1).all() else panels():
        small += panel @ panel.T
    values, sides = np.linalg.eigh(small)
    values, sides, floor = values[::-1], sides[:, ::-1], GRAM_ERROR * values[-1]
    if _is_graded(values, length if length <= SMALL else wanted(values)):
        triangle = reduce(lambda held, panel: compress(np.vstack([held, panel.T])), panels(), small[:0])
        sides, roots, _ = np.linalg.svd(triangle.T)
        values, floor = roots**2, (FACTOR_ERROR * roots[0]) ** 2
    values = np.where(values > floor, values, 0)
    axes = (sides[:, : min(wanted(values), np.count_nonzero(values))].T @ factor) * gains
    return Spectrum(values, lanczos.orthonormal(axes, axes[:0]).T)


def reach(axes: Array, squared_norms: Array) -> Array:
    """How long each component would be if nothing cancelled. Rounding errors scale with this."""
    return np.sqrt(squared_norms) @ np.abs(axes)


def _is_graded(values: Array, kept: int) -> bool:
    return bool(values[min(kept, len(values)) - 1] < GRADED * values[0])


def _ranked(values: Array, axes: Array, floor: Array) -> Spectrum:
    real = values > floor
    order = np.argsort(~real, kind="stable")
    return Spectrum(np.where(real, values, 0)[order], axes[:, order])


def _singular(factor: Array, wanted: Wanted) -> tuple[Array, Array, float]:
    """Singular values, right vectors, and the size below which the solver cannot tell a value from 0."""
    order = np.argsort(-np.einsum("ij,ij->j", factor, factor), kind="stable")
    sorted_axes, roots, _ = np.linalg.svd(factor[:, order].T, full_matrices=False)
    axes = np.empty_like(sorted_axes)
    axes[order] = sorted_axes
    kept = len(roots) if len(roots) <= SMALL else wanted(roots**2)
    if _is_graded(roots, kept) and len(roots) <= JACOBI_MOST and (accurate := _jacobi(factor)):
        return *accurate, 0.0
    return roots, axes, FACTOR_ERROR * roots[0]


def _jacobi(factor: Array) -> tuple[Array, Array] | None:
    """An SVD whose small values are right however differently the columns are scaled."""
    from scipy.linalg.lapack import dgejsv

    wide = len(factor) < factor.shape[1]
    roots, left, right, scaling, _, failed = dgejsv(factor.T if wide else factor, joba=2, jobr=0, jobp=0)
    return None if failed else (roots * (scaling[0] / scaling[1]), left if wide else right)
