"""The columns that a model makes of a block: scores from features, or features from scores."""

import hashlib
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca import columnar
from streampca.core.factors import Array
from streampca.core.model.diagnostics import varimax
from streampca.core.model.model import Model, component_names
from streampca.core.model.outliers import Assessment, Outliers
from streampca.features.recipe import Recipe

VECTOR = "scores"
MODEL_KEY = "streampca.model"
OUTLIER_FIELDS = {"t2": pa.float64(), "q": pa.float64(), "outlier": pa.bool_(), "blame": pa.list_(pa.string())}


class Converter(Protocol):
    def schema(self, is_single: bool) -> pa.Schema: ...

    def columns(self, values: NDArray[Any], has_gaps: bool, is_single: bool) -> list[pa.Array]: ...

    @property
    def width(self) -> int:
        """About how many numbers it makes of a row."""


def fingerprint(model: Model) -> str:
    """Score files carry it, so that they are never mapped back through another model."""
    return hashlib.sha256(model.projection.tobytes() + model.mean.tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Scorer:
    model: Model
    features: pa.Array
    as_vector: bool
    rotation: Array | None  # from scores to rotated, whitened scores
    outliers: Outliers | None
    fingerprint: str

    @classmethod
    def of(cls, model: Model, recipe: Recipe, layout: str, rotated: bool, confidence: float | None) -> Scorer:
        rotation = None
        if rotated:
            lengths = np.sqrt(model.variances[: model.components, None])
            rotation = varimax(model)[1] / (1 if model.whitened else np.where(lengths > 0, lengths, 1))
        outliers = Outliers.of(model, confidence) if confidence else None
        names = columnar.from_texts(recipe.names if outliers else [])
        return cls(model, names, layout == "vector", rotation, outliers, fingerprint(model))

    @property
    def width(self) -> int:
        return self.model.components * (1 if self.rotation is None else 2)

    def schema(self, is_single: bool) -> pa.Schema:
        type, kept, fields = _float(is_single), self.model.components, dict[str, pa.DataType]()
        for vector, prefix in [(VECTOR, "PC"), ("rotated", "RC")][: 1 if self.rotation is None else 2]:
            separate = dict.fromkeys(component_names(kept, prefix), type)
            fields |= {vector: pa.list_(type, kept)} if self.as_vector else separate
        return pa.schema(fields | (OUTLIER_FIELDS if self.outliers else {}), {MODEL_KEY: self.fingerprint})

    def columns(self, values: NDArray[Any], has_gaps: bool, is_single: bool) -> list[pa.Array]:
        if self.outliers:
            scores, assessment = self.outliers.score(values, has_gaps)
        else:
            scores, assessment = self.model.scores(values, has_gaps, is_single), None
        columns = _arrays(scores, self.as_vector, is_single)
        if self.rotation is not None:
            columns += _arrays((self.rotation.T @ scores.T).T, self.as_vector, is_single)
        return columns + (self._verdicts(assessment) if assessment else [])

    def _verdicts(self, found: Assessment) -> list[pa.Array]:
        offsets = np.zeros(len(found.outlier) + 1, np.int32)
        np.cumsum(found.outlier * np.int32(found.blame.shape[1]), out=offsets[1:])
        blame = pa.ListArray.from_arrays(
            columnar.from_numpy(offsets), self.features.take(columnar.from_numpy(found.blame.ravel()))
        )
        return [*map(columnar.from_numpy, (found.t2, found.q, found.outlier)), blame]


@dataclass(frozen=True, eq=False)
class Reconstructor:
    """It takes the first few scores, or all of them."""

    model: Model
    recipe: Recipe  # of the fit

    @property
    def width(self) -> int:
        return self.recipe.width

    def schema(self, is_single: bool) -> pa.Schema:
        type, fields = _float(is_single), dict[str, pa.DataType]()
        for source in self.recipe.sources:
            vector = {source.column: pa.list_(type, source.length)} if source.length else None
            fields |= vector or {feature.name: type for feature in source.features}
        return pa.schema(fields)

    def columns(self, values: NDArray[Any], has_gaps: bool, is_single: bool) -> list[pa.Array]:
        rows = self.model.reconstruct(np.pad(values, [(0, 0), (0, self.model.components - values.shape[1])]))
        rows, columns, start = self.recipe.unlogged(rows), [], 0
        for source in self.recipe.sources:
            part, start = rows[:, start : start + source.width], start + source.width
            columns += _arrays(part, bool(source.length), is_single)
        return columns


def _float(is_single: bool) -> pa.DataType:
    return pa.float32() if is_single else pa.float64()


def _arrays(matrix: NDArray[Any], as_vector: bool, is_single: bool) -> list[pa.Array]:
    matrix = matrix.astype(np.float32 if is_single else np.float64, "C" if as_vector else "K", copy=False)
    if as_vector:
        return [pa.FixedSizeListArray.from_arrays(columnar.from_numpy(matrix.ravel()), matrix.shape[1])]
    return [columnar.from_numpy(column) for column in matrix.T]
