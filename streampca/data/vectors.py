"""Vector columns as matrices: lists, tensors, and Spark's dense and sparse vectors."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.data import types

SPARSE = 0  # Spark's tag for a sparse vector


def lengths(array: pa.Array) -> NDArray[np.int64]:
    """How many numbers each row holds: 0 for a null or empty one."""
    import pyarrow.compute as pc

    array = types.decoded(array)
    if types.is_spark_vector(array.type):
        tag, size, _, values = array.flatten()
        return np.where(_integers(tag) == SPARSE, _integers(size), lengths(values))
    each, inner = 1, array.type.value_type
    while pa.types.is_fixed_size_list(inner):
        each, inner = each * inner.list_size, inner.value_type
    return _integers(pc.list_value_length(array)) * each


def to_matrix(array: pa.Array, sizes: NDArray[np.int64], length: int) -> NDArray[Any]:
    """Rows × length, given that each of `sizes` is `length` or 0. A row of size 0 is all NaN."""
    array = types.decoded(array)
    if types.is_spark_vector(array.type):
        return _from_spark(array, sizes, length)
    array = array.flatten()
    if types.is_list(array.type):  # a fixed inner dimension, any of whose rows may be null
        inner = lengths(array)
        width = length * np.count_nonzero(sizes) // len(array) if len(array) else 1
        present = to_matrix(array, inner, int(width))
    else:
        present = types.to_numpy(array)
    present = present.reshape(np.count_nonzero(sizes), length)
    if len(present) == len(sizes):
        return present
    matrix = np.full((len(sizes), length), np.nan, present.dtype)
    matrix[sizes > 0] = present
    return matrix


def _from_spark(array: pa.Array, sizes: NDArray[np.int64], length: int) -> NDArray[Any]:
    tag, _, indices, values = array.flatten()
    stored, numbers = lengths(values), types.to_numpy(values.flatten())
    is_sparse = _integers(tag) == SPARSE
    in_sparse_row = np.repeat(is_sparse, stored)
    matrix = np.zeros((len(array), length))
    matrix[sizes == 0] = np.nan
    matrix[~is_sparse & (sizes > 0)] = numbers[~in_sparse_row].reshape(-1, length)
    rows = np.repeat(np.flatnonzero(is_sparse), stored[is_sparse])
    places = _integers(indices.flatten())
    if len(places) != len(rows) or ((places < 0) | (places >= length)).any():
        raise ValueError("a sparse vector whose indices do not fit its size and values")
    matrix[rows, places] = numbers[in_sparse_row]
    return matrix


def _integers(array: pa.Array) -> NDArray[np.int64]:
    return (array.fill_null(0) if array.null_count else array).to_numpy().astype(np.int64)
