"""Decodes a row group whose text may be far longer than its footer suggests, in blocks of bounded bytes.

A footer gives only a chunk's encoded size. That says nothing of where its long values are, nor of how often those in
its dictionary repeat.
"""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.grouping import runs
from streampca.sources.long_text import TEXT_BYTES, longest_in_dictionaries
from streampca.sources.parquet.decoding import TOO_SHORT, side_by_side

STEP_ROWS = 256  # read at a time where nothing bounds a value's length; with fewer, short values would be slow
_IN_DICTIONARY = {"RLE_DICTIONARY", "PLAIN_DICTIONARY"}


def steps(
    reopen: Callable[..., pq.ParquetReader],
    metadata: pq.FileMetaData,
    group: int,
    chunks: list[int],
    rows: int,
    room: int,
) -> dict[int, int]:
    """The chunks of text whose `rows` might outgrow their share of `room`, each with a safe count of rows."""
    found = {}
    for index in chunks:
        chunk, share = metadata.row_group(group).column(index), room // len(chunks)
        if (size := chunk.total_uncompressed_size) * rows <= share:  # even if one value filled it, and every row had it
            continue
        longest = 0
        if not _IN_DICTIONARY.isdisjoint(chunk.encodings):
            longest = _longest_in_dictionary(reopen, group, index)
            if size > share:  # the dictionary may have been large, and the budget must not count its remains
                pa.default_memory_pool().release_unused()
        # A value that is stored as a suffix of the one before is bounded by nothing.
        if size + longest * rows > share or "DELTA_BYTE_ARRAY" in chunk.encodings:
            usual = max(longest, size // metadata.row_group(group).num_rows, 1)
            found[index] = max(min(STEP_ROWS, TEXT_BYTES // (2 * usual * len(chunks))), 1)
    return found


def beside(
    blocks: Iterator[pa.RecordBatch] | None, texts: Iterator[pa.RecordBatch], block_rows: int
) -> Iterator[pa.RecordBatch]:
    """`texts` come a few rows at a time. Each of the `blocks` of other columns is cut to go with some of them."""
    spare: list[pa.RecordBatch] = []

    def take(rows: int) -> Iterator[pa.RecordBatch]:
        while rows:
            if (batch := spare.pop() if spare else next(texts, None)) is None:
                return
            spare.extend([batch.slice(rows)] if len(batch) > rows else ())
            yield batch.slice(0, rows)
            rows -= min(len(batch), rows)

    def joined(rows: int) -> Iterator[pa.RecordBatch]:
        for batch in map(pa.concat_batches, runs(take(rows), pa.RecordBatch.get_total_buffer_size, TEXT_BYTES)):
            yield batch
            if batch.get_total_buffer_size() > TEXT_BYTES // 2:  # buffers of such uneven sizes are seldom reused
                pa.default_memory_pool().release_unused()

    if blocks is None:
        while (first := next(more := joined(block_rows), None)) is not None:
            yield first
            yield from more
        return
    for block in blocks:
        start = 0
        for text in joined(len(block)):
            yield side_by_side([block.slice(start, len(text)), text])
            start += len(text)
        if start < len(block):
            raise ValueError(TOO_SHORT)


def _longest_in_dictionary(reopen: Callable[..., pq.ParquetReader], group: int, index: int) -> int:
    """Read as categories, the first row brings the whole dictionary."""
    first = next(reopen(read_dictionary=[index]).iter_batches(1, [group], [index], False), None)
    if first is None:
        raise ValueError(TOO_SHORT)
    return longest_in_dictionaries(first.column(0))
