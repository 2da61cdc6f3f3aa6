"""Block Lanczos with full reorthogonalisation and thick restarts, for a symmetric matrix C known by its products.

See Golub and Underwood (1977) for the block method, and Wu and Simon (2000) for thick restarts. Vectors are rows
throughout.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from streampca.core.factors import Array

Apply = Callable[[Array], Array]  # (b, d) vectors to their (b, d) products with C


@dataclass(frozen=True, eq=False)
class Ritz:
    """Ritz pairs: the best estimates of eigenpairs within the current basis, largest first."""

    values: Array
    residuals: Array  # the part of ‖Cv − λv‖ that more products can reduce
    noise: Array  # the part that comes from rounding in the products
    degree: int  # of the Krylov polynomial applied to every starting vector; it stops growing at a restart
    basis: Array  # (m, d), orthonormal
    coordinates: Array  # (m, m), the Ritz vectors in that basis, as columns

    def vectors(self, number: int) -> Array:
        """The leading Ritz vectors, (number, d). Call it before the iteration resumes and overwrites the basis."""
        return self.coordinates[:, :number].T @ self.basis


def iterate(apply: Apply, first: Array, locked: Array, keep: int, most: int) -> Iterator[Ritz]:
    """Yields the Ritz pairs after each product, starting from the block `first` (b, d).

    The `locked` vectors (l, d) are deflated, and `first` must be orthonormal and orthogonal to them. When the basis
    would exceed `most` vectors, it restarts from the leading Ritz vectors, at least `keep` of them.
    """
    random, block, space = np.random.default_rng(1), len(first), first.shape[1] - len(locked)
    storage = np.empty((len(locked) + min(max(most, keep + 3 * block), space), first.shape[1]))
    basis, done, filled = storage[len(locked) :], 0, block
    storage[: len(locked)], basis[:block] = locked, first
    projected = np.zeros((len(basis) + block, len(basis)))  # C · basis[:done] = basis[:filled] · projected
    degree, has_restarted = 0, False
    while True:
        product, known = apply(basis[done:filled]), storage[: len(locked) + filled]
        size = np.linalg.norm(product, axis=1, keepdims=True)
        coefficients = _project_out(product, known)
        following = _next_block(product, size, known, min(len(product), space - filled), random)
        projected[:filled, done:filled] = coefficients[:, len(locked) :].T
        projected[filled : filled + len(following), done:filled] = following @ product.T

        square, coupling = projected[:filled, :filled], projected[filled : filled + len(following), :filled]
        values, coordinates = np.linalg.eigh((square + square.T) / 2)
        values, coordinates = values[::-1], coordinates[:, ::-1]
        leading = coordinates[:, : keep + block]
        # Each entry was computed twice, once from either side, so their difference measures the rounding.
        residuals, noise = (np.linalg.norm(part @ leading, axis=0) for part in (coupling, (square - square.T) / 2))
        yield Ritz(values[: keep + block], residuals, noise, degree, basis[:filled], coordinates)
        if not len(following):
            return

        if filled + len(following) > len(basis):
            kept = min(max((keep + len(basis)) // 2, keep + block), len(basis) - 2 * block)
            basis[:kept], coupling = coordinates[:, :kept].T @ basis[:filled], coupling @ coordinates[:, :kept]
            projected[:] = 0
            projected[:kept, :kept], projected[kept : kept + len(following), :kept] = np.diag(values[:kept]), coupling
            filled, has_restarted = kept, True
        done, filled, degree = filled, filled + len(following), degree + (not has_restarted)
        basis[done:filled] = following


def orthonormal(vectors: Array, known: Array) -> Array:
    """Orthonormalises independent `vectors` (b, d), which it overwrites, against `known` (m, d) and each other.

    It repeats block Gram–Schmidt and shifted CholeskyQR until the input to a round is nearly orthonormal.
    """
    for _ in range(8):
        _project_out(vectors, known)
        gram = vectors @ vectors.T
        lengths, identity = np.sqrt(np.diag(gram)), np.eye(len(gram))
        gram /= np.outer(lengths, lengths)
        is_last = np.abs(gram - identity).sum(axis=0).max() < 0.5 and (np.abs(lengths - 1) < 0.5).all()
        factor = np.linalg.cholesky(gram + identity * (0 if is_last else 1e-12))
        vectors = (np.linalg.inv(factor) / lengths) @ vectors
        if is_last:
            break
    return vectors


def _project_out(vectors: Array, known: Array) -> Array:
    """Subtracts from `vectors`, in place, their projection on the orthonormal `known`. Returns the coefficients."""
    coefficients = vectors @ known.T
    if len(known):
        vectors -= coefficients @ known
    return coefficients


def _next_block(rest: Array, size: Array, known: Array, number: int, random: np.random.Generator) -> Array:
    """The next `number` basis vectors, from the part `rest` of the products that lies outside the basis.

    Noise at rounding level is added, which supplies a fresh direction at a breakdown, where `rest` is rank-deficient.
    """
    if not number:
        return rest[:0]
    fresh = random.random((number, rest.shape[1]), np.float32) - np.float32(0.5)
    if number < len(rest) or not size.any():
        return orthonormal(fresh.astype(np.float64), known)
    return orthonormal(rest / np.maximum(size, 1e-30 * size.max()) + fresh * (1e-14 / math.sqrt(rest.shape[1])), known)
