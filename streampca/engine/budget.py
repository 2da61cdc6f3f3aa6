"""Turns a memory limit into a block size and a number of concurrent tasks, before any row is read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from streampca.engine.memory_estimate import LABEL_COPIES, Demand
from streampca.engine.shape import LEAST_BLOCK_ROWS, MOST_BLOCK_BYTES
from streampca.errors import ResourceError, size
from streampca.fs.storage import Storage
from streampca.sources.part import SECTION_SLACK, Reading

FAN_IN = 4  # of the tree of merges
LIBRARIES = 70 * 2**20  # Dask and SciPy are imported after the budget is set
GRAPH_BYTES = 4_000  # per task
TEXT_SLACK = 8  # text grows by doubling as it is decoded, is filtered and written, and the block before is still held

Combine = Callable[[list[Any]], Any]  # makes one result of several, as a step of that tree


@dataclass(frozen=True)
class Budget:
    workers: int
    block_rows: int
    threads: int  # per task
    prefetch: bool
    peak: int  # the estimate, in bytes
    spare: int  # what else may be held while tasks run
    section_bytes: int  # a section whose numbers take no more is decoded whole
    decoders: int  # how many of the threads may decode, each holding a panel of columns
    text_bytes: int  # that the text of a block may take

    def reading(self, storage: Storage) -> Reading:
        how = Reading(storage, self.block_rows, self.decoders, self.prefetch, to_the_end=True)
        return how._replace(section_bytes=self.section_bytes, text_bytes=self.text_bytes)


def fit_budget(demand: Demand, cores: int, limit: int, used: int) -> Budget:
    """Prefers smaller blocks, down to a quarter of the ideal, to fewer tasks at once."""
    base = used + LIBRARIES + GRAPH_BYTES * demand.tasks
    cost, depth = demand.reading, math.ceil(math.log(max(demand.tasks, 1), FAN_IN))
    for workers in range(max(1, min(cores, demand.tasks)), 0, -1):
        waiting = demand.shared + min(demand.tasks, (FAN_IN - 1) * depth + FAN_IN * workers) * demand.summary
        room = (limit - base - waiting) // workers - demand.per_task
        least = max(demand.ideal_rows // 4, LEAST_BLOCK_ROWS) if workers > 1 else LEAST_BLOCK_ROWS
        rows = max(min(demand.ideal_rows, room // demand.per_row), least)
        room -= rows * demand.per_row
        prefetch = cost.prefetch if cost.prefetch <= room else 0
        section = cost.ideal_section if cost.ideal_section - cost.section <= room - prefetch else cost.section
        extra, threads = prefetch + section - cost.section, max(1, cores // workers)
        decoders = min(threads, 1 + max(room - extra, 0) // cost.per_thread) if cost.per_thread else threads
        extra += (decoders - 1) * cost.per_thread
        running = waiting + workers * (demand.per_task + rows * demand.per_row + extra)
        peak = base + max(running, demand.afterwards)
        if peak <= limit:
            spare, section_bytes = int(0.9 * (limit - base - running)), math.ceil(section / SECTION_SLACK)
            text = min((room - extra + LABEL_COPIES * rows * cost.label_row) // TEXT_SLACK, MOST_BLOCK_BYTES)
            text_bytes = text if cost.label_row else 0  # a pass without labels may keep blocks in what is spare
            return Budget(workers, rows, threads, prefetch > 0, peak, spare, section_bytes, decoders, text_bytes)
    cause = "this many features" if max(demand.afterwards, demand.shared) > demand.per_task else "reading these rows"
    error = ResourceError(
        f"This run needs about {size(peak)} of memory, mostly for "
        f"{'the interpreter' if base > peak - base else cause}, and the limit is {size(limit)}. "
        f"Raise `memory` (--memory {math.ceil(peak * 1.05 / 1e6)}MB), or use fewer columns."
    )
    error.needed = peak
    raise error


def afford(budget: Callable[[Demand], Budget | None], demands: Sequence[Demand]) -> Budget | None:
    """The first pass's budget. If any pass has too little memory, the error names enough for all."""
    found = [tried(budget, demand) for demand in demands]
    if errors := [each for each in found if isinstance(each, ResourceError)]:
        raise max(errors, key=lambda error: error.needed)
    return cast(Budget | None, found[0]) if found else None


def tried(budget: Callable[[Demand], Budget | None], demand: Demand) -> Budget | ResourceError | None:
    try:
        return budget(demand)
    except ResourceError as error:
        if not error.needed:  # it is the cluster that failed
            raise
        return error
