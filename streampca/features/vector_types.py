"""Vectors that are floats in some files and quantised to integers in others are in other units, and cannot be mixed."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streampca.core.model.model import Model
from streampca.errors import DataError
from streampca.features import vectors
from streampca.features.catalog import Catalog
from streampca.features.recipe import Recipe
from streampca.sources import types

OTHER_UNITS = 8  # the ratio of two sizes beyond which they are not the same numbers in another type


class VectorExample(NamedTuple):
    owner: str
    is_whole: bool
    size: float  # the root of the mean square


def examples_in(catalog: Catalog, column: str) -> list[VectorExample]:
    """One for integers and one for floats, as far as the catalog has them."""
    having = (part for part in catalog.examples if column in part.schema.columns and part.rows)
    typed = (part for part in having if part.schema.columns[column].kind is types.Kind.VECTOR)
    found = []
    for is_whole, part in {types.is_whole(types.element_type(p.schema.columns[column].type)): p for p in typed}.items():
        numbers = vectors.numbers(next(catalog.samples.of(part, column))).astype(np.float64)
        if len(numbers := numbers[np.isfinite(numbers)]) and numbers.any():
            found.append(VectorExample(part.name, is_whole, float(np.hypot.reduce(numbers) / np.sqrt(len(numbers)))))
    return found


def size_in(model: Model, recipe: Recipe, column: str) -> float | None:
    """That of the rows which the model was fitted on."""
    own = [feature.column == column and feature.step == "none" for feature in recipe.features]
    return float(np.hypot.reduce(np.hypot(model.mean, model.sdev)[own]) / np.sqrt(sum(own))) if any(own) else None


def are_unlike(one: float, other: float) -> bool:
    return max(one, other) > OTHER_UNITS * min(one, other)


def refuse_quantised(catalog: Catalog, model: Model, recipe: Recipe) -> None:
    """Of new rows, for a model whose own were all floats."""
    for column in (each.column for each in recipe.sources if each.length and each.column in catalog.entries):
        has_integers = any(types.is_whole(types.element_type(type)) for type in catalog.entries[column].types)
        if has_integers and model.is_single and (size := size_in(model, recipe, column)):
            refuse_mixed(column, [*examples_in(catalog, column), VectorExample("the fitted rows", False, size)])


def refuse_mixed(column: str, examples: Iterable[VectorExample]) -> None:
    by_kind = {example.is_whole: example for example in examples}
    if len(by_kind) == 2 and are_unlike((whole := by_kind[True]).size, (floats := by_kind[False]).size):
        raise DataError(
            f"Column {column!r} holds integers of about {whole.size:.3g} in {whole.owner}, but floats of about "
            f"{floats.size:.3g} in {floats.owner}, so one of them is quantised. Convert it back, or leave it out."
        )
