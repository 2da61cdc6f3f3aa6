"""Decodes a row group whose text may be far longer than its footer suggests, in blocks of bounded bytes."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq
lazy import pyarrow.compute as pc

from streampca.core.grouping import runs
from streampca.sources.parquet.decoding import TOO_SHORT, side_by_side

BLOCK_BYTES = 8 * 2**20  # of each column of text
STEP_ROWS = 128  # read at a time where nothing bounds a value's length
_REPEATING = {"RLE_DICTIONARY", "PLAIN_DICTIONARY"}


def steps(
    reopen: Callable[..., pq.ParquetReader], metadata: pq.FileMetaData, group: int, chunks: list[int], block_rows: int
) -> dict[int, int]:
    """The chunks of text of which a block might be too large, each with the rows that may safely be read at once.

    A chunk's size bounds its values together only if each is stored whole, not once in a dictionary or as a suffix.
    """
    found, group_metadata = {}, metadata.row_group(group)
    rows = min(block_rows, group_metadata.num_rows)
    for index in chunks:
        chunk = group_metadata.column(index)
        if chunk.physical_type != "BYTE_ARRAY" or (size := chunk.total_uncompressed_size) * rows <= BLOCK_BYTES:
            continue
        longest = 0
        if not _REPEATING.isdisjoint(chunk.encodings):
            longest = _longest(next(reopen(read_dictionary=[index]).iter_batches(1, [group], [index], False)).column(0))
        if longest * rows > BLOCK_BYTES or size > 2 * BLOCK_BYTES or "DELTA_BYTE_ARRAY" in chunk.encodings:
            found[index] = max(min(STEP_ROWS, BLOCK_BYTES // (2 * max(longest, size // group_metadata.num_rows, 1))), 1)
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
        return map(pa.concat_batches, runs(take(rows), pa.RecordBatch.get_total_buffer_size, BLOCK_BYTES))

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


def _longest(array: pa.Array) -> int:
    """Of the values in its dictionary, which the first row brings whole."""
    if pa.types.is_struct(array.type):
        return max(map(_longest, array.flatten()), default=0)
    if pa.types.is_dictionary(array.type):
        return pc.max(pc.binary_length(array.dictionary)).as_py() or 0
    return _longest(array.values) if hasattr(array, "values") else BLOCK_BYTES // STEP_ROWS
