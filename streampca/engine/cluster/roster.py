"""Who is in a cluster: whether each has our streampca, what each worker can hold, and how long there has been none."""

import pkgutil
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from streampca.engine import machine
from streampca.engine.cluster.job import other_version
from streampca.errors import ResourceError
from streampca.version import __version__

LEAST_PATIENCE = 30.0  # seconds for one answer from the scheduler, however short `worker_timeout` is
JOIN_POLL = 0.1  # seconds
_VERSION = "streampca:__version__"  # the standard library looks it up, since streampca may not be there to


class Capacity(NamedTuple):
    threads: int
    available: int
    used: int


class Roster:
    """`wait` is how long to go without any worker."""

    def __init__(self, client: Any, wait: float) -> None:
        self.client, self.wait, self.patience = client, wait, max(wait, LEAST_PATIENCE)
        self._capacities: dict[str, Capacity] = {}  # of the workers that have been checked
        self._last_worker = 0.0  # when there last was one
        try:  # the scheduler unpickles the graph
            version = client.run_on_scheduler(pkgutil.resolve_name, _VERSION, callback_timeout=self.patience)
        except ImportError as error:
            version = error
        _check_version("The scheduler", version)

    def awaited(self) -> list[Capacity]:
        """The workers, as soon as there is one."""
        self._last_worker, lure = time.monotonic(), None
        while not (workers := self.present()):
            lure = lure or self.client.submit(int, pure=False)  # an adaptive cluster grows only for a task
            time.sleep(JOIN_POLL)
        return workers

    def present(self) -> list[Capacity]:
        """The workers there are now. Each is checked when it is first seen."""
        client = self.client
        if client.status != "running":
            raise ConnectionError
        addresses = client.sync(client.scheduler.ncores, callback_timeout=self.patience)
        if new := [address for address in addresses if address not in self._capacities]:
            self._admit(new)
        workers = [self._capacities[address] for address in addresses if address in self._capacities]
        if workers:
            self._last_worker = time.monotonic()
        elif time.monotonic() - self._last_worker > self.wait:
            raise ResourceError(
                f"The cluster at {client.scheduler.address} has had no worker for {self.wait:g} s. "
                "Start some, or raise `worker_timeout`. Nothing was published, and the next run resumes."
            )
        return workers

    def _admit(self, workers: list[str]) -> None:
        for address, version in self._ask(workers, pkgutil.resolve_name, _VERSION).items():
            _check_version(f"The worker {address}", version)
        for address, found in self._ask(workers, _capacity).items():
            if isinstance(found, Exception):
                raise _lacking(f"The worker {address}", found)
            self._capacities[address] = Capacity(*found)

    def _ask(self, workers: list[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The answer or the exception of each worker that is still there."""
        options = {"workers": workers, "on_error": "return", "callback_timeout": self.patience}
        try:
            answers = self.client.run(function, *arguments, **options)
        except TimeoutError:  # one of them hangs, and the scheduler will drop it
            return {}
        return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}


def _capacity(dask_worker: Any) -> tuple[int, int, int]:
    return dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit or machine.memory(), machine.resident()


def _check_version(who: str, version: object) -> None:
    if isinstance(version, Exception):
        raise _lacking(who, version)
    if version != __version__:
        raise other_version(who, str(version), __version__)


def _lacking(who: str, error: Exception) -> ResourceError:
    return ResourceError(
        f"{who} cannot import streampca ({error}). Install streampca {__version__} on the whole cluster."
    )
