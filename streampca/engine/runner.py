"""Runs a pass over the data, on local threads. A cluster changes only how a graph is executed."""

import errno
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

lazy import dask.threaded

from streampca.engine import machine
from streampca.engine.blas import BLAS
from streampca.engine.budget import Budget, Combine, fit_budget
from streampca.engine.memory_estimate import Demand
from streampca.errors import ResourceError, StreampcaError, size
from streampca.features.reading import Advance, unmetered
from streampca.fs.storage import Storage
from streampca.sources.part import Part, Reading
lazy from streampca.engine import graphs

Progress = Callable[[str, int, int], None]  # stage, rows done, rows in all

QUICK_VALUES = 30_000_000  # work that hardly repays threads, or importing SciPy
SHORT_VALUES = 2_000_000_000  # work to which importing Dask would add a tenth or more, even on few cores
QUICK_TASKS = 400
TASKS_PER_CORE = 4  # so that no core waits long for the last task
TRIFLING_BYTES = 32 * 2**20  # any machine has this to spare, and asking it takes as long as such a pass

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0  # seconds before a retry
PASSING_ERRORS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EBUSY, errno.EAGAIN}


@dataclass
class Pass[T, R]:
    """One reading of some rows: a task for each item."""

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
                f"This run has reached {size(used)} of memory, past the limit of {size(self.memory)}: its "
                f"estimate was too low. Raise `memory` (--memory {math.ceil(1.5 * used / 1e6)}MB), or lower `workers`."
            )


def _may_pass(error: BaseException | None) -> bool:
    if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in PASSING_ERRORS:
        return True
    return error is not None and _may_pass(error.__cause__)


def default_memory(available: int, used: int) -> int:
    return max(available // 2, used + (available - used) // 2 if used > available // 4 else 0)


class Runner:
    """On this machine's threads."""

    def __init__(
        self, storage: Storage, workers: int | None, memory: int | None, progress: Progress | None, retries: int = 0
    ) -> None:
        self.storage, self.workers, self.memory, self.retries = storage, workers, memory, retries
        self.progress: Progress = progress or (lambda stage, done, total: None)
        self._baseline: int | None = None

    def close(self) -> None:
        pass

    @property
    def cores(self) -> int:
        return self.workers or machine.cores()

    def reaching(self, parts: Sequence[Part], columns: Sequence[str]) -> Runner:
        """The runner that can get at these parts' rows. Only files can be read anywhere."""
        if not parts or parts[0].file:
            return self
        return parts[0].runner(self._local(), columns) if isinstance(parts[0], LazyPart) else self._local()

    def least_tasks(self, are_remote: bool) -> int:
        """For many small files. On a disk they are read sooner by one thread than Dask is imported."""
        return TASKS_PER_CORE * self.cores if self.workers or are_remote else 1

    def _local(self) -> Runner:
        return self

    def is_trifling(self, demand: Demand) -> bool:
        """Whether a pass is so small that it needs no budget."""
        need = demand.per_task + demand.ideal_rows * demand.per_row + demand.shared + demand.afterwards
        return demand.tasks < 2 and need <= TRIFLING_BYTES and not self.memory and not demand.reading.prefetch

    def budget(self, demand: Demand) -> Budget:
        # Later passes reuse what the first has freed, so the interpreter is measured once.
        self._baseline = self._baseline or machine.resident()
        if not self.memory:
            return fit_budget(demand, self.cores, default_memory(machine.memory(), self._baseline), self._baseline)
        # A limit is on what the run takes, not on the rows that its caller holds.
        return fit_budget(demand, self.cores, self.memory, max(self._baseline - demand.reading.resident, 0))

    def estimate(self, demand: Demand) -> Budget | None:
        """The budget, for a dry run: None where finding it would start a cluster."""
        return self.budget(demand)

    def fold[T, R](self, task: Pass[T, R], combine: Combine) -> R:
        """`combine` turns a list of results into one."""
        return self._run(task, combine)[0]

    def map[T, R](self, task: Pass[T, R]) -> list[R]:
        return self._run(task, None)

    def everywhere(self, function: Callable[[], object]) -> None:
        """Calls the function once in each process that runs tasks."""
        function()

    def _job[T, R](self, task: Pass[T, R], budget: Budget, storage: Storage) -> Job:
        limit = self.memory and self.memory + task.demand.reading.resident
        return Job(task.work, budget.reading(storage), self.retries, limit)

    def _run[T, R](self, task: Pass[T, R], combine: Combine | None) -> list[R]:
        demand = task.demand
        if demand.reading.resident and self.is_trifling(demand):
            return [task.work(item, Reading(self.storage, demand.ideal_rows), unmetered) for item in task.items]
        budget = self.budget(demand)
        job, meter = self._job(task, budget, self.storage), _Meter(task.stage, task.rows, self.progress)

        def work(item: T) -> R:
            return job.run(item, meter)

        def combined(results: Iterable[R]) -> list[R]:
            return [reduce(lambda total, each: combine([total, each]), results)] if combine else list(results)

        with BLAS.limited(budget.threads, task.uses_lapack):
            meter(0)
            if self._is_quick(task):
                return combined(map(work, task.items))
            with _pool(budget.workers, meter) as pool:
                # Rows in memory are cut into so few tasks that they need no graph, however many they are.
                if demand.reading.resident or demand.values <= SHORT_VALUES:
                    return combined(pool.map(work, task.items, buffersize=2 * budget.workers))
                return list(dask.threaded.get(*graphs.build(work, task.items, task.stage, combine), pool=pool))

    def _is_quick[T, R](self, task: Pass[T, R]) -> bool:
        demand = task.demand
        is_small = demand.values <= QUICK_VALUES and len(task.items) <= QUICK_TASKS
        return len(task.items) < 2 or (
            is_small and not (self.workers or demand.reading.prefetch or demand.reading.resident)
        )


class LazyPart(Part):
    """A part whose rows only its own scheduler can produce, as a Dask collection's."""

    @abstractmethod
    def runner(self, local: Runner, columns: Sequence[str]) -> Runner: ...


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
