"""Factors of a scatter matrix G: any F with FᵀF = G.

A factor's condition number is the square root of G's, so it keeps small variances that forming G rounds away.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg.lapack import (
    dgeqrf,  # unlike np.linalg.qr, it releases the GIL
    dpstrf,
    dtpqrt,
)

Array = NDArray[np.float64]

PANEL_VALUES = 100_000  # a QR of about this many values fits in one CPU core's cache
TRIANGLE_WIDTH = 160  # for narrower factors, skipping the zeros saves little over a plain QR of the stack
TINY_VALUES = 100_000  # up to this size NumPy's QR is used, as importing SciPy would cost more than it saves


def centred_factor(rows: Array, weights: Array | None) -> Array:
    """Returns an (n − 1, d) factor of the weighted, centred scatter of `rows` (n, d), which it overwrites.

    A Householder reflection maps the unit vector along √weights to the first axis. The first row then holds the mean,
    and the others hold the scatter about it.
    """
    if weights is None:
        weight_root = 1 / math.sqrt(len(rows))
        rows[1:] -= (np.full(len(rows), weight_root) @ rows + rows[0]) * (weight_root / (1 + weight_root))
    else:
        rows *= np.sqrt(weights)[:, None]
        weight_roots = np.sqrt(weights / weights.sum())
        rows[1:] -= np.outer(weight_roots[1:], (weight_roots @ rows + rows[0]) / (1 + weight_roots[0]))
    return rows[1:]


def compress(rows: Array) -> Array:
    """Reduces an (m, d) factor to an equivalent one of shape (min(m, d), d): for m > d, the R of its QR.

    A tall matrix is factored one panel of rows at a time: sequential TSQR (Demmel, Grigori, Hoemmen and Langou, 2012).
    """
    length, width = rows.shape
    if length <= width:
        return np.ascontiguousarray(rows)
    if rows.size <= TINY_VALUES:
        return _upper_triangle(np.linalg.qr(rows, mode="raw")[0].T)
    step = max(PANEL_VALUES // width, 10 * width)
    factor = rows[:0]
    for start in range(0, length, step):
        panel = rows[start : start + step]
        stack = np.empty((len(factor) + len(panel), width), order="F")
        stack[: len(factor)], stack[len(factor) :] = factor, panel
        factor = _upper_triangle(dgeqrf(stack, lwork=64 * width, overwrite_a=True)[0])
    return factor


def _upper_triangle(packed: Array) -> Array:
    """The (d, d) R of LAPACK's packed QR of a tall matrix. It has less overhead than `np.triu`."""
    indices = np.arange(packed.shape[1])
    return np.where(indices[:, None] <= indices, packed[: len(indices)], 0.0)


def stacked(factors: Sequence[Array]) -> Array:
    """Returns a compressed factor of the sum of the factors' scatter matrices. Each factor is (mᵢ, d).

    Wide ones go through LAPACK's triangular-pentagonal QR, which skips the zeros of those that are triangular.
    """
    factors = [each for each in factors if len(each)] or factors[:1]
    width = factors[0].shape[1]
    if len(factors) == 1 or width < TRIANGLE_WIDTH or all(len(each) != width for each in factors):
        return compress(np.vstack(factors))
    shapes = [(is_triangle(each), each) for each in factors]
    shapes.sort(key=lambda shape: not shape[0])
    total = np.array(shapes.pop(0)[1], order="F") if shapes[0][0] else np.zeros((width, width), order="F")
    for has_zeros, each in shapes:
        total = dtpqrt(width * has_zeros, min(width, 48), total, each, overwrite_a=True)[0]
    return total


def is_triangle(matrix: Array) -> bool:
    """Whether the matrix is square and upper triangular."""
    return matrix.shape[0] == matrix.shape[1] and not np.tril(matrix, -1).any()


def cholesky_factor(gram: Array) -> Array:
    """Returns a (d, d) factor of a Gram matrix that may be singular, by Cholesky with complete pivoting.

    The diagonal must be positive. It is scaled to 1 first, so that each column is accurate on its own scale.
    """
    norms = np.sqrt(np.diag(gram))
    triangle, pivots, rank, _ = dpstrf(gram / norms / norms[:, None], tol=np.finfo(float).eps)
    factor = np.zeros_like(gram)
    factor[:rank, pivots - 1] = np.triu(triangle)[:rank]
    return factor * norms


def eigen_factor(gram: Array) -> Array:
    """Like `cholesky_factor`, by an eigendecomposition whose negative eigenvalues are set to 0.

    Float32 products can leave a Gram matrix indefinite, and Cholesky's small pivots would magnify their error.
    """
    norms = np.sqrt(np.diag(gram))
    values, axes = np.linalg.eigh(gram / norms / norms[:, None])
    return (axes * np.sqrt(np.maximum(values, 0))).T[::-1] * norms


def squared_norms(factor: Array) -> Array:
    """The (d,) squared norms of the columns, which are the diagonal of FᵀF. An overflow gives infinity silently."""
    return np.einsum("ij,ij->j", factor, factor)


def unit_diagonal(matrix: Array, squares: Array) -> Array:
    """Returns D⁻¹·matrix·D⁻¹ with D = diag(√squares). Rows and columns whose square is 0 become 0."""
    inverse_norms = np.where(squares > 0, squares, np.inf) ** -0.5
    scaled = matrix * inverse_norms
    scaled *= inverse_norms[:, None]
    return scaled
