"""A Parquet file's footer: finding it, and the schema that it gives."""

import base64
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
lazy from pandas.io.parquet import get_engine

from streampca.errors import DataError
from streampca.fs.storage import Storage
from streampca.sources import types
from streampca.sources.files import File
from streampca.sources.schema import Schema, categories_in

MAGIC = b"PAR1"
FIRST_GUESS = 16 * 2**10  # bytes from the end of a file, which hold most footers
# Spark's INT96 times overflow as nanoseconds outside the years 1677 to 2262.
READING: dict[str, Any] = {
    "coerce_int96_timestamp_unit": "us",
    "page_checksum_verification": True,
    "arrow_extensions_enabled": True,
    "thrift_string_size_limit": 2**31 - 1,  # R keeps a table's attributes in the footer, however large
}
# The most that decoding one column holds at once: a page, packed and unpacked, and its dictionary.
# A footer does not give page sizes, so they go by writer. Others may make one page of a whole chunk.
PAGE_BYTES = dict.fromkeys(["parquet-cpp", "parquet-mr", "parquet-rs", "Polars", "impala", "delta-rs"], 4 * 2**20)
PAGE_BYTES["DuckDB"] = 220 * 2**20
SHORT_PAGES = re.compile(r"parquet-cpp-arrow version (2[3-9]|[3-9]\d)\.")  # it ends a page at 20,000 rows
SHORT_PAGE_BYTES = 3 * 2**20


@dataclass(frozen=True)
class ColumnChunks:
    """The column chunks of a row group that hold some columns."""

    numbers: list[int]  # of top-level integers, floats and booleans
    row_bytes: int  # that those take, decoded
    others: list[int]
    texts: list[int]  # those of `others` that hold values of any length, except as categories

    @property
    def chunks(self) -> list[int]:
        return self.numbers + self.others


@dataclass(frozen=True, eq=False)
class ParquetSchema(Schema):
    leaves: tuple[tuple[str, ...], ...] = ()  # the path of each column chunk in a row group
    byte_arrays: frozenset[int] = frozenset()  # the chunks whose values may be of any length

    @cached_property
    def spark_vectors(self) -> list[str]:
        return [name for name, each in self.columns.items() if types.is_spark_vector(each.type)]

    @cached_property
    def chunks(self) -> dict[str, list[int]]:
        """Which of a row group's column chunks hold each column."""
        found = defaultdict(list)
        for index, path in enumerate(self.leaves):
            for name in accumulate(path, "{}.{}".format):
                found[name].append(index)
        return dict(found)

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every file, and a schema is small
    def select(self, names: tuple[str, ...]) -> ColumnChunks:
        sizes = {}
        for name in names:
            column, chunks = self.columns.get(name), self.chunks.get(name, ())
            if column and len(column.path) == len(chunks) == 1 and types.is_plain_number(column.type):
                sizes[chunks[0]] = -(-column.type.bit_width // 8)
        others = {index: name for name in names for index in self.chunks.get(name, ()) if index not in sizes}
        texts = [index for index in others if index in self.byte_arrays and not self._is_category(others[index])]
        return ColumnChunks(list(sizes), sum(sizes.values()), list(others), texts)

    def _is_category(self, name: str) -> bool:
        """Each batch of such a column has a copy of the dictionary, so short batches would only cost more."""
        return name in self.columns and pa.types.is_dictionary(self.columns[name].type)


def byte_arrays(metadata: pq.FileMetaData) -> frozenset[int]:
    schema = metadata.schema
    return frozenset(at for at in range(len(schema)) if schema.column(at).physical_type == "BYTE_ARRAY")


def page_bytes(writer: str) -> int:
    if SHORT_PAGES.match(writer):
        return SHORT_PAGE_BYTES
    return PAGE_BYTES.get(writer.split(" ")[0].removesuffix("-arrow"), 2**62)


def spark_counts(groups: Sequence[pq.RowGroupMetaData], chunks: Sequence[int]) -> tuple[int, int]:
    tags = (group.column(chunks[0]).statistics for group in groups)
    null_rows = sum(each.null_count or 0 for each in tags if each is not None)
    return sum(group.column(chunks[-1]).num_values for group in groups), null_rows


def categories(metadata: pq.FileMetaData) -> tuple[str, ...]:
    """Categories of numbers are read back as plain numbers, so only the writer's own schema shows them."""
    return _categories(written) if (written := (metadata.metadata or {}).get(b"ARROW:schema")) else ()


@lru_cache(maxsize=1)
def _categories(written: bytes) -> tuple[str, ...]:
    return categories_in(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))))


def open_parquet(source: Any, **options: Any) -> pq.ParquetReader:
    """Unlike `ParquetFile`, this does no work in Python for each column."""
    parquet = pq.ParquetReader()
    try:
        parquet.open(source, **READING, **options)
    except OSError as error:
        if "Exceeded size limit" not in str(error):
            raise
        # This limit stays, or a damaged count could take all the memory there is.
        raise ValueError("its footer lists over a million columns, row groups or keys, which is too many") from error
    return parquet


def with_pandas_types(tail: bytes) -> pa.Schema:
    """Periods and intervals look like plain numbers until pandas has told PyArrow about them."""
    get_engine("pyarrow")
    return open_parquet(pa.BufferReader(tail)).schema_arrow


def read_footer(file: File, storage: Storage, tail: bytes = b"", guess: int = FIRST_GUESS) -> bytes:
    """The footer, its length and the closing magic number. `tail` is the end of the file, if that has been read."""
    system = storage.at(file.path)
    tail = tail or system.read(file.path, max(0, file.size - guess))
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


def read_metadata(file: File, storage: Storage, guess: int = FIRST_GUESS) -> pq.FileMetaData:
    return open_parquet(pa.BufferReader(read_footer(file, storage, guess=guess))).metadata
