"""Features that go by position, for arrays and other parts whose columns have no names."""

from collections.abc import Sequence
from functools import lru_cache

from streampca.errors import DataError, some
from streampca.features import choice
from streampca.features.catalog import Catalog
from streampca.features.recipe import FeatureColumn, Missing, Recipe
from streampca.fs.storage import Storage
from streampca.sources.part import Part


@lru_cache(maxsize=16)
def positional(width: int, missing: Missing) -> Recipe:
    return Recipe(tuple(FeatureColumn(f"x{index}") for index in range(width)), missing=missing)


def matched(parts: Sequence[Part], recipe: Recipe, has_names: bool, storage: Storage) -> Recipe:
    """How to read a model's features from these parts: by name if both have names, and otherwise by position."""
    sources: tuple[FeatureColumn, ...] = ()
    if not (width := parts[0].width):
        if has_names or (catalog := Catalog(parts, storage)).entries.keys() >= set(recipe.names):
            return recipe
        sources = choice.choose_sources(catalog, choice.Wishes())
        if {source.column for source in sources} == set(numbers := list(map(str, range(len(sources))))):
            sources = tuple(map(FeatureColumn, numbers))  # the columns of an array, in another order
        width = sum(source.width for source in sources)
    if width != recipe.width:
        raise DataError(f"X has {width} features, but PCA is expecting {recipe.width} features as input.")
    if sources:
        return recipe.renamed(sources)
    if has_names and not recipe.query.is_plain:
        plain = {source.column for source in recipe.sources if source.step == "none"}
        plain -= {recipe.weights, *(condition.column for condition in recipe.conditions)}
        if needed := [name for name in recipe.columns if name not in plain]:
            raise DataError(
                f"This model prepares, filters or weighs rows by named columns ({some(needed)}), "
                "so X must be a table or a path, not an array."
            )
    return recipe
