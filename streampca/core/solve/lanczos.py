"""The leading eigenpairs of a scatter matrix that is known only by its products: block Lanczos, with restarts."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from streampca.core.factors import Array

Apply = Callable[[Array], Array]  # vectors are rows, in and out


@dataclass(frozen=True, eq=False)
class Ritz:
    """The best estimates so far, largest first. `vectors` is valid only until the next pass."""

    values: Array
    residuals: Array  # ‖Cv − λv‖, as far as more passes can shrink it
    noise: Array  # the part of it that comes from rounding in the products
    degree: int  # of the polynomials in C that every starting vector has been through
    basis: Array
    coordinates: Array

    def vectors(self, number: int) -> Array:
        return self.coordinates[:, :number].T @ self.basis


def iterate(apply: Apply, first: Array, locked: Array, keep: int, most: int) -> Iterator[Ritz]:
    """Yields after each product. It works apart from the `locked` vectors, and `first` must be orthonormal to them.

    When the basis would pass `most` vectors, it shrinks to the best few, at least `keep`.
    """
    random, block, space = np.random.default_rng(1), len(first), first.shape[1] - len(locked)
    store = np.empty((len(locked) + min(max(most, keep + 3 * block), space), first.shape[1]))
    basis, done, held = store[len(locked) :], 0, block
    store[: len(locked)], basis[:block] = locked, first
    relation = np.zeros((len(basis) + block, len(basis)))  # C · basis[:done] = basis[:held] · relation
    degree, has_restarted = 0, False
    while True:
        product, known = apply(basis[done:held]), store[: len(locked) + held]
        size = np.linalg.norm(product, axis=1, keepdims=True)
        along = _remove(product, known)
        following = _next_block(product, size, known, min(len(product), space - held), random)
        relation[:held, done:held] = along[:, len(locked) :].T
        relation[held : held + len(following), done:held] = following @ product.T

        square, coupling = relation[:held, :held], relation[held : held + len(following), :held]
        values, coordinates = np.linalg.eigh((square + square.T) / 2)
        values, coordinates = values[::-1], coordinates[:, ::-1]
        leading = coordinates[:, : keep + block]
        # Each entry was computed twice, once from either side, so their difference measures the rounding.
        residuals, noise = (np.linalg.norm(part @ leading, axis=0) for part in (coupling, (square - square.T) / 2))
        yield Ritz(values[: keep + block], residuals, noise, degree, basis[:held], coordinates)
        if not len(following):
            return

        if held + len(following) > len(basis):
            kept = min(max((keep + len(basis)) // 2, keep + block), len(basis) - 2 * block)
            basis[:kept], coupling = coordinates[:, :kept].T @ basis[:held], coupling @ coordinates[:, :kept]
            relation[:] = 0
            relation[:kept, :kept], relation[kept : kept + len(following), :kept] = np.diag(values[:kept]), coupling
            held, has_restarted = kept, True
        done, held, degree = held, held + len(following), degree + (not has_restarted)
        basis[done:held] = following


def orthonormal(vectors: Array, known: Array) -> Array:
    """Gram–Schmidt by Cholesky factors, repeated until it holds. The vectors must be independent."""
    for _ in range(8):
        _remove(vectors, known)
        gram = vectors @ vectors.T
        lengths, identity = np.sqrt(np.diag(gram)), np.eye(len(gram))
        gram /= np.outer(lengths, lengths)
        is_last = np.abs(gram - identity).sum(axis=0).max() < 0.5 and (np.abs(lengths - 1) < 0.5).all()
        factor = np.linalg.cholesky(gram + identity * (0 if is_last else 1e-12))
        vectors = (np.linalg.inv(factor) / lengths) @ vectors
        if is_last:
            break
    return vectors


def _remove(vectors: Array, known: Array) -> Array:
    along = vectors @ known.T
    if len(known):
        vectors -= along @ known
    return along


def _next_block(rest: Array, size: Array, known: Array, number: int, random: np.random.Generator) -> Array:
    """Where the products hold nothing new, a trace of noise supplies a fresh direction."""
    if not number:
        return rest[:0]
    fresh = random.random((number, rest.shape[1]), np.float32) - np.float32(0.5)
    if number < len(rest) or not size.any():
        return orthonormal(fresh.astype(np.float64), known)
    return orthonormal(rest / np.maximum(size, 1e-30 * size.max()) + fresh * (1e-14 / math.sqrt(rest.shape[1])), known)
