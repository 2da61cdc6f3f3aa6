"""Runs a pass on a Dask cluster. Only plans, summaries and counts pass through the client."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import dask.config
from dask.base import annotate
from dask.highlevelgraph import HighLevelGraph
from distributed import KilledWorker

from streampca.engine import graphs, machine
from streampca.engine.budget import Budget, Combine, fit_budget
from streampca.engine.cluster.clients import Connect
from streampca.engine.cluster.job import WorkerJob, pack
from streampca.engine.cluster.roster import LEAST_PATIENCE, Roster
from streampca.engine.memory_estimate import Demand
from streampca.engine.runner import Pass, Progress, Runner, default_memory
from streampca.errors import ResourceError, count, size
from streampca.fs.storage import Storage
from streampca.fs.worker_writes import scratch_space
from streampca.version import __version__

POLL_EVERY = 0.5  # seconds
SAMPLED_INPUTS = 8
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1TB"}  # a graph holds metadata, never rows
LEAST_TASKS = 64  # its size is not known until it has started


class ClusterRunner(Runner):
    """It reaches for the cluster only when there is work, so a run with nothing to do starts none."""

    def __init__(
        self,
        storage: Storage,
        source: Connect,
        memory: int | None,
        progress: Progress | None,
        retries: int,
        wait: float,
    ) -> None:
        super().__init__(storage, None, memory, progress, retries)
        self.source, self.wait = source, wait
        self._open, self._topic = ExitStack(), f"streampca-{uuid.uuid4().hex}"
        self._client: Any = None
        self._homes: dict[int, str] = {}  # where the last sticky pass ran each item
        self._tally = _Tally()

    def close(self) -> None:
        self._open.close()

    def least_tasks(self, are_remote: bool) -> int:
        return LEAST_TASKS

    def _local(self) -> Runner:
        return Runner(self.storage, None, self.memory, self.progress, self.retries)

    def estimate(self, demand: Demand) -> Budget | None:
        return None

    def budget(self, demand: Demand) -> Budget:
        """For the tightest worker. The solve is the client's, and may have all of its machine."""
        if (needed := machine.resident() + demand.afterwards) > machine.memory():
            error = ResourceError(
                f"Solving for this many features needs about {size(needed)} of memory on the client, which has "
                f"{size(machine.memory())}. Start the run on a larger machine, or use fewer columns."
            )
            error.needed = needed
            raise error
        with self._talking():
            if not self._client:
                self._connect()
            workers = self._roster.awaited()
        budgets = [
            fit_budget(demand._replace(afterwards=0), threads, self.memory or default_memory(available, used), used)
            for threads, available, used in set(workers)
        ]
        return min(budgets, key=attrgetter("workers", "block_rows", "prefetch", "section_bytes", "decoders", "spare"))

    def everywhere(self, function: Callable[[], object]) -> None:
        """A worker that cannot be reached is passed over: this is for tidying up, also after a failure."""
        if self._client and self._client.status == "running":
            with suppress(OSError, CancelledError):
                self._client.run(function, on_error="ignore", callback_timeout=LEAST_PATIENCE)

    def _run[T, R](self, task: Pass[T, R], combine: Combine | None) -> list[R]:
        if not task.items:
            return []
        budget = self.budget(task.demand)
        with scratch_space(self.storage, task.writes) as (storage, mark):
            must_see = {path: f"the input {path}" for path in _sample(task.reads)}
            must_see |= {mark: f"the output {task.writes}"} if mark else {}
            self._tally = tally = _Tally()
            job, (items, schemas) = self._job(task, budget, storage), pack(task.items)
            work = WorkerJob(job, budget, task.uses_lapack, __version__, must_see, self._topic, tally.token, schemas)
            with self._submitted(graphs.build(work, items, task.stage, combine), task) as futures:
                with self._talking():
                    failure = self._follow(futures, task)
                    results = [] if failure else self._gather(futures)
                if failure:
                    raise _explained(failure)
        if task.sticky:
            self._homes = tally.homes
        if task.rows:
            self.progress(task.stage, task.rows, task.rows)
        return results

    def _connect(self) -> None:
        self._client = client = self._open.enter_context(self.source(min(self.wait, LEAST_PATIENCE)))
        self._roster = Roster(client, self.wait)
        client.subscribe_topic(self._topic, lambda event: self._tally.add(*event[1]))
        self._open.callback(lambda: client.status == "running" and client.unsubscribe_topic(self._topic))

    @contextmanager
    def _submitted[T, R](self, graph: graphs.Graph, task: Pass[T, R]) -> Iterator[list[Any]]:
        tasks, results = graph
        homes = {key: [self._homes[key[1]]] for key in tasks if task.sticky and self._has_home(key, task.stage)}
        places = {"workers": lambda key: homes.get(key, []), "allow_other_workers": True} if homes else {}
        with self._talking(), annotate(**places), dask.config.set(_NO_SIZE_WARNING):
            # Given a plain dict, Dask hashes every task in it, which takes ten times as long as making them.
            futures = self._client.get(HighLevelGraph.from_collections(task.stage, tasks), results, sync=False)
        try:
            yield futures
        finally:  # this cancels whatever is still to run
            for future in futures:
                future.release()

    def _has_home(self, key: Any, stage: str) -> bool:
        return key[0].rpartition("-")[0] == stage and key[1] in self._homes

    def _follow[T, R](self, futures: list[Any], task: Pass[T, R]) -> BaseException | None:
        """Waits until every task is done, or returns the error of the first that fails."""
        polled = time.monotonic()
        while waiting := [future for future in futures if future.status != "finished"]:
            failed = next((future for future in waiting if future.status in ("error", "cancelled")), None)
            if failed or time.monotonic() - polled >= POLL_EVERY:
                self._roster.present()  # one that has just joined may be the cause of the failure
                polled = time.monotonic()
            if failed and failed.status == "cancelled":
                raise CancelledError
            if failed:
                return failed.exception()
            if task.rows:
                self.progress(task.stage, min(self._tally.total, task.rows - 1), task.rows)
            with suppress(TimeoutError):
                waiting[-1].exception(POLL_EVERY)
        return None

    def _gather(self, futures: list[Any]) -> list[Any]:
        """With a limit, since Dask would wait for ever if the last worker died just now."""
        gather = partial(self._client.gather, futures, asynchronous=True)
        return self._client.sync(gather, callback_timeout=self._roster.patience)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError) as error:
            raise ResourceError(
                "The connection to the Dask scheduler was lost. Nothing was published; start the cluster again, "
                "and the next run resumes."
            ) from error


class _Tally:
    """The progress of one pass. A task that runs twice counts once."""

    def __init__(self) -> None:
        self.token, self.total = uuid.uuid4().hex, 0
        self.rows: dict[int, int] = {}
        self.homes: dict[int, str] = {}

    def add(self, token: str, index: int, rows: int, worker: str) -> None:
        if token == self.token:
            before = self.rows.get(index, 0)
            self.rows[index], self.homes[index] = max(rows, before), worker
            self.total += max(rows - before, 0)


def _explained(failure: BaseException) -> BaseException:
    if not isinstance(failure, KilledWorker):
        return failure
    return ResourceError(
        f"{count(failure.allowed_failures + 1, 'worker')} died while running the same task, the last at "
        f"{failure.last_worker.address}. They may be running out of memory: set `memory` to what one may use. "
        "Nothing was published, and the next run resumes."
    )


def _sample(paths: Sequence[str]) -> Sequence[str]:
    return [*paths[:: len(paths) // SAMPLED_INPUTS + 1], *paths[-1:]]
