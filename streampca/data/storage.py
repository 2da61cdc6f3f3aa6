"""The few operations that streampca needs of a file system."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from streampca.data import paths
from streampca.errors import StreampcaError

T = TypeVar("T")
R = TypeVar("R")

CONCURRENT_REQUESTS = 32


class Entry(NamedTuple):
    path: str
    real: str  # with links resolved
    size: int
    stamp: str  # changes whenever the content does: a nanosecond mtime or an ETag
    modified: float
    is_folder: bool = False
    inode: tuple[int, int] | None = None  # only where there are hard links


class FileSystem(Protocol):
    is_local: bool

    def stat(self, path: str, resolve: bool = True) -> Entry | None:
        """Without `resolve`, which takes a call for each folder of the path, `real` may hold links."""

    def children(self, folder: str) -> list[Entry]:
        """Nothing if there is no such folder."""

    def walk(self, folder: str, enter: Callable[[str], bool] = ...) -> Iterator[Entry]:
        """Every file below the folder. A subfolder whose name `enter` refuses is one entry."""

    def open(self, path: str, size: int) -> AbstractContextManager[Any]:
        """For PyArrow to read."""

    def read(self, path: str, start: int = 0) -> bytes: ...

    def writing(self, path: str) -> AbstractContextManager[Any]:
        """The file appears whole when the block ends, and not at all after an exception."""

    def create(self, path: str, content: bytes) -> None:
        """Writes a file only if it is absent, in one atomic step; or raises FileExistsError."""

    def move(self, source: str, target: str) -> None: ...

    def remove(self, targets: Iterable[str]) -> None:
        """Files or whole folders. One that is already gone is no error."""

    def remove_if_empty(self, folders: Iterable[str]) -> None: ...


class Searchable(FileSystem, Protocol):
    def glob(self, folder: str, pattern: str) -> list[Entry]: ...


@dataclass(frozen=True)
class Storage:
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    def at(self, path: str) -> FileSystem:
        if protocol := paths.protocol(path):
            from streampca.data.remote import Remote

            return Remote(protocol, self.options)
        return _disk()


@dataclass(frozen=True)
class Looking(Storage):
    """For one look at the input: in an object store, what a pattern's listing showed is not asked again."""

    systems: dict[str, Searchable] = field(default_factory=dict, repr=False)

    def at(self, path: str) -> Searchable:
        if not (protocol := paths.protocol(path)):
            return _disk()
        if protocol not in self.systems:
            from streampca.data.remote_globs import Remembering

            self.systems[protocol] = Remembering(protocol, self.options)
        return self.systems[protocol]


def _disk() -> Searchable:
    from streampca.data.disk import Disk  # which imports this module

    return Disk()


def for_each(function: Callable[[T], R], items: list[T], path: Callable[[T], str], local_threads: int = 1) -> list[R]:
    """Maps a small read over files: many at once, if they are remote and so mostly waiting."""
    threads = CONCURRENT_REQUESTS if any(paths.protocol(path(item)) for item in items) else local_threads
    if threads == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def explained(kind: type[StreampcaError], attempt: str) -> Iterator[None]:
    """Turns a failure of the file system into a message."""
    try:
        yield
    except OSError as error:
        raise kind(f"Could not {attempt}: {error.strerror or error}.") from error
