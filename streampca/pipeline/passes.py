"""The two passes over the rows: summarising and scoring."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from streampca.core.blocks import Block, summarise
from streampca.core.factors import TINY_VALUES
from streampca.core.summary import Summary, merge
from streampca.data.footers import Footer
from streampca.data.prepare import read_prepared
from streampca.data.reader import Piece, Reading, split
from streampca.data.recipe import Recipe
from streampca.data.scores import ScoreFile, Scoring, write_scores
from streampca.engine.budget import demand_of
from streampca.engine.runner import Advance, Pass, Runner
from streampca.errors import StoreError
from streampca.pipeline.batches import CHUNK_VALUES, MOST_FILE_CHUNKS, Chunk
from streampca.pipeline.plan import Plan
from streampca.store.store import Store

MOST_TASK_FILES = 32


def fold(plan: Plan, runner: Runner) -> tuple[Summary, Summary]:
    """The summary of all the rows, and that of the new ones."""
    recipe = plan.survey.columns.recipe
    work, parts = partial(_summarise_chunk, plan.survey.store, recipe), []
    for stage, is_new in (("refitting", False), ("fitting", True)):
        chunks = [chunk for chunk in plan.chunks if chunk.is_new == is_new]
        rows, demand = sum(chunk.rows for chunk in chunks if not chunk.found), plan.demand(chunks)
        uses_qr = any(chunk.form == "tsqr" for chunk in chunks) and max(demand.values, demand.summary) > TINY_VALUES
        task = Pass(stage, work, chunks, rows, demand, uses_qr)
        parts.append(runner.fold(task) if chunks else Summary.empty(recipe.width))
    return merge(parts), parts[1]


def _summarise_chunk(store: Store, recipe: Recipe, chunk: Chunk, how: Reading, advance: Advance) -> Summary:
    advance(0)
    if not chunk.pieces:
        return store.read_summary(chunk.name).weighted(chunk.weight)
    summary = None
    if chunk.found:
        with suppress(StoreError):  # an earlier attempt left it, and nothing depends on it yet
            summary = store.read_summary(chunk.found)
    is_stored = summary is not None and chunk.found == chunk.name
    summary = summary or summarise(
        _blocks(chunk.pieces, recipe, how, advance), recipe.width, chunk.form, how.block_rows
    )
    if not is_stored:
        store.write_summary(chunk.name, summary)
    return summary.weighted(chunk.weight)


def _blocks(pieces: Sequence[Piece], recipe: Recipe, how: Reading, advance: Advance) -> Iterator[Block]:
    skipped: Counter[str] = Counter()
    for piece in pieces:
        for prepared in read_prepared(piece, recipe, how, skipped):
            yield prepared.block
            advance(len(prepared.rows))
    if skipped:
        yield Block.empty(recipe.width, skipped)
        advance(skipped["filtered"])


def score_pieces(footer: Footer, width: int) -> list[Piece]:
    """One score file is written for each."""
    return split(footer, max(4 * CHUNK_VALUES // width, footer.rows // MOST_FILE_CHUNKS, 1))


def score(scoring: Scoring, targets: Sequence[ScoreFile], runner: Runner) -> Counter[str]:
    """Returns the tally of all the rows."""
    tasks: list[list[ScoreFile]] = []
    held = CHUNK_VALUES
    for target in targets:
        if held >= CHUNK_VALUES or len(tasks[-1]) == MOST_TASK_FILES:
            tasks.append([])
            held = 0
        tasks[-1].append(target)
        held += target.piece.rows * scoring.recipe.width
    footers = list({target.piece.footer.file.real: target.piece.footer for target in targets}.values())
    demand = demand_of(
        footers,
        scoring.recipe,
        len(tasks),
        labels=scoring.layout.labels.names,
        components=scoring.converter.width,
    )
    rows = sum(target.piece.rows for target in targets)
    return sum(runner.map(Pass("scoring", partial(_score_files, scoring), tasks, rows, demand)), Counter())


def _score_files(scoring: Scoring, targets: list[ScoreFile], how: Reading, advance: Advance) -> Counter[str]:
    return sum((write_scores(scoring, target, how, advance) for target in targets), Counter())
