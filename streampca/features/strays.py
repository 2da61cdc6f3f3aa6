"""Files that belong to other data than the rest. Under no `missing` may they be fitted or scored with it."""

from collections.abc import Collection, Sequence

from streampca.errors import DataError, some
from streampca.features.recipe import Recipe
from streampca.sources.part import Part
from streampca.sources.schema import Schema

_REMEDY = "Move it away, or leave it out of the input."


def refuse_strays(parts: Sequence[Part], recipe: Recipe, labels: Collection[str]) -> None:
    """`labels` are those that the model knows, beside the columns of these parts."""
    by_schema: dict[Schema, list[Part]] = {}
    for part in (part for part in parts if part.rows and part.file):
        by_schema.setdefault(part.schema, []).append(part)
    wanted = set(recipe.feature_columns)
    features = {schema: wanted & {*schema.columns, *alike[0].keys} for schema, alike in by_schema.items()}

    # The data is the commonest kind of file that has features, and all that are linked to it by features in common.
    ranked = sorted(by_schema, key=lambda each: (len(by_schema[each]), sum(p.rows for p in by_schema[each])))[::-1]
    data = [schema for schema in ranked if features[schema]][:1]
    for schema in data:
        data += [other for other in ranked if other not in data and features[other] & features[schema]]
    known = {*labels, *(name for schema in data for name in schema.columns)}
    for schema in (schema for schema in ranked if schema not in data):
        name, has = by_schema[schema][0].name, some(map(repr, schema.columns), 3)
        if features[schema]:
            raise DataError(f"{name} shares no feature with {by_schema[data[0]][0].name}: it has {has}. {_REMEDY}")
        # Without features its rows can only be dropped, which suits an earlier file of the same table.
        if known.isdisjoint(schema.columns) or recipe.missing != "drop":
            raise DataError(
                f"{name} has none of the features ({some(recipe.feature_columns, 3)}): it has {has}. "
                f"{'Check that this is the right data for this model.' if recipe.is_replay else _REMEDY}"
            )
