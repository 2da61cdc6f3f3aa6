"""Runs a pass over the data, on local threads. A cluster changes only how a graph is executed."""

import errno
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

from streampca.core.summary.summary import merge
from streampca.data.reader import Reading
from streampca.engine import imports, machine
from streampca.engine.blas import BLAS
from streampca.engine.budget import Budget, fit_budget
from streampca.engine.memory_estimate import Demand
from streampca.errors import ResourceError, StreampcaError, size
from streampca.fs.storage import Storage

T = TypeVar("T")
R = TypeVar("R")

Advance = Callable[[int], None]  # a task calls it with the rows of each block; it raises to stop the task
Progress = Callable[[str, int, int], None]  # stage, rows done, rows in all
Combine = Callable[[list[Any]], Any]

# Work that one thread finishes in less time than it takes to import Dask.
QUICK_VALUES = 30_000_000
QUICK_TASKS = 400

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds before a retry
PASSING_ERRORS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EBUSY, errno.EAGAIN}


@dataclass(frozen=True)
class Pass(Generic[T, R]):
    stage: str
    work: Callable[[T, Reading, Advance], R]
    items: Sequence[T]
    rows: int
    demand: Demand
    uses_lapack: bool = False
    sticky: bool = False  # run each item where the last sticky pass ran the item of the same index
    reads: Sequence[str] = ()  # input files; workers must show that they see a sample of them
    writes: str = ""  # a folder above all that tasks write; workers must show that they see it


@dataclass(frozen=True)
class Job:
    """What every task of a pass shares."""

    work: Callable[[Any, Reading, Advance], Any]
    how: Reading
    retries: int
    memory: int | None

    def run(self, item: Any, advance: Advance) -> Any:
        """Tries again after a failure of the storage that may pass, and after no other."""
        machine.reuse_freed_blocks()
        counted = attempt = 0

        def counting(rows: int) -> None:
            nonlocal counted
            self._check_memory()
            counted += rows
            advance(rows)

        while True:
            try:
                return self.work(item, self.how, counting)
            except (StreampcaError, OSError) as error:
                if attempt == self.retries or not _may_pass(error):
                    raise
            counting(-counted)
            time.sleep(min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE))
            attempt += 1

    def _check_memory(self) -> None:
        if self.memory and (used := machine.resident()) > self.memory:
            raise ResourceError(
                f"This run has reached {size(used)} of memory, past the limit of {size(self.memory)}: the files' "
                "pages or labels are larger than their footers suggest. Raise `memory`, or lower `workers`."
            )


def _may_pass(error: BaseException | None) -> bool:
    if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in PASSING_ERRORS:
        return True
    return error is not None and _may_pass(error.__cause__)


def default_memory(available: int, used: int) -> int:
    return max(available // 2, used + (available - used) // 2 if used > available // 4 else 0)


class Runner:
    def __init__(
        self, storage: Storage, workers: int | None, memory: int | None, progress: Progress | None, retries: int = 0
    ) -> None:
        self.storage, self.workers, self.memory, self.retries = storage, workers, memory, retries
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self._baseline: int | None = None

    def close(self) -> None:
        pass

    def budget(self, demand: Demand) -> Budget:
        # Later passes reuse what the first has freed, so the interpreter is measured once.
        used = self._baseline = self._baseline or machine.resident()
        limit = self.memory or default_memory(machine.memory(), used)
        return fit_budget(demand, self.workers or machine.cores(), limit, used)

    def estimate(self, demand: Demand) -> Budget | None:
        """The budget, for a dry run: None where finding it would start a cluster."""
        return self.budget(demand)

    def fold(self, task: Pass[T, R], combine: Combine = merge) -> R:
        """`combine` turns a list of results into one."""
        return self._run(task, combine)[0]

    def map(self, task: Pass[T, R]) -> list[R]:
        return self._run(task, None)

    def everywhere(self, function: Callable[[], object]) -> None:
        """Calls the function once in each process that runs tasks."""
        function()

    def _job(self, task: Pass[T, R], budget: Budget, storage: Storage) -> Job:
        return Job(task.work, budget.reading(storage), self.retries, self.memory)

    def _run(self, task: Pass[T, R], combine: Combine | None) -> list[R]:
        budget = self.budget(task.demand)
        job, meter = self._job(task, budget, self.storage), _Meter(task.stage, task.rows, self.progress)

        def work(item: T) -> R:
            return job.run(item, meter)

        with BLAS.limited(budget.threads, task.uses_lapack):
            meter(0)
            if self._is_quick(task):
                results = map(work, task.items)
                return [reduce(lambda total, each: combine([total, each]), results)] if combine else list(results)
            imports.load_dask_arrays()
            import dask.threaded

            from streampca.engine import graphs

            with _pool(budget.workers, meter) as pool:
                return list(dask.threaded.get(*graphs.build(work, task.items, task.stage, combine), pool=pool))

    def _is_quick(self, task: Pass[T, R]) -> bool:
        is_small = task.demand.values <= QUICK_VALUES and len(task.items) <= QUICK_TASKS
        return len(task.items) < 2 or (is_small and not self.workers and not task.demand.prefetch)


class _Meter:
    """Counts rows from every thread, and is where a task learns that it must stop."""

    def __init__(self, stage: str, total: int, progress: Progress) -> None:
        self.stage, self.total, self.progress = stage, total, progress
        self.done, self.stopped, self.lock = 0, False, threading.Lock()

    def __call__(self, rows: int) -> None:
        if self.stopped:
            raise KeyboardInterrupt
        with self.lock:
            self.done += rows
            if self.total:
                self.progress(self.stage, min(self.done, self.total), self.total)


@contextmanager
def _pool(threads: int, meter: _Meter) -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(threads, "streampca")
    try:
        yield pool
    finally:  # after a failure or an interrupt, running tasks stop at their next block
        meter.stopped = True
        pool.shutdown(cancel_futures=True)
