"""Runs of neighbours: small things put together until they are worth handling, and a large one shared out."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")


def runs(items: Iterable[T], size: Callable[[T], int], least: int, most_items: float = math.inf) -> Iterator[list[T]]:
    """Neighbours, as soon as their sizes add up to `least`. The last run may fall short."""
    run: list[T] = []
    held = 0
    for item in items:
        run.append(item)
        held += size(item)
        if held >= least or len(run) >= most_items:
            yield run
            run, held = [], 0
    if run:
        yield run


def even_runs(length: int, parts: int) -> list[range]:
    return [range(*ends) for ends in pairwise(length * index // parts for index in range(parts + 1))]
