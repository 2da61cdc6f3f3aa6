"""The few operations that streampca needs of a file system."""

import errno
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

from streampca.errors import StreampcaError
from streampca.fs import paths

CONCURRENT_REQUESTS = 32


class Stat(NamedTuple):
    path: str
    real: str  # with links resolved
    size: int
    stamp: str  # changes whenever the content does: a nanosecond mtime, a hash, a generation or an ETag
    modified: float
    is_folder: bool = False
    inode: int = 0  # a file keeps it when it is renamed or linked; 0 where the file system has none
    hard_link: tuple[int, int] | None = None  # device and inode, if the file has several names
    etag: str = ""  # where the stamp is something better. Older records hold this in its place


class FileSystem(Protocol):
    is_local: bool
    creates_atomically: bool  # whether `create` is known to keep its promise

    def stat(self, path: str, resolve: bool = True) -> Stat | None:
        """Without `resolve`, which takes a call for each folder of the path, `real` may hold links."""

    def children(self, folder: str) -> list[Stat]:
        """Nothing if there is no such folder."""

    def walk(self, folder: str, enter: Callable[[str], bool] = ...) -> Iterator[Stat]:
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
    def glob(self, folder: str, pattern: str) -> list[Stat]: ...


def for_each[T, R](
    function: Callable[[T], R], items: list[T], path: Callable[[T], str], local_threads: int = 1
) -> list[R]:
    """Maps a small read over files: many at once, if they are remote and so mostly waiting."""
    threads = CONCURRENT_REQUESTS if any(paths.protocol(path(item)) for item in items) else local_threads
    if threads == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def is_full(error: BaseException | None) -> bool:
    """Whether the error, or the one that it explains, is for want of space."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return error is not None and is_full(error.__cause__)


@contextmanager
def explained(kind: type[StreampcaError], attempt: str) -> Iterator[None]:
    """Turns a failure of the file system into a message."""
    try:
        yield
    except OSError as error:
        raise kind(f"Could not {attempt}: {error.strerror or error}.") from error
