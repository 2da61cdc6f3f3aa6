"""A pass over rows in this process's own memory. Threads share them, so nothing is copied or sent."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise, takewhile
from typing import TypeVar

from streampca.engine import machine
from streampca.engine.runner import blas_limit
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
    runs = [range(*ends) for ends in pairwise(rows * index // threads for index in range(threads + 1))]

    def run(own: range) -> R:
        return work(takewhile(lambda _: not stopped.is_set(), spans(own, width)))

    with BLAS.limited(usable // threads), ThreadPoolExecutor(threads, "streampca") as pool:
        try:
            return list(pool.map(run, runs))
        finally:  # after a failure or an interrupt, the other threads stop at their next block
            stopped.set()


class _Blas:
    """The BLAS has one thread limit for a whole process. Where passes overlap, the last to end restores it."""

    def __init__(self) -> None:
        self.lock, self.users, self.limits = threading.Lock(), 0, ExitStack()

    @contextmanager
    def limited(self, threads: int) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.limits.enter_context(blas_limit(threads, uses_lapack=True))
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limits.close()


BLAS = _Blas()
