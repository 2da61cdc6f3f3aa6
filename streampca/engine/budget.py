"""Turns a memory limit into a block size and a number of concurrent tasks, before any row is read."""

import math
from dataclasses import dataclass

from streampca.data.reader import Reading
from streampca.engine.memory_estimate import GROUP_SLACK, Demand
from streampca.engine.shape import LEAST_BLOCK_ROWS
from streampca.errors import ResourceError, size
from streampca.fs.storage import Storage

FAN_IN = 4  # of the tree of merges
LIBRARIES = 70 * 2**20  # Dask and SciPy are imported after the budget is set
GRAPH_BYTES = 4_000  # per task


@dataclass(frozen=True)
class Budget:
    workers: int
    block_rows: int
    threads: int  # per task
    prefetch: bool
    peak: int  # the estimate, in bytes
    spare: int  # what else may be held while tasks run
    group_bytes: int  # a row group whose numbers take no more is decoded whole
    decoders: int  # how many of the threads may decode, each holding a panel of columns

    def reading(self, storage: Storage) -> Reading:
        rows, threads = self.block_rows, self.decoders
        return Reading(storage, rows, threads, self.prefetch, to_the_end=True, group_bytes=self.group_bytes)


def fit_budget(demand: Demand, cores: int, limit: int, used: int) -> Budget:
    """Prefers smaller blocks, down to a quarter of the ideal, to fewer tasks at once."""
    base = used + LIBRARIES + GRAPH_BYTES * demand.tasks
    depth = math.ceil(math.log(max(demand.tasks, 1), FAN_IN))
    for workers in range(max(1, min(cores, demand.tasks)), 0, -1):
        waiting = demand.shared + min(demand.tasks, (FAN_IN - 1) * depth + FAN_IN * workers) * demand.summary
        room = (limit - base - waiting) // workers - demand.per_task
        least = max(demand.ideal_rows // 4, LEAST_BLOCK_ROWS) if workers > 1 else LEAST_BLOCK_ROWS
        rows = max(min(demand.ideal_rows, room // demand.per_row), least)
        room -= rows * demand.per_row
        prefetch = demand.prefetch if demand.prefetch <= room else 0
        group = demand.ideal_group if demand.ideal_group - demand.group <= room - prefetch else demand.group
        extra, threads = prefetch + group - demand.group, max(1, cores // workers)
        decoders = min(threads, 1 + max(room - extra, 0) // demand.panel) if demand.panel else threads
        extra += (decoders - 1) * demand.panel
        running = waiting + workers * (demand.per_task + rows * demand.per_row + extra)
        peak = base + max(running, demand.afterwards)
        if peak <= limit:
            spare, group_bytes = int(0.9 * (limit - base - running)), math.ceil(group / GROUP_SLACK)
            return Budget(workers, rows, threads, prefetch > 0, peak, spare, group_bytes, decoders)
    cause = "this many features" if max(demand.afterwards, demand.shared) > demand.per_task else "reading these files"
    error = ResourceError(
        f"This run needs about {size(peak)} of memory, mostly for "
        f"{'the interpreter' if base > peak - base else cause}, and the limit is {size(limit)}. "
        f"Raise `memory` (--memory {math.ceil(peak * 1.05 / 1e6)}MB), or use fewer columns."
    )
    error.needed = peak
    raise error
