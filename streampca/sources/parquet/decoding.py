"""Decodes one row group into batches, in the order that suits the memory at hand.

While PyArrow reads a column it holds a page of it, packed and unpacked, and its dictionary. With many columns
those far outgrow the cache, and often the row group itself. So where a row group's plain numbers fit in memory,
they are decoded to their end a panel of columns at a time. Otherwise all columns advance together, a block at a time.
"""

import math
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.sources.parquet.footers import ColumnChunks

PANEL_COLUMNS = 8
WORKING_BYTES = 3  # for each value of a panel: its null level, and the int32 that a smaller integer is stored as
PANEL_VALUES, WIDEST_PANEL = 100_000, 32  # short columns come in wider panels, since each call has a cost
TOO_SHORT = "a row group holds fewer rows than its footer says"


def panel_columns(rows: int) -> int:
    return min(max(PANEL_COLUMNS, PANEL_VALUES // max(rows, 1)), WIDEST_PANEL)


def held_bytes(selection: ColumnChunks, rows: int) -> int:
    """Of a row group's plain numbers, while their last panel is decoded."""
    return rows * (selection.row_bytes + WORKING_BYTES * PANEL_COLUMNS)


def by_blocks(
    parquet: pq.ParquetReader, group: int, chunks: list[int], block_rows: int, threads: int
) -> Iterator[pa.RecordBatch]:
    return parquet.iter_batches(block_rows, [group], chunks, threads > 1)


def by_panels(
    parquet: pq.ParquetReader, group: int, selection: ColumnChunks, rows: int, block_rows: int, threads: int
) -> Iterator[pa.RecordBatch]:
    """The first `rows` rows. Text and lists still come a block at a time, since a footer does not tell their size."""
    step = panel_columns(rows) * threads
    panels = (selection.numbers[at : at + step] for at in range(0, len(selection.numbers), step))
    numbers = side_by_side([_next(by_blocks(parquet, group, panel, rows, threads)) for panel in panels])
    block_rows = math.ceil(rows / math.ceil(rows / block_rows))  # so that none is short
    others = by_blocks(parquet, group, selection.others, block_rows, threads) if selection.others else None
    start = 0
    while start < len(numbers):
        beside = [_next(others)] if others else []
        block = numbers.slice(start, len(beside[0]) if beside else block_rows)
        if start and start + len(block) == len(numbers):
            block = pa.concat_batches([block])  # a copy, or its holder would keep this row group beside the next
        start += len(block)
        yield side_by_side([block, *beside])


def _next(batches: Iterator[pa.RecordBatch]) -> pa.RecordBatch:
    if (batch := next(batches, None)) is None:
        raise ValueError(TOO_SHORT)
    return batch


def side_by_side(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    # As the fields of structs, the columns need no Python object each.
    structs = pa.table([batch.to_struct_array() for batch in batches], [""] * len(batches))
    names = [name for batch in batches for name in batch.schema.names]
    return structs.flatten().rename_columns(names).to_batches()[0]
