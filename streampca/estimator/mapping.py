"""A model's functions of rows, set up for whichever input they are asked of."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.model import Model, component_names
from streampca.data import choice
from streampca.data.catalog import Catalog
from streampca.data.choice import Wishes
from streampca.data.recipe import Recipe, Source
from streampca.estimator.inputs import matched, recipe_for
from streampca.estimator.source import RowSource, Rowwise
from streampca.pipeline.contents import Contents, positional


def score_names(model: Model) -> list[str]:
    return [f"pca{index}" for index in range(model.components)]


def of_features(
    source: RowSource,
    contents: Contents,
    function: Callable[..., Any],
    names: list[str],
    container: str,
    takes_sparse: bool = False,
) -> Any:
    recipe = recipe_for(source, contents)
    is_chosen = contents.origin and contents.origin.settings["input"]["keep"] is not None
    labels = partial(_labels, recipe, contents.wishes, contents.labels if is_chosen else None)
    return source.map(Rowwise(recipe, function, names, container, labels, takes_sparse))


def reconstructed(source: RowSource, model: Model, recipe: Recipe) -> Any:
    """Scores go by name if they are named as Python or the commands name them, and otherwise by position."""
    spellings = score_names(model), component_names(model.components)
    known = source.catalog.entries.keys() if source.has_names else set[str]()
    names = next((each for each in spellings if known >= set(each)), None)
    sources = tuple(map(Source, names)) if names else positional(model.components)
    scores = matched(source, Recipe(sources, missing="drop"), has_names=bool(names))
    labels = partial(_labels, scores, Wishes(), None)
    return source.map(Rowwise(scores, partial(_in_own_units, model, recipe), recipe.names, labels=labels))


def _labels(recipe: Recipe, wishes: Wishes, kept: Sequence[str] | None, catalog: Catalog) -> list[str]:
    if kept is not None:  # new data need not have every column that the fit kept
        return [name for name in kept if name in catalog.entries]
    return choice.choose_labels(catalog, recipe.sources, wishes, None)


def _in_own_units(model: Model, recipe: Recipe, scores: NDArray[Any], gaps: bool, single: bool) -> Array:
    return recipe.unlogged(model.reconstruct(scores))
