"""Conditions on columns. Values stay text until they meet a column, whose type says what they mean."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streampca import columnar
from streampca.errors import DataError, SettingsError
from streampca.sources import partitions, types
from streampca.sources.part import Bounds, Part, Rows

Mask = NDArray[np.bool_]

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

    @cached_property
    def texts(self) -> tuple[str, ...]:
        return tuple(text for text in self.values if text is not None)

    def holds_for_key(self, value: str | None) -> bool:
        if value is None:
            return None in self.values and self.operator not in _NEGATIONS
        if self.operator not in ORDERINGS:
            return (_place_of_key(self.texts, value) >= 0) != (self.operator in _NEGATIONS)
        if _is_plain_text(self.texts[0]) and not _is_plain_text(value):
            raise SettingsError(
                f"The value {self.texts[0]!r} cannot be compared with the partition {self.column}={value}. "
                "Write a number, or a date as 2026-01-31."
            )
        return ORDERINGS[self.operator](*partitions.comparable([value, *self.texts]))

    def holds(self, rows: Rows) -> Mask:
        if self.column in (keys := rows.part.keys):
            return np.full(len(rows), self.holds_for_key(keys[self.column]))
        if self.operator in ORDERINGS:
            return self._is_in_order(rows)
        places, missing = places_among(self.texts, self.column, rows)
        if self.operator in _NEGATIONS:
            return (places < 0) & ~missing
        return (places >= 0) | missing if None in self.values else places >= 0

    def _is_in_order(self, rows: Rows) -> Mask:
        array, text = _comparable(rows.column(self.column)), self.texts[0]
        if array.null_count == len(array):
            return np.zeros(len(rows), bool)
        if self._orders_text_by_number(array.type):
            is_alike = pc.match_substring_regex(array, rf"^\d{{{len(text)}}}$")  # as 20260131 is to 20260201
            if not (text.isdigit() and pc.all(is_alike).as_py()):
                raise DataError(
                    f"Column {self.column!r} of {rows.part.name} holds text, in which 10 comes before 9, so "
                    f"`filter` cannot compare it with {text}. Rewrite it with a numeric type, or list values with `in`."
                )
        (literal,) = _literals(self.column, self.texts, array.type)
        array = array if literal.type == array.type else types.floats(array)
        result = pc.call_function(_KERNELS[self.operator], [array, literal])
        return columnar.to_numpy(result, null=False)

    def _orders_text_by_number(self, type: pa.DataType) -> bool:
        is_text = pa.types.is_string(type) or pa.types.is_large_string(type)
        return is_text and self.operator in ORDERINGS and bool(partitions.NUMBER.fullmatch(self.texts[0]))

    def rules_out(self, part: Part, bounds: Bounds) -> bool:
        """Whether the least and greatest values of some rows prove that none of them passes."""
        column = part.schema.columns.get(self.column)
        if not column or self.column in part.keys:
            return False
        if self.operator in _NEGATIONS or None in self.values or pa.types.is_nested(types.plain(column.type)):
            return False
        type = _comparable(pa.nulls(0, column.type)).type
        try:
            if self._orders_text_by_number(type) or not (found := bounds(self.column)):
                return False
            low, high = (_as_literal(bound, type) for bound in found)
            values = _python_values(self.column, self.texts, type)
            if any(each != each for each in (low, high, *values)):
                return False
            if self.operator in ORDERINGS:
                return not ORDERINGS[self.operator](low if self.operator[0] == "<" else high, values[0])
            return not any(low <= value <= high for value in values)
        except ValueError, TypeError, OverflowError, pa.ArrowException:  # bounds that Python cannot hold
            return False


def any_rules_out(conditions: Sequence[Condition], part: Part, bounds: Bounds) -> bool:
    return any(condition.rules_out(part, bounds) for condition in conditions)


def _as_literal(bound: Any, type: pa.DataType) -> Any:
    """Numbers and text are already as Python holds a literal of their type."""
    is_plain = isinstance(bound, str) or (isinstance(bound, int | float) and types.is_plain_number(type))
    return bound if is_plain else _in_order(pa.scalar(bound, type).as_py())


def _in_order(value: Any) -> Any:
    """Python compares two times of one zone by their clocks, which go back an hour each autumn."""
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def all_hold(conditions: Sequence[Condition], rows: Rows) -> Mask:
    return np.logical_and.reduce([condition.holds(rows) for condition in conditions])


def places_among(texts: tuple[str, ...], column: str, rows: Rows) -> tuple[NDArray[Any], Mask]:
    """Which of the texts each row's value equals, or −1; and whether the value is missing."""
    if column in (keys := rows.part.keys):
        place = -1 if (value := keys[column]) is None else _place_of_key(texts, value)
        return np.full(len(rows), place), np.full(len(rows), value is None)
    array = _comparable(rows.column(column))
    missing = columnar.to_numpy(array.is_null(nan_is_null=True))
    if not texts or array.null_count == len(array):
        return np.full(len(rows), -1), missing
    listed = _value_set(column, texts, array.type)
    if pa.types.is_floating(array.type):  # a lookup goes by bits, and adding 0 turns −0 into 0
        array, listed = (pc.add(each, columnar.scalar(0).cast(array.type)) for each in (array, listed))
    return columnar.to_numpy(pc.index_in(array, listed, skip_nulls=True), null=-1), missing


def _is_plain_text(text: str) -> bool:
    return isinstance(partitions.comparable([text])[0], str)


def _place_of_key(texts: tuple[str, ...], value: str) -> int:
    places = _places_by_meaning(texts)
    return places.get(value, min((places[each] for each in partitions.meanings(value) if each in places), default=-1))


@lru_cache(maxsize=256)
def _places_by_meaning(texts: tuple[str, ...]) -> dict[object, int]:
    return {meaning: place for place, text in enumerate(texts) for meaning in partitions.meanings(text)}


def _comparable(array: pa.Array) -> pa.Array:
    """In a type that PyArrow's comparisons and lookups take."""
    array = types.decoded(array)
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if pa.types.is_decimal(array.type) and array.type.bit_width < 128:
        return array.cast(pa.decimal128(array.type.precision, array.type.scale))
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


@lru_cache(maxsize=256)
def _value_set(column: str, texts: tuple[str, ...], type: pa.DataType) -> pa.Array:
    """A number that the type cannot hold equals nothing, so it is a null here."""
    literals = _literals(column, texts, type)
    return pa.concat_arrays([pa.repeat(each, 1) if each.type == type else pa.nulls(1, type) for each in literals])


@lru_cache(maxsize=256)
def _python_values(column: str, texts: tuple[str, ...], type: pa.DataType) -> list[Any]:
    return [_in_order(each.as_py()) for each in _literals(column, texts, type)]


@lru_cache(maxsize=256)
def _literals(column: str, texts: tuple[str, ...], type: pa.DataType) -> list[pa.Scalar]:
    """Of the column's type; or float64 for a number that it cannot hold, such as 2.5 against integers."""
    literals = []
    for text in texts:
        try:
            literals.append(_literal(text, type))
        except ValueError, ArithmeticError, pa.ArrowException:
            hint = (
                " Write times as 2026-01-31 or 2026-01-31T08:00:00."
                if pa.types.is_date(type) or pa.types.is_timestamp(type)
                else ""
            )
            hint += " A time that its zone skips or repeats needs an offset, such as -04:00." * bool(
                getattr(type, "tz", "")
            )
            problem = f"The value {text!r} cannot be compared with column {column!r}, of type {type}."
            raise SettingsError(problem + hint) from None
    return literals


def _literal(text: str, type: pa.DataType) -> pa.Scalar:
    if pa.types.is_integer(type) or pa.types.is_decimal(type):
        if partitions.NUMBER.fullmatch(text):
            number = Decimal(text)
            with suppress(pa.ArrowInvalid):
                return columnar.scalar(str(int(number)) if number == int(number) else f"{number:f}").cast(type)
        return columnar.scalar(float(text))
    if pa.types.is_boolean(type):
        text = {"yes": "true", "no": "false"}.get(text.lower(), text)
    elif pa.types.is_date(type):
        return columnar.scalar(date.fromisoformat(text).isoformat()).cast(type)
    elif pa.types.is_time(type):
        return pa.scalar(time.fromisoformat(text), type)
    elif type == pa.binary(16):
        return pa.scalar(UUID(text).bytes, type)
    elif pa.types.is_timestamp(type) and type.tz:
        with suppress(pa.ArrowInvalid):  # a time with no zone is in the column's
            return pc.assume_timezone(columnar.scalar(text).cast(pa.timestamp(type.unit)), type.tz)
    return columnar.scalar(text).cast(type)
