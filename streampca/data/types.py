"""What each Arrow type can be to PCA, and how its values become floats."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types as is_


class Kind(Enum):
    NUMBER = "numbers"
    TEXT = "text"
    TIME = "dates or times"
    VECTOR = "lists of numbers"
    STRUCT = "structs"  # its fields are columns of their own
    NULL = "only nulls"
    OTHER = "other values"


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]  # more than one name for a field of a struct
    type: pa.DataType
    kind: Kind


@dataclass(frozen=True)
class Selection:
    """The column chunks of a row group that hold some columns."""

    numbers: list[int]  # of top-level integers, floats and booleans
    row_bytes: int  # that those take, decoded
    others: list[int]

    @property
    def chunks(self) -> list[int]:
        return self.numbers + self.others


@dataclass(frozen=True, eq=False)
class Schema:
    """One file's columns by dotted name. Files with equal schemas share one of these."""

    arrow: pa.Schema
    index: tuple[str, ...] = ()  # the columns of a pandas index
    counter: str | None = None  # a named pandas RangeIndex, which only the metadata holds
    leaves: tuple[tuple[str, ...], ...] = ()  # the path of each column chunk in a row group

    @cached_property
    def _flat(self) -> list[tuple[str, Column]]:
        flat = [(".".join(column.path), column) for field in self.arrow for column in _flatten(field, ())]
        return flat + ([(self.counter, Column((), pa.int64(), Kind.NUMBER))] if self.counter else [])

    @cached_property
    def columns(self) -> dict[str, Column]:
        return dict(self._flat)

    @cached_property
    def repeated(self) -> set[str]:
        return {name for name, column in self._flat if self.columns[name] is not column}

    @cached_property
    def spark_vectors(self) -> list[str]:
        return [name for name, each in self.columns.items() if each.kind is Kind.VECTOR and is_spark_vector(each.type)]

    @cached_property
    def chunks(self) -> dict[str, list[int]]:
        """Which of a row group's column chunks hold each column."""
        found = defaultdict(list)
        for index, path in enumerate(self.leaves):
            for name in accumulate(path, "{}.{}".format):
                found[name].append(index)
        return dict(found)

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every file, and a schema is small
    def select(self, names: tuple[str, ...]) -> Selection:
        sizes = {}
        for name in names:
            column, chunks = self.columns.get(name), self.chunks.get(name, ())
            if column and len(column.path) == len(chunks) == 1 and _is_plain_number(column.type):
                sizes[chunks[0]] = -(-column.type.bit_width // 8)
        others = (index for name in names for index in self.chunks.get(name, ()) if index not in sizes)
        return Selection(list(sizes), sum(sizes.values()), list(dict.fromkeys(others)))

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every block, and a schema is small
    def are_uniform(self, names: tuple[str, ...]) -> bool:
        """Whether these are all top-level columns that `to_matrix` converts as they are, losing nothing."""
        found = [self.columns.get(name) for name in names]
        distinct = {column.type if column and len(column.path) == 1 else pa.null() for column in found}
        are_plain = all(is_.is_integer(type) or type in (pa.float64(), pa.float32()) for type in distinct)
        return are_plain and (len(distinct) == 1 or pa.float64() in distinct)


def _is_plain_number(type: pa.DataType) -> bool:
    return bool(is_.is_floating(type) or is_.is_integer(type) or is_.is_boolean(type))


def pandas_index(schema: pa.Schema, rows: int = 0) -> tuple[tuple[str, ...], str | None, tuple[int, int] | None]:
    """The index's columns; and the name, start and step of a named RangeIndex, if there is one."""
    try:
        levels = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        for level in (level for level in levels if isinstance(level, dict) and isinstance(level["name"], str)):
            numbers = range(level["start"], level["stop"], level["step"])
            if len(numbers) == rows and level["name"] not in schema.names:  # else pandas ignores it too
                return (), level["name"], (numbers.start, numbers.step)
        return tuple(level for level in levels if isinstance(level, str)), None, None
    except (KeyError, ValueError, TypeError):
        return (), None, None


def _flatten(field: pa.Field, above: tuple[str, ...]) -> Iterator[Column]:
    column = Column((*above, field.name), field.type, kind_of(field.type))
    yield column
    if column.kind is Kind.STRUCT:
        for child in field.type:
            yield from _flatten(child, column.path)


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
    if _is_plain_number(type) or is_.is_decimal(type):
        return Kind.NUMBER
    if is_.is_string(type) or is_.is_large_string(type) or is_.is_string_view(type):
        return Kind.TEXT
    if is_.is_fixed_size_binary(type) and type.byte_width == 16:  # a UUID
        return Kind.TEXT
    if is_.is_temporal(type):
        return Kind.TIME
    if is_.is_null(type) or (is_list(type) and is_.is_null(type.value_type)):
        return Kind.NULL
    if is_spark_vector(type) or (is_list(type) and kind_of(element_type(type)) is Kind.NUMBER):
        return Kind.VECTOR
    return Kind.STRUCT if is_struct else Kind.OTHER


def is_list(type: pa.DataType) -> bool:
    return isinstance(
        type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_spark_vector(type: pa.DataType) -> bool:
    return is_.is_struct(type) and [field.name for field in type] == ["type", "size", "indices", "values"]


def element_type(type: pa.DataType) -> pa.DataType:
    """The type of a vector's numbers, through any fixed inner dimensions; a scalar's own type."""
    type = plain(type)
    if is_spark_vector(type):
        type = type.field("values").type
    if is_list(type):
        type = type.value_type
    while is_.is_fixed_size_list(type):
        type = type.value_type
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
    return floats(array).to_numpy(zero_copy_only=False)


def to_matrix(batch: pa.RecordBatch) -> NDArray[Any]:
    """Scalar columns side by side, converted in one call that holds no Python lock."""
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))
