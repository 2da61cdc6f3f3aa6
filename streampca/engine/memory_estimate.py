"""The memory that a pass over some files needs, worked out from their footers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streampca.core.summary.summarising import PENDING_BYTES
from streampca.core.summary.summary import Form
from streampca.data.decoding import PANEL_COLUMNS, WORKING_BYTES, held_bytes, panel_columns
from streampca.data.footers import Footer
from streampca.data.reader import LOCAL_BUFFER, REMOTE_BUFFER
from streampca.data.recipe import Recipe
from streampca.data.scores import GROUP_BYTES
from streampca.data.types import Schema
from streampca.data.vectors import density
from streampca.engine.shape import LEAST_BLOCK_ROWS, Shape, block_rows
from streampca.fs import paths

TASK_SLACK = 24 * 2**20  # what allocators and the BLAS hold for one thread
COLUMN_BYTES = 20_000  # of a reader, beside its pages
GROUP_SLACK = 2  # with the gaps that the allocator leaves, a row group decoded whole may take twice its size
WORTH_HOLDING = 3  # such a row group may take this many times what streaming it would
SMALL_GROUP_BYTES = 32 * 2**20  # or this much in any case
TURNING_COPIES = 10  # of the summary, while a turn is learnt and checked
OPENING_VALUES = 2_000  # that could be read in the time that it takes to start on a column of a row group
SHORT_BLOCK_VALUES = 3_000_000
LOADING_BYTES = 100  # for each feature of each component, in the model and its tables


@dataclass(frozen=True)
class Demand:
    """The memory that one pass needs, in bytes, as a function of its block size."""

    tasks: int
    values: int  # in all the rows to be read, or as many as would take as long
    ideal_rows: int
    per_row: int  # of a block, in all its copies
    per_task: int
    prefetch: int  # per task, to fetch a remote row group at once
    summary: int  # 0 for a pass that makes none
    afterwards: int  # for the solve and its tables
    shared: int = 0  # held throughout, however many tasks run
    group: int = 0  # the part of `per_task` that may hold a row group, decoded whole
    ideal_group: int = 0  # and what would hold the largest that is worth it
    panel: int = 0  # for each further thread that decodes such a row group


def demand_of(
    footers: Sequence[Footer],
    recipe: Recipe,
    tasks: int,
    *,
    form: Form | None = None,
    summary_rows: int = 0,
    labels: Sequence[str] = (),
    components: int = 0,
) -> Demand:
    """For a fit whose largest summary is of `summary_rows` rows (0 if unknown); without a `form`, for scoring."""
    if not form:
        reading = _reading(footers, recipe, tasks, held := _stored(footers, recipe), labels, made=components)
        written = min(GROUP_BYTES, sum(footer.rows for footer in footers) * (8 * components + 1000 * len(labels)))
        model = 32 * recipe.width * components
        return replace(reading, ideal_rows=_short(reading, held), per_task=reading.per_task + 3 * written, shared=model)
    width = recipe.width * (2 if recipe.missing == "mean" else 1)
    reading = _reading(footers, recipe, tasks, width, labels)
    size = min(width, summary_rows) if form == "tsqr" and summary_rows else width
    summary, tables = 8 * width * size, LOADING_BYTES * recipe.width * components
    if 2 * size < recipe.width:  # summaries of few rows only stack up, so all of them together are the total's size
        solving = 2 * summary + 64 * size**2 + tables
        merging = int(summary * (4.3 if recipe.missing == "mean" else 2.3))  # gaps are aligned, then filled, in copies
        return replace(reading, ideal_rows=_short(reading, width), afterwards=solving, shared=merging)
    own = (TURNING_COPIES if form == "tsqr" else 4) * summary + min(PENDING_BYTES, 32 * summary)
    return replace(reading, per_task=reading.per_task + own, summary=summary, afterwards=8 * summary + tables)


def krylov_demand(footers: Sequence[Footer], recipe: Recipe, tasks: int, shape: Shape, stored_rows: int = 0) -> Demand:
    """`stored_rows` are those of the largest summary that stands in for files."""
    held, vector = _stored(footers, recipe), 8 * shape.width
    reading = _reading(footers, recipe, tasks, held)
    block, stored = vector * shape.widest_block, vector * min(stored_rows, shape.width)
    return replace(
        reading,
        ideal_rows=_short(reading, held),
        per_task=reading.per_task + 4 * block + 3 * stored,
        summary=block,
        afterwards=LOADING_BYTES * shape.width * shape.wanted,
        shared=2 * vector * shape.least_basis + 6 * block,
    )


def _stored(footers: Sequence[Footer], recipe: Recipe) -> int:
    """The numbers that a row takes. A sparse one has indices too, and may be fuller than the average."""
    return math.ceil(recipe.width * min(1, 3 * density(footers, recipe)))


def _reading(
    footers: Sequence[Footer], recipe: Recipe, tasks: int, width: int, labels: Sequence[str] = (), made: int = 0
) -> Demand:
    """Of decoding blocks of `width` numbers a row, and turning each row into `made` numbers."""
    largest: dict[tuple[Schema, int, bool], tuple[int, int]] = {}  # a row group's rows and bytes, by kind of file
    rows = groups = label_row = 0
    for footer in footers:
        rows, groups = rows + footer.rows, groups + len(footer.group_rows)
        kind = footer.schema, footer.page_bytes, bool(paths.protocol(footer.file.path))
        most_rows, most_bytes = largest.get(kind, (0, 0))
        largest[kind] = max((most_rows, *footer.group_rows)), max((most_bytes, *footer.group_bytes))
        for group_rows, group_bytes in zip(footer.group_rows, footer.group_bytes, strict=True) if labels else ():
            label_row = max(label_row, group_bytes // max(group_rows, 1))
    decoders = [_Decoder.of(recipe, labels, *kind, *sizes) for kind, sizes in largest.items()]
    group = max((min(each.streamed - each.beside, each.held) for each in decoders), default=0)
    beside = max((each.beside for each in decoders), default=0)
    ideal_group = max((each.held for each in decoders if each.is_worth_holding), default=0)

    ideal_rows = max(min(block_rows(max(width, made), label_row), rows), LEAST_BLOCK_ROWS)
    return Demand(
        tasks,
        values=rows * width + OPENING_VALUES * len(recipe.columns) * groups,
        ideal_rows=ideal_rows,
        per_row=8 * (5 * width + 3 * made) + 3 * label_row + 64 * len(labels),
        per_task=beside + group + COLUMN_BYTES * len(recipe.columns) + TASK_SLACK,
        prefetch=max((size for (_, _, is_remote), (_, size) in largest.items() if is_remote), default=0),
        summary=0,
        afterwards=0,
        group=group,
        ideal_group=max(group, ideal_group),
        panel=max((each.panel for each in decoders), default=0),
    )


@dataclass(frozen=True)
class _Decoder:
    """The bytes that decoding one row group takes."""

    streamed: int  # in the pages of all its columns
    held: int  # or in its plain numbers, decoded whole,
    beside: int  # and the pages of one panel and of its other columns
    panel: int = 0  # for a further panel at the same time

    @classmethod
    def of(
        cls, recipe: Recipe, labels: Sequence[str], schema: Schema, page: int, is_remote: bool, rows: int, size: int
    ) -> "_Decoder":
        page += REMOTE_BUFFER if is_remote else LOCAL_BUFFER
        lengths = [source.length or 1 for source in recipe.sources] + [1] * (len(recipe.columns) - len(recipe.sources))
        pages = sum(min(page, 24 * rows * length) for length in lengths) + len(labels) * min(page, 3 * size)
        waiting = len(schema.select(tuple(recipe.columns)).numbers) - PANEL_COLUMNS
        if waiting <= 0:
            return cls(min(pages, 3 * size), 0, min(pages, 3 * size))
        held, column = GROUP_SLACK * held_bytes(schema.select((*recipe.columns, *labels)), rows), min(page, 24 * rows)
        panel = min(waiting, panel_columns(rows)) * (column + GROUP_SLACK * WORKING_BYTES * rows)
        return cls(min(pages, 3 * size), held, min(pages - waiting * column, 3 * size), panel)

    @property
    def is_worth_holding(self) -> bool:
        return self.held <= max(WORTH_HOLDING * self.streamed, SMALL_GROUP_BYTES)


def _short(reading: Demand, width: int) -> int:
    """Where no d × d product is made, a block need only be long enough for matrix products to run at full speed."""
    return min(reading.ideal_rows, max(SHORT_BLOCK_VALUES // width, 2 * LEAST_BLOCK_ROWS))
