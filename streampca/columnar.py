"""Arrow arrays to and from NumPy and text, by way of their buffers.

`pyarrow.array`, `pyarrow.scalar` and `Array.to_numpy` import pandas, which takes as long as a whole small run.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Of numbers or booleans, with a null wherever `valid` is false. Contiguous numbers are not copied."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def from_bytes(values: Sequence[bytes | None], type: pa.DataType | None = None) -> pa.Array:
    """Of at most 2 GiB in all."""
    offsets = np.array([0, *accumulate(len(value or b"") for value in values)], np.int32)
    validity = _bits(np.array([value is not None for value in values])) if None in values else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(filter(None, values)))]
    return pa.Array.from_buffers(type or pa.binary(), len(values), buffers)


def from_texts(values: Sequence[str | None]) -> pa.Array:
    return from_bytes([None if value is None else value.encode() for value in values], pa.string())


def scalar(value: str | float | None) -> pa.Scalar:
    return (from_texts([value]) if isinstance(value, str | None) else from_numpy(np.array([value])))[0]


def table(columns: Mapping[str, Any]) -> pa.Table:
    """Each column is a list of texts, a NumPy array or an Arrow array."""

    def converted(values: Any) -> Any:
        if isinstance(values, np.ndarray):
            return from_numpy(values)
        return from_texts(values) if isinstance(values, list | tuple) else values

    return pa.table({name: converted(values) for name, values in columns.items()})


def empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def to_numpy(array: pa.Array | pa.ChunkedArray, null: float = np.nan) -> NDArray[Any]:
    """Of numbers or booleans, with `null` in the place of each null. The result may be a read-only view."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays([pa.nulls(0, array.type), *array.chunks])
    if array.null_count:
        array = array.fill_null(scalar(null).cast(array.type))
    if pa.types.is_boolean(array.type):
        return np.from_dlpack(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def _bits(values: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))
