"""The columns of a set of files, matched by name, and whether the files agree on them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa

from streampca.data import partitions, types, vectors
from streampca.data.footers import Footer
from streampca.data.glances import Glances
from streampca.data.recipe import Recipe
from streampca.data.types import Kind
from streampca.errors import DataError, SettingsError, some, suggest
from streampca.fs.storage import Storage

AGREEMENT = 0.9  # lists that mostly have one length are a vector, and the odd rows are then reported
_IDENTIFIER = re.compile(
    r"(?i:index|id|id[_ ].*|.*[_ .-]id)|.*[a-z0-9]I[dD]|.*\.index"
    r"|Unnamed: 0|__index_level_\d+__|__null_dask_index__"  # an index that has lost its pandas metadata
)
_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_PRECEDENCE = [Kind.NUMBER, Kind.VECTOR, Kind.TEXT, Kind.TIME, Kind.STRUCT, Kind.OTHER, Kind.NULL]


@dataclass
class Entry:
    """One column across all files."""

    kinds: dict[Kind, Footer] = field(default_factory=dict)  # with a file that has it so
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
    def __init__(self, footers: Iterable[Footer], storage: Storage) -> None:
        every = list(footers)
        self.footers = [footer for footer in every if footer.rows] or every  # an empty file's schema is moot
        self.entries: dict[str, Entry] = {}
        self._glances = Glances(storage)
        # One example of each schema and set of keys stands for all the files like it.
        self.examples = list({(id(f.schema), *f.file.keys): f for f in self.footers}.values())
        for footer in self.examples:
            for name, column in footer.schema.columns.items():
                if not (entry := self.entries.get(name)):
                    entry = self.entries[name] = Entry(path=column.path)
                entry.kinds.setdefault(column.kind, footer)
                entry.is_index |= name in footer.schema.index or name == footer.schema.counter
                if column.type not in entry.types:
                    entry.types.append(column.type)
            for name in footer.file.keys:
                self.entries.setdefault(name, Entry()).is_key = True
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

    def require(self, name: str, setting: str) -> Entry:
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
            for name in dict.fromkeys(key for footer in self.examples for key in footer.file.keys)
            if all(name in footer.file.keys for footer in self.examples)
        ]

    def vector_length(self, name: str) -> int | None:
        """The length of nearly all of a column's first lists; None if they vary or there are none."""
        for array in self._blocks(name, Kind.VECTOR):
            sizes = vectors.lengths(array)
            found, times = np.unique(sizes[sizes > 0], return_counts=True)
            if len(found):
                return int(found[times.argmax()]) if times.max() >= AGREEMENT * times.sum() else None
        return None

    def holds_numbers_as_text(self, name: str, footer: Footer | None = None) -> bool:
        blocks = self._glance(footer, name) if footer else self._blocks(name, Kind.TEXT)
        values = types.decoded(next(blocks, pa.nulls(0))).cast(pa.large_binary()).drop_null().to_pylist()
        texts = {value.decode(errors="replace").strip().lower().replace(",", "") for value in values} - _NO_VALUE
        return bool(texts) and all(map(partitions.NUMBER.fullmatch, texts))

    def near_twins(self, names: Iterable[str]) -> list[tuple[str, str]]:
        """Pairs of names that differ only in case or spacing, and that no file has both of."""
        first: dict[str, str] = {}
        pairs = ((first.setdefault(_folded(name), name), name) for name in names)
        return [(one, other) for one, other in pairs if one != other and not self._appear_together(one, other)]

    def _having(self, name: str, kind: Kind) -> Iterator[Footer]:
        return (f for f in self.footers if (column := f.schema.columns.get(name)) and column.kind is kind)

    def _blocks(self, name: str, kind: Kind) -> Iterator[pa.Array]:
        return (array for footer in self._having(name, kind) for array in self._glance(footer, name))

    def _with_values(self, name: str, kind: Kind) -> Footer | None:
        """The first file in which the column is of this kind and is not all null."""
        if kind is Kind.NULL:
            return None
        having = self._having(name, kind)
        return next((f for f in having if any(array.null_count < len(array) for array in self._glance(f, name))), None)

    def _glance(self, footer: Footer, name: str) -> Iterator[pa.Array]:
        return self._glances.at(footer, name)

    def check(self, recipe: Recipe) -> None:
        """Refuses files that the recipe would misread, before any row is fitted."""
        expected = {s.column: Kind.VECTOR if s.length else Kind.NUMBER for s in recipe.sources if not s.categories}
        expected |= {recipe.weights: Kind.NUMBER} if recipe.weights else {}
        for name, kind in expected.items():
            self._check_kind(name, kind)
        needed = {source.column for source in recipe.sources} | {recipe.weights}
        for footer in (footer for footer in self.examples if footer.rows):
            path, schema, keys = footer.file.path, footer.schema, footer.file.keys
            footer.refuse_repeated(recipe.columns)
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
            if kind is not expected and (footer := self._with_values(name, kind)) and name not in footer.file.keys:
                as_text = kind is Kind.TEXT and self.holds_numbers_as_text(name, footer)
                what = "numbers stored as text" if as_text else f"{kind.value} ({footer.schema.columns[name].type})"
                is_category = kind is Kind.TEXT and not as_text and expected not in self.entries[name].kinds
                remedy = "List its values under `one_hot`" if is_category else "Rewrite the file with a numeric type"
                raise DataError(
                    f"Column {name!r} of {footer.file.path} holds {what}, where {expected.value} are needed. "
                    f"{remedy}, or leave the column out with `exclude`."
                )

    def _appear_together(self, one: str, other: str) -> bool:
        return any(one in footer.schema.columns and other in footer.schema.columns for footer in self.examples)


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
