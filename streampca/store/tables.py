"""The tables that a version offers to other tools."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from streampca import columnar
from streampca.core.factors import Array
from streampca.core.model import diagnostics
from streampca.core.model.model import Model, component_names
from streampca.features.recipe import Recipe

NAMES = ("loadings", "variance", "features", "projection", "contributions")


def variance(model: Model) -> pa.Table:
    known = len(model.variances)
    return columnar.table(
        {
            "component": component_names(known),
            "sdev": np.sqrt(model.variances),
            "variance": model.variances,
            "ratio": model.ratios,
            "cumulative": np.minimum(np.cumsum(model.ratios), 1),
            "retained": np.arange(known) < model.components,
        }
    )


def by_feature(matrix: Array, features: Sequence[str], prefix: str = "PC") -> pa.Table:
    columns = zip(component_names(matrix.shape[1], prefix), matrix.T, strict=True)
    return columnar.table({"feature": columnar.from_texts(features), **dict(columns)})


def contributions(model: Model, features: Sequence[str]) -> pa.Table:
    names = columnar.from_texts(features)
    correlation = diagnostics.correlations(model).ravel("F")
    return columnar.table(
        {
            "feature": pa.chunked_array([names] * model.components),
            "component": pa.chunked_array(
                pa.repeat(columnar.scalar(name), len(names)) for name in component_names(model.components)
            ),
            "correlation": correlation,
            "cos2": correlation**2,
            "contribution": diagnostics.contributions(model).ravel("F"),
        }
    )


def projection(model: Model, recipe: Recipe) -> pa.Table:
    table = by_feature(model.projection, recipe.names)
    table = table.add_column(1, "center", columnar.from_numpy(model.mean if model.centred else np.zeros(recipe.width)))
    for name in ("column", "step", "category"):
        table = table.append_column(name, columnar.from_texts([getattr(one, name) for one in recipe.features]))
    return table


def each(model: Model, recipe: Recipe, tally: Mapping[str, int], rotated: bool) -> Iterator[tuple[str, pa.Table]]:
    """One at a time, as each may be large."""
    names = recipe.names
    missing = np.array([tally.get(f"missing:{name}", 0) for name in names], np.int64)
    yield "loadings", by_feature(model.axes, names)
    yield "variance", variance(model)
    yield "features", columnar.table({"feature": names, "mean": model.mean, "sdev": model.sdev, "missing": missing})
    yield "projection", projection(model, recipe)
    yield "contributions", contributions(model, names)
    if rotated:
        yield "rotated", by_feature(diagnostics.varimax(model)[0], names, "RC")
