"""`method: auto`: the cheapest form of summary that is expected to be exact enough."""

import math
from collections.abc import Sequence, Set

from streampca.core.model.model import Model
from streampca.core.precision import SINGLE_TOLERANCE, TOLERANCE
from streampca.core.summary.single import LEAST_NOISE
from streampca.core.summary.summary import Form
from streampca.engine.shape import Shape
from streampca.fit.survey import Survey
from streampca.fs import paths
from streampca.ledger.entries import Method
from streampca.sources.part import Part

CHEAP_WORK = 2e8  # rows × features², below which TSQR costs no more than trying a block would
USUAL_NOISE, NOISE_ROWS = 1e-6, 4096  # of float32 products of so many rows; it falls with the root of their number
MOST_TRIED_FEATURES = 300  # beyond this, solving a trial block costs more than it saves
TRIED_ROWS_PER_FEATURE = 200  # unless it may halve the products of this many
REMOTE_TRIAL_ROWS = 10_000_000  # a trial fetches about 2 MB of each column, which is under 3% of this many
GRAM_FEATURES = 200  # with fewer, a factor of rows in memory costs little more than their Gram matrix

ASKED = "`method` asks for it"


def choose_form(
    found: Survey, parts: Sequence[Part], is_single: bool, known: Model | None, ruled_out: Set[Method]
) -> tuple[Form, str]:
    """The form for parts that may be read again, and the reason. `known` is a model that predicts this one."""
    pipeline, recipe = found.request.pipeline, found.columns.recipe
    if (asked := pipeline.model.method) == "gram" or asked == "tsqr":
        return asked, ASKED
    if "gram" in ruled_out:
        return "tsqr", "a Gram matrix was not accurate enough for the components asked for"
    if pipeline.refit.mode == "append":
        return "tsqr", "in append mode, rows may never be read again"
    rows, width = sum(part.rows for part in parts), recipe.width
    if rows <= width:
        return "tsqr", "with fewer rows than features, its factor is smaller than a Gram matrix"
    if parts[0].file and rows * width * max(width, 64) <= CHEAP_WORK:
        return "tsqr", "it is the most accurate, and costs little for so few rows"

    shape, likely = Shape(rows, width, pipeline.model.components, is_single), known
    if not parts[0].file:
        if not (width >= GRAM_FEATURES and shape.wants_few and parts[0].is_counted and parts[0].is_repeatable):
            return "tsqr", "these rows cannot be read again if a later call needs more precision"
    elif not known and width <= MOST_TRIED_FEATURES:
        if rows < REMOTE_TRIAL_ROWS and paths.protocol(parts[0].name):
            return "tsqr", "trying a Gram matrix first would fetch much of the data twice"
        likely = found.trial(parts)
    elif not known and shape.single_pays and not shape.wants_few and rows >= TRIED_ROWS_PER_FEATURE * width:
        likely = found.trial(parts)
    if likely and likely.gram_error > (SINGLE_TOLERANCE if is_single else TOLERANCE):
        return "tsqr", "the data is too ill-conditioned for a Gram matrix"
    if not likely and not is_single and shape.wants_all:
        return "tsqr", "for every component, it is about as quick as a Gram matrix wherever that would be exact"
    noise = LEAST_NOISE + USUAL_NOISE * min(math.sqrt(NOISE_ROWS / rows), 1)
    holds = likely.sensitivity * noise <= SINGLE_TOLERANCE if likely else shape.wants_few
    if shape.single_pays and not recipe.weights and holds and "gram32" not in ruled_out:
        return "gram32", "it is the fastest, with float32 products whose error is measured"
    return "gram", "it is the fastest, and its error is checked after the solve"
