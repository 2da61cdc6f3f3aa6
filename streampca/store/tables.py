"""The tables that a version offers to other tools."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streampca.core.model import Model, component_names
from streampca.data.recipe import Recipe

NAMES = ("loadings", "variance", "features", "projection")


def variance(model: Model) -> pa.Table:
    known = len(model.variances)
    return pa.table(
        {
            "component": component_names(known),
            "sdev": np.sqrt(model.variances),
            "variance": model.variances,
            "ratio": model.ratios,
            "cumulative": np.minimum(np.cumsum(model.ratios), 1),
            "retained": np.arange(known) < model.components,
        }
    )


def build(model: Model, recipe: Recipe, tally: Mapping[str, int]) -> dict[str, pa.Table]:
    components, feature = component_names(model.components), pa.array(recipe.names)
    missing = [tally.get(f"missing:{name}", 0) for name in recipe.names]
    return {
        "loadings": pa.table({"feature": feature, **dict(zip(components, model.axes.T, strict=True))}),
        "variance": variance(model),
        "features": pa.table({"feature": feature, "mean": model.mean, "sdev": model.sdev, "missing": missing}),
        "projection": pa.table(
            {
                "feature": feature,
                "center": model.mean if model.centred else np.zeros(recipe.width),
                **dict(zip(components, model.projection.T, strict=True)),
                "column": [each.column for each in recipe.features],
                "step": [each.step for each in recipe.features],
                "category": pa.array([each.category for each in recipe.features], pa.string()),
            }
        ),
    }
