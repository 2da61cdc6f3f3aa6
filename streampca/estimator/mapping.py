"""`transform` and its kin: which columns of X they read, and in what they return the result."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.model import Model, component_names
from streampca.engine.runner import LazyPart, Runner
from streampca.estimator.inputs import parts_of
from streampca.features import choice, vector_types
from streampca.features.catalog import Catalog
from streampca.features.matching import matched, positional
from streampca.features.recipe import FeatureColumn, Recipe
from streampca.fit.fit import Fit
from streampca.scoring.rowwise import Rowwise, map_rows
from streampca.sources.part import Part
lazy from streampca.scoring import lazy


@lru_cache(maxsize=16)
def score_names(components: int) -> tuple[str, ...]:
    return tuple(f"pca{index}" for index in range(components))


def recipe_for(parts: Sequence[Part], fit: Fit, runner: Runner) -> Recipe:
    """How to read these parts to apply a model, not to fit it."""
    return matched(parts, fit.recipe.for_new_rows, fit.columns.has_names, runner.storage)


def of_features(
    data: Any, fit: Fit, function: Callable[..., Any], names: Sequence[str], container: str, runner: Runner
) -> Any:
    parts = parts_of(data, fit, runner)
    return _mapped(
        Rowwise(recipe_for(parts, fit, runner), function, names, container, fit.model, fit.tally), parts, fit, runner
    )


def reconstructed(data: Any, fit: Fit, model: Model, runner: Runner) -> Any:
    """Scores go by name if they are named as Python or the commands name them, and otherwise by position."""
    parts, recipe = parts_of(data, fit, runner), fit.recipe
    scores, names = positional(model.components, "drop"), None
    if not parts[0].width:
        known = Catalog(parts, runner.storage).entries.keys()
        spellings = score_names(model.components), component_names(model.components)
        if names := next((each for each in spellings if known >= set(each)), None):
            scores = Recipe(tuple(map(FeatureColumn, names)), missing="drop")
    scores = matched(parts, scores, bool(names), runner.storage)
    return _mapped(Rowwise(scores, partial(_in_own_units, model, recipe), recipe.names), parts, None, runner)


def _mapped(rowwise: Rowwise, parts: list[Part], fit: Fit | None, runner: Runner) -> Any:
    """The labels of files are chosen by the settings of `fit`, if there is one."""
    first, recipe = parts[0], rowwise.recipe
    if not first.file and not isinstance(first, LazyPart):
        return map_rows(rowwise, first.is_single(recipe.feature_columns), runner, first)
    if not first.file:
        return lazy.map_collection(rowwise, first)
    catalog, wishes = Catalog(parts, runner.storage), fit.pipeline.input.wishes if fit else choice.Wishes()
    if rowwise.model:
        vector_types.refuse_quantised(catalog, rowwise.model, recipe)
    kept = fit.columns.labels if fit and fit.pipeline.input.keep is not None else None
    return lazy.map_files(
        rowwise, parts, catalog, choice.labels_of_new_rows(catalog, recipe, wishes, kept), wishes, runner
    )


def _in_own_units(model: Model, recipe: Recipe, scores: NDArray[Any], gaps: bool, single: bool) -> Array:
    return recipe.unlogged(model.reconstruct(scores))
