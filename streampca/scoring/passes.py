"""The scoring pass."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from streampca.engine.chunks import packed
from streampca.engine.memory_estimate import mapping_demand
from streampca.engine.runner import Pass, Runner
from streampca.features.reading import Advance
from streampca.fs import paths
from streampca.scoring.files import ScoreFile, Scoring, write_scores
from streampca.sources.part import Reading


def score(scoring: Scoring, targets: Sequence[ScoreFile], runner: Runner) -> Counter[str]:
    """Returns the tally of all the rows."""
    if not targets:
        return Counter()
    tasks = packed(targets, lambda target: target.piece.rows * scoring.recipe.width)
    parts = list({target.piece.part: None for target in targets})
    demand = mapping_demand(parts, scoring.recipe, len(tasks), scoring.layout.labels.names, scoring.converter.width)
    rows, reads = sum(target.piece.rows for target in targets), [part.name for part in parts]
    task = Pass("scoring", partial(_score_files, scoring), tasks, rows, demand, reads=reads, writes=_folder_of(targets))
    return sum(runner.map(task), Counter())


def _folder_of(targets: Sequence[ScoreFile]) -> str:
    first, last = min(target.path for target in targets), max(target.path for target in targets)
    return next((folder for folder in paths.ancestors(first) if paths.is_within(last, folder)), "")


def _score_files(scoring: Scoring, targets: list[ScoreFile], how: Reading, advance: Advance) -> Counter[str]:
    return sum((write_scores(scoring, target, how, advance) for target in targets), Counter())
