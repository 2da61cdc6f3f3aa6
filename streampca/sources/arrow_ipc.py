"""An Arrow IPC file (Feather version 2), or a saved IPC stream, as a part.

A file's sections are its record batches, each of which is decoded whole. A stream has no index, so it is one section.
"""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import pyarrow as pa

from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.sources import types
from streampca.sources.files import File, check_unchanged, reading
from streampca.sources.part import SECTION_SLACK, Part, Piece, Query, ReadCost, Reading, Rows
from streampca.sources.schema import Schema, categories_in, declared_in

MAGIC, STREAM_MAGIC, END_OF_STREAM = b"ARROW1", b"\xff\xff\xff\xff", b"\xff\xff\xff\xff\0\0\0\0"
DIGEST_BYTES = 4096  # from the end: it has no statistics, so some of the values must tell files apart


def open_file(file: File, tail: bytes, storage: Storage, shared: dict[object, Schema]) -> ArrowFile:
    with storage.at(file.path).open(file.path, file.size) as source:
        start = source.read(len(MAGIC))
    is_stream = start.startswith(STREAM_MAGIC)
    if start.startswith(b"FEA1"):
        raise DataError(f"{file.path} is Feather version 1, which streampca does not read. Write it as version 2.")
    if not is_stream and start != MAGIC:
        raise DataError(f"{file.path} is not an Arrow file. Convert it, or leave it out of the input.")
    if not tail.endswith(END_OF_STREAM if is_stream else MAGIC):
        raise DataError(
            f"{file.path} is truncated or still being written: it starts as Arrow but has no proper end. "
            "Replace or remove it; if writers are at work in this folder, set `input.min_age`."
        )
    return ArrowFile(file, hashlib.sha256(tail[-DIGEST_BYTES:]).hexdigest()[:20], is_stream, storage, shared)


class ArrowFile(Part):
    file: File

    def __init__(
        self, file: File, digest: str, is_stream: bool, storage: Storage, shared: dict[object, Schema]
    ) -> None:
        self.file, self.name, self.digest, self.is_stream = file, file.path, digest, is_stream
        with self._opened(storage, [], is_mapped=True) as reader:
            arrow, first = reader.schema, next(self._batches(reader), None)
            self._row_bytes = first.get_total_buffer_size() // max(len(first), 1) if first else 0
        # Only a batch itself says how long it is, so the column that costs least is read to count the rows.
        cheapest = sorted(range(len(arrow)), key=lambda place: not types.is_plain_number(arrow[place].type))[:1]
        with self._opened(storage, cheapest, is_mapped=True) as reader:
            lengths = tuple(len(batch) for batch in self._batches(reader))
        self.sections, self.longest = (sum(lengths),) if is_stream else lengths, max(lengths, default=0)
        declared, self.counter = declared_in(arrow, self.rows, categories_in(arrow))
        key = Schema, arrow.remove_metadata().serialize().to_pybytes(), declared
        self.schema = shared.setdefault(key, Schema(arrow.remove_metadata(), declared))

    def row_bytes(self) -> int:
        return self._row_bytes

    @classmethod
    def cost(cls, parts: Sequence[Self], query: Query) -> ReadCost:
        """A batch is held packed and unpacked, and the last block of the one before may still be in use."""
        batch = max(part.longest * part.row_bytes() for part in parts)
        label_row = max(part.row_bytes() for part in parts) if query.labels else 0
        return ReadCost(least=(SECTION_SLACK + 1) * batch, label_row=label_row)

    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        found = filter(None, map(self.schema.columns.get, query.names))
        wanted = {column.path[0] for column in found if column.path}
        fields = [place for place, name in enumerate(self.schema.arrow.names) if name in wanted] or [0]
        first = piece.numbers.start
        with reading(self.file, how.storage):
            with self._opened(how.storage, fields, threads=how.threads) as reader:
                for batch in self._batches(reader, piece.sections):
                    batch.validate(full=True)  # unlike Parquet's reader, this one trusts a file's offsets
                    for start in range(0, len(batch), how.block_rows):
                        block = types.without_dictionary_views(batch.slice(start, how.block_rows))
                        yield Rows(self, range(first, first + len(block)), block)
                        first += len(block)
            check_unchanged(self.file, how.storage)

    @contextmanager
    def _opened(self, storage: Storage, fields: list[int], is_mapped: bool = False, threads: int = 1) -> Iterator[Any]:
        """Of a mapped file, a batch that is not compressed costs nothing until its values are touched."""
        system, options = storage.at(self.name), pa.ipc.IpcReadOptions(included_fields=fields, use_threads=threads > 1)
        is_mapped = is_mapped and not paths.protocol(self.name)
        with pa.memory_map(self.name) if is_mapped else system.open(self.name, self.file.size) as source:
            yield (pa.ipc.open_stream if self.is_stream else pa.ipc.open_file)(source, options=options)

    def _batches(self, reader: Any, sections: range | None = None) -> Iterator[pa.RecordBatch]:
        if self.is_stream:
            return iter(reader)
        return map(reader.get_batch, range(reader.num_record_batches) if sections is None else sections)
