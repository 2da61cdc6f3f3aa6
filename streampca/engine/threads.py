"""A pass over rows in this process's own memory. Threads share them, so nothing is copied or sent."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import TypeVar

from streampca.core.grouping import even_runs
from streampca.engine import machine
from streampca.engine.blas import BLAS
from streampca.engine.shape import block_rows

R = TypeVar("R")

Workers = Callable[[], int | None]  # how many threads to use; None for every core

THREAD_VALUES = 2_000_000  # less work than this does not pay for a thread


def spans(rows: range, width: int) -> Iterator[range]:
    """The rows of each block."""
    step = block_rows(width)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def share_out(work: Callable[[Iterator[range]], R], rows: int, width: int, workers: Workers) -> list[R]:
    """Gives each thread the blocks of one run of rows. `workers` is asked only where there is work for several."""
    threads = min(rows * width // THREAD_VALUES, rows // (4 * width))
    if threads < 2 or (usable := workers() or machine.cores()) < 2:
        return [work(spans(range(rows), width))]
    threads, stopped = min(threads, usable), threading.Event()

    def run(own: range) -> R:
        return work(takewhile(lambda _: not stopped.is_set(), spans(own, width)))

    with BLAS.limited(usable // threads), ThreadPoolExecutor(threads, "streampca") as pool:
        try:
            return list(pool.map(run, even_runs(rows, threads)))
        finally:  # after a failure or an interrupt, the other threads stop at their next block
            stopped.set()
