"""Wide data: whether a summary or Krylov's passes should fit it, and those passes."""

from collections.abc import Iterator

from streampca.core.model.model import Model, Options
from streampca.core.summary.moments import Moments
from streampca.core.summary.summary import Form
from streampca.data.prepare import Prepared
from streampca.data.recipe import Recipe
from streampca.engine import costs
from streampca.engine.memory_estimate import demand_of, krylov_demand
from streampca.engine.products import Products
from streampca.engine.shape import MOST_PASSES, Shape
from streampca.errors import ConvergenceError, DataError, ResourceError
from streampca.estimator.source import Fold, Passes, RowSource


def by_krylov(
    source: RowSource, passes: Passes, recipe: Recipe, options: Options, method: str, form: Form
) -> tuple[Moments, Model] | None:
    """None where a summary of this `form` should be made instead; it is then known to fit in memory."""
    rows = source.rows if source.rows is not None else 10 * recipe.width
    shape = Shape(rows, recipe.width, options.components, source.is_single(recipe), source.density, passes.is_in_memory)
    runner, footers, kept = passes.runner, passes.footers, shape.expected_components

    summary = demand_of(footers, passes.recipe, passes.summary_tasks, form=form, summary_rows=rows, components=kept)
    krylov = krylov_demand(footers, passes.recipe, len(passes.parts), shape)
    try:
        runner.budget(summary)
        lacking = None
    except ResourceError as error:
        lacking = error
    if lacking and source.rows is None:  # they may be few
        source.rows = source.fold(Fold(recipe, _count, sum))
        return by_krylov(source, passes, recipe, options, method, form)

    most = MOST_PASSES if method == "krylov" else 0
    # Only a summary can take more rows later, so it is preferred wherever it is affordable.
    if method == "auto" and shape.may_iterate and (lacking or (passes.are_cheap and 2 * rows >= recipe.width)):
        verdict = costs.compare(shape, rows, summary, krylov, runner.budget, is_kept_current=shape.density == 1)
        most = verdict.most_passes if verdict.is_krylov else 0
    if most:
        with Products(runner, passes.read, passes.parts, shape, krylov, passes.reads) as products:
            moments = products.measure()[0]
            if moments.rows < 2:
                raise DataError(f"Krylov's method needs at least 2 rows, and has n_samples={moments.rows}.")
            try:
                return moments, products.solve(moments, options, most)
            except ConvergenceError:
                if method != "auto" or lacking:  # otherwise a summary takes over
                    raise
    if lacking:
        raise lacking
    return None


def _count(blocks: Iterator[Prepared], block_rows: int) -> int:
    return sum(len(prepared.block) for prepared in blocks)
