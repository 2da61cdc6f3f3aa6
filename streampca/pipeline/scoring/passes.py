"""The scoring pass."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from streampca.data.footers import Footer
from streampca.data.reader import Piece, Reading, split
from streampca.data.scores import ScoreFile, Scoring, write_scores
from streampca.engine.memory_estimate import demand_of
from streampca.engine.runner import Advance, Pass, Runner
from streampca.fs import paths
from streampca.pipeline.planning.batches import CHUNK_VALUES, MOST_FILE_CHUNKS, packed


def score_pieces(footer: Footer, width: int) -> list[Piece]:
    """One score file is written for each."""
    return split(footer, max(4 * CHUNK_VALUES // width, footer.rows // MOST_FILE_CHUNKS, 1))


def score(scoring: Scoring, targets: Sequence[ScoreFile], runner: Runner) -> Counter[str]:
    """Returns the tally of all the rows."""
    if not targets:
        return Counter()
    tasks = packed(targets, lambda target: target.piece.rows * scoring.recipe.width)
    footers = list({target.piece.footer.file.real: target.piece.footer for target in targets}.values())
    demand = demand_of(
        footers,
        scoring.recipe,
        len(tasks),
        labels=scoring.layout.labels.names,
        components=scoring.converter.width,
    )
    rows = sum(target.piece.rows for target in targets)
    reads = [footer.file.path for footer in footers]
    task = Pass("scoring", partial(_score_files, scoring), tasks, rows, demand, reads=reads, writes=_folder_of(targets))
    return sum(runner.map(task), Counter())


def _folder_of(targets: Sequence[ScoreFile]) -> str:
    first, last = min(target.path for target in targets), max(target.path for target in targets)
    return next((folder for folder in paths.ancestors(first) if paths.is_within(last, folder)), "")


def _score_files(scoring: Scoring, targets: list[ScoreFile], how: Reading, advance: Advance) -> Counter[str]:
    return sum((write_scores(scoring, target, how, advance) for target in targets), Counter())
