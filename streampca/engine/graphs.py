"""The two Dask graphs: a fold of summaries, and a map."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from streampca.core.summary import Summary, merge
from streampca.engine.budget import FAN_IN

Graph = tuple[Any, list[Any]]  # the tasks, and the keys of the results


def mapped(work: Callable[[Any], Any], items: Sequence[Any], name: str) -> Graph:
    """`work` is one node, so that what it holds, such as a model, goes to each worker once."""
    name = f"{name}-{uuid.uuid4().hex}"
    shared, keys = f"job-{name}", [(name, index) for index in range(len(items))]
    tasks: dict[Any, Any] = {
        key: Task(key, _call, TaskRef(shared), item) for key, item in zip(keys, items, strict=True)
    }
    return tasks | {shared: DataNode(shared, work)}, keys


def folded(work: Callable[[Any], Summary], items: Sequence[Any]) -> Graph:
    tasks, keys = mapped(work, items, "summarise")
    total = reduced(da.Array(tasks, keys[0][0], chunks=((1,) * len(keys),), meta=np.empty(0, object)))
    return dict(total.__dask_graph__()), total.__dask_keys__()


def reduced(summaries: da.Array) -> da.Array:
    """Merges an array that has one summary in each block."""
    meta = np.empty((), object)
    return da.reduction(
        summaries,
        _merge,
        _merge,
        dtype=object,
        concatenate=False,
        split_every=FAN_IN,
        meta=meta,
        name="merge",
    )


def _call(work: Callable[[Any], Any], item: Any) -> Any:
    return work(item)


def _merge(parts: Any, axis: Any = None, keepdims: bool = False, computing_meta: bool = False) -> Any:
    return merge(parts) if isinstance(parts, list) and not computing_meta else parts
