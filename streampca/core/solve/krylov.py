"""When to believe the Lanczos iteration: residual bounds, ties, new directions, rounding and deficient rank."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.core.factors import Array
from streampca.core.solve import lanczos
from streampca.core.solve.lanczos import Ritz
from streampca.core.solve.spectrum import GRADED, Spectrum
from streampca.errors import ConvergenceError, count

Multiply = Callable[[Array, bool], Array]  # rows of vectors times the matrix; the flag allows float32 products

RANDOM_VECTORS = 16  # the fewest in a first block
RESIDUAL = 30  # times the tolerance: a loading vector may be 100 times as far off as its variance
ROUNDING = 1e-14
SINGLE_GRADED = 1e-3  # below this share of the largest value, rounding the shifted rows to float32 would show


@dataclass(frozen=True)
class Limits:
    block: int  # vectors in a product
    basis: int  # vectors held at once
    passes: int


def leading(
    multiply: Multiply,
    size: int,
    wanted: int,
    tolerance: float,
    limits: Limits,
    single: bool = False,
    start: Array | None = None,
) -> Spectrum:
    """The matrix has a trace of 1. `start` holds rows near the answer. Raises ConvergenceError."""
    return _Search(multiply, size, min(wanted, size), tolerance, limits, single).run(start)


class _Search:
    def __init__(
        self, multiply: Multiply, size: int, wanted: int, tolerance: float, limits: Limits, single: bool
    ) -> None:
        self.multiply, self.size, self.wanted = multiply, size, wanted
        self.tolerance, self.limits, self.single, self.block = tolerance, limits, single, limits.block
        self.random, self.passes, self.worst = np.random.default_rng(0), 0, 1.0
        self.values, self.residuals, self.locked = np.empty(0), np.empty(0), np.empty((0, size))
        self.zero = (10 * ROUNDING) ** 2  # a value below this is rounding

    def run(self, start: Array | None) -> Spectrum:
        """Values far below the largest drown in its rounding, so each round locks those that do not."""
        while True:
            ritz, probes, products = self._round(start)
            lacking = self.wanted - len(self.values)
            if ritz.values[0] <= self.zero:
                return self._spectrum(np.zeros(3))
            found, start = self._resolved(ritz), None
            if self.single and not self._is_clear_of_noise(ritz):
                self.single, start = False, ritz.vectors(lacking)
            elif self._may_hide_a_tie(ritz.values[:found], len(probes)):
                self.block = lacking + RANDOM_VECTORS
            else:
                tail = self._tail(ritz, found, probes, products) if found == lacking else None
                self._lock(ritz, found)
                if tail is not None:
                    return self._spectrum(tail)

    def _round(self, start: Array | None) -> tuple[Ritz, Array, Array]:
        """The converged estimates, and the first block's random vectors with their products."""
        space, lacking = self.size - len(self.locked), self.wanted - len(self.values)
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

        for ritz in lanczos.iterate(apply, first, self.locked, max(lacking, warm) + 1, self.limits.basis):
            is_whole = len(ritz.basis) == space
            if is_whole or (ritz.degree and ritz.values[0] <= self.zero):
                break
            if len(ritz.values) > lacking and ritz.degree:
                met, found = self._converged(ritz), self._resolved(ritz)
                self.worst = float((ritz.residuals[:found] / ritz.values[:found]).max())
                if met[:found].all() and (not warm or found > warm or self._has_looked_around(ritz, met, found, warm)):
                    break
        return ritz, first[:cold], products[0]

    def _resolved(self, ritz: Ritz) -> int:
        values = ritz.values[: self.wanted - len(self.values)]
        return max(1, int((values >= GRADED * values[0]).sum()))

    def _floor(self, ritz: Ritz) -> float:
        return ROUNDING * math.sqrt(max(ritz.values[0], 0))

    def _converged(self, ritz: Ritz) -> Array:
        """A value is within its residual of the truth, and within its square over the gap to what is unresolved."""
        values, lacking = np.maximum(ritz.values, 0), self.wanted - len(self.values)
        allowed = self.tolerance / 2 * values
        edge = min(lacking + RANDOM_VECTORS // 2, len(values) - 1)
        gaps = np.maximum(values - values[edge] - ritz.residuals[edge], 0)
        target = np.clip(np.sqrt(allowed * gaps), allowed, RESIDUAL * self.tolerance * values)
        if self._resolved(ritz) < lacking:  # what these miss would leak into the smaller values
            target = np.minimum(target, np.sqrt(allowed * values[lacking - 1]) / 10)
        return ritz.residuals <= np.maximum(target, 4 * ritz.noise if self.single else self._floor(ritz))

    def _has_looked_around(self, ritz: Ritz, met: Array, found: int, warm: int) -> bool:
        """Warm vectors converge at once, even if a larger direction has appeared that none of them touches.

        By Chebyshev's bound, the random vectors would by now have lifted a later value above this one's.
        """
        if len(met) <= warm:
            return False
        last, other = ritz.values[found - 1], max(ritz.values[warm], self.zero)
        if met[: warm + 1].all() or last <= other:
            return bool(met[: warm + 1].all())
        growth = ritz.degree * math.acosh(2 * last / other - 1) - math.log(2)
        return 2 * growth + math.log(last / other - 1) > math.log(self.size)

    def _is_clear_of_noise(self, ritz: Ritz) -> bool:
        values = ritz.values[: self.wanted - len(self.values)]
        is_quiet = (ritz.noise[: len(values)] <= self.tolerance / 2 * values).all()
        return bool(is_quiet and values[-1] >= SINGLE_GRADED * values[0])

    def _may_hide_a_tie(self, values: Array, random_vectors: int) -> bool:
        """A block finds no more copies of a repeated value than it has random vectors."""
        span = random_vectors // 2
        if len(values) <= random_vectors or self.block > len(values):
            return False
        return bool((values[:-span] - values[span:] <= 10 * RESIDUAL * self.tolerance * values[:-span]).any())

    def _lock(self, ritz: Ritz, found: int) -> None:
        values, residuals = ritz.values[:found], np.hypot(ritz.residuals, ritz.noise)[:found]
        self.zero += 10 * float((np.maximum(residuals, self._floor(ritz)) ** 2 / values).sum())
        self.values, self.residuals = np.append(self.values, values), np.append(self.residuals, residuals)
        self.locked = np.vstack([self.locked, ritz.vectors(found)])

    def _tail(self, ritz: Ritz, found: int, probes: Array, products: Array) -> Array:
        """Of the remaining values, as `Model.discarded` has it: the nearest as found, the rest from the probes."""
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
