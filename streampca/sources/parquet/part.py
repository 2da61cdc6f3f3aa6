"""A Parquet file as a part. Its sections are its row groups."""

import hashlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.sources.files import File, check_unchanged, reading
from streampca.sources.long_text import TEXT_BYTES
from streampca.sources.parquet import decoding, footers, text
from streampca.sources.parquet.footers import ColumnChunks, ParquetSchema
from streampca.sources.parquet.memory_estimate import LOCAL_BUFFER, REMOTE_BUFFER, Encoding, read_cost
from streampca.sources.part import Part, Piece, Query, ReadCost, Reading, Rows
from streampca.sources.schema import Schema, declared_in

# The pieces of a file come one after another, and its footer grows with their number, so the last one is kept.
_last_metadata: tuple[str, pq.FileMetaData] | None = None  # by the footer's digest


def open_file(file: File, tail: bytes, storage: Storage, shared: dict[object, Schema]) -> ParquetFile:
    return ParquetFile(file, footers.read_footer(file, storage, tail), shared)


class ParquetFile(Part):
    file: File
    schema: ParquetSchema

    def __init__(self, file: File, footer: bytes, shared: dict[object, Any]) -> None:
        parquet = footers.open_parquet(pa.BufferReader(footer))
        arrow, metadata = parquet.schema_arrow, parquet.metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.file, self.name, self.footer_bytes = file, file.path, len(footer)
        self.digest = hashlib.sha256(footer).hexdigest()[:20]
        self.sections = tuple(group.num_rows for group in groups)  # the footer's own total can be wrong
        self.group_bytes = tuple(group.total_byte_size for group in groups)  # uncompressed
        self.page_bytes = footers.page_bytes(metadata.created_by or "")

        declared, self.counter = declared_in(arrow, self.rows, footers.categories(metadata))
        fields = arrow.remove_metadata().serialize().to_pybytes()
        if (key := (ParquetSchema, fields, declared)) not in shared:
            if b"pandas.period" in fields or b"pandas.interval" in fields:
                arrow = footers.with_pandas_types(footer)
            leaves = tuple(map(tuple, parquet.column_paths))
            shared.setdefault(
                key, ParquetSchema(arrow.remove_metadata(), declared, leaves, footers.byte_arrays(metadata))
            )
        self.schema = schema = shared[key]
        self.spark = {name: footers.spark_counts(groups, schema.chunks[name]) for name in schema.spark_vectors}

    def row_bytes(self) -> int:
        return sum(self.group_bytes) // max(self.rows, 1)

    def sparse_values(self, column: str) -> tuple[int, int] | None:
        return self.spark.get(column)

    def may_reach(self, columns: Sequence[str], least: float, storage: Storage) -> Sequence[str]:
        with reading(self.file, storage):
            group = self._metadata(storage, is_whole=True).row_group(
                next(at for at, n in enumerate(self.sections) if n)
            )
            bounds = {name: self._bounds(group, name) for name in columns}
        return [
            name for name, found in bounds.items() if not found or isinstance(found[1], bytes) or not found[1] < least
        ]

    @classmethod
    def cost(cls, parts: Sequence[Self], query: Query) -> ReadCost:
        largest: dict[Encoding, tuple[int, int]] = {}
        label_row = 0
        for part in parts:
            encoding = Encoding(part.schema, part.page_bytes, bool(paths.protocol(part.name)))
            most_rows, most_bytes = largest.get(encoding, (0, 0))
            largest[encoding] = max((most_rows, *part.sections)), max((most_bytes, *part.group_bytes))
            for rows, size in zip(part.sections, part.group_bytes, strict=True) if query.labels else ():
                label_row = max(label_row, size // max(rows, 1))
        groups, footer = sum(len(part.sections) for part in parts), max(part.footer_bytes for part in parts)
        return read_cost(query, largest, groups, label_row, footer)

    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        file, chunks, system = self.file, self.schema.select(query.names), how.storage.at(self.name)
        prefetch, is_whole = how.prefetch and not system.is_local, len(piece.sections) == len(self.sections)
        buffer = 0 if prefetch else REMOTE_BUFFER if how.to_the_end and not system.is_local else LOCAL_BUFFER
        with reading(file, how.storage):
            with system.open(file.path, file.size) as source:
                known = None if system.is_local and is_whole else self._metadata(how.storage, is_whole)
                parquet = footers.open_parquet(source, metadata=known, buffer_size=buffer, pre_buffer=False)
                metadata, first = parquet.metadata, piece.numbers.start
                reopen = partial(footers.open_parquet, source, metadata=metadata, buffer_size=buffer, pre_buffer=False)
                for group in piece.sections:
                    end = first + self.sections[group]
                    if end > first and not self._is_ruled_out(metadata, group, query):
                        if prefetch:
                            source.prefetch(map(_span, map(metadata.row_group(group).column, chunks.chunks)))
                        for batch in self._bounded(parquet, reopen, group, chunks, how):
                            yield Rows(self, range(first, first + batch.num_rows), batch)
                            first += batch.num_rows
                        if first < end and not how.first_only:
                            raise ValueError(decoding.TOO_SHORT)
                    first = end
            check_unchanged(file, how.storage)

    def _is_ruled_out(self, metadata: pq.FileMetaData, group: int, query: Query) -> bool:
        return bool(query.rules_out and query.rules_out(self, partial(self._bounds, metadata.row_group(group))))

    def _bounds(self, group: pq.RowGroupMetaData, column: str) -> tuple[Any, Any] | None:
        chunks = self.schema.chunks.get(column)
        statistics = group.column(chunks[0]).statistics if chunks else None
        return (statistics.min, statistics.max) if statistics is not None and statistics.has_min_max else None

    def _bounded(
        self,
        parquet: pq.ParquetReader,
        reopen: Callable[..., pq.ParquetReader],
        group: int,
        chunks: ColumnChunks,
        how: Reading,
    ) -> Iterator[pa.RecordBatch]:
        """A reader has one batch size, so long text gets a reader of its own."""
        rows, room = min(self.sections[group], how.block_rows), max(how.text_bytes, TEXT_BYTES)
        if not (steps := text.steps(reopen, parquet.metadata, group, chunks.texts, rows, room)):
            return self._decode(parquet, group, chunks, how)
        columns = {self.schema.leaves[index][0] for index in steps}  # the fields of a struct stay together
        long = [index for index in chunks.others if self.schema.leaves[index][0] in columns]
        rest = replace(chunks, others=[index for index in chunks.others if index not in long])
        texts = decoding.by_blocks(reopen(), group, long, min(steps.values()), threads=1)
        return text.beside(self._decode(parquet, group, rest, how) if rest.chunks else None, texts, how.block_rows)

    def _decode(
        self, parquet: pq.ParquetReader, group: int, chunks: ColumnChunks, how: Reading
    ) -> Iterator[pa.RecordBatch]:
        rows = min(self.sections[group], how.block_rows) if how.first_only else self.sections[group]
        # Each thread keeps a heap of its own, which values packed into a byte or less do not repay.
        threads = how.threads if self.group_bytes[group] > self.sections[group] * len(chunks.chunks) else 1
        fits = rows <= how.block_rows or decoding.held_bytes(chunks, rows) <= how.section_bytes
        is_one_panel = self.sections[group] <= how.block_rows and len(chunks.numbers) <= decoding.panel_columns(rows)
        if fits and len(chunks.numbers) > decoding.PANEL_COLUMNS and not is_one_panel:
            return decoding.by_panels(parquet, group, chunks, rows, how.block_rows, threads)
        return decoding.by_blocks(parquet, group, chunks.chunks, how.block_rows, threads)

    def _metadata(self, storage: Storage, is_whole: bool) -> pq.FileMetaData:
        global _last_metadata
        if (last := _last_metadata) and last[0] == self.digest:
            return last[1]
        metadata = footers.read_metadata(self.file, storage, self.footer_bytes)
        if not is_whole:
            check_unchanged(self.file, storage)
            _last_metadata = self.digest, metadata
        return metadata


def _span(column: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(column.data_page_offset, column.dictionary_page_offset or column.data_page_offset)
    return start, start + column.total_compressed_size
