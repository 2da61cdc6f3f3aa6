"""Streams some row groups of one file as blocks of named columns."""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.grouping import runs
from streampca.data import decoding, footers, types
from streampca.data.footers import Footer
from streampca.fs.storage import Storage

LOCAL_BUFFER = 64 * 2**10  # per column; without one, PyArrow holds a whole row group
REMOTE_BUFFER = 2 * 2**20
MOST_JOINED_COLUMNS = 48  # with more, joining two blocks costs more than preparing each


@dataclass(frozen=True, slots=True)
class Piece:
    footer: Footer
    groups: range

    @classmethod
    def whole(cls, footer: Footer) -> "Piece":
        return cls(footer, range(len(footer.group_rows)))

    @property
    def is_whole(self) -> bool:
        return len(self.groups) == len(self.footer.group_rows)

    @property
    def rows(self) -> int:
        return sum(self.footer.group_rows[self.groups.start : self.groups.stop])


@dataclass(frozen=True)
class Reading:
    """How to read, which changes no result."""

    storage: Storage
    block_rows: int
    threads: int = 1  # to decode columns in parallel, where there are too few tasks to fill the cores
    prefetch: bool = False  # fetch a remote row group's columns in a few large requests
    to_the_end: bool = False  # a glance at the first rows of a remote file must not fetch far past them
    group_bytes: int = 0  # to hold a row group's numbers, which is the quicker way to decode them
    first_only: bool = False  # of each row group, only one block is wanted


@dataclass(frozen=True)
class Rows:
    """A block as it was decoded."""

    footer: Footer
    batch: pa.RecordBatch
    numbers: range  # of these rows in their file

    @classmethod
    def joined(cls, run: list["Rows"]) -> "Rows":
        """One of `short_runs`, as if all its rows were in the first file."""
        first = run[0]
        if len(run) == 1:
            return first
        batch = pa.concat_batches([rows.batch for rows in run])
        return cls(first.footer, batch, range(first.numbers.start, first.numbers.start + len(batch)))

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> pa.Array:
        """A partition key is a column too, and a column that this file lacks is all null."""
        if name in (keys := self.footer.file.keys):
            return pa.repeat(pa.scalar(keys[name], pa.string()), len(self))
        if name == self.footer.schema.counter and (counter := self.footer.counter):
            return pa.array(counter[0] + counter[1] * np.arange(self.numbers.start, self.numbers.stop))
        if not (column := self.footer.schema.columns.get(name)):
            return pa.nulls(len(self))
        array = self.batch.column(column.path[0])
        for field in column.path[1:]:
            array = array.flatten()[array.type.get_field_index(field)]  # unlike `field`, keeps the struct's nulls
        return array

    def select(self, names: tuple[str, ...]) -> pa.RecordBatch:
        """Columns of one type that converts to floats in bulk. Usually they are that as they were read."""
        if self.footer.schema.are_uniform(names) and not any(key in names for key in self.footer.file.keys):
            return self.batch if tuple(self.batch.schema.names) == names else self.batch.select(names)
        return pa.RecordBatch.from_arrays([types.floats(self.column(name)) for name in names], names=list(names))


def split(footer: Footer, rows: int) -> list[Piece]:
    """Runs of row groups, each of at least `rows` rows where the file has that many."""
    pieces: list[Piece] = []
    start = held = 0
    for stop, group_rows in enumerate(footer.group_rows, 1):
        held += group_rows
        if held >= rows:
            pieces.append(Piece(footer, range(start, stop)))
            start, held = stop, 0
    if pieces and held < rows // 2:  # a short remainder joins the last piece
        start = pieces.pop().groups.start
    return [*pieces, Piece(footer, range(start, len(footer.group_rows)))]


def read(
    piece: Piece,
    names: Collection[str],
    how: Reading,
    skip: Callable[[pq.RowGroupMetaData], bool] | None = None,
    tally: Counter[str] | None = None,
) -> Generator[Rows, None, None]:
    """Yields the piece in order. Rows in row groups that `skip` rules out are tallied as filtered."""
    footer, file = piece.footer, piece.footer.file
    selection, system = footer.schema.select(tuple(names)), how.storage.at(file.path)
    prefetch = how.prefetch and not system.is_local
    buffer = REMOTE_BUFFER if how.to_the_end and not system.is_local else LOCAL_BUFFER
    with footers.reading(file, how.storage):
        with system.open(file.path, file.size) as source:
            known = None if system.is_local and piece.is_whole else _metadata(piece, how.storage)
            parquet = footers.open_parquet(
                source, metadata=known, buffer_size=0 if prefetch else buffer, pre_buffer=False
            )
            metadata, first = parquet.metadata, sum(footer.group_rows[: piece.groups.start])
            for group in piece.groups:
                end = first + footer.group_rows[group]
                if skip and tally is not None and skip(metadata.row_group(group)):
                    tally["filtered"] += end - first
                elif end > first:
                    if prefetch:
                        source.prefetch(map(_span, map(metadata.row_group(group).column, selection.chunks)))
                    for batch in _decode(parquet, footer, group, selection, how):
                        yield Rows(footer, batch, range(first, first + batch.num_rows))
                        first += batch.num_rows
                    if first < end and not how.first_only:
                        raise ValueError(decoding.TOO_SHORT)
                first = end
        footers.check_unchanged(file, how.storage)


def _decode(
    parquet: pq.ParquetReader, footer: Footer, group: int, selection: types.Selection, how: Reading
) -> Iterator[pa.RecordBatch]:
    rows = min(footer.group_rows[group], how.block_rows) if how.first_only else footer.group_rows[group]
    # Each thread keeps a heap of its own, which values packed into a byte or less do not repay.
    threads = how.threads if footer.group_bytes[group] > footer.group_rows[group] * len(selection.chunks) else 1
    fits = rows <= how.block_rows or decoding.held_bytes(selection, rows) <= how.group_bytes
    if fits and len(selection.numbers) > decoding.PANEL_COLUMNS:
        return decoding.by_panels(parquet, group, selection, rows, how.block_rows, threads)
    return decoding.by_blocks(parquet, group, selection.chunks, how.block_rows, threads)


def short_runs(blocks: Iterable[Rows], names: Collection[str], least: int) -> Iterator[list[Rows]]:
    """Neighbours of one kind, until they have `least` rows. Small files are cheaper to prepare together."""
    names = tuple(names)
    for (schema, _), alike in groupby(blocks, lambda rows: (rows.footer.schema, rows.footer.file.hive)):
        is_plain = schema.counter not in names and not schema.select(names).others
        yield from runs(alike, len, least if is_plain and len(names) <= MOST_JOINED_COLUMNS else 0)


_last_metadata: tuple[str, pq.FileMetaData] | None = None  # by the footer's digest


def _metadata(piece: Piece, storage: Storage) -> pq.FileMetaData:
    """The pieces of a file come one after another, and its footer grows with their number: it is read once."""
    global _last_metadata
    footer, last = piece.footer, _last_metadata
    if last and last[0] == footer.digest:
        return last[1]
    metadata = footers.open_parquet(pa.BufferReader(footers.read_tail(footer.file, storage, footer.length))).metadata
    if not piece.is_whole:
        footers.check_unchanged(footer.file, storage)
        _last_metadata = footer.digest, metadata
    return metadata


def _span(column: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(column.data_page_offset, column.dictionary_page_offset or column.data_page_offset)
    return start, start + column.total_compressed_size
