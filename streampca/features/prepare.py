"""Applies a recipe to decoded rows: filter, features, logs, missing values and weights."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy from scipy import sparse

from streampca import columnar
from streampca.core.summary.blocks import Block
from streampca.errors import DataError, count
from streampca.features import filters, markers, vectors
from streampca.features.filters import Mask
from streampca.features.recipe import FeatureColumn, Recipe
from streampca.sources import types
from streampca.sources.part import Rows

Matrix = Any  # an array, or in CSR form for sparse input

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this
_REPLAY_REMEDY = "Correct it, or fit with `missing: drop`, which gives such rows null scores."


@dataclass(slots=True)
class Prepared:
    """The block's tally counts `filtered` and `dropped` rows, `missing:FEATURE`, `unlisted:COLUMN` and more."""

    rows: Rows
    block: Block
    kept: Mask | None  # which of the rows are in the block; None for all
    has_gaps: bool


class Preparation:
    def __init__(self, rows: Rows, recipe: Recipe) -> None:
        self.rows, self.recipe = rows, recipe
        self.tally: Counter[str] = Counter()
        self.kept: Mask | None = None
        self.size = 0.0  # of the largest value

    @np.errstate(over="ignore", invalid="ignore")
    def run(self) -> Prepared:
        recipe = self.recipe
        if recipe.conditions and not (passing := filters.all_hold(recipe.conditions, self.rows)).all():
            self.kept = passing
            self.tally["filtered"] = int((~passing).sum())
        values = self._features() if self.rows.matrix is None else self._matrix()
        weights = self._weights(recipe.weights) if recipe.weights else None
        incomplete = self._incomplete(values)
        is_large = self.size >= markers.LEAST
        if weights is not None and np.isnan(weights).any():
            incomplete = np.isnan(weights) | (False if incomplete is None else incomplete)
        if incomplete is not None and recipe.missing == "drop":
            self.tally["dropped"] = int(incomplete.sum())
            values, weights = self._keep(values, weights, ~incomplete)
        if self.rows.weights is not None:
            weights = self._passing(self.rows.weights) * (1 if weights is None else weights)
            if not weights.all():  # a row that occurs 0 times is not a row
                values, weights = self._keep(values, weights, weights > 0)
        if is_large and values.shape[0]:
            self._tally_large(values)
        has_gaps = incomplete is not None and recipe.missing == "mean"
        return Prepared(self.rows, Block(values, weights, self.tally), self.kept, has_gaps)

    def _matrix(self) -> Matrix:
        values = self.rows.matrix
        if not self.recipe.markers:
            return values
        ends = accumulate(len(columns) * source.width for source, columns in self.recipe.runs)
        spans = zip(self.recipe.runs, pairwise([0, *ends]), strict=True)
        parts = [self._unmarked(values[:, start:end], source.column) for (source, _), (start, end) in spans]
        if len(parts) == 1:
            return parts[0]
        return np.hstack(parts) if isinstance(values, np.ndarray) else sparse.hstack(parts, "csr")

    def _unmarked(self, values: Matrix, column: str) -> Matrix:
        if not (found := self.recipe.markers.get(column)):
            return values
        if isinstance(values, np.ndarray) or 0 in found:
            return markers.without(values if isinstance(values, np.ndarray) else values.toarray(), found)
        return type(values)((markers.without(values.data, found), values.indices, values.indptr), values.shape)

    def _tally_large(self, values: Matrix) -> None:
        self.tally.update(markers.tally_of(values, self.recipe))
        if self.size > EXACT_INTEGERS and self.rows.part.may_round(self.recipe.feature_columns):
            features = np.unique(_find(values, lambda numbers: np.abs(numbers) > EXACT_INTEGERS)[1])
            names = (self.recipe.names[feature] for feature in features)
            self.tally.update(f"rounded:{name}" for name in names if not self._is_constant(name))

    def _is_constant(self, name: str) -> bool:
        """As the part has it, before any rounding."""
        is_column = self.rows.matrix is None and name in self.rows.part.schema.columns
        return is_column and len(self.rows) > 1 and len(self.rows.column(name).drop_null().unique()) == 1

    def _keep(self, values: Matrix, weights: Any, wanted: Mask) -> tuple[Matrix, Any]:
        self.kept = np.ones(len(self.rows), bool) if self.kept is None else self.kept
        self.kept[self.kept] = wanted
        return _select(values, wanted), None if weights is None else weights[wanted]

    def _features(self) -> Matrix:
        parts: list[Matrix] = []
        for source, columns in self.recipe.runs:
            if source.categories:
                values = self._one_hot(source)
            else:
                values = self._vector(source) if source.length else self._scalars(columns)
                values = self._unmarked(values, source.column)
                if source.step != "none":
                    values = self._logarithm(values, source.step, sum(part.shape[1] for part in parts))
            parts.append(values)
        return parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T

    def _passing(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.kept is None else _select(values, self.kept)

    def _scalars(self, names: tuple[str, ...]) -> NDArray[Any]:
        try:
            return self._passing(types.to_matrix(self.rows.select(names), self.recipe.missing != "error"))
        except pa.ArrowInvalid as error:
            key = next(name for name in names if name in self.rows.part.keys)
            raise DataError(f"The partition key {key!r} of {self.rows.part.name} is not a number.") from error

    def _vector(self, source: FeatureColumn) -> Matrix:
        array = self.rows.column(source.column)
        kind = types.kind_of(array.type)
        if kind is types.Kind.NULL or (kind is not types.Kind.VECTOR and array.null_count == len(array)):
            return self._passing(np.full((len(array), source.width), np.nan))
        if self.kept is not None:
            array = array.filter(columnar.from_numpy(self.kept))
        sizes = vectors.lengths(array)
        if (wrong := (sizes != source.width) & (sizes > 0)).any():
            row = int(wrong.argmax())
            remedy = f"Every row needs {source.width}; or leave the column out with `exclude`."
            self._fail(source.column, row, count(int(sizes[row]), "number"), remedy)
        try:
            if not vectors.stays_sparse(array, self.recipe):
                return vectors.to_matrix(array, sizes, source.width)
            if self.recipe.missing == "mean":
                return vectors.to_sparse(array, sizes, source.width, source.width)
            if null_rows := int(np.count_nonzero(sizes == 0)):  # one NaN drops such a row, and stands for them all
                self.tally.update({f"missing:{name}": null_rows for name in self.recipe.names[1:]})
            return vectors.to_sparse(array, sizes, source.width, 1)
        except ValueError as error:
            path = self.rows.part.name
            raise DataError(f"Column {source.column!r} of {path} has {error}. Rewrite the file.") from error

    def _one_hot(self, source: FeatureColumn) -> NDArray[Any]:
        places, missing = map(self._passing, filters.places_among(source.categories, source.column, self.rows))
        if self.recipe.markers.get(source.column) and self.rows.part.schema.are_numbers((source.column,)):
            missing = missing | (places < 0) & np.isnan(
                self._unmarked(self._scalars((source.column,)), source.column)[:, 0]
            )
        values = np.equal.outer(np.arange(source.width), places).T.astype(np.float64)
        values[missing] = np.nan
        self.tally[f"unlisted:{source.column}"] = int(np.count_nonzero((places < 0) & ~missing))
        return values

    def _logarithm(self, values: Matrix, step: str, first: int) -> Matrix:
        floor, function = (0, np.log) if step == "log" else (-1, np.log1p)
        rows, columns, outside = _find(values, lambda numbers: numbers <= floor)
        if len(rows) and not (self.recipe.is_replay and self.recipe.missing == "drop"):  # else they get null scores
            at = rows.argmin()
            remedy = "Use `log1p` for counts with zeros, or" if floor == 0 else "Do not transform it, or"
            remedy = _REPLAY_REMEDY if self.recipe.is_replay else f"{remedy} `filter` such rows out."
            if outside[at] <= -markers.LEAST:
                remedy = "If that marks missing data, list it under `nodata`."
            self._fail(
                self.recipe.names[first + columns[at]], rows[at], f"{outside[at]:g}, which has no {step},", remedy
            )
        numbers = values if isinstance(values, np.ndarray) else values.data
        if np.fmax.reduce(numbers, None, initial=0) >= markers.LEAST:
            self.tally.update(markers.tally_of(values, self.recipe, first))
        logs = function(np.where(numbers <= floor, np.nan, numbers) if len(rows) else numbers, dtype=np.float64)
        return logs if numbers is values else type(values)((logs, values.indices, values.indptr), values.shape)

    def _weights(self, name: str) -> NDArray[np.float64]:
        weights = self._unmarked(self._scalars((name,)), name)[:, 0].astype(np.float64)
        if (wrong := (weights < 0) | np.isinf(weights)).any():
            row = int(wrong.argmax())
            self._fail(name, row, f"the weight {weights[row]:g}", "Weights must be finite and at least 0.")
        if self.recipe.missing != "drop" and (unknown := np.isnan(weights)).any():
            self._fail(name, int(unknown.argmax()), "a missing weight", "Set `missing: drop` to leave such rows out.")
        return weights

    def _incomplete(self, values: Matrix) -> Mask | None:
        """Which rows have a missing value; None if none has."""
        numbers = values if isinstance(values, np.ndarray) else values.data
        low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))  # a NaN spreads to both
        self.size = max(high, -low)
        if math.isfinite(self.size):
            return None
        self.size = max(float(np.fmax.reduce(numbers, None)), -float(np.fmin.reduce(numbers, None)))
        rows, columns, found = _find(values, lambda numbers: ~np.isfinite(numbers))
        names, is_replay = self.recipe.names, self.recipe.is_replay
        if len(infinite := np.flatnonzero(np.isinf(found))):
            first = infinite[rows[infinite].argmin()]
            remedy = "Replace it with a number or a null." if is_replay else "Fix it, or list it under `nodata`."
            self._fail(names[columns[first]], rows[first], "an infinite value", remedy)
        if self.recipe.missing == "error":
            first, remedy = rows.argmin(), self.recipe.remedy_for_missing
            self._fail(
                names[columns[first]],
                rows[first],
                f"a missing value (null{', `nodata`' * any(self.recipe.markers.values())} or NaN)",
                remedy,
            )
        counts = np.bincount(columns)
        self.tally.update({f"missing:{names[at]}": int(counts[at]) for at in np.flatnonzero(counts).tolist()})
        incomplete = np.zeros(values.shape[0], bool)
        incomplete[rows] = True
        return incomplete

    def _fail(self, column: str, row: int, problem: str, remedy: str) -> NoReturn:
        number = self.rows.numbers[row if self.kept is None else np.flatnonzero(self.kept)[row]] + 1
        raise DataError(f"Column {column!r} has {problem} in row {number:,} of {self.rows.part.name}. {remedy}")


def _find(values: Matrix, is_odd: Callable[[NDArray[Any]], Mask]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The rows, columns and values of the odd ones, from one pass in the block's own order."""
    if not isinstance(values, np.ndarray):
        places = np.flatnonzero(is_odd(values.data))
        return np.searchsorted(values.indptr, places, "right") - 1, values.indices[places], values.data[places]
    if values.flags.f_contiguous:
        columns, rows = np.divmod(np.flatnonzero(is_odd(values.T)), len(values))
    else:
        rows, columns = np.divmod(np.flatnonzero(is_odd(values)), values.shape[1])
    return rows, columns, values[rows, columns]


def _select(values: Matrix, mask: Mask) -> Matrix:
    """Some rows, without transposing a block that lies column by column."""
    if isinstance(values, np.ndarray) and values.flags.f_contiguous:
        return values.T.take(np.flatnonzero(mask), axis=-1).T
    return values[mask]
