"""Tells what kind of input X is, and which of its columns are a model's features."""

import os
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streampca.core.summary.summary import Summary
from streampca.data import choice
from streampca.data.choice import Wishes
from streampca.data.recipe import Missing, Recipe
from streampca.errors import DataError, SettingsError, some
from streampca.estimator.files import Files
from streampca.estimator.memory import InMemory, held, kind_of
from streampca.estimator.running import Settings
from streampca.estimator.source import RowSource
from streampca.estimator.stream import Stream
from streampca.pipeline.contents import Contents, positional


def source_of(data: Any, config: Settings | None) -> RowSource:
    if isinstance(data, str | os.PathLike):
        return Files.at([data], config)
    if isinstance(data, list | tuple) and data and all(isinstance(each, str | os.PathLike) for each in data):
        return Files.at(data, config)
    kind = kind_of(data)
    if kind & {("dask", "Array"), ("dask", "DataFrame")}:
        from streampca.estimator.lazy import DaskArray, DaskFrame

        return (DaskArray if ("dask", "Array") in kind else DaskFrame)(data, config)
    if ("polars", "LazyFrame") in kind:
        data = data.collect_batches()
    is_in_memory = isinstance(data, pa.Table | pa.RecordBatch | pa.ChunkedArray) or any(
        library in ("pandas", "polars") and name in ("DataFrame", "Series") for library, name in kind
    )
    if hasattr(data, "__arrow_c_stream__") and not is_in_memory:
        return Stream(data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data))
    if ("dask", "Series") in kind or not any(hasattr(data, each) for each in ("__len__", "__array__", "shape")):
        raise DataError(
            f"X is a {type(data).__name__}, and must be a Parquet path, an array, a table or an Arrow batch reader. "
            "Give the batches of any other iterator to `partial_fit`, one at a time."
        )
    return InMemory(held(data), config)


def first_contents(source: RowSource, wishes: Wishes, missing: Missing) -> Contents:
    """Of a model with no rows yet, whose features are chosen from this input."""
    if not source.has_names:
        if wishes != Wishes():
            raise SettingsError("X has no column names, so `columns`, `exclude` and `sample_weight` cannot name any.")
        return Contents(Recipe(positional(source.width), missing=missing), False, Summary.empty(source.width))
    catalog = source.catalog
    sources = choice.choose_sources(catalog, wishes)
    recipe, labels = Recipe(sources, (), missing, wishes.weights), choice.choose_labels(catalog, sources, wishes, None)
    left_out = choice.left_out(catalog, {*(each.column for each in sources), *labels, *catalog.folder_keys()}, wishes)
    return Contents(recipe, True, Summary.empty(recipe.width), wishes, labels, left_out)


def recipe_for(source: RowSource, contents: Contents) -> Recipe:
    """How to read this input to apply a model, not to fit it."""
    return matched(source, contents.recipe_for_new_rows, contents.has_names)


def matched(source: RowSource, recipe: Recipe, has_names: bool) -> Recipe:
    """How to read a model's features from this input: by name if both have names, and otherwise by position."""
    if source.has_names and (has_names or source.catalog.entries.keys() >= set(recipe.names)):
        return recipe
    sources = choice.choose_sources(source.catalog, Wishes()) if source.has_names else ()
    if (width := sum(each.width for each in sources) or source.width) != recipe.width:
        raise DataError(f"X has {width} features, but PCA is expecting {recipe.width} features as input.")
    if sources:
        return replace(recipe, sources=sources)
    if has_names:
        plain = {each.column for each in recipe.sources if each.step == "none"}
        plain -= {recipe.weights, *(condition.column for condition in recipe.conditions)}
        if needed := [name for name in recipe.columns if name not in plain]:
            raise DataError(
                f"This model prepares, filters or weighs rows by named columns ({some(needed)}), "
                "so X must be a table or a path, not an array."
            )
    return recipe
