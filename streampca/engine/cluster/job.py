"""A pass as a Dask worker runs it."""

import io
import pickle
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from distributed import get_worker

from streampca.engine.blas import BLAS
from streampca.engine.budget import Budget
from streampca.engine.runner import Job
from streampca.errors import ResourceError
from streampca.fs.system import explained
from streampca.sources.schema import Schema
from streampca.version import __version__

REPORT_EVERY = 0.5  # seconds


def other_version(who: str, theirs: str, ours: str) -> ResourceError:
    return ResourceError(
        f"{who} has streampca {theirs}, and this is streampca {ours}. Install the same version on the whole cluster."
    )


@dataclass(frozen=True)
class WorkerJob:
    job: Job
    budget: Budget
    uses_lapack: bool
    version: str
    must_see: dict[str, str]  # path: what it is
    topic: str  # of progress events
    token: str  # of this pass
    schemas: list[Schema]  # that the packed items refer to

    def __call__(self, packed: bytes) -> Any:
        with _slot(self):
            report = _Report(self.topic, self.token)
            result = self.job.run(_Unpacker(packed, self.schemas).load(), report.advance)
            report.send()
            return result

    def check(self) -> None:
        """Here and not on the client, so that it also holds for a worker that joins during the pass."""
        who = f"The worker {get_worker().address}"
        if __version__ != self.version:
            raise other_version(who, __version__, self.version)
        for path, what in self.must_see.items():
            with explained(ResourceError, f"reach {what} from the worker {get_worker().address}"):
                is_there = self.job.how.storage.at(path).stat(path)
            if not is_there:
                raise ResourceError(
                    f"{who} cannot see {what}. Workers need the input and the output at the same paths as this "
                    "machine: put them on a shared file system, or in an object store."
                )


def pack(items: Iterable[Any]) -> tuple[list[bytes], list[Schema]]:
    """Items as bytes, which cost the scheduler least, and without the schemas, which are most of their size."""
    numbers: dict[Schema, int] = {}

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return numbers.setdefault(value, len(numbers)) if isinstance(value, Schema) else None

    packed = []
    for item in items:
        Packer(buffer := io.BytesIO()).dump(item)
        packed.append(buffer.getvalue())
    return packed, list(numbers)


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, schemas: list[Schema]) -> None:
        super().__init__(io.BytesIO(packed))
        self.schemas = schemas

    def persistent_load(self, number: int) -> Schema:
        return self.schemas[number]


class _Report:
    """Tells the client how far one task is, and is where the task learns that nobody waits for it."""

    def __init__(self, topic: str, token: str) -> None:
        self.worker, self.topic, self.token = get_worker(), topic, token
        self.key: Any = self.worker.get_current_task()
        self.rows, self.sent = 0, time.monotonic()

    def advance(self, rows: int) -> None:
        state = self.worker.state.tasks.get(self.key)
        if state is None or state.state == "cancelled":
            raise CancelledError
        self.rows += rows
        if time.monotonic() - self.sent >= REPORT_EVERY:
            self.send()

    def send(self) -> None:
        self.sent = time.monotonic()
        self.worker.log_event(self.topic, [self.token, self.key[1], self.rows, self.worker.address])


_lock = threading.Lock()
_checked: dict[str, object] = {}  # worker: the run and the paths that it was last checked for
# By worker and pass, for as long as any of its tasks is there.
_slots: WeakValueDictionary[tuple[str, str], threading.Semaphore] = WeakValueDictionary()


@contextmanager
def _slot(job: WorkerJob) -> Iterator[None]:
    """Waits until the memory budget allows another task in this worker."""
    address = get_worker().address
    with _lock:
        if _checked.get(address) != (job.topic, job.must_see):
            job.check()
            _checked[address] = job.topic, job.must_see
        slots = _slots.setdefault((address, job.token), threading.Semaphore(job.budget.workers))
    with slots, BLAS.limited(job.budget.threads, job.uses_lapack):
        yield
