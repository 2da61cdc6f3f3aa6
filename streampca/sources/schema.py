"""A part's columns by dotted name, whatever its format."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import pyarrow as pa

from streampca.sources.types import Kind, element_type, is_plain_number, is_single, kind_of


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]  # more than one name for a field of a struct
    type: pa.DataType
    kind: Kind


class Declared(NamedTuple):
    """What a writer says of its columns, beside their types."""

    labels: tuple[str, ...] = ()  # whatever their type: an index, categories, a geometry
    counter: str | None = None  # a named pandas RangeIndex, which only the metadata holds
    derived: tuple[str, ...] = ()  # structs that only repeat other columns, as a geometry's bounding box does


NOTHING_DECLARED = Declared()


@dataclass(frozen=True, eq=False)
class Schema:
    """Parts with equal schemas share one of these, so that what is worked out about it is worked out once."""

    arrow: pa.Schema
    declared: Declared = NOTHING_DECLARED

    @cached_property
    def _flat(self) -> list[tuple[str, Column]]:
        counter, labels = self.declared.counter, self.declared.labels
        flat = [(".".join(column.path), column) for field in self.arrow for column in _flatten(field, (), labels)]
        return flat + ([(counter, Column((), pa.int64(), Kind.NUMBER))] if counter else [])

    def with_only(self, names: Iterable[str]) -> Self:
        """Whatever their case, as tables match them."""
        wanted = {name.casefold() for name in names}
        return replace(self, arrow=pa.schema(field for field in self.arrow if field.name.casefold() in wanted))

    @cached_property
    def columns(self) -> dict[str, Column]:
        return dict(self._flat)

    @cached_property
    def repeated(self) -> set[str]:
        return {name for name, column in self._flat if self.columns[name] is not column}

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every part, and a schema is small
    def are_numbers(self, names: tuple[str, ...]) -> bool:
        """Whether all of these that it has are top-level integers, floats or booleans."""
        found = filter(None, map(self.columns.get, names))
        return all(len(column.path) == 1 and is_plain_number(column.type) for column in found)

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every part, and a schema is small
    def are_single(self, names: tuple[str, ...]) -> bool:
        return all(is_single(column.type) for column in filter(None, map(self.columns.get, names)))

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every block, and a schema is small
    def may_round(self, names: tuple[str, ...]) -> bool:
        found = (element_type(column.type) for column in filter(None, map(self.columns.get, names)))
        return any(type in (pa.int64(), pa.uint64()) or pa.types.is_decimal(type) for type in found)

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every block, and a schema is small
    def are_uniform(self, names: tuple[str, ...]) -> bool:
        """Whether these are all top-level columns that `to_matrix` converts as they are, losing nothing."""
        found = [self.columns.get(name) for name in names]
        distinct = {column.type if column and len(column.path) == 1 else pa.null() for column in found}
        are_plain = all(pa.types.is_integer(type) or type in (pa.float64(), pa.float32()) for type in distinct)
        return are_plain and (len(distinct) == 1 or pa.float64() in distinct)


def declared_in(
    schema: pa.Schema, rows: int = 0, categories: Iterable[str] = ()
) -> tuple[Declared, tuple[int, int] | None]:
    """Also returns the start and step of its counter. `categories` are any that the types do not show."""
    metadata = schema.metadata or {}
    index, counter, steps = (
        _pandas_index(metadata[b"pandas"], schema.names, rows) if b"pandas" in metadata else ((), None, None)
    )
    geometries, boxes = _geometries(metadata[b"geo"]) if b"geo" in metadata else ((), ())
    return Declared((*index, *categories, *geometries), counter, boxes), steps


def categories_in(schema: pa.Schema) -> tuple[str, ...]:
    return tuple(field.name for field in schema if pa.types.is_dictionary(field.type))


def _pandas_index(
    metadata: bytes, names: list[str], rows: int
) -> tuple[tuple[str, ...], str | None, tuple[int, int] | None]:
    """The index's columns; and the name, start and step of a named RangeIndex, if there is one."""
    try:
        levels = json.loads(metadata)["index_columns"]
        for level in (level for level in levels if isinstance(level, dict) and isinstance(level["name"], str)):
            numbers = range(level["start"], level["stop"], level["step"])
            if len(numbers) == rows and level["name"] not in names:  # else pandas ignores it too
                return (), level["name"], (numbers.start, numbers.step)
        return tuple(level for level in levels if isinstance(level, str)), None, None
    except KeyError, ValueError, TypeError:
        return (), None, None


def _geometries(metadata: bytes) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """GeoParquet's geometry columns, and the structs that it declares as their bounding boxes."""
    try:
        columns = json.loads(metadata)["columns"]
        boxes = (box["xmin"][0] for each in columns.values() if (box := each.get("covering", {}).get("bbox")))
        return tuple(columns), tuple(boxes)
    except LookupError, ValueError, TypeError, AttributeError:
        return (), ()


def _flatten(field: pa.Field, above: tuple[str, ...], labels: tuple[str, ...] = ()) -> Iterator[Column]:
    """A struct that is a label stays whole."""
    kind = kind_of(field.type)
    is_whole = kind in (Kind.STRUCT, Kind.VECTOR) and field.name in labels
    yield (column := Column((*above, field.name), field.type, Kind.OTHER if is_whole else kind))
    if column.kind is Kind.STRUCT:
        for child in field.type:
            yield from _flatten(child, column.path)
