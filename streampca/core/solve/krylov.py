"""Drives block Lanczos to a given accuracy: convergence tests, locking, repeated eigenvalues and deficient rank."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.core.factors import Array
from streampca.core.solve import lanczos
from streampca.core.solve.lanczos import Ritz
from streampca.core.solve.spectrum import GRADED, Spectrum
from streampca.errors import ConvergenceError, count

Multiply = Callable[[Array, bool], Array]  # (b, d) vectors times the matrix; the flag allows float32 products

RANDOM_VECTORS = 16  # the fewest in a first block: they find what a warm start misses, and estimate the tail
RESIDUAL_FACTOR = 30  # the largest relative residual, in tolerances; the promise for a loading vector is 100
ROUNDING = 1e-14  # the relative error of a float64 product, about 100 unit roundoffs
SINGLE_GRADED = 1e-3  # below this share of the largest value, rounding the shifted rows to float32 would show


@dataclass(frozen=True)
class Limits:
    """Bounds on the memory and the work of an iteration."""

    block: int  # vectors in a product
    basis: int  # vectors held at once
    passes: int  # products, each of which is one pass over the rows


def leading(
    multiply: Multiply,
    size: int,
    wanted: int,
    tolerance: float,
    limits: Limits,
    single: bool = False,
    start: Array | None = None,
) -> Spectrum:
    """The `wanted` leading eigenpairs of a (size, size) positive semidefinite matrix whose trace is 1.

    `tolerance` is relative to each eigenvalue. `single` allows float32 products while they are accurate enough. `start`
    (m, size) holds vectors near the answer. Raises ConvergenceError after `limits.passes` products.
    """
    return _Eigensolver(multiply, size, min(wanted, size), tolerance, limits, single).run(start)


class _Eigensolver:
    """The state of one call of `leading`: the eigenpairs locked so far, and the products used."""

    def __init__(
        self, multiply: Multiply, size: int, wanted: int, tolerance: float, limits: Limits, single: bool
    ) -> None:
        self.multiply, self.size, self.wanted = multiply, size, wanted
        self.tolerance, self.limits, self.single, self.block = tolerance, limits, single, limits.block
        self.random, self.passes, self.worst = np.random.default_rng(0), 0, 1.0
        self.values, self.residuals, self.locked = np.empty(0), np.empty(0), np.empty((0, size))
        self.zero = (10 * ROUNDING) ** 2  # a value below this is rounding

    def run(self, start: Array | None) -> Spectrum:
        """Runs Lanczos in rounds, until all the wanted eigenpairs are locked or the rank is exhausted.

        Eigenvalues far below the largest are lost in its rounding error. So each round locks those that it resolves,
        and the next deflates them.
        """
        while True:
            ritz, probes, products = self._iterate(start)
            remaining = self.wanted - len(self.values)
            if ritz.values[0] <= self.zero:
                return self._spectrum(np.zeros(3))
            found, start = self._resolved(ritz), None
            if self.single and not self._is_clear_of_noise(ritz):
                self.single, start = False, ritz.vectors(remaining)
            elif self._may_miss_multiplicity(ritz.values[:found], len(probes)):
                self.block = remaining + RANDOM_VECTORS
            else:
                tail = self._tail(ritz, found, probes, products) if found == remaining else None
                self._lock(ritz, found)
                if tail is not None:
                    return self._spectrum(tail)

    def _iterate(self, start: Array | None) -> tuple[Ritz, Array, Array]:
        """Runs one round. Returns the Ritz pairs, the first block's random vectors, and their products."""
        space, remaining = self.size - len(self.locked), self.wanted - len(self.values)
        warm = 0 if start is None or len(start) + RANDOM_VECTORS >= space else len(start)
        cold = min(max(self.block - warm, RANDOM_VECTORS), space - warm)
        first = self.random.standard_normal((cold + warm, self.size))
        if start is not None and warm:
            first[cold:] = start + first[cold:] * (ROUNDING / math.sqrt(self.size))
        first = lanczos.orthonormal(first, self.locked)
        products: list[Array] = []

        def apply(vectors: Array) -> Array:
            if self.passes == self.limits.passes:
                raise self._failure()
            self.passes += 1
            product = self.multiply(vectors, self.single)
            products.extend([] if products else [product[:cold].copy()])
            return product

        for ritz in lanczos.iterate(apply, first, self.locked, max(remaining, warm) + 1, self.limits.basis):
            spans_space = len(ritz.basis) == space
            if spans_space or (ritz.degree and ritz.values[0] <= self.zero):
                break
            if len(ritz.values) > remaining and ritz.degree:
                converged, found = self._converged(ritz), self._resolved(ritz)
                self.worst = float((ritz.residuals[:found] / ritz.values[:found]).max())
                if converged[:found].all() and (
                    not warm or found > warm or self._excludes_missed_direction(ritz, converged, found, warm)
                ):
                    break
        return ritz, first[:cold], products[0]

    def _resolved(self, ritz: Ritz) -> int:
        """How many of the wanted Ritz values are near enough to the largest to be accurate in this round."""
        values = ritz.values[: self.wanted - len(self.values)]
        return max(1, int((values >= GRADED * values[0]).sum()))

    def _floor(self, ritz: Ritz) -> float:
        """The residual that rounding in float64 products leaves."""
        return ROUNDING * math.sqrt(max(ritz.values[0], 0))

    def _converged(self, ritz: Ritz) -> Array:
        """Which Ritz pairs meet the tolerance, as a mask.

        A Ritz value's error is at most its residual, and at most the squared residual over the gap to the unresolved
        part of the spectrum.
        """
        values, remaining = np.maximum(ritz.values, 0), self.wanted - len(self.values)
        allowed = self.tolerance / 2 * values
        edge = min(remaining + RANDOM_VECTORS // 2, len(values) - 1)
        gaps = np.maximum(values - values[edge] - ritz.residuals[edge], 0)
        target = np.clip(np.sqrt(allowed * gaps), allowed, RESIDUAL_FACTOR * self.tolerance * values)
        if self._resolved(ritz) < remaining:  # errors in locked vectors would leak into the smaller values
            target = np.minimum(target, np.sqrt(allowed * values[remaining - 1]) / 10)
        return ritz.residuals <= np.maximum(target, 4 * ritz.noise if self.single else self._floor(ritz))

    def _excludes_missed_direction(self, ritz: Ritz, converged: Array, found: int, warm: int) -> bool:
        """Whether the random vectors have iterated long enough to reveal a larger direction than the warm ones.

        Warm vectors converge at once, even if a larger direction has appeared that is orthogonal to them all. By the
        Chebyshev bound on Lanczos convergence, a polynomial of high enough degree would have exposed it.
        """
        if len(converged) <= warm:
            return False
        last, other = ritz.values[found - 1], max(ritz.values[warm], self.zero)
        if converged[: warm + 1].all() or last <= other:
            return bool(converged[: warm + 1].all())
        growth = ritz.degree * math.acosh(2 * last / other - 1) - math.log(2)
        return 2 * growth + math.log(last / other - 1) > math.log(self.size)

    def _is_clear_of_noise(self, ritz: Ritz) -> bool:
        """Whether float32 products were accurate enough for every wanted value."""
        values = ritz.values[: self.wanted - len(self.values)]
        is_quiet = (ritz.noise[: len(values)] <= self.tolerance / 2 * values).all()
        return bool(is_quiet and values[-1] >= SINGLE_GRADED * values[0])

    def _may_miss_multiplicity(self, values: Array, random_vectors: int) -> bool:
        """Whether a cluster of equal values may have more members: a block finds at most one per random vector."""
        span = random_vectors // 2
        if len(values) <= random_vectors or self.block > len(values):
            return False
        return bool((values[:-span] - values[span:] <= 10 * RESIDUAL_FACTOR * self.tolerance * values[:-span]).any())

    def _lock(self, ritz: Ritz, found: int) -> None:
        """Accepts the leading `found` pairs. Their residuals leak into later rounds, which raises `zero`."""
        values, residuals = ritz.values[:found], np.hypot(ritz.residuals, ritz.noise)[:found]
        self.zero += 10 * float((np.maximum(residuals, self._floor(ritz)) ** 2 / values).sum())
        self.values, self.residuals = np.append(self.values, values), np.append(self.residuals, residuals)
        self.locked = np.vstack([self.locked, ritz.vectors(found)])

    def _tail(self, ritz: Ritz, found: int, probes: Array, products: Array) -> Array:
        """The moments of the discarded eigenvalues, as in `Model.discarded`.

        Well-separated Ritz values are used as they are. The others come from a stochastic (Girard–Hutchinson) trace
        estimate, with the first block's random vectors as `probes`.
        """
        space, powers = self.size - len(self.locked), np.arange(1, 4)
        is_apart = (ritz.residuals < 0.05 * ritz.values) & (ritz.values > 1.3 * ritz.values[-1])
        near = len(ritz.values) if len(ritz.values) == space else found + int(np.cumprod(is_apart[found:]).sum())
        tail = (np.maximum(ritz.values[found:near, None], 0) ** powers).sum(axis=0)
        if near < space and len(probes) > 1:
            known = np.vstack([self.locked, ritz.vectors(near)])
            rest = products - (products @ known.T) @ known
            once, twice, number = space * probes @ rest.T, space * rest @ rest.T, len(probes)
            first, second = np.trace(once) / number, np.trace(twice) / number
            across = ((once * twice).sum() - np.diag(once) @ np.diag(twice)) / (number * (number - 1))
            tail += np.maximum([first, second, across + first * second / space], 0)
        exact = 1 - self.values.sum() - ritz.values[:found].sum()
        tail[0] = exact if exact > 100 * self.tolerance else tail[0]
        if tail[0] <= ROUNDING * ritz.values[0]:
            return np.zeros(3)
        return tail / [1, tail[0] ** 2, tail[0] ** 3]

    def _spectrum(self, tail: Array) -> Spectrum:
        residual = float((self.residuals / self.values).max(initial=0))
        return Spectrum(self.values, self.locked.T, tail=tail, passes=self.passes, residual=residual)

    def _failure(self) -> ConvergenceError:
        return ConvergenceError(
            f"Krylov did not converge in {count(self.passes, 'product')}: a residual is still {self.worst:.0e}, "
            f"as the variances around component {self.wanted} are nearly equal. Ask for fewer components, "
            "give it more `memory`, or use `method: gram`."
        )
