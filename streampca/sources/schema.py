"""A part's columns by dotted name, whatever its format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import pyarrow as pa

from streampca.sources.types import Kind, is_plain_number, is_single, kind_of


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]  # more than one name for a field of a struct
    type: pa.DataType
    kind: Kind


@dataclass(frozen=True, eq=False)
class Schema:
    """Parts with equal schemas share one of these, so that what is worked out about it is worked out once."""

    arrow: pa.Schema
    index: tuple[str, ...] = ()  # columns that are labels whatever their type, such as those of a pandas index
    counter: str | None = None  # a named pandas RangeIndex, which only the metadata holds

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

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every part, and a schema is small
    def are_numbers(self, names: tuple[str, ...]) -> bool:
        """Whether all of these that it has are top-level integers, floats or booleans."""
        found = filter(None, map(self.columns.get, names))
        return all(len(column.path) == 1 and is_plain_number(column.type) for column in found)

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every part, and a schema is small
    def are_single(self, names: tuple[str, ...]) -> bool:
        return all(is_single(column.type) for column in filter(None, map(self.columns.get, names)))

    @lru_cache(maxsize=64)  # noqa: B019  it is asked for every block, and a schema is small
    def are_uniform(self, names: tuple[str, ...]) -> bool:
        """Whether these are all top-level columns that `to_matrix` converts as they are, losing nothing."""
        found = [self.columns.get(name) for name in names]
        distinct = {column.type if column and len(column.path) == 1 else pa.null() for column in found}
        are_plain = all(pa.types.is_integer(type) or type in (pa.float64(), pa.float32()) for type in distinct)
        return are_plain and (len(distinct) == 1 or pa.float64() in distinct)


def pandas_index(schema: pa.Schema, rows: int = 0) -> tuple[tuple[str, ...], str | None, tuple[int, int] | None]:
    """The index's columns; and the name, start and step of a named RangeIndex, if there is one."""
    try:
        levels = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        for level in (level for level in levels if isinstance(level, dict) and isinstance(level["name"], str)):
            numbers = range(level["start"], level["stop"], level["step"])
            if len(numbers) == rows and level["name"] not in schema.names:  # else pandas ignores it too
                return (), level["name"], (numbers.start, numbers.step)
        return tuple(level for level in levels if isinstance(level, str)), None, None
    except KeyError, ValueError, TypeError:
        return (), None, None


def _flatten(field: pa.Field, above: tuple[str, ...]) -> Iterator[Column]:
    column = Column((*above, field.name), field.type, kind_of(field.type))
    yield column
    if column.kind is Kind.STRUCT:
        for child in field.type:
            yield from _flatten(child, column.path)
