"""A fold of any function over the blocks of any parts, for passes that store nothing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from streampca.engine import chunks
from streampca.engine.memory_estimate import mapping_demand, row_values
from streampca.engine.runner import Pass, Runner
from streampca.engine.shape import block_rows
from streampca.features.prepare import Prepared
from streampca.features.reading import Advance, read_prepared
from streampca.features.recipe import Recipe
from streampca.sources.memory.arrays import InMemory
from streampca.sources.part import Part, Piece, Reading


def fold_blocks[R](
    stage: str,
    parts: Sequence[Part],
    recipe: Recipe,
    work: Callable[[Iterator[Prepared]], R],
    combine: Callable[[list[R]], R],
    runner: Runner,
    labels: Sequence[str] = (),
) -> R:
    """`work` makes one result of a task's blocks, and `combine` makes one of several results."""
    runner, width = runner.reaching(parts, [*recipe.columns, *labels]), row_values(parts, recipe)
    if parts[0].file:
        tasks = chunks.cut(parts, width)
    else:
        tasks = [(piece,) for piece in chunks.share_out(parts[0], width, 1, runner)]
    if isinstance(parts[0], InMemory) and len(tasks) == 1 and not runner.memory:  # one block at a time needs no budget
        return work(read_prepared(tasks[0], recipe, Reading(runner.storage, block_rows(width)), labels=labels))
    if not tasks:
        return work(iter(()))
    demand, rows = mapping_demand(parts, recipe, len(tasks), labels), sum(part.rows for part in parts)
    reads = [part.name for part in parts if part.file]
    return runner.fold(Pass(stage, partial(_fold, work, recipe, labels), tasks, rows, demand, reads=reads), combine)


def added_up(results: list[Any]) -> Any:
    """A `combine` for numbers or arrays."""
    return sum(results[1:], results[0])


def _fold[R](
    work: Callable[[Iterator[Prepared]], R],
    recipe: Recipe,
    labels: Sequence[str],
    pieces: Sequence[Piece],
    how: Reading,
    advance: Advance,
) -> R:
    return work(read_prepared(pieces, recipe, how, advance, labels))
