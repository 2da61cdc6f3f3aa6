"""Runs a pass over the data, on local threads. A cluster changes only how a graph is executed."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

from threadpoolctl import threadpool_limits

from streampca.core.summary import Summary, merge
from streampca.data.reader import Reading
from streampca.data.storage import Storage
from streampca.engine import machine
from streampca.engine.budget import Budget, Demand, fit_budget
from streampca.errors import ResourceError, size

T = TypeVar("T")
R = TypeVar("R")

Advance = Callable[[int], None]  # a task calls it with the rows of each block; it raises to stop the task
Progress = Callable[[str, int, int], None]  # stage, rows done, rows in all

# Work that one thread finishes in less time than it takes to import Dask.
QUICK_VALUES = 20_000_000
QUICK_TASKS = 400


@dataclass(frozen=True)
class Pass(Generic[T, R]):
    stage: str
    work: Callable[[T, Reading, Advance], R]
    items: Sequence[T]
    rows: int
    demand: Demand
    uses_lapack: bool = False


@dataclass(frozen=True)
class Job:
    """What every task of a pass shares."""

    work: Callable[[Any, Reading, Advance], Any]
    how: Reading
    advance: Advance

    def __call__(self, item: Any) -> Any:
        return self.work(item, self.how, self.advance)


class Runner:
    def __init__(self, storage: Storage, workers: int | None, memory: int | None, progress: Progress | None) -> None:
        self.storage, self.workers, self.memory = storage, workers, memory
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self._baseline: int | None = None

    def close(self) -> None:
        pass

    def budget(self, demand: Demand) -> Budget:
        # Later passes reuse what the first has freed, so the interpreter is measured once.
        used = self._baseline = self._baseline or machine.resident()
        available = machine.memory()
        limit = self.memory or max(available // 2, used + (available - used) // 2 if used > available // 4 else 0)
        return fit_budget(demand, self.workers or machine.cores(), limit, used)

    def fold(self, task: Pass[T, Summary]) -> Summary:
        with self._running(task) as (job, budget):
            if self._is_quick(task):
                return reduce(lambda total, summary: merge([total, summary]), map(job, task.items))
            from streampca.engine import graphs

            return self._execute(graphs.folded(job, task.items), budget)[0]

    def map(self, task: Pass[T, R]) -> list[R]:
        with self._running(task) as (job, budget):
            if self._is_quick(task):
                return list(map(job, task.items))
            from streampca.engine import graphs

            return self._execute(graphs.mapped(job, task.items, task.stage), budget)

    def _is_quick(self, task: Pass[T, R]) -> bool:
        is_small = task.demand.values <= QUICK_VALUES and len(task.items) <= QUICK_TASKS
        return len(task.items) < 2 or (is_small and not self.workers and not task.demand.prefetch)

    @contextmanager
    def _running(self, task: Pass[T, R]) -> Iterator[tuple[Job, Budget]]:
        budget = self.budget(task.demand)
        self._meter = meter = _Meter(task.stage, task.rows, self.progress, self.memory)
        if task.uses_lapack:
            import scipy.linalg  # noqa: F401  its own BLAS must be loaded for the limit to reach it
        with threadpool_limits(budget.threads, "blas"):
            meter(0)
            yield (
                Job(
                    task.work,
                    Reading(self.storage, budget.block_rows, budget.threads > 1, budget.prefetch),
                    meter,
                ),
                budget,
            )

    def _execute(self, graph: tuple[Any, list[Any]], budget: Budget) -> list[Any]:
        import dask.threaded

        pool = ThreadPoolExecutor(budget.workers, "streampca")
        try:
            return list(dask.threaded.get(*graph, pool=pool))
        finally:  # after a failure or an interrupt, running tasks stop at their next block
            self._meter.stopped = True
            pool.shutdown(cancel_futures=True)


class _Meter:
    """Counts rows from every thread, and is where a task learns that it must stop."""

    def __init__(self, stage: str, total: int, progress: Progress, memory: int | None) -> None:
        self.stage, self.total, self.progress, self.memory = stage, total, progress, memory
        self.done, self.stopped, self.lock = 0, False, threading.Lock()

    def __call__(self, rows: int) -> None:
        if self.stopped:
            raise KeyboardInterrupt
        if self.memory and (used := machine.resident()) > self.memory:
            raise ResourceError(
                f"This run has reached {size(used)} of memory, past the limit of {size(self.memory)}: the files' "
                "pages or labels are larger than their footers suggest. Raise `memory`, or lower `workers`."
            )
        with self.lock:
            self.done += rows
            if self.total:
                self.progress(self.stage, min(self.done, self.total), self.total)
