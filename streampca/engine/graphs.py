"""The Dask graph of a pass: a task for each item, and for a fold, a tree that combines their results."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from streampca.engine.budget import FAN_IN, Combine

Graph = tuple[dict[Any, Any], list[Any]]  # the tasks, and the keys of the results


def build(work: Callable[[Any], Any], items: Sequence[Any], stage: str, combine: Combine | None) -> Graph:
    """An item's key is (name, index).

    `work` is one node, so that what it holds, such as a model, goes to each worker once. Names are random: a
    hash of the arguments would be slow to make, and would be a hash of the credentials.
    """
    name = f"{stage}-{uuid.uuid4().hex}"
    shared, keys = f"job-{name}", [(name, index) for index in range(len(items))]
    tasks: dict[Any, Any] = {shared: DataNode(shared, work)}
    tasks |= {key: Task(key, _call, TaskRef(shared), _Item(item)) for key, item in zip(keys, items, strict=True)}
    if not combine:
        return tasks, list(keys)
    total = reduced(da.Array(tasks, name, chunks=((1,) * len(keys),), meta=np.empty(0, object)), combine)
    return dict(total.__dask_graph__()), total.__dask_keys__()


def reduced(results: da.Array, combine: Combine) -> da.Array:
    """Combines an array that has one result, such as a summary, in each block."""
    step, meta = partial(_combine, combine), np.empty((), object)
    return da.reduction(
        results, step, step, dtype=object, concatenate=False, split_every=FAN_IN, meta=meta, name="merge"
    )


class _Item:
    """Keeps Dask from looking into an item, or printing it."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(work: Callable[[Any], Any], item: _Item) -> Any:
    return work(item.value)


def _combine(
    combine: Combine, parts: Any, axis: Any = None, keepdims: bool = False, computing_meta: bool = False
) -> Any:
    return combine(parts) if isinstance(parts, list) and not computing_meta else parts
