"""Reads pieces of any parts as prepared blocks."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import groupby

import pyarrow as pa

from streampca.core.grouping import runs
from streampca.core.summary.blocks import Block
from streampca.errors import DataError
from streampca.features.catalog import Catalog
from streampca.features.prepare import Preparation, Prepared
from streampca.features.recipe import Recipe
from streampca.sources.long_text import cut_for_categories
from streampca.sources.part import NO_COLUMNS, Part, Piece, Query, Reading, Rows

MOST_JOINED_COLUMNS = 48  # with more, joining two blocks costs more than preparing each

Advance = Callable[[int], None]  # a task calls it with the rows of each block; it raises to stop the task
Observer = Callable[[list[Rows], Prepared], None]  # sees each block, and the rows of each part that went into it


def unmetered(rows: int) -> None:
    """An `Advance` for reading outside any pass."""


def read_prepared(
    pieces: Sequence[Piece],
    recipe: Recipe,
    how: Reading,
    advance: Advance = unmetered,
    labels: Sequence[str] = (),
    observer: Observer | None = None,
) -> Generator[Prepared]:
    """A block may span small files. A last, empty one tallies any rows that the filter ruled out unread."""
    query, done = recipe.query_with(labels), 0
    blocks: Iterator[Rows] = (rows for piece in pieces for rows in _checked(piece, recipe, query, how))
    if query.labels and pieces and pieces[0].part.file:
        blocks = (cut for rows in blocks for cut in cut_for_categories(rows, query.labels, how.text_bytes))
    for run in _short_runs(blocks, query, how.block_rows // 2) if len(pieces) > 1 else ([rows] for rows in blocks):
        try:
            prepared = Preparation(_joined(run), recipe).run()
        except DataError:
            for rows in run:  # so that the error names the right file and row
                Preparation(rows, recipe).run()
            raise
        if observer:
            observer(run, prepared)
        yield prepared
        done += len(prepared.rows)
        advance(len(prepared.rows))
    if recipe.conditions and (unread := sum(piece.rows for piece in pieces if piece.part.is_counted) - done) > 0:
        block = Block.empty(recipe.width, Counter(filtered=unread))
        yield Prepared(Rows(pieces[0].part, range(0), NO_COLUMNS), block, None, False)
        advance(unread)


def _checked(piece: Piece, recipe: Recipe, query: Query, how: Reading) -> Iterator[Rows]:
    """Files have their columns checked before any is read. Other parts may show their types only now."""
    blocks = piece.part.read(piece, query, how)
    return blocks if piece.part.file else _checking(blocks, how.at_hand or piece.part, recipe, how)


def _checking(blocks: Iterable[Rows], part: Part, recipe: Recipe, how: Reading) -> Iterator[Rows]:
    checked = None
    for rows in blocks:
        if rows.matrix is None and rows.part is not checked:
            for each in dict.fromkeys([rows.part] if checked else [part, rows.part]):
                Catalog([each], how.storage).check(recipe)
            checked = rows.part
        yield rows


def _short_runs(blocks: Iterable[Rows], query: Query, least: int) -> Iterator[list[Rows]]:
    """Neighbours of one kind, until they have `least` rows. Small files are cheaper to prepare together."""
    for (schema, _), alike in groupby(blocks, lambda rows: (rows.part.schema, rows.part.keys)):
        is_plain = len(query.names) <= MOST_JOINED_COLUMNS and schema.are_numbers(query.names)
        yield from runs(alike, len, least if is_plain else 0)


def _joined(run: list[Rows]) -> Rows:
    """As if all the rows were in the first one's part."""
    first = run[0]
    if len(run) == 1:
        return first
    batch = pa.concat_batches([rows.batch for rows in run])
    return Rows(first.part, range(first.numbers.start, first.numbers.start + sum(map(len, run))), batch)
