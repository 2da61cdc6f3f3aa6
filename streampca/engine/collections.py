"""A user's Dask arrays and dataframes as parts. Each task treats its block or partition as rows in memory."""

import math
import operator
import uuid
from abc import abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np
lazy import dask.dataframe as dd

from streampca.engine import graphs, machine
from streampca.engine.blas import BLAS
from streampca.engine.budget import Budget, Combine
from streampca.engine.cluster import clients
from streampca.engine.memory_estimate import Demand
from streampca.engine.runner import LazyPart, Pass, Runner
from streampca.engine.shape import MOST_BLOCK_BYTES
from streampca.errors import DataError
from streampca.features.reading import unmetered
from streampca.fs.storage import Storage
from streampca.sources.memory.arrays import NO_SCHEMA, WHOLE, is_single_dtype
from streampca.sources.memory.objects import part_of
from streampca.sources.memory.tables import PandasFrame, holders_of
from streampca.sources.part import GUESSED_ROWS, Part, Piece, Query, Reading, Rows
from streampca.sources.types import Kind

BLOCK = "a block of the Dask input"
_OBJECTS = np.empty(0, object)
_WEIGHTS = "__sample_weight__"

Work = Callable[[Part], Any]


class Collection(LazyPart):
    name = WHOLE

    def __init__(self, data: Any, weights: Any, rows: float) -> None:
        self.data, self.weights, self.is_counted = data, weights, not math.isnan(rows)
        self.sections = (int(rows) if self.is_counted else GUESSED_ROWS,)

    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        assert how.at_hand
        return how.at_hand.read(how.at_hand.whole(), query, how)

    def runner(self, local: Runner, columns: Sequence[str]) -> Runner:
        return _CollectionRunner(local, self, columns)

    @abstractmethod
    def results(self, work: Work, columns: Sequence[str]) -> da.Array:
        """An array of objects, with one result for each block or partition. `work` needs only these columns."""


class DaskArray(Collection):
    schema = NO_SCHEMA

    def __init__(self, array: Any, weights: Any = None) -> None:
        if array.ndim != 2:
            raise DataError(f"X must have 2 dimensions, rows and features, and this Dask array has {array.ndim}.")
        array = _by_rows(array)
        super().__init__(array, weights, array.shape[0])
        self.width = array.shape[1]

    def is_single(self, columns: tuple[str, ...]) -> bool:
        return is_single_dtype(self.data.dtype)

    def results(self, work: Work, columns: Sequence[str]) -> da.Array:
        weighing = (_aligned(self.weights, self.data), "i") if np.ndim(self.weights) else (self.weights, None)
        options = {"meta": _OBJECTS, "name": _name("summarise"), "align_arrays": False}
        return da.blockwise(partial(_on_blocks, work), "i", self.data, "ij", *weighing, **options)

    def mapped(self, work: Work, width: int, dtype: Any) -> da.Array:
        """A lazy array of the rows × `width` results of `work`."""
        chunks, meta = (self.data.chunks[0], (width,)), np.empty((0, width), dtype)
        return self.data.map_blocks(partial(_on_block, work), chunks=chunks, meta=meta, dtype=dtype, name=_name("pca"))


class DaskFrame(Collection):
    def __init__(self, frame: Any, weights: Any = None) -> None:
        super().__init__(frame, weights, math.nan)
        self.template = PandasFrame(frame._meta)  # no rows, but the frame's columns
        self.width, self.schema = self.template.width, self.template.schema

    @cached_property
    def example(self) -> Part:
        """Only the values of a column of objects or lists tell what it holds, so for those a partition is read."""
        if all(column.kind not in (Kind.NULL, Kind.VECTOR) for column in self.schema.columns.values()):
            return self.template.example
        return self.first_rows.example

    @cached_property
    def first_rows(self) -> Part:
        partitions = (self.data.partitions[index].compute() for index in range(self.data.npartitions))
        return next((PandasFrame(each) for each in partitions if len(each)), self.template)

    def may_reach(self, columns: Sequence[str], least: float, storage: Storage) -> Sequence[str]:
        """A look computes a partition again, so it is taken only where integers may be clocks."""
        return columns if self.schema.may_round(tuple(columns)) else []

    def is_single(self, columns: tuple[str, ...]) -> bool:
        return self.template.is_single(columns) if self.width else super().is_single(columns)

    def results(self, work: Work, columns: Sequence[str]) -> da.Array:
        frame, weights = self._with_only(columns), self.weights
        if isinstance(weights, dd.Series):
            frame, weights = frame.assign(**{_WEIGHTS: weights}), _WEIGHTS
        elif np.ndim(weights):
            raise DataError("For a Dask dataframe, `sample_weight` must be a Dask series or the name of a column.")
        each = _Opaque(partial(_on_partition, work, weights))
        return frame.map_partitions(each, meta=_OBJECTS, enforce_metadata=False)

    def mapped(self, work: Work, columns: Sequence[str]) -> Any:
        """A lazy frame of the results of `work`, which are pandas frames."""
        each = _Opaque(partial(_on_partition, work, None))
        return self._with_only(columns).map_partitions(each, meta=work(self.template), enforce_metadata=False)

    def _with_only(self, names: Sequence[str]) -> Any:
        """Dask then does not read the other columns."""
        wanted = holders_of(names)
        columns = [column for column in self.data.columns if str(column) in wanted]
        is_still_named = any(isinstance(column, str) for column in columns)
        return self.data[columns] if is_still_named and len(columns) < len(self.data.columns) else self.data


class _CollectionRunner(Runner):
    """Runs a pass's one item on every block, on the user's own scheduler, which is the active client if there is one.

    It keeps nothing between passes: that is for the user to decide, with `persist`.
    """

    def __init__(self, local: Runner, collection: Collection, columns: Sequence[str]) -> None:
        super().__init__(local.storage, local.workers, local.memory, None)
        self.collection, self.columns = collection, columns

    def budget(self, demand: Demand) -> Budget:
        return replace(super().budget(demand._replace(tasks=self.collection.data.npartitions)), spare=0)

    def everywhere(self, function: Callable[[], object]) -> None:
        function()
        if client := clients.active_client():
            client.run(function)

    def _run(self, task: Pass[Any, Any], combine: Combine | None) -> list[Any]:
        assert combine
        (item,), how = task.items, Reading(self.storage, self.budget(task.demand).block_rows)
        results = self.collection.results(partial(_with_at_hand, partial(task.work, item), how), self.columns)
        with BLAS.limited(max(1, machine.cores() // results.npartitions)):
            return [graphs.reduced(results, combine).to_delayed().item().compute()]


def frame_of_array(array: Any, names: Sequence[str]) -> Any:
    return dd.from_dask_array(array, columns=list(names))


def frame_of_items(work: Callable[[Any], Any], items: Sequence[Any], meta: Any, divisions: Sequence[int] | None) -> Any:
    return dd.from_map(operator.call, [_Opaque(partial(work, item)) for item in items], meta=meta, divisions=divisions)


def _by_rows(array: Any) -> Any:
    """The array with whole rows in each block."""
    if math.isnan(array.shape[1]):  # as after choosing columns by a lazy mask; one row of blocks tells
        widths = array.blocks[0].compute_chunk_sizes().chunks[1]
        array = da.Array(array.dask, array.name, (array.chunks[0], widths), meta=array)
    if array.numblocks[1] == 1:
        return array
    is_too_large = 16 * max(array.chunks[0]) * array.shape[1] > MOST_BLOCK_BYTES and not math.isnan(array.shape[0])
    return array.rechunk({0: "auto", 1: -1} if is_too_large else {1: -1})


def _aligned(weights: Any, array: Any) -> Any:
    weights = weights.to_dask_array() if hasattr(weights, "to_dask_array") else da.asarray(weights, name=False)
    rows = array.shape[0]
    if weights.ndim == 1 and weights.shape[0] == rows:
        return weights.rechunk((array.chunks[0],))
    if weights.ndim == 1 and math.isnan(rows + weights.shape[0]) and weights.numblocks[0] == array.numblocks[0]:
        return weights  # each task checks that its two blocks are of one length
    raise DataError(
        f"`sample_weight` has the shape {weights.shape} and X has {array.shape}: it needs one weight for each row. "
        "Where sizes are unknown, give a Dask array with the same chunks, or call X.compute_chunk_sizes() first."
    )


def _with_at_hand(work: Callable[..., Any], how: Reading, block: Part) -> Any:
    return work(how._replace(at_hand=block), unmetered)


def _on_block(work: Work, block: Any, weights: Any = None) -> Any:
    return work(part_of(block, weights, BLOCK))


def _on_blocks(work: Work, blocks: list[Any], weights: Any) -> Any:
    return _on_block(work, blocks[0], weights)


def _on_partition(work: Work, weights: Any, partition: Any) -> Any:
    if weights == _WEIGHTS:
        partition, weights = partition.drop(columns=weights), partition[weights].to_numpy(np.float64, na_value=np.nan)
    return work(PandasFrame(partition, BLOCK, weights))


def _name(stage: str) -> str:
    return f"{stage}-{uuid.uuid4().hex}"


class _Opaque:
    """A function that Dask names at random. Hashing a model is slow, and a reader holds credentials."""

    def __init__(self, work: Callable[..., Any]) -> None:
        self.work, self.__name__, self.token = work, "pca", uuid.uuid4().hex

    def __call__(self, *arguments: Any) -> Any:
        return self.work(*arguments)

    def __dask_tokenize__(self) -> str:
        return self.token
