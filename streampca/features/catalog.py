"""The columns of some parts, matched by name, and whether the parts agree on them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa

from streampca.core.factors import Array
from streampca.errors import DataError, SettingsError, some, suggest
from streampca.features import roles, vectors
from streampca.features.recipe import Recipe
from streampca.features.samples import Samples
from streampca.features.strays import refuse_strays
from streampca.fs.storage import Storage
from streampca.sources import partitions, types
from streampca.sources.part import Part
from streampca.sources.types import Kind

AGREEMENT = 0.9  # lists that mostly have one length are a vector, and the odd rows are then reported
_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_PRECEDENCE = [Kind.NUMBER, Kind.VECTOR, Kind.TEXT, Kind.TIME, Kind.STRUCT, Kind.OTHER, Kind.NULL]


@dataclass
class SharedColumn:
    """One column across all files."""

    kinds: dict[Kind, Part] = field(default_factory=dict)  # with a file that has it so
    types: list[pa.DataType] = field(default_factory=list)
    path: tuple[str, ...] = ()  # more than one name for a field of a struct
    is_key: bool = False
    is_declared: bool = False  # as a label, by its writer
    is_derived: bool = False

    @property
    def kind(self) -> Kind:
        """Where files differ, numbers win: the odd file is then reported, not the column dropped."""
        if self.is_key:
            return Kind.TEXT
        return min(self.kinds, key=_PRECEDENCE.index, default=Kind.NULL)


class Catalog:
    def __init__(self, parts: Iterable[Part], storage: Storage) -> None:
        self._originals = list(parts)
        every = [part.example for part in self._originals]
        self.parts = [part for part in every if part.rows] or every  # an empty file's schema is moot
        self.entries: dict[str, SharedColumn] = {}
        self.samples, self._roles = Samples(storage), dict[str, str | None]()
        # One example of each schema and set of keys stands for all the files like it.
        self.examples = list({(id(part.schema), *part.keys): part for part in self.parts}.values())
        for part in self.examples:
            declared = part.schema.declared
            for name, column in part.schema.columns.items():
                if not (entry := self.entries.get(name)):
                    entry = self.entries[name] = SharedColumn(path=column.path)
                entry.kinds.setdefault(column.kind, part)
                if declared.labels or declared.counter or declared.derived:
                    entry.is_declared |= name in declared.labels or name == declared.counter
                    entry.is_derived |= bool(column.path) and column.path[0] in declared.derived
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

    def labels_among(self, names: Iterable[str]) -> dict[str, str]:
        """Those that are labels by default, each with what it is."""
        names = list(names)
        if unknown := [name for name in names if name not in self._roles]:
            self._roles |= {name: self._role_by_type(name) for name in unknown}
            numeric = (name for name in unknown if self.entries[name].kind is Kind.NUMBER and not self._roles[name])
            self._roles |= self._roles_by_values([name for name in numeric if not self.entries[name].is_derived])
        return {name: role for name in names if (role := self._roles[name])}

    def _role_by_type(self, name: str) -> str | None:
        entry = self.entries[name]
        if entry.is_key or entry.is_declared:
            return "a partition key" if entry.is_key else "an index or categories"
        if entry.kind in (Kind.TEXT, Kind.TIME):
            return entry.kind.value
        if entry.kind is Kind.OTHER and all(map(types.is_binary, entry.types)):
            return "text" if roles.is_identifier(name) or self._is_utf8(name) else None
        return "an identifier" if any(map(types.is_whole, entry.types)) and roles.is_identifier(name) else None

    def _roles_by_values(self, names: list[str]) -> dict[str, str | None]:
        """Each column is judged in the first part that has it. A footer can show that most need no look."""
        found, every = {}, set(self.entries)
        firsts = {id(part.schema): part for part in reversed(self._originals) if part.rows}
        for part in reversed(firsts.values()):
            columns, repeated = part.schema.columns, part.schema.repeated
            own = [name for name in names if name in columns and name not in repeated]
            own = [name for name in own if columns[name].kind is Kind.NUMBER or not part.file]
            names = [name for name in names if name not in columns] if len(firsts) > 1 else []
            reaching = set(part.may_reach(own, roles.LEAST_CLOCK, self.samples.storage)) if own else set()
            if own := [name for name in own if name in reaching or roles.is_suspect(name)]:
                sample = self.samples.numbers(part.first_rows, own)
                is_large, is_empty = (sample >= roles.LEAST_CLOCK).any(axis=0), np.isnan(sample).all(axis=0)
                for name, values, large, empty in zip(own, sample.T, is_large.tolist(), is_empty.tolist(), strict=True):
                    if large or roles.is_suspect(name) or (empty and part.schema.may_round((name,))):
                        found[name] = roles.role_of(name, self._first_present(name) if empty else values, every)
        return found

    def _first_present(self, name: str) -> Array:
        """The first block of a numeric column that has any value."""
        blocks = (types.to_numpy(each).astype(np.float64) for each in self._blocks(name, Kind.NUMBER))
        return next((each for each in blocks if not np.isnan(each).all()), np.empty(0))

    def _is_utf8(self, name: str) -> bool:
        """Impala and old Hive write text as bare bytes."""
        values = next((each for each in self._blocks(name, Kind.OTHER) if each.null_count < len(each)), None)
        try:
            return values is not None and not any("\0" in each.decode() for each in values.drop_null().to_pylist())
        except UnicodeDecodeError:
            return False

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
        blocks = self.samples.of(part, name) if part else self._blocks(name, Kind.TEXT)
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
        return (array for part in self._having(name, kind) for array in self.samples.of(part, name))

    def _with_values(self, name: str, kind: Kind) -> Part | None:
        """The first file in which the column is of this kind and is not all null."""
        if kind is Kind.NULL:
            return None
        having = self._having(name, kind)
        return next(
            (part for part in having if any(array.null_count < len(array) for array in self.samples.of(part, name))),
            None,
        )

    def check(self, recipe: Recipe, labels: Collection[str] = ()) -> None:
        """Refuses files that the recipe would misread, before any row is fitted. `labels` are the model's own."""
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
        refuse_strays(self.parts, recipe, labels)
        if recipe.missing == "error":
            self._check_has_all([name for name in recipe.columns if name in needed], recipe)

    def _check_has_all(self, names: list[str], recipe: Recipe) -> None:
        for part in (part for part in self.examples if part.rows or not part.file):
            if lacking := [name for name in names if name not in part.schema.columns and name not in part.keys]:
                having, listed = (
                    [each for each in self.parts if lacking[0] in each.schema.columns],
                    some(map(repr, lacking), 3),
                )
                if having and 2 * len(having) < len(self.parts) and not recipe.is_replay:
                    raise DataError(
                        f"{having[0].name} has the column {listed}, which {part.name} and most other files lack. "
                        "Leave it out with `exclude`; or, if that file is other data, leave the file out of the input."
                    )
                raise DataError(
                    f"{part.name} has no column {listed}, so those values are missing there. "
                    f"{recipe.remedy_for_missing}"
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


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
