"""Turns a memory limit into a block size and a number of concurrent tasks, before any row is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streampca.core.blocks import PENDING_BYTES
from streampca.data import paths
from streampca.data.footers import Footer
from streampca.data.reader import LOCAL_BUFFER, REMOTE_BUFFER
from streampca.data.recipe import Recipe
from streampca.data.scores import GROUP_BYTES
from streampca.data.vectors import density
from streampca.engine.shape import Shape
from streampca.errors import ResourceError, size

MB = 2**20
FAN_IN = 4  # of the tree of merges
LIBRARIES = 70 * MB  # Dask and SciPy are imported after the budget is set
TASK_SLACK = 24 * MB  # what allocators and the BLAS hold for one thread
GRAPH_BYTES = 4_000  # per task
BLOCK_BYTES = 6 * MB  # about a core's share of the last cache
BLOCK_ROWS = (4096, 131_072)  # with fewer, adding up d × d products would rival making them
MOST_BLOCK_BYTES = 256 * MB
LEAST_BLOCK_ROWS = 16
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


@dataclass(frozen=True)
class Budget:
    workers: int
    block_rows: int
    threads: int  # per task, for decoding and the BLAS
    prefetch: bool
    peak: int  # the estimate, in bytes
    spare: int  # what else may be held while tasks run


def demand_of(
    footers: Sequence[Footer],
    recipe: Recipe,
    tasks: int,
    *,
    summary_rows: int = 0,
    labels: Sequence[str] = (),
    components: int = 0,
) -> Demand:
    """For a fit whose summaries have `summary_rows` rows, or else for scoring."""
    if not summary_rows:
        reading = _reading(footers, recipe, tasks, held := _stored(footers, recipe), labels, made=components)
        written = min(GROUP_BYTES, sum(footer.rows for footer in footers) * (8 * components + 1000 * len(labels)))
        model = 32 * recipe.width * components
        return replace(reading, ideal_rows=_short(reading, held), per_task=reading.per_task + 3 * written, shared=model)
    width = recipe.width * (2 if recipe.missing == "mean" else 1)
    reading, size = _reading(footers, recipe, tasks, width, labels), min(width, summary_rows)
    summary, tables = 8 * width * size, LOADING_BYTES * recipe.width * components
    if 2 * size < recipe.width:  # summaries of few rows only stack up, so all of them together are the total's size
        solving = 2 * summary + 64 * size**2 + tables
        merging = int(summary * (4.3 if recipe.missing == "mean" else 2.3))  # gaps are aligned, then filled, in copies
        return replace(reading, ideal_rows=_short(reading, width), afterwards=solving, shared=merging)
    own = 4 * summary + min(PENDING_BYTES, 32 * summary)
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
    lengths = [source.length or 1 for source in recipe.sources] + [1] * (len(recipe.columns) - len(recipe.sources))
    pages = prefetch = rows = longest = label_row = 0
    largest: dict[tuple[int, str | None], int] = {}
    for footer in footers:
        rows += footer.rows
        for group_rows, group_bytes in zip(footer.group_rows, footer.group_bytes, strict=True):
            longest = max(longest, group_rows)
            label_row = max(label_row, group_bytes // max(group_rows, 1) if labels else 0)
            kind = (footer.page_bytes, paths.protocol(footer.file.path))
            largest[kind] = max(largest.get(kind, 0), group_bytes)
    for (page, protocol), group_bytes in largest.items():
        buffer = REMOTE_BUFFER if protocol else LOCAL_BUFFER
        by_column = sum(min(page + buffer, 24 * longest * length) for length in lengths)
        held = min(3 * group_bytes, by_column + len(labels) * min(page + buffer, 3 * group_bytes))
        pages = max(pages, held + 20_000 * len(lengths))
        prefetch = max(prefetch, group_bytes if protocol else 0)

    widest = max(width, made)
    ideal = min(max(BLOCK_BYTES // (8 * widest), BLOCK_ROWS[0]), BLOCK_ROWS[1])
    ideal = max(min(ideal, MOST_BLOCK_BYTES // (8 * widest + label_row), rows), LEAST_BLOCK_ROWS)
    per_row = 8 * (5 * width + 3 * made) + 3 * label_row + 64 * len(labels)
    values = rows * width + OPENING_VALUES * len(lengths) * sum(len(footer.group_rows) for footer in footers)
    return Demand(tasks, values, ideal, per_row, pages + TASK_SLACK, prefetch, 0, 0)


def _short(reading: Demand, width: int) -> int:
    """Where no d × d product is made, a block need only be long enough for matrix products to run at full speed."""
    return min(reading.ideal_rows, max(SHORT_BLOCK_VALUES // width, 2 * LEAST_BLOCK_ROWS))


def fit_budget(demand: Demand, cores: int, limit: int, used: int) -> Budget:
    """Prefers smaller blocks, down to a quarter of the ideal, to fewer tasks at once."""
    base = used + LIBRARIES + GRAPH_BYTES * demand.tasks
    depth = math.ceil(math.log(max(demand.tasks, 1), FAN_IN))
    for workers in range(max(1, min(cores, demand.tasks)), 0, -1):
        waiting = demand.shared + min(demand.tasks, (FAN_IN - 1) * depth + FAN_IN * workers) * demand.summary
        room = (limit - base - waiting) // workers - demand.per_task
        least = max(demand.ideal_rows // 4, LEAST_BLOCK_ROWS) if workers > 1 else LEAST_BLOCK_ROWS
        rows = max(min(demand.ideal_rows, room // demand.per_row), least)
        prefetch = demand.prefetch if rows * demand.per_row + demand.prefetch <= room else 0
        running = waiting + workers * (demand.per_task + rows * demand.per_row + prefetch)
        peak = base + max(running, demand.afterwards)
        if peak <= limit:
            return Budget(
                workers, rows, max(1, cores // workers), prefetch > 0, peak, int(0.9 * (limit - base - running))
            )
    cause = "this many features" if max(demand.afterwards, demand.shared) > demand.per_task else "reading these files"
    error = ResourceError(
        f"This run needs about {size(peak)} of memory, mostly for "
        f"{'the interpreter' if base > peak - base else cause}, and the limit is {size(limit)}. "
        f"Raise `memory` (--memory {math.ceil(peak * 1.05 / 1e6)}MB), or use fewer columns."
    )
    error.needed = peak
    raise error
