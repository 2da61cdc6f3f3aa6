"""The memory that a pass needs, worked out before any row is read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from streampca.core.summary.summarising import MAX_PENDING, PENDING_BYTES
from streampca.core.summary.summary import Form
from streampca.engine.shape import LEAST_BLOCK_ROWS, Shape, block_rows
from streampca.features.recipe import Recipe
from streampca.features.vectors import density
from streampca.sources.part import Part, Query, ReadCost

TASK_SLACK = 24 * 2**20  # what allocators and the BLAS hold for one thread
PRECONDITIONER_COPIES = 10  # of the summary, while a preconditioner is computed and checked
LABEL_COPIES = 3  # of a block's labels
SHORT_BLOCK_VALUES = 3_000_000
LOADING_BYTES = 100  # for each feature of each component, in the model and its tables
WRITE_BUFFER = 16 * 2**20  # of scores, before they go to their file


class Demand(NamedTuple):
    """The memory that one pass needs, in bytes, as a function of its block size."""

    tasks: int
    values: int  # in all the rows to be read, or as many as would take as long
    ideal_rows: int
    per_row: int  # of a block, in all its copies
    per_task: int
    summary: int = 0  # for a pass that makes one in each task
    afterwards: int = 0  # for the solve and its tables
    shared: int = 0  # held throughout, however many tasks run
    reading: ReadCost = ReadCost()


def summary_demand(parts: Sequence[Part], recipe: Recipe, tasks: int, form: Form, rows: int, components: int) -> Demand:
    """For a fold whose largest summary is of `rows` rows."""
    width = recipe.width * (2 if recipe.missing == "mean" else 1)
    base = _reading(parts, recipe.query, tasks, width)
    size = min(width, max(rows, 1)) if form == "tsqr" else width
    summary, tables = 8 * width * size, LOADING_BYTES * recipe.width * components
    if 2 * size < recipe.width:  # summaries of few rows only stack up, so all of them together are the total's size
        solving = 2 * summary + 64 * size**2 + tables
        merging = int(summary * (4.3 if recipe.missing == "mean" else 2.3))  # gaps are aligned, then filled, in copies
        return base._replace(ideal_rows=_short(base, width), afterwards=solving, shared=merging)
    pending = min(PENDING_BYTES, MAX_PENDING * summary)
    own = (PRECONDITIONER_COPIES if form == "tsqr" else 4) * summary + pending
    if recipe.missing == "mean":
        # Each block with gaps has a whole summary. Those that wait, the one that ends the wait and the total so far
        # are all copied twice as they merge: to align their gaps, and to fill them afresh.
        own += 2 * (pending + 2 * summary)
    return base._replace(per_task=base.per_task + own, summary=summary, afterwards=8 * summary + tables)


def krylov_demand(parts: Sequence[Part], recipe: Recipe, tasks: int, shape: Shape, stored_rows: int) -> Demand:
    """`stored_rows` are those of the largest summary that stands in for files."""
    held, vector = row_values(parts, recipe), 8 * shape.width
    base = _reading(parts, recipe.query, tasks, held)
    block, stored = vector * shape.widest_block, vector * min(stored_rows, shape.width)
    return base._replace(
        ideal_rows=_short(base, held),
        per_task=base.per_task + 4 * block + 3 * stored,
        summary=block,
        afterwards=LOADING_BYTES * shape.width * shape.wanted,
        shared=2 * vector * shape.least_basis + 6 * block,
    )


def mapping_demand(
    parts: Sequence[Part], recipe: Recipe, tasks: int, labels: Sequence[str] = (), made: int = 0
) -> Demand:
    """For a pass that turns each row into `made` numbers, as scoring does."""
    held = row_values(parts, recipe)
    base = _reading(parts, recipe.query_with(labels), tasks, held, made)
    written = min(WRITE_BUFFER, sum(part.rows for part in parts) * (8 * made + 1000 * len(labels)))
    model = 32 * recipe.width * made
    return base._replace(ideal_rows=_short(base, held), per_task=base.per_task + 3 * written, shared=model)


def row_values(parts: Sequence[Part], recipe: Recipe) -> int:
    """The numbers that a row takes. A sparse one has indices too, and may be fuller than the average."""
    return math.ceil(recipe.width * min(1, 3 * density(parts, recipe)))


def _reading(parts: Sequence[Part], query: Query, tasks: int, width: int, made: int = 0) -> Demand:
    """Of reading blocks of `width` numbers a row, and turning each row into `made` numbers."""
    by_kind = defaultdict(list)
    for part in parts:
        by_kind[type(part)].append(part)
    costs = [kind.cost(alike, query) for kind, alike in by_kind.items()]
    cost, rows = ReadCost(*map(max, zip(*costs, strict=True))), sum(part.rows for part in parts)
    return Demand(
        tasks,
        values=rows * width + cost.overhead,
        ideal_rows=max(min(block_rows(max(width, made), cost.label_row), rows), LEAST_BLOCK_ROWS),
        per_row=8 * (5 * width + 3 * made) + LABEL_COPIES * cost.label_row + 64 * len(query.labels),
        per_task=cost.least + TASK_SLACK,
        reading=cost,
    )


def _short(demand: Demand, width: int) -> int:
    """Where no d × d product is made, a block need only be long enough for matrix products to run at full speed."""
    return min(demand.ideal_rows, max(SHORT_BLOCK_VALUES // width, 2 * LEAST_BLOCK_ROWS))
