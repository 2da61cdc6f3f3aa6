"""Groups consecutive items into runs of a minimum size, and splits a range into equal runs."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise


def runs[T](
    items: Iterable[T], size: Callable[[T], int], least: int, most_items: float = math.inf
) -> Iterator[list[T]]:
    """Yields consecutive items once their sizes reach `least`, or they number `most_items`. The last may be short."""
    run: list[T] = []
    total = 0
    for item in items:
        run.append(item)
        total += size(item)
        if total >= least or len(run) >= most_items:
            yield run
            run, total = [], 0
    if run:
        yield run


def even_runs(length: int, parts: int) -> list[range]:
    """Splits range(length) into `parts` consecutive ranges whose lengths differ by at most 1."""
    return [range(*ends) for ends in pairwise(length * index // parts for index in range(parts + 1))]
