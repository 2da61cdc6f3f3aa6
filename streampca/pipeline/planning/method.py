"""`method: auto`: the cheapest way to fit that is expected to be exact enough."""

from collections import Counter
from collections.abc import Sequence, Set
from contextlib import closing, suppress
from typing import Literal, cast

from streampca.core.model.model import Model
from streampca.core.precision import SINGLE_TOLERANCE, TOLERANCE
from streampca.core.solve.solving import solve
from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import Form
from streampca.data.footers import Footer
from streampca.data.prepare import read_prepared
from streampca.data.reader import Piece, Reading
from streampca.data.recipe import Recipe
from streampca.engine.shape import Shape
from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.settings.sections import Pipeline

Method = Form | Literal["krylov"]

CHEAP_WORK = 2e8  # rows × features², below which TSQR costs no more than trying a block would
USUAL_NOISE = 1e-6  # of float32 products
MOST_TRIED_FEATURES = 300  # beyond this, solving a trial block costs more than it saves
TRIAL_ROWS = 2048
REMOTE_TRIAL_ROWS = 10_000_000  # a trial fetches about 2 MB of each column, which is under 3% of this many


def choose_form(
    pipeline: Pipeline,
    recipe: Recipe,
    footers: Sequence[Footer],
    is_single: bool,
    known: Model | None,
    ruled_out: Set[Method],
    storage: Storage,
) -> tuple[Form, str]:
    """The form of summary, and the reason. `known` is the previous model, where it predicts this one."""
    asked, components = pipeline.model.method, pipeline.model.components
    if asked != "auto":
        return cast(Form, asked), "`method` asks for it"
    if "gram" in ruled_out:
        return "tsqr", "a Gram matrix was not accurate enough for the components asked for"
    if pipeline.refit.mode == "append":
        return "tsqr", "in append mode, rows may never be read again"
    rows, width = sum(footer.rows for footer in footers), recipe.width
    if rows <= width:
        return "tsqr", "with fewer rows than features, its factor is smaller than a Gram matrix"
    if rows * width * max(width, 64) <= CHEAP_WORK:
        return "tsqr", "it is the most accurate, and costs little for so few rows"
    if not known and width <= MOST_TRIED_FEATURES and rows < REMOTE_TRIAL_ROWS and paths.protocol(footers[0].file.path):
        return "tsqr", "trying a Gram matrix first would fetch much of the data twice"
    likely = known or _trial(pipeline, recipe, footers, storage)
    if likely and likely.gram_error > (SINGLE_TOLERANCE if is_single else TOLERANCE):
        return "tsqr", "the data is too ill-conditioned for a Gram matrix"
    shape = Shape(rows, width, components, is_single)
    if not likely and not is_single and shape.wants_all:
        return "tsqr", "for every component, it is about as quick as a Gram matrix wherever that would be exact"
    holds = likely.sensitivity * USUAL_NOISE <= SINGLE_TOLERANCE if likely else shape.wants_few
    if shape.single_pays and not recipe.weights and holds and "gram32" not in ruled_out:
        return "gram32", "it is the fastest, with float32 products whose error is measured"
    return "gram", "it is the fastest, and its error is checked after the solve"


def _trial(pipeline: Pipeline, recipe: Recipe, footers: Sequence[Footer], storage: Storage) -> Model | None:
    footer = max(footers, key=lambda each: each.rows)
    if recipe.width <= MOST_TRIED_FEATURES:
        blocks = read_prepared(Piece.whole(footer), recipe, Reading(storage, TRIAL_ROWS, first_only=True), Counter())
        with closing(blocks), suppress(DataError):  # the real pass reports it
            first = next(blocks, None)
            if first and len(first.block) > 2 * recipe.width:
                return solve(summarise([first.block], recipe.width, "gram"), pipeline.options)
    return None
