"""Dask arrays and dataframes. Each block or partition is treated as rows in memory, by the task that holds it."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from streampca.core.summary.blocks import Block
from streampca.data.catalog import Catalog
from streampca.data.frames import Frame, holders_of
from streampca.data.held import is_single_dtype
from streampca.data.reader import Reading
from streampca.data.recipe import Recipe
from streampca.data.scores import is_single
from streampca.data.types import Kind
from streampca.engine import collections
from streampca.engine.products import Part
from streampca.engine.runner import Advance, Combine
from streampca.engine.shape import block_rows
from streampca.errors import DataError
from streampca.estimator.memory import blocks_of, checked_weights, held, local_runner, mapped, read_again
from streampca.estimator.running import Settings
from streampca.estimator.source import Fold, Passes, RowSource, Rowwise

PART = "a block of the Dask input"


class _Collection(RowSource):
    config: Settings | None
    parts: int

    def fold(self, fold: Fold) -> Any:
        work = partial(_fold_part, replace(fold, weights=None))
        return self._fold([*fold.recipe.columns, *fold.also], fold.weights, work, fold.combine)

    def passes(self, recipe: Recipe, weights: Any) -> AbstractContextManager[Passes]:
        runner = collections.CollectionRunner(local_runner(self.config), partial(self._fold, recipe.columns, weights))
        rows = max(10 * recipe.width if self.rows is None else self.rows, self.parts) // self.parts
        parts = [Part(index, None, rows) for index in range(self.parts)]  # only for the budget
        found = Passes.of_rows(runner, partial(_read_part, recipe), parts, self.parts, recipe)
        return nullcontext(replace(found, are_cheap=False))

    @abstractmethod
    def _fold(self, columns: list[str], weights: Any, work: Callable[[Any, Any], Any], combine: Combine) -> Any: ...


class DaskArray(_Collection):
    has_names = False

    def __init__(self, array: Any, config: Settings | None) -> None:
        if array.ndim != 2:
            raise DataError(f"X must have 2 dimensions, rows and features, and this Dask array has {array.ndim}.")
        self.array = collections.by_rows(array)
        self.config, self.parts = config, self.array.npartitions
        rows, self.width = self.array.shape
        self.rows = rows if isinstance(rows, int) else None

    @property
    def catalog(self) -> Catalog:
        raise TypeError("Only a table has a catalog of columns.")

    def _fold(self, columns: list[str], weights: Any, work: Callable[[Any, Any], Any], combine: Combine) -> Any:
        return collections.fold_array(self.array, weights, work, combine)

    def is_single(self, recipe: Recipe) -> bool:
        return is_single_dtype(self.array.dtype)

    def map(self, rowwise: Rowwise) -> Any:
        single = self.is_single(rowwise.recipe)
        work, dtype = partial(_map_block, rowwise, single), rowwise.empty(0, single).dtype
        array = collections.map_array(self.array, work, len(rowwise.names), dtype)
        if rowwise.container == "pandas":
            return collections.frame_of_array(array, rowwise.names)
        return array[:, 0] if rowwise.container == "vector" else array


class DaskFrame(_Collection):
    def __init__(self, frame: Any, config: Settings | None) -> None:
        self.config, self.parts = config, frame.npartitions
        self.frame, self.template = frame, Frame(collections.template(frame))
        self.has_names, self.width = self.template.has_names, self.template.width

    @cached_property
    def catalog(self) -> Catalog:
        """Only the values of a column of objects or lists tell what it holds, so for those a partition is read."""
        catalog = self.template.catalog
        if all(entry.kind not in (Kind.NULL, Kind.VECTOR) for entry in catalog.entries.values()):
            return catalog
        return next((Frame(part).catalog for part in collections.partitions(self.frame) if len(part)), catalog)

    def _fold(self, columns: list[str], weights: Any, work: Callable[[Any, Any], Any], combine: Combine) -> Any:
        return collections.fold_frame(self._with_only(columns), weights, work, combine)

    def is_single(self, recipe: Recipe) -> bool:
        return is_single(self.catalog, recipe) if self.has_names else self.template.is_single(recipe)

    def map(self, rowwise: Rowwise) -> Any:
        recipe = rowwise.recipe
        if self.has_names:
            self.catalog.check(recipe)
        work = partial(_map_partition, replace(rowwise, container="pandas"), self.is_single(recipe))
        frame = collections.map_frame(self._with_only(recipe.columns), work, work(self.template.data))
        return frame[rowwise.names[0]] if rowwise.container == "vector" else frame

    def _with_only(self, names: list[str]) -> Any:
        """Dask then does not read the other columns."""
        wanted = holders_of(names)
        columns = [column for column in self.frame.columns if str(column) in wanted]
        is_still_named = any(isinstance(column, str) for column in columns)
        return self.frame[columns] if self.has_names and is_still_named and len(columns) < self.width else self.frame


def _read_part(recipe: Recipe, item: tuple[Any, Any], how: Reading, advance: Advance) -> Iterator[Block]:
    rows = held(item[0], PART)
    return read_again(rows, recipe, checked_weights(item[1], rows.rows), range(rows.rows), how, advance)


def _fold_part(fold: Fold, part: Any, weights: Any) -> Any:
    return fold.work(blocks_of(held(part, PART), fold, weights), block_rows(fold.recipe.width))


def _map_block(rowwise: Rowwise, single: bool, block: Any) -> Any:
    return mapped(held(block, PART), rowwise, single)


def _map_partition(rowwise: Rowwise, single: bool, partition: Any) -> Any:
    return rowwise.contained(mapped(Frame(partition, PART), rowwise, single), partition.index)
