"""The columns of some parts, matched by name, and whether the parts agree on them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa

from streampca.errors import DataError, SettingsError, some, suggest
from streampca.features import vectors
from streampca.features.recipe import Recipe
from streampca.features.samples import Samples
from streampca.fs.storage import Storage
from streampca.sources import partitions, types
from streampca.sources.part import Part
from streampca.sources.types import Kind

AGREEMENT = 0.9  # lists that mostly have one length are a vector, and the odd rows are then reported
_IDENTIFIER = re.compile(
    r"(?i:index|id|id[_ ].*|.*[_ .-]id)|.*[a-z0-9]I[dD]|.*\.index"
    r"|Unnamed: 0|__index_level_\d+__|__null_dask_index__"  # an index that has lost its pandas metadata
)
_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_PRECEDENCE = [Kind.NUMBER, Kind.VECTOR, Kind.TEXT, Kind.TIME, Kind.STRUCT, Kind.OTHER, Kind.NULL]


@dataclass
class SharedColumn:
    """One column across all files."""

    kinds: dict[Kind, Part] = field(default_factory=dict)  # with a file that has it so
    types: list[pa.DataType] = field(default_factory=list)
    path: tuple[str, ...] = ()  # more than one name for a field of a struct
    is_key: bool = False
    is_index: bool = False

    @property
    def kind(self) -> Kind:
        """Where files differ, numbers win: the odd file is then reported, not the column dropped."""
        if self.is_key:
            return Kind.TEXT
        return min(self.kinds, key=_PRECEDENCE.index, default=Kind.NULL)


class Catalog:
    def __init__(self, parts: Iterable[Part], storage: Storage) -> None:
        every = [part.example for part in parts]
        self.parts = [part for part in every if part.rows] or every  # an empty file's schema is moot
        self.entries: dict[str, SharedColumn] = {}
        self._samples = Samples(storage)
        # One example of each schema and set of keys stands for all the files like it.
        self.examples = list({(id(part.schema), *part.keys): part for part in self.parts}.values())
        for part in self.examples:
            for name, column in part.schema.columns.items():
                if not (entry := self.entries.get(name)):
                    entry = self.entries[name] = SharedColumn(path=column.path)
                entry.kinds.setdefault(column.kind, part)
                entry.is_index |= name in part.schema.index or name == part.schema.counter
                if column.type not in entry.types:
                    entry.types.append(column.type)
            for name in part.keys:
                self.entries.setdefault(name, SharedColumn()).is_key = True
        for name, entry in self.entries.items():
            if len(entry.kinds) - (Kind.NULL in entry.kinds) > 1:  # writers give an empty column any type
                entry.kinds = {kind: found for kind in entry.kinds if (found := self._with_values(name, kind))}
                entry.types = [type for type in entry.types if types.kind_of(type) in entry.kinds]

    @cached_property
    def fields(self) -> dict[str, list[str]]:
        """All that lies within each struct."""
        found = defaultdict(list)
        for name, entry in self.entries.items():
            for struct in accumulate(entry.path[:-1], "{}.{}".format):
                found[struct].append(name)
        return dict(found)

    def require(self, name: str, setting: str) -> SharedColumn:
        if name not in self.entries:
            raise SettingsError(f"`{setting}` names {name!r}, but no input file has it. {suggest(name, self.entries)}")
        return self.entries[name]

    def is_label(self, name: str) -> bool:
        entry = self.entries[name]
        if entry.is_index or entry.kind in (Kind.TEXT, Kind.TIME):
            return True
        can_identify = (types.is_whole(each) or pa.types.is_binary(each) for each in entry.types)
        return is_identifier(name) and any(can_identify)

    def folder_keys(self) -> list[str]:
        """The partition keys that can live in folder names alone: those that every file has."""
        return [
            name
            for name in dict.fromkeys(key for part in self.examples for key in part.keys)
            if all(name in part.keys for part in self.examples)
        ]

    def is_single(self, recipe: Recipe) -> bool:
        """Whether every feature is float32 or float16 in every part."""
        columns = recipe.feature_columns
        return self.entries.keys() >= set(columns) and all(part.is_single(columns) for part in self.examples)

    def vector_length(self, name: str) -> int | None:
        """The length of nearly all of a column's first lists; None if they vary or there are none."""
        for array in self._blocks(name, Kind.VECTOR):
            sizes = vectors.lengths(array)
            found, times = np.unique(sizes[sizes > 0], return_counts=True)
            if len(found):
                return int(found[times.argmax()]) if times.max() >= AGREEMENT * times.sum() else None
        return None

    def holds_numbers_as_text(self, name: str, part: Part | None = None) -> bool:
        blocks = self._samples.of(part, name) if part else self._blocks(name, Kind.TEXT)
        values = types.decoded(next(blocks, pa.nulls(0))).cast(pa.large_binary()).drop_null().to_pylist()
        texts = {value.decode(errors="replace").strip().lower().replace(",", "") for value in values} - _NO_VALUE
        return bool(texts) and all(map(partitions.NUMBER.fullmatch, texts))

    def near_twins(self, names: Iterable[str]) -> list[tuple[str, str]]:
        """Pairs of names that differ only in case or spacing, and that no file has both of."""
        first: dict[str, str] = {}
        pairs = ((first.setdefault(_folded(name), name), name) for name in names)
        return [(one, other) for one, other in pairs if one != other and not self._appear_together(one, other)]

    def _having(self, name: str, kind: Kind) -> Iterator[Part]:
        return (part for part in self.parts if (column := part.schema.columns.get(name)) and column.kind is kind)

    def _blocks(self, name: str, kind: Kind) -> Iterator[pa.Array]:
        return (array for part in self._having(name, kind) for array in self._samples.of(part, name))

    def _with_values(self, name: str, kind: Kind) -> Part | None:
        """The first file in which the column is of this kind and is not all null."""
        if kind is Kind.NULL:
            return None
        having = self._having(name, kind)
        return next(
            (part for part in having if any(array.null_count < len(array) for array in self._samples.of(part, name))),
            None,
        )

    def check(self, recipe: Recipe) -> None:
        """Refuses files that the recipe would misread, before any row is fitted."""
        expected = {s.column: Kind.VECTOR if s.length else Kind.NUMBER for s in recipe.sources if not s.categories}
        expected |= {recipe.weights: Kind.NUMBER} if recipe.weights else {}
        for name, kind in expected.items():
            self._check_kind(name, kind)
        needed = {source.column for source in recipe.sources} | {recipe.weights}
        for part in (part for part in self.examples if part.rows or not part.file):
            path, schema, keys = part.name, part.schema, part.keys
            part.refuse_repeated(recipe.columns)
            absent = [name for name in recipe.columns if name not in schema.columns and name not in keys]
            by_folded = {_folded(name): name for name in schema.columns} if absent else {}
            for name in absent:
                if (other := by_folded.get(_folded(name))) and not self._appear_together(name, other):
                    raise DataError(
                        f"{path} has a column {other!r} but not {name!r}: the names differ only in case or spacing. "
                        "Columns are matched by exact name, so rename it in that file."
                    )
            if recipe.missing == "error" and (lacking := [repr(name) for name in absent if name in needed]):
                raise DataError(
                    f"{path} has no column {some(lacking, 3)}, so those values are missing there. "
                    + recipe.remedy_for_missing
                )

    def _check_kind(self, name: str, expected: Kind) -> None:
        for kind in self.entries[name].kinds if name in self.entries else ():
            if kind is not expected and (part := self._with_values(name, kind)) and name not in part.keys:
                as_text = kind is Kind.TEXT and self.holds_numbers_as_text(name, part)
                what = "numbers stored as text" if as_text else f"{kind.value} ({part.schema.columns[name].type})"
                is_category = kind is Kind.TEXT and not as_text and expected not in self.entries[name].kinds
                remedy = "List its values under `one_hot`" if is_category else "Rewrite the file with a numeric type"
                raise DataError(
                    f"Column {name!r} of {part.name} holds {what}, where {expected.value} are needed. "
                    f"{remedy}, or leave the column out with `exclude`."
                )

    def _appear_together(self, one: str, other: str) -> bool:
        return any(one in part.schema.columns and other in part.schema.columns for part in self.examples)


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
