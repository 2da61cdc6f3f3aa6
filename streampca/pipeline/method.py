"""`method: auto`: the cheapest form of summary that is expected to be exact enough."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress

from streampca.core.blocks import summarise
from streampca.core.model import TOLERANCE, solve
from streampca.core.summary import Form
from streampca.data.footers import Footer
from streampca.data.prepare import read_prepared
from streampca.data.reader import Piece, Reading
from streampca.data.recipe import Recipe
from streampca.data.storage import Storage
from streampca.errors import DataError
from streampca.pipeline.settings import Pipeline

CHEAP_WORK = 2e8  # rows × features², below which TSQR costs no more than trying a block would
MOST_TRIED_FEATURES = 300  # beyond this, solving a trial block costs more than it saves
TRIAL_ROWS = 2048


def choose_form(
    pipeline: Pipeline, recipe: Recipe, footers: Sequence[Footer], known_error: float | None, storage: Storage
) -> tuple[Form, str]:
    """The form, and the reason. `known_error` is the previous version's, where it predicts this one's."""
    if pipeline.model.method != "auto":
        return pipeline.model.method, "`method` asks for it"
    if pipeline.refit.mode == "append":
        return "tsqr", "in append mode, rows may never be read again"
    rows, width = sum(footer.rows for footer in footers), recipe.width
    if rows <= width:
        return "tsqr", "there are fewer rows than features"
    if rows * width * max(width, 64) <= CHEAP_WORK:
        return "tsqr", "it is the most accurate, and costs little for so few rows"
    error = _tried_error(pipeline, recipe, footers, storage) if known_error is None else known_error
    if error > TOLERANCE:
        return "tsqr", "the data is too ill-conditioned for a Gram matrix"
    return "gram", "it is the fastest, and its error is checked after the solve"


def _tried_error(pipeline: Pipeline, recipe: Recipe, footers: Sequence[Footer], storage: Storage) -> float:
    footer = max(footers, key=lambda each: each.rows)
    if recipe.width <= MOST_TRIED_FEATURES:
        blocks = read_prepared(Piece.whole(footer), recipe, Reading(storage, TRIAL_ROWS), Counter())
        with closing(blocks), suppress(DataError):  # the real pass reports it
            first = next(blocks, None)
            if first and len(first.block.values) > 2 * recipe.width:
                return solve(summarise([first.block], recipe.width, "gram"), pipeline.options).gram_error
    return 0.0
