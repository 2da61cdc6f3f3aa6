"""Factors of a scatter matrix: any F with FᵀF = G. They keep the digits that forming G loses."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

PANEL_VALUES = 100_000  # a QR of about this many values stays in the core's own cache
TRIANGLE_WIDTH = 160  # for narrower factors, a plain QR of the stack is quick enough
TINY_VALUES = 100_000  # below this, importing SciPy would cost more than the QRs of a run


def centred_factor(rows: Array, weights: Array | None) -> Array:
    """n − 1 rows with the weighted, centred scatter of these n rows, which it overwrites.

    A reflection turns the first row into the mean, so dropping it centres the rest.
    """
    if weights is None:
        share = 1 / np.sqrt(len(rows))
        rows[1:] -= (share * rows.sum(axis=0) + rows[0]) * (share / (1 + share))
    else:
        rows *= np.sqrt(weights)[:, None]
        shares = np.sqrt(weights / weights.sum())
        rows[1:] -= np.outer(shares[1:], (shares @ rows + rows[0]) / (1 + shares[0]))
    return rows[1:]


def compress(rows: Array) -> Array:
    """A factor with the same scatter and no more rows than columns: the R of a QR."""
    length, width = rows.shape
    if length <= width:
        return np.ascontiguousarray(rows)
    if rows.size <= TINY_VALUES:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    from scipy.linalg.lapack import dgeqrf  # unlike np.linalg.qr, it releases the GIL

    step = max(PANEL_VALUES // width, 10 * width)
    factor = rows[:0]
    for start in range(0, length, step):
        panel = rows[start : start + step]
        stack = np.empty((len(factor) + len(panel), width), order="F")
        stack[: len(factor)], stack[len(factor) :] = factor, panel
        factor = np.triu(dgeqrf(stack, lwork=64 * width, overwrite_a=True)[0][:width])
    return factor


def stacked(factors: Sequence[Array]) -> Array:
    """The factor of all their rows. Where some are triangles, it does no work on their zeros."""
    factors = [each for each in factors if len(each)] or factors[:1]
    width = factors[0].shape[1]
    if len(factors) == 1 or width < TRIANGLE_WIDTH or all(len(each) != width for each in factors):
        return compress(np.vstack(factors))
    from scipy.linalg.lapack import dtpqrt

    shapes = [(is_triangle(each), each) for each in factors]
    shapes.sort(key=lambda shape: not shape[0])
    total = np.array(shapes.pop(0)[1], order="F") if shapes[0][0] else np.zeros((width, width), order="F")
    for has_zeros, each in shapes:
        total = dtpqrt(width * has_zeros, min(width, 48), total, each, overwrite_a=True)[0]
    return total


def is_triangle(matrix: Array) -> bool:
    return matrix.shape[0] == matrix.shape[1] and not np.tril(matrix, -1).any()


def cholesky_factor(gram: Array) -> Array:
    """A factor of a Gram matrix that may be singular, accurate on each column's own scale."""
    from scipy.linalg.lapack import dpstrf

    norms = np.sqrt(np.diag(gram))
    triangle, pivots, rank, _ = dpstrf(gram / norms / norms[:, None], tol=np.finfo(float).eps)
    factor = np.zeros_like(gram)
    factor[:rank, pivots - 1] = np.triu(triangle)[:rank]
    return factor * norms


def eigen_factor(gram: Array) -> Array:
    """The same for one that noise may have left indefinite, where Cholesky's small pivots would magnify the noise."""
    norms = np.sqrt(np.diag(gram))
    values, axes = np.linalg.eigh(gram / norms / norms[:, None])
    return (axes * np.sqrt(np.maximum(values, 0))).T[::-1] * norms


def unit_diagonal(matrix: Array, squares: Array) -> Array:
    gains = np.where(squares > 0, squares, np.inf) ** -0.5
    scaled = matrix * gains
    scaled *= gains[:, None]
    return scaled
