"""How parts are cut into the chunks that tasks read."""

import math
from collections.abc import Callable, Sequence

from streampca.core.grouping import runs
from streampca.engine.runner import Runner
from streampca.sources.part import Part, Piece

CHUNK_VALUES = 4_000_000  # a task of at least this many dwarfs its overhead
THREAD_VALUES = 2_000_000  # less work than this does not pay for a thread
MOST_FILE_CHUNKS = 512
MOST_TASK_ITEMS = 64


def cut(parts: Sequence[Part], row_values: int, least_rows: int = 0) -> list[tuple[Piece, ...]]:
    """Runs of sections, or several small files. No config changes them, so any run can resume any other."""
    rows = max(CHUNK_VALUES // row_values, least_rows, sum(part.rows for part in parts) // MOST_FILE_CHUNKS, 1)
    pieces = (piece for part in parts for piece in part.split(rows) if piece.rows)
    return [tuple(run) for run in runs(pieces, lambda piece: piece.rows, rows)]


def share_out(
    part: Part, row_values: int, least_rows: int, runner: Runner, most_values: float = math.inf
) -> list[Piece]:
    """Rows in memory, in as many equal pieces for each thread: one, unless that would pass `most_values`."""
    values = part.rows * row_values
    if (worthwhile := min(values // THREAD_VALUES, part.rows // max(least_rows, 1))) < 2:
        return [part.whole()]
    cores = runner.cores
    return part.split(part.rows // min(cores * max(math.ceil(values / most_values / cores), 1), worthwhile))


def for_scoring(part: Part, row_values: int) -> list[Piece]:
    """One file of scores is written for each."""
    return part.split(max(4 * CHUNK_VALUES // row_values, part.rows // MOST_FILE_CHUNKS, 1))


def packed[T](items: Sequence[T], values: Callable[[T], int], least_tasks: int = 1) -> list[list[T]]:
    """Tasks of neighbouring items, so that small ones share a task's overhead."""
    return list(runs(items, values, CHUNK_VALUES, min(math.ceil(len(items) / least_tasks), MOST_TASK_ITEMS)))
