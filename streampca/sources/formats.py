"""The file formats, and opening files as parts. A new format is one module and a line in `FORMATS`."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streampca.fs import paths
from streampca.fs.disk import SMALL_BYTES
from streampca.fs.storage import Storage
from streampca.fs.system import for_each
from streampca.sources import arrow_ipc, lakes
from streampca.sources.files import File, reading
from streampca.sources.parquet import part as parquet
from streampca.sources.part import Part
from streampca.sources.schema import Schema

WHOLLY_SAMPLED = 64 * 2**10  # of a local file up to this size, `sample` is a hash of every byte
REMOTE_TAIL = 16 * 2**10
WINDOWS, WINDOW_BYTES = 16, 2**10  # that are sampled from the rest of a larger local file
WORTH_THREADS = range(150, 20_000)  # columns × sections: slow to open, and small enough to open several at once
MOST_THREADS = 4
MAGIC_BYTES = 8


@dataclass(frozen=True)
class Format:
    extensions: tuple[str, ...]
    magic: bytes  # how such a file starts
    open: Callable[[File, bytes, Storage, dict[object, Schema]], Part]  # given its last bytes, and schemas to share


FORMATS = {
    "parquet": Format((".parquet", ".parq", ".pq"), b"PAR1", parquet.open_file),
    "arrow": Format((".arrow", ".arrows", ".feather", ".ipc"), b"ARROW1", arrow_ipc.open_file),
}


def by_name(path: str) -> str | None:
    return next((name for name, each in FORMATS.items() if path.lower().endswith(each.extensions)), None)


def by_content(start: bytes) -> str | None:
    return next((name for name, each in FORMATS.items() if start.startswith(each.magic)), None)


class Opener:
    """Opens each file once, however many steps of a command ask for it. That reads its metadata, not its rows."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._parts: dict[File, Part] = {}
        self._schemas: dict[object, Schema] = {}

    def one(self, file: File) -> Part:
        if not (part := self._parts.get(file)):
            part = self._parts[file] = self._open(file)
        return part

    def all(self, files: Iterable[File]) -> list[Part]:
        files = list(files)
        if waiting := [file for file in files if file not in self._parts]:
            first = self.one(waiting[0])
            is_slow = len(first.schema.arrow) * len(first.sections) in WORTH_THREADS
            for_each(self.one, waiting[1:], _path, min(pa.cpu_count(), MOST_THREADS) if is_slow else 1)
        return [self._parts[file] for file in files]

    def _open(self, file: File) -> Part:
        with reading(file, self.storage):
            start = max(0, file.size - (REMOTE_TAIL if paths.protocol(file.path) else WHOLLY_SAMPLED))
            tail = self.storage.at(file.path).read(file.path, start)
            part = FORMATS[file.format].open(file, tail, self.storage, self._schemas)
            part.sample = sample_of(file, tail)
        lakes.refuse_deletions(part)
        if file.columns:
            if (key := (part.schema, file.columns)) not in self._schemas:
                self._schemas[key] = part.schema.with_only(file.columns)
            part.schema = self._schemas[key]
        return part


def sample_of(file: File, tail: bytes) -> str:
    """A hash of the file's last bytes and of windows spread over the rest.

    It is empty for a larger remote file, where each window would be a request.
    """
    windows: Sequence[bytes] = ()
    if (rest := file.size - len(tail)) > 0:
        if paths.protocol(file.path):
            return ""
        # Where the windows lie close together, one read into a buffer serves them all.
        with open(file.path, "rb", buffering=rest + WINDOW_BYTES if rest <= SMALL_BYTES else 0) as source:
            starts = (source.seek(rest * index // WINDOWS) for index in range(WINDOWS))
            windows = [source.read(WINDOW_BYTES) for _ in starts]
    return hashlib.sha256(b"".join([*windows, tail])).hexdigest()[:20]


def _path(file: File) -> str:
    return file.path
