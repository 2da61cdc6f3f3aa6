"""What a file's footer says: its schema, its row groups and what reading it will cost."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.data.listing import MAGIC, File
from streampca.data.types import Schema, pandas_index
from streampca.errors import DataError, StreampcaError, one_line
from streampca.fs.storage import Storage
from streampca.fs.system import for_each

FIRST_GUESS = 16 * 2**10
WORTH_THREADS = range(16 * 2**10, 2 * 2**20)  # a footer's bytes: slow to parse, and small enough to hold several
MOST_THREADS = 4
# Spark's INT96 times overflow as nanoseconds outside the years 1677 to 2262.
READING: dict[str, Any] = {
    "coerce_int96_timestamp_unit": "us",
    "page_checksum_verification": True,
    "arrow_extensions_enabled": True,
}
# The most that decoding one column holds at once: a page, packed and unpacked, and its dictionary.
# A footer does not give page sizes, so they go by writer. Others may make one page of a whole chunk.
PAGE_BYTES = dict.fromkeys(["parquet-cpp", "parquet-mr", "parquet-rs", "Polars", "impala", "delta-rs"], 4 * 2**20)
PAGE_BYTES["DuckDB"] = 220 * 2**20
SHORT_PAGES = re.compile(r"parquet-cpp-arrow version (2[3-9]|[3-9]\d)\.")  # it ends a page at 20,000 rows
SHORT_PAGE_BYTES = 3 * 2**20


@dataclass(frozen=True, slots=True)
class Footer:
    file: File
    schema: Schema
    length: int  # bytes at the end of the file
    digest: str  # the same in a copy of the file
    group_rows: tuple[int, ...]
    group_bytes: tuple[int, ...]  # uncompressed
    page_bytes: int
    counter: tuple[int, int] | None  # start and step of the schema's counter
    spark: Mapping[str, tuple[int, int]] = field(default_factory=dict, compare=False)  # stored values, null rows

    @property
    def rows(self) -> int:
        return sum(self.group_rows)  # the footer's own total can be wrong

    def refuse_repeated(self, names: Sequence[str]) -> None:
        if self.schema.repeated and (found := self.schema.repeated.intersection(names)):
            raise DataError(
                f"{self.file.path} has two columns named {min(found)!r}. Rename one, or `exclude` the name."
            )


def read_footers(files: Sequence[File], storage: Storage) -> dict[str, Footer]:
    """By each file's real path."""
    shared: dict[object, Schema] = {}

    def read(file: File) -> Footer:
        with reading(file, storage):
            return _parsed(file, read_tail(file, storage, FIRST_GUESS), shared)

    found = [read(file) for file in files[:1]]
    threads = min(pa.cpu_count(), MOST_THREADS) if found and found[0].length in WORTH_THREADS else 1
    found += for_each(read, list(files[1:]), lambda file: file.path, threads)
    return {footer.file.real: footer for footer in found}


def _parsed(file: File, tail: bytes, shared: dict[object, Schema]) -> Footer:
    parquet = open_parquet(pa.BufferReader(tail))
    arrow, metadata = parquet.schema_arrow, parquet.metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    rows = tuple(group.num_rows for group in groups)
    index, name, counter = pandas_index(arrow, sum(rows))
    fields = arrow.remove_metadata().serialize().to_pybytes()
    if (key := (fields, index, name)) not in shared:
        if b"pandas.period" in fields or b"pandas.interval" in fields:
            arrow = _with_pandas_types(tail)
        leaves = tuple(map(tuple, parquet.column_paths))
        shared.setdefault(key, Schema(arrow.remove_metadata(), index, name, leaves))
    return Footer(
        file,
        shared[key],
        len(tail),
        hashlib.sha256(tail).hexdigest()[:20],
        rows,
        tuple(group.total_byte_size for group in groups),
        _page_bytes(metadata.created_by or ""),
        counter,
        {column: _spark_counts(groups, shared[key].chunks[column]) for column in shared[key].spark_vectors},
    )


def _page_bytes(writer: str) -> int:
    if SHORT_PAGES.match(writer):
        return SHORT_PAGE_BYTES
    return PAGE_BYTES.get(writer.split(" ")[0].removesuffix("-arrow"), 2**62)


def _spark_counts(groups: Sequence[pq.RowGroupMetaData], chunks: Sequence[int]) -> tuple[int, int]:
    tags = (group.column(chunks[0]).statistics for group in groups)
    null_rows = sum(each.null_count or 0 for each in tags if each is not None)
    return sum(group.column(chunks[-1]).num_values for group in groups), null_rows


def open_parquet(source: Any, **options: Any) -> pq.ParquetReader:
    """Unlike `ParquetFile`, this does no work in Python for each column."""
    parquet = pq.ParquetReader()
    parquet.open(source, **READING, **options)
    return parquet


def _with_pandas_types(tail: bytes) -> pa.Schema:
    """Periods and intervals look like plain numbers until pandas has told PyArrow about them."""
    from pandas.io.parquet import get_engine

    get_engine("pyarrow")
    return open_parquet(pa.BufferReader(tail)).schema_arrow


def read_tail(file: File, storage: Storage, guess: int) -> bytes:
    """The footer, its length and the closing magic number."""
    system = storage.at(file.path)
    tail = system.read(file.path, max(0, file.size - guess))
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if tail.endswith(MAGIC) and length <= file.size:
        return tail[-length:] if length <= len(tail) else system.read(file.path, file.size - length)
    if tail.endswith(b"PARE"):
        raise DataError(f"{file.path} is encrypted Parquet, which streampca does not read. Decrypt it first.")
    with system.open(file.path, file.size) as source:
        began = source.read(len(MAGIC)) == MAGIC
    if began:
        raise DataError(
            f"{file.path} is truncated or still being written: it starts as Parquet but has no footer. "
            "Replace or remove it; if writers are at work in this folder, set `input.min_age`."
        )
    remedy = "Convert it to Parquet, or leave it out of the input."
    if file.path.endswith((".yaml", ".yml")):
        remedy = "If it is a pipeline, give it to `streampca run`."
    raise DataError(f"{file.path} is not a Parquet file. {remedy}")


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
    if not now or now.size != file.size or file.stamp not in (now.stamp, ""):
        raise DataError(
            f"{file.path} {'changed' if now else 'vanished'} while it was being read. Run again; "
            "if writers are at work in this folder, set `input.min_age`."
        )
