"""Conditions on columns. Values stay text until they meet a column, whose type says what they mean."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from streampca.data import partitions, types
from streampca.data.footers import Footer
from streampca.data.reader import Rows
from streampca.errors import SettingsError

ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_NEGATIONS = ("!=", "not in")


@dataclass(frozen=True)
class Condition:
    """A missing value passes only a comparison with null."""

    column: str
    operator: str  # an ordering, ==, !=, in or not in
    values: tuple[str | None, ...]

    def holds_for_key(self, value: str | None) -> bool:
        texts = [text for text in self.values if text is not None]
        if value is None:
            return None in self.values and self.operator not in _NEGATIONS
        if self.operator in ORDERINGS:
            return ORDERINGS[self.operator](*partitions.comparable([value, *texts]))
        listed = any(operator.eq(*partitions.comparable([value, text])) for text in texts)
        return listed != (self.operator in _NEGATIONS)

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        import pyarrow.compute as pc

        if self.column in (keys := rows.footer.file.keys):
            return np.full(len(rows), self.holds_for_key(keys[self.column]))
        array = _comparable(rows.column(self.column))
        missing = is_missing(array)
        matches = np.zeros(len(rows), bool)
        for text in self.values:
            if text is not None and not pa.types.is_null(array.type):
                literal = _literal(self.column, text, array.type)
                result = pc.call_function(_KERNELS.get(self.operator, "equal"), [array, literal])
                matches |= result.fill_null(False).to_numpy(zero_copy_only=False)
        if self.operator in _NEGATIONS:
            return ~matches & ~missing
        return matches | missing if None in self.values else matches

    def rules_out(self, footer: Footer, group: pq.RowGroupMetaData) -> bool:
        """Whether the row group's statistics prove that no row passes."""
        column = footer.schema.columns.get(self.column)
        if not column or self.column in footer.file.keys or self.operator in _NEGATIONS or None in self.values:
            return False
        chunks = (group.column(index) for index in range(group.num_columns))
        statistics = next((chunk.statistics for chunk in chunks if chunk.path_in_schema == self.column), None)
        if statistics is None or not statistics.has_min_max:
            return False
        try:
            type = _comparable(pa.nulls(0, types.plain(column.type))).type
            bounds = [statistics.min, statistics.max]
            low, high = (pa.scalar(bound, type).as_py() for bound in bounds)
            values = [_literal(self.column, text, type).as_py() for text in self.values if text is not None]
            if low != low or high != high:
                return False
            if self.operator in ORDERINGS:
                return not ORDERINGS[self.operator](low if self.operator[0] == "<" else high, values[0])
            return not any(low <= value <= high for value in values)
        except (ValueError, TypeError, OverflowError, pa.ArrowException):  # bounds that Python cannot hold
            return False


def all_hold(conditions: Sequence[Condition], rows: Rows) -> NDArray[np.bool_]:
    return np.logical_and.reduce([condition.holds(rows) for condition in conditions])


def is_missing(array: pa.Array) -> NDArray[np.bool_]:
    return _comparable(array).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def _comparable(array: pa.Array) -> pa.Array:
    array = types.decoded(array)
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return types.floats(array) if pa.types.is_float16(array.type) else array


@lru_cache(maxsize=1024)
def _literal(column: str, text: str, type: pa.DataType) -> pa.Scalar:
    import pyarrow.compute as pc

    value = pa.scalar(text)
    readings: list[Callable[[], pa.Scalar]] = [lambda: value.cast(type)]
    if pa.types.is_timestamp(type) and type.tz:  # a time with no zone is in the column's
        readings.append(lambda: pc.assume_timezone(value.cast(pa.timestamp(type.unit)), type.tz))
    elif types.kind_of(type) is types.Kind.NUMBER and not pa.types.is_boolean(type):  # 2.5 against integers
        readings += [lambda: value.cast(pa.int64()), lambda: value.cast(pa.float64())]
    for reading in readings:
        try:
            return reading()
        except pa.ArrowException:
            continue
    hint = " Write times as 2026-01-31 or 2026-01-31T08:00:00." if pa.types.is_temporal(type) else ""
    raise SettingsError(f"The value {text!r} cannot be compared with column {column!r}, of type {type}.{hint}")
