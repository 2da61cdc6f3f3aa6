"""Vector columns as matrices: lists, tensors, and Spark's dense and sparse vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc
lazy from scipy.sparse import csr_array

from streampca import columnar
from streampca.features.recipe import Recipe
from streampca.sources import types
from streampca.sources.part import Part

SPARSE = 0  # Spark's tag for a sparse vector
LEAST_SPARSE_WIDTH = 500
MOST_DENSITY = 0.1


def lengths(array: pa.Array) -> NDArray[np.int64]:
    """How many numbers each row holds: 0 for a null or empty one."""
    array = types.decoded(array)
    if types.is_spark_vector(array.type):
        tag, size, _, values = array.flatten()
        return np.where(_integers(tag) == SPARSE, _integers(size), lengths(values))
    array = _unwrapped(array)
    sizes = _integers(pc.list_value_length(array))
    if not types.is_list(inner := types.unwrapped(array.type.value_type)):
        return sizes
    if pa.types.is_fixed_size_list(inner) and not types.is_list(types.unwrapped(inner.value_type)):
        return sizes * inner.list_size  # a null one stands for as many missing values
    ends = np.concatenate([[0], np.cumsum(lengths(array.flatten()))])
    return np.diff(ends[np.concatenate([[0], np.cumsum(sizes)])])


def numbers(array: pa.Array) -> NDArray[Any]:
    """All that it stores, in one dimension."""
    array = _unwrapped(types.decoded(array))
    if types.is_spark_vector(array.type):
        return numbers(array.flatten()[-1])
    return numbers(array.flatten()) if types.is_list(array.type) else types.to_numpy(array)


def _unwrapped(array: pa.Array) -> pa.Array:
    while types.unwrapped(array.type) != array.type:
        (array,) = array.flatten()
    return array


def density(parts: Sequence[Part], recipe: Recipe) -> float:
    """The share of values that prepared blocks will hold: 1 unless they will be sparse."""
    if not _may_be_sparse(recipe) or any(part.width for part in parts):
        return max((part.density for part in parts), default=1.0)
    stored = cells = 0
    for part in parts:
        values, null_rows = part.sparse_values(recipe.sources[0].column) or (part.rows * recipe.width, 0)
        stored += values + null_rows * recipe.width * (recipe.missing == "mean")
        cells += part.rows * recipe.width
    return stored / cells if 0 < stored <= MOST_DENSITY * cells else 1.0


def stays_sparse(array: pa.Array, recipe: Recipe) -> bool:
    array = types.decoded(array)
    if not _may_be_sparse(recipe) or not types.is_spark_vector(array.type):
        return False
    return bool(lengths(array.field("values")).sum() <= MOST_DENSITY * len(array) * recipe.width)


def _may_be_sparse(recipe: Recipe) -> bool:
    source = recipe.sources[0]
    return len(recipe.sources) == 1 and (source.length or 0) >= LEAST_SPARSE_WIDTH and source.step != "log"


def to_matrix(array: pa.Array, sizes: NDArray[np.int64], length: int) -> NDArray[Any]:
    """Rows × length, given that each of `sizes` is `length` or 0. A row of size 0 is all NaN."""
    array = types.decoded(array)
    if types.is_spark_vector(array.type):
        tag, _, _, values = array.flatten()
        if ((_integers(tag) == SPARSE) & (sizes > 0)).any():
            return to_sparse(array, sizes, length, length).toarray()
        array = values
    array, rows = _unwrapped(_unwrapped(array).flatten()), np.count_nonzero(sizes)
    if pa.types.is_fixed_size_list(array.type) and array.null_count and rows:  # each stands for its missing values
        present = to_matrix(array, lengths(array), int(length * rows // len(array)))
    else:
        present = numbers(array)
    present = present.reshape(rows, length)
    if rows == len(sizes):
        return present
    matrix = np.full((len(sizes), length), np.nan, present.dtype)
    matrix[sizes > 0] = present
    return matrix


def to_sparse(array: pa.Array, sizes: NDArray[np.int64], length: int, gaps: int) -> csr_array:
    """Spark vectors in canonical form. A row of size 0 starts with `gaps` NaNs."""
    tag, _, indices, values = types.decoded(array).flatten()
    stored, numbers, places = lengths(values), types.to_numpy(values.flatten()), _integers(indices.flatten(), -1)
    is_sparse = _integers(tag) == SPARSE
    if (lengths(indices) != stored * is_sparse).any() or stored[sizes == 0].any():
        raise ValueError("a sparse vector whose indices do not fit its values")
    if len(places) and not 0 <= places.min() <= places.max() < length:
        raise ValueError("a sparse vector whose indices do not fit its size")
    counts = np.where(sizes > 0, stored, gaps)
    starts = np.concatenate([[0], np.cumsum(counts)])
    data, columns = numbers, places
    if starts[-1] > len(places):  # some rows are dense or null
        data, columns = np.full(starts[-1], np.nan), np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
        data[np.repeat(sizes > 0, counts)] = numbers
        columns[np.repeat(is_sparse & (sizes > 0), counts)] = places
    index = np.int32 if starts[-1] < 2**31 else np.int64
    matrix = csr_array((data, columns.astype(index), starts.astype(index)), (len(sizes), length))
    if not matrix.has_canonical_format and not (matrix := matrix.sorted_indices()).has_canonical_format:
        raise ValueError("a sparse vector that repeats an index")
    return matrix


def _integers(array: pa.Array, null: int = 0) -> NDArray[np.int64]:
    return columnar.to_numpy(array, null).astype(np.int64)
