"""What each Arrow type can be to PCA, and how its values become floats."""

from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types as is_

from streampca import columnar

LONG_ROWS = 1000  # of a block, for work on each column to be worth its overhead


class Kind(Enum):
    NUMBER = "numbers"
    TEXT = "text"
    TIME = "dates or times"
    VECTOR = "lists of numbers"
    STRUCT = "structs"  # its fields are columns of their own
    NULL = "only nulls"
    OTHER = "other values"


def is_plain_number(type: pa.DataType) -> bool:
    return bool(is_.is_floating(type) or is_.is_integer(type) or is_.is_boolean(type))


def plain(type: pa.DataType) -> pa.DataType:
    """The type without its dictionary encoding or extension."""
    if isinstance(type, pa.BaseExtensionType):
        return plain(type.storage_type)
    return type.value_type if is_.is_dictionary(type) else type


def decoded(array: pa.Array) -> pa.Array:
    if isinstance(array.type, pa.Bool8Type):
        return array.storage.cast(pa.bool_())
    if isinstance(array.type, pa.BaseExtensionType):
        return decoded(array.storage)
    return array.dictionary_decode() if is_.is_dictionary(array.type) else array


def kind_of(type: pa.DataType) -> Kind:
    if getattr(type, "extension_name", "").startswith("pandas."):  # periods and intervals
        return Kind.TIME
    is_struct, type = is_.is_struct(type), plain(type)  # an extension's fields mean nothing by themselves
    if is_plain_number(type) or is_.is_decimal(type):
        return Kind.NUMBER
    if is_.is_string(type) or is_.is_large_string(type) or is_.is_string_view(type):
        return Kind.TEXT
    if is_.is_fixed_size_binary(type) and type.byte_width == 16:  # a UUID
        return Kind.TEXT
    if is_.is_temporal(type):
        return Kind.TIME
    if is_.is_null(type) or (is_list(type) and is_.is_null(type.value_type)):
        return Kind.NULL
    if is_spark_vector(type) or (is_list(unwrapped(type)) and kind_of(element_type(type)) is Kind.NUMBER):
        return Kind.VECTOR
    return Kind.STRUCT if is_struct else Kind.OTHER


def is_list(type: pa.DataType) -> bool:
    return isinstance(
        type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def unwrapped(type: pa.DataType) -> pa.DataType:
    """Without the records of one field, `list` or `element`, in which BigQuery and others spell out Parquet's lists."""
    while is_.is_struct(type) and type.num_fields == 1 and type.field(0).name in ("list", "element", "item", "array"):
        type = type.field(0).type
    return type


def is_binary(type: pa.DataType) -> bool:
    return bool(is_.is_binary(type) or is_.is_large_binary(type) or is_.is_binary_view(type))


def is_spark_vector(type: pa.DataType) -> bool:
    return is_.is_struct(type) and [field.name for field in type] == ["type", "size", "indices", "values"]


def element_type(type: pa.DataType) -> pa.DataType:
    """The type of a vector's numbers, through any inner dimensions; a scalar's own type."""
    type = plain(type)
    if is_spark_vector(type):
        type = type.field("values").type
    while is_list(unwrapped(type)):
        type = unwrapped(unwrapped(type).value_type)
    return plain(type)


def is_whole(type: pa.DataType) -> bool:
    type = plain(type)
    return bool(is_.is_integer(type) or (is_.is_decimal(type) and type.scale == 0))


def is_single(type: pa.DataType) -> bool:
    return element_type(type) in (pa.float32(), pa.float16(), pa.null())


def floats(array: pa.Array) -> pa.Array:
    """As float32 or float64, whichever holds the values."""
    array = decoded(array)
    if array.type in (pa.float64(), pa.float32()):
        return array
    if array.null_count == len(array):  # writers give an empty column any type
        return pa.nulls(len(array), pa.float32())
    return array.cast(pa.float32() if is_.is_float16(array.type) else pa.float64(), safe=False)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """A null becomes NaN. The result may be a read-only view."""
    return columnar.to_numpy(floats(array))


def to_matrix(batch: pa.RecordBatch, expects_nulls: bool = False) -> NDArray[Any]:
    """Scalar columns side by side, converted in one call that holds no Python lock."""
    may_join = expects_nulls and len(batch) >= LONG_ROWS and set(batch.schema.types) in ({pa.float64()}, {pa.float32()})
    if may_join and any(column.null_count for column in batch.columns):  # `to_tensor` would take each value by itself
        return columnar.to_numpy(pa.concat_arrays(batch.columns)).reshape(-1, len(batch)).T
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))


def without_dictionary_views(table: Any) -> Any:
    """Of a table or a batch. Polars gives categories as views, which PyArrow cannot decode."""
    for place, type in enumerate(table.schema.types):
        if is_.is_dictionary(type) and is_.is_string_view(type.value_type):  # only the dictionary is copied
            type = pa.dictionary(type.index_type, pa.large_string(), type.ordered)
            table = table.set_column(place, table.field(place).with_type(type), table.column(place).cast(type))
    return table
