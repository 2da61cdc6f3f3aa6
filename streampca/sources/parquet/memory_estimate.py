"""The memory that decoding Parquet takes, worked out from footers."""

from collections.abc import Mapping
from typing import NamedTuple

from streampca.sources.long_text import TEXT_BYTES
from streampca.sources.parquet.decoding import PANEL_COLUMNS, WORKING_BYTES, held_bytes, panel_columns
from streampca.sources.parquet.footers import ParquetSchema
from streampca.sources.part import SECTION_SLACK, Query, ReadCost

LOCAL_BUFFER = 64 * 2**10  # per column; without one, PyArrow holds a whole row group
REMOTE_BUFFER = 2 * 2**20
COLUMN_BYTES = 20_000  # of a reader, beside its pages
FOOTER_COPIES = 5  # that an open reader holds, parsed and not, where a footer is mostly metadata
TEXT_COPIES = 3  # of a block of long text: in small batches, joined, and the one before
WORTH_HOLDING = 3  # a row group that is decoded whole may take this many times what streaming it would
SMALL_GROUP_BYTES = 32 * 2**20  # or this much in any case
OPENING_VALUES = 2_000  # that could be read in the time that it takes to start on a column of a row group


class Encoding(NamedTuple):
    """What files must have in common for one estimate to serve them all."""

    schema: ParquetSchema
    page_bytes: int
    is_remote: bool


class _Decoder(NamedTuple):
    """The bytes that decoding one row group takes."""

    streamed: int  # in the pages of all its columns
    held: int  # or in its plain numbers, decoded whole,
    beside: int  # and the pages of one panel and of its other columns
    panel: int = 0  # for a further panel at the same time


def read_cost(
    query: Query, largest: Mapping[Encoding, tuple[int, int]], groups: int, label_row: int, footer: int
) -> ReadCost:
    """`largest` gives the most rows and the most bytes in a row group, of `groups` in all. `footer` is the largest."""
    decoders = [_decoder(query, encoding, *sizes) for encoding, sizes in largest.items()]
    section = max(min(each.streamed - each.beside, each.held) for each in decoders)
    worth = (each.held for each in decoders if each.held <= max(WORTH_HOLDING * each.streamed, SMALL_GROUP_BYTES))
    texts = TEXT_COPIES * TEXT_BYTES * any(each.schema.select(query.names).texts for each in largest)
    reader = COLUMN_BYTES * len(query.columns) + FOOTER_COPIES * footer
    return ReadCost(
        least=max(each.beside for each in decoders) + section + reader + texts,
        section=section,
        ideal_section=max([section, *worth]),
        per_thread=max(each.panel for each in decoders),
        prefetch=max((size for encoding, (_, size) in largest.items() if encoding.is_remote), default=0),
        label_row=label_row,
        overhead=OPENING_VALUES * len(query.columns) * groups,
    )


def _decoder(query: Query, encoding: Encoding, rows: int, size: int) -> _Decoder:
    schema, page = encoding.schema, encoding.page_bytes + (REMOTE_BUFFER if encoding.is_remote else LOCAL_BUFFER)
    pages = sum(min(page, 24 * rows * width) for width in query.widths) + len(query.labels) * min(page, 3 * size)
    waiting = len(schema.select(query.columns).numbers) - PANEL_COLUMNS
    if waiting <= 0:
        return _Decoder(min(pages, 3 * size), 0, min(pages, 3 * size))
    held, column = SECTION_SLACK * held_bytes(schema.select(query.names), rows), min(page, 24 * rows)
    panel = min(waiting, panel_columns(rows)) * (column + SECTION_SLACK * WORKING_BYTES * rows)
    return _Decoder(min(pages, 3 * size), held, min(pages - waiting * column, 3 * size), panel)
