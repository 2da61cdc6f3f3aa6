"""A block: rows of numeric features in memory, with their weights."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy from scipy import sparse

from streampca.core.factors import Array
from streampca.core.grouping import runs

DENSE_VALUES = 2**21  # a sparse block is made dense this many values at a time: 16 MiB of float64


@dataclass(frozen=True, eq=False)
class Block:
    values: Any  # (n, d), an array or a CSR matrix; never written to. NaN marks a value to impute with the mean
    weights: Array | None = None  # (n,), not negative; None if all are 1
    tally: Counter[str] = field(default_factory=Counter)  # counts made while reading, such as dropped rows

    @classmethod
    def empty(cls, width: int, tally: Counter[str]) -> Block:
        return cls(np.empty((0, width)), tally=tally)

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def each_weight(self) -> Array:
        """The (n,) weights, with ones for an unweighted block."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def weighted(self, by: float) -> Block:
        """The same rows with every weight multiplied by `by`."""
        return self if by == 1 else replace(self, weights=by * self.each_weight)

    def dense(self, least_rows: int = 1) -> Iterator[Block]:
        """Yields the block itself if it is dense, or else dense slices of it. The first slice carries the tally."""
        if not self.is_sparse:
            yield self
            return
        step = max(least_rows, DENSE_VALUES // self.values.shape[1], 1)
        for start in range(0, max(len(self), 1), step):
            weights = None if self.weights is None else self.weights[start : start + step]
            yield Block(self.values[start : start + step].toarray(), weights, Counter() if start else self.tally)


def joined(blocks: Iterable[Block], least: int) -> Iterator[Block]:
    """Concatenates consecutive blocks until each has `least` rows. All must be weighted, or none."""
    return map(_concatenate, runs(blocks, lambda block: max(len(block), 1), least))


def _concatenate(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    weights = [block.weights for block in blocks if block.weights is not None]
    return Block(
        _stack_values([block.values for block in blocks]),
        np.concatenate(weights) if weights else None,
        sum((block.tally for block in blocks), Counter()),
    )


def _stack_values(parts: list[Any]) -> Any:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
