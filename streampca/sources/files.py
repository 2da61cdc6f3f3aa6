"""An input file as a listing shows it, and what to say when it cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa

from streampca.errors import DataError, StreampcaError, one_line
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import Stat
from streampca.sources import partitions

hive_of = lru_cache(maxsize=4096)(partitions.hive_of)


@dataclass(frozen=True, slots=True)
class File:
    path: str  # as the input reached it
    real: str  # the same with links resolved
    size: int
    stamp: str  # as in `Stat`; empty in a Delta table, which never changes a file
    hive: str  # its partition, as `key=value/…`
    format: str = field(default="parquet", compare=False)
    inode: int = field(default=0, compare=False)
    modified: float = field(default=0.0, compare=False)
    columns: tuple[str, ...] = field(default=(), compare=False)  # of its table, if any; it may hold hidden ones too
    etag: str = field(default="", compare=False)  # as in `Stat`

    @classmethod
    def at(cls, stat: Stat, format: str = "parquet") -> File:
        hive = hive_of(paths.parent(stat.path))
        return cls(stat.path, stat.real, stat.size, stat.stamp, hive, format, stat.inode, stat.modified, etag=stat.etag)

    @property
    def fingerprint(self) -> tuple[str, int, str, str]:
        """While this stays the same, the file is taken to be unchanged and is not opened."""
        return self.real, self.size, self.stamp, self.hive

    def has_stamp(self, stamp: str) -> bool:
        """Its own, or the ETag that an older record holds for it."""
        return stamp in (self.stamp, self.etag or self.stamp)

    @property
    def folder(self) -> str:
        return paths.parent(self.path)

    @property
    def keys(self) -> dict[str, str | None]:
        return partitions.keys_of(self.hive)


@contextmanager
def reading(file: File, storage: Storage) -> Iterator[None]:
    """Names the file in any failure to read it, and blames a change under our feet first."""
    try:
        yield
    except (OSError, ValueError, IndexError, pa.ArrowException, StreampcaError) as error:
        if isinstance(error, MemoryError):
            raise
        check_unchanged(file, storage)
        if isinstance(error, StreampcaError):
            raise
        cause = one_line(error)
        remedy = "If it is damaged, replace or remove it."
        if isinstance(error, OSError) and error.errno:  # the storage failed, not the file
            cause, remedy = (error.strerror or cause).rstrip("."), "Run again when it can be read."
        elif isinstance(error, pa.ArrowNotImplementedError):
            remedy = "Write it again with a type and a compression that PyArrow reads."
        raise DataError(f"{file.path} could not be read: {cause}. {remedy}") from error


def check_unchanged(file: File, storage: Storage) -> None:
    now = storage.at(file.path).stat(file.path, resolve=False)
    if not now or now.size != file.size or file.stamp not in (now.stamp, now.etag, ""):
        raise DataError(
            f"{file.path} {'changed' if now else 'vanished'} while it was being read. Run again; "
            "if writers are at work in this folder, set `input.min_age`."
        )
