"""Labels reach the scores unchanged, in one type across files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca import columnar
from streampca.errors import DataError
from streampca.features.catalog import SharedColumn
from streampca.sources import types
from streampca.sources.part import Rows


def label_type(entry: SharedColumn) -> pa.DataType:
    """A partition key is text, wherever it comes from a folder's name."""
    return common_type([*entry.types, pa.string()] if entry.is_key else entry.types)


def common_type(candidates: Sequence[pa.DataType]) -> pa.DataType:
    """A type that holds a label's values from every file, unchanged. Text is the last resort."""
    distinct = list(dict.fromkeys(_without_views(type) for type in candidates if not pa.types.is_null(type)))
    if len(distinct) < 2:
        type = distinct[0] if distinct else pa.null()
        # A narrow index overflows when blocks with different dictionaries are joined.
        return pa.dictionary(pa.int32(), type.value_type, type.ordered) if pa.types.is_dictionary(type) else type
    plain = [types.plain(type) for type in distinct]
    if all(pa.types.is_timestamp(type) and type.tz for type in plain) and len({type.tz for type in plain}) > 1:
        plain = [pa.timestamp(type.unit, "UTC") for type in plain]
    try:
        schemas = [pa.schema([("label", type)]) for type in plain]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.large_string()


def _without_views(type: pa.DataType) -> pa.DataType:
    """Parquet stores a view as it does any other text, and PyArrow cannot filter one."""
    if pa.types.is_dictionary(type):
        return pa.dictionary(type.index_type, _without_views(type.value_type), type.ordered)
    if pa.types.is_struct(type):
        return pa.struct([field.with_type(_without_views(field.type)) for field in type])
    if pa.types.is_list(type) or pa.types.is_large_list(type):
        list_of = pa.list_ if pa.types.is_list(type) else pa.large_list
        return list_of(type.value_field.with_type(_without_views(type.value_type)))
    if isinstance(type, pa.JsonType):
        return pa.json_(_without_views(type.storage_type))
    if pa.types.is_string_view(type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(type) else type


def as_type(array: pa.Array, type: pa.DataType) -> pa.Array:
    if array.type == type:
        return array
    if array.null_count == len(array):  # writers give an empty column any type
        return pa.nulls(len(array), type)
    return (array.storage if isinstance(array.type, pa.JsonType) else array).cast(type)


def labels_of(rows: Rows, schema: pa.Schema, kept: NDArray[np.bool_] | None) -> list[pa.Array]:
    rows.part.refuse_repeated(schema.names)
    columns = []
    for field in schema:
        array = rows.column(field.name)
        try:
            array = as_type(array, field.type)
        except pa.ArrowException as error:
            raise DataError(
                f"Column {field.name!r} of {rows.part.name} is of type {array.type}, which does not "
                f"fit the {field.type} of other files. Rewrite it, or leave it out with `keep` or `exclude`."
            ) from error
        columns.append(array if kept is None else array.filter(columnar.from_numpy(kept)))
    return columns
