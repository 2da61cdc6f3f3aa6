"""A user's Dask arrays and dataframes: folding them now, and mapping them lazily."""

import math
import operator
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from streampca.data.reader import Reading
from streampca.engine import graphs, machine
from streampca.engine.blas import BLAS
from streampca.engine.budget import Budget
from streampca.engine.cluster import clients
from streampca.engine.memory_estimate import Demand
from streampca.engine.products import Part
from streampca.engine.runner import Advance, Combine, Pass, Runner
from streampca.engine.shape import MOST_BLOCK_BYTES
from streampca.errors import DataError

_OBJECTS = np.empty(0, object)
_WEIGHTS = "__sample_weight__"


def by_rows(array: Any) -> Any:
    """The array with whole rows in each block."""
    if math.isnan(array.shape[1]):  # as after choosing columns by a lazy mask; one row of blocks tells
        widths = array.blocks[0].compute_chunk_sizes().chunks[1]
        array = da.Array(array.dask, array.name, (array.chunks[0], widths), meta=array)
    if array.numblocks[1] == 1:
        return array
    is_too_large = 16 * max(array.chunks[0]) * array.shape[1] > MOST_BLOCK_BYTES and not math.isnan(array.shape[0])
    return array.rechunk({0: "auto", 1: -1} if is_too_large else {1: -1})


def fold_array(array: Any, weights: Any, work: Callable[[Any, Any], Any], combine: Combine) -> Any:
    """`work` gets the rows of each block, and their weights or None."""
    weighing = (_aligned(weights, array), "i") if np.ndim(weights) else (weights, None)
    name = _name("summarise")
    each = da.blockwise(
        partial(_on_block, work), "i", array, "ij", *weighing, meta=_OBJECTS, name=name, align_arrays=False
    )
    return _computed(each, combine)


def fold_frame(frame: Any, weights: Any, work: Callable[[Any, Any], Any], combine: Combine) -> Any:
    import dask.dataframe as dd

    if isinstance(weights, dd.Series):
        frame, weights = frame.assign(**{_WEIGHTS: weights}), _WEIGHTS
    elif np.ndim(weights):
        raise DataError("For a Dask dataframe, `sample_weight` must be a Dask series or the name of a column.")
    each = frame.map_partitions(_Opaque(partial(_on_partition, work, weights)), meta=_OBJECTS, enforce_metadata=False)
    return _computed(each, combine)


class CollectionRunner(Runner):
    """Runs Krylov's passes through `fold`, one of the two above. An item is a block with its weights.

    It keeps nothing between passes: that is for the user to decide, with `persist`.
    """

    def __init__(self, local: Runner, fold: Callable[[Callable[[Any, Any], Any], Combine], Any]) -> None:
        super().__init__(local.storage, local.workers, local.memory, None)
        self.folding = fold

    def budget(self, demand: Demand) -> Budget:
        return replace(super().budget(demand), spare=0)

    def everywhere(self, function: Callable[[], object]) -> None:
        function()
        if client := clients.active_client():
            client.run(function)

    def _run(self, task: Pass[Any, Any], combine: Combine | None) -> list[Any]:
        assert combine
        how = Reading(self.storage, self.budget(task.demand).block_rows)
        return [self.folding(partial(_on_part, task.work, how), combine)]


def _on_part(work: Callable[[Part, Reading, Advance], Any], how: Reading, block: Any, weights: Any) -> Any:
    return work(Part(uuid.uuid4().int, (block, weights), 0), how, lambda rows: None)


def map_array(array: Any, work: Callable[[Any], Any], width: int, dtype: Any) -> Any:
    chunks, meta = (array.chunks[0], (width,)), np.empty((0, width), dtype)
    return array.map_blocks(work, chunks=chunks, meta=meta, dtype=dtype, name=_name("pca"))


def map_frame(frame: Any, work: Callable[[Any], Any], meta: Any) -> Any:
    return frame.map_partitions(_Opaque(work), meta=meta, enforce_metadata=False)


def frame_of_array(array: Any, names: Sequence[str]) -> Any:
    import dask.dataframe as dd

    return dd.from_dask_array(array, columns=list(names))


def frame_of_items(work: Callable[[Any], Any], items: Sequence[Any], meta: Any, divisions: Sequence[int] | None) -> Any:
    import dask.dataframe as dd

    return dd.from_map(operator.call, [_Opaque(partial(work, item)) for item in items], meta=meta, divisions=divisions)


def template(frame: Any) -> Any:
    """An empty pandas frame with a Dask frame's columns and index."""
    return frame._meta


def partitions(frame: Any) -> Iterator[Any]:
    return (frame.partitions[index].compute() for index in range(frame.npartitions))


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


def _computed(results: Any, combine: Combine) -> Any:
    """On the user's own scheduler, which is the active client if there is one."""
    with BLAS.limited(max(1, machine.cores() // results.npartitions)):
        return graphs.reduced(results, combine).to_delayed().item().compute()


def _on_block(work: Callable[[Any, Any], Any], blocks: list[Any], weights: Any) -> Any:
    return work(blocks[0], weights)


def _on_partition(work: Callable[[Any, Any], Any], weights: Any, partition: Any) -> Any:
    if weights == _WEIGHTS:
        return work(partition.drop(columns=weights), partition[weights].to_numpy(np.float64, na_value=np.nan))
    return work(partition, weights)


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
