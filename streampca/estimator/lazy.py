"""Dask arrays and dataframes. Each block or partition is treated as rows in memory, by the task that holds it."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from streampca.data.catalog import Catalog
from streampca.data.frames import Frame, Matrix
from streampca.data.scores import is_single
from streampca.data.types import Kind
from streampca.engine import collections, threads
from streampca.errors import DataError
from streampca.estimator.memory import blocks_of, checked_weights, held, mapped
from streampca.estimator.source import Fold, RowSource, Rowwise

PART = "a block of the Dask input"


class DaskArray(RowSource):
    has_names = False

    def __init__(self, array: Any) -> None:
        if array.ndim != 2:
            raise DataError(f"X must have 2 dimensions, rows and features, and this Dask array has {array.ndim}.")
        self.array = collections.by_rows(array)
        rows, self.width = self.array.shape
        self.rows = rows if isinstance(rows, int) else None

    @property
    def catalog(self) -> Catalog:
        raise TypeError("Only a table has a catalog of columns.")

    def fold(self, fold: Fold) -> Any:
        return collections.fold_array(self.array, fold.weights, _folding(fold), fold.combine)

    def map(self, rowwise: Rowwise) -> Any:
        single = Matrix(self.array).is_single(rowwise.recipe)
        work, dtype = partial(_map_block, rowwise, single), rowwise.empty(0, single).dtype
        array = collections.map_array(self.array, work, len(rowwise.names), dtype)
        if rowwise.container == "pandas":
            return collections.frame_of_array(array, rowwise.names)
        return array[:, 0] if rowwise.container == "vector" else array


class DaskFrame(RowSource):
    def __init__(self, frame: Any) -> None:
        self.frame, self.template = frame, Frame(collections.template(frame))
        self.has_names, self.width = self.template.has_names, self.template.width

    @cached_property
    def catalog(self) -> Catalog:
        """Only the values of a column of objects or lists tell what it holds, so for those a partition is read."""
        catalog = self.template.catalog
        if all(entry.kind not in (Kind.NULL, Kind.VECTOR) for entry in catalog.entries.values()):
            return catalog
        return next((Frame(part).catalog for part in collections.partitions(self.frame) if len(part)), catalog)

    def fold(self, fold: Fold) -> Any:
        frame = self._with_only([*fold.recipe.columns, *fold.also])
        return collections.fold_frame(frame, fold.weights, _folding(fold), fold.combine)

    def map(self, rowwise: Rowwise) -> Any:
        recipe = rowwise.recipe
        if self.has_names:
            self.catalog.check(recipe)
        single = is_single(self.catalog, recipe) if self.has_names else self.template.is_single(recipe)
        work = partial(_map_partition, replace(rowwise, container="pandas"), single)
        frame = collections.map_frame(self._with_only(recipe.columns), work, work(self.template.data))
        return frame[rowwise.names[0]] if rowwise.container == "vector" else frame

    def _with_only(self, names: list[str]) -> Any:
        """Dask then does not read the other columns."""
        wanted = {each for name in names for each in (name, name.partition(".")[0])}
        columns = [column for column in self.frame.columns if str(column) in wanted]
        is_still_named = any(isinstance(column, str) for column in columns)
        return self.frame[columns] if self.has_names and is_still_named and len(columns) < self.width else self.frame


def _folding(fold: Fold) -> Any:
    return partial(_fold_part, replace(fold, weights=None))


def _fold_part(fold: Fold, part: Any, weights: Any) -> Any:
    rows = held(part, PART)
    return fold.work(blocks_of(rows, fold, checked_weights(weights, rows.rows)), threads.block_rows(fold.recipe.width))


def _map_block(rowwise: Rowwise, single: bool, block: Any) -> Any:
    return mapped(held(block, PART), rowwise, single)


def _map_partition(rowwise: Rowwise, single: bool, partition: Any) -> Any:
    return rowwise.contained(mapped(Frame(partition, PART), rowwise, single), partition.index)
