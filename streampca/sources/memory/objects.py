"""Tells which kind of part a Python object is, without importing the library that it may come from."""

from typing import Any

import numpy as np
import pyarrow as pa
lazy from sklearn.utils import check_array

from streampca.errors import DataError, some
from streampca.sources.memory.arrays import WHOLE, DenseArray, SparseArray
from streampca.sources.memory.streams import BatchStream
from streampca.sources.memory.tables import ArrowTable, PandasFrame
from streampca.sources.part import Part

_COLUMNS = {("pandas", "Series"), ("polars", "Series"), ("pandas", "DataFrame"), ("pyarrow", "ChunkedArray")}


def classes_of(data: object) -> set[tuple[str, str]]:
    """The library and the name of each class that it is an instance of."""
    return {(each.__module__.partition(".")[0], each.__name__) for each in type(data).__mro__}


def unwrapped(data: Any) -> Any:
    """The matrix within an xarray or an AnnData object, which may be lazy. Any other object stays as it is."""
    classes = classes_of(data)
    if ("xarray", "Dataset") in classes or ("xarray", "DataTree") in classes:
        raise DataError("X holds several xarray variables. Give one of them, or X.to_stacked_array(...).")
    if ("xarray", "DataArray") in classes or ("xarray", "Variable") in classes:
        if data.ndim != 2:
            raise DataError(
                f"X has the dimensions {some(data.dims)}, and needs two: rows, then features. Use X.stack(...)."
            )
        return data.data
    if ("anndata", "AnnData") in classes:
        if data.X is None or data.isbacked:
            raise DataError("This AnnData has no matrix in memory. Give a layer, or X.to_memory().")
        return data.X
    return data


def part_of(data: Any, weights: Any = None, name: str = WHOLE) -> Part:
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "fiub" and data.shape[1]:
        return DenseArray(data, name, weights)
    classes = classes_of(data)
    if ("pandas", "DataFrame") in classes and data.shape[1]:
        return PandasFrame(data, name, weights)
    if isinstance(data, pa.Table | pa.RecordBatch) or ("polars", "DataFrame") in classes:
        return ArrowTable(data if isinstance(data, pa.Table) else pa.table(data), name, weights)
    if ("polars", "LazyFrame") in classes:
        data = data.collect_batches()
    if hasattr(data, "__arrow_c_stream__") and classes.isdisjoint(_COLUMNS):
        is_reader = isinstance(data, pa.RecordBatchReader)
        return BatchStream(data if is_reader else pa.RecordBatchReader.from_stream(data), weights)
    if ("dask", "Series") in classes or not any(hasattr(data, each) for each in ("__len__", "__array__", "shape")):
        raise DataError(
            f"X is a {type(data).__name__}, and must be a path, an array, a table or an Arrow batch reader. "
            "Give the batches of any other iterator to `partial_fit`, one at a time."
        )
    matrix = check_array(data, "csr", ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    return (DenseArray if isinstance(matrix, np.ndarray) else SparseArray)(matrix, name, weights)
