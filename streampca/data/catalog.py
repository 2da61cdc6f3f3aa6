"""The columns of a set of files, matched by name, and whether the files agree on them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streampca.data import partitions, reader, types, vectors
from streampca.data.footers import Footer
from streampca.data.recipe import Recipe
from streampca.data.storage import Storage
from streampca.data.types import Kind
from streampca.errors import DataError, SettingsError, suggest

PEEK_ROWS = 64
PEEK_BYTES = 16 * 2**20
_IDENTIFIER = re.compile(r"(?i:index|id|id[_ ].*|.*[_ .-]id)|.*[a-z0-9]I[dD]|(.*\.)?index|Unnamed: 0")


@dataclass
class Entry:
    """One column across all files."""

    kinds: dict[Kind, Footer] = field(default_factory=dict)  # with a file that has it so
    types: list[pa.DataType] = field(default_factory=list)
    is_key: bool = False
    is_index: bool = False

    @property
    def kind(self) -> Kind:
        """Where files differ, numbers win: the odd file is then reported, not the column dropped."""
        if self.is_key:
            return Kind.TEXT
        return next((kind for kind in (Kind.NUMBER, Kind.VECTOR, *Kind) if kind in self.kinds), Kind.NULL)


class Catalog:
    def __init__(self, footers: Iterable[Footer], storage: Storage) -> None:
        self.storage = storage
        every = list(footers)
        self.footers = [footer for footer in every if footer.rows] or every  # an empty file's schema is moot
        self.entries: dict[str, Entry] = {}
        # One example of each schema and set of keys stands for all the files like it.
        self.examples = list({(id(f.schema), *f.file.keys): f for f in self.footers}.values())
        for footer in self.examples:
            for name, column in footer.schema.columns.items():
                entry = self.entries.setdefault(name, Entry())
                entry.kinds.setdefault(column.kind, footer)
                entry.is_index |= name in footer.schema.index or name == footer.schema.counter
                if column.type not in entry.types:
                    entry.types.append(column.type)
            for name in footer.file.keys:
                self.entries.setdefault(name, Entry()).is_key = True

    def require(self, name: str, setting: str) -> Entry:
        if name not in self.entries:
            raise SettingsError(f"`{setting}` names {name!r}, but no input file has it. {suggest(name, self.entries)}")
        return self.entries[name]

    def is_label(self, name: str) -> bool:
        entry = self.entries[name]
        if entry.is_index or entry.kind in (Kind.TEXT, Kind.TIME):
            return True
        can_identify = (types.is_whole(each) or pa.types.is_binary(each) for each in entry.types)
        return bool(_IDENTIFIER.fullmatch(name)) and any(can_identify)

    def folder_keys(self) -> list[str]:
        """The partition keys that can live in folder names alone: no file holds one only as a column."""
        return [
            name
            for name in dict.fromkeys(key for footer in self.examples for key in footer.file.keys)
            if all(name in f.file.keys or name not in f.schema.columns for f in self.examples)
        ]

    def vector_length(self, name: str) -> int | None:
        """The one length of a column's first lists; None if they differ or there are none."""
        for array in self._peek(name, Kind.VECTOR):
            sizes = vectors.lengths(array)
            if len(found := np.unique(sizes[sizes > 0])):
                return int(found[0]) if len(found) == 1 else None
        return None

    def holds_numbers_as_text(self, name: str) -> bool:
        array = next(self._peek(name, Kind.TEXT), pa.nulls(0))
        texts = [text for text in array.to_pylist() if isinstance(text, str) and text.strip()]
        return bool(texts) and all(partitions.NUMBER.fullmatch(t.strip().replace(",", "")) for t in texts)

    def _peek(self, name: str, kind: Kind) -> Iterator[pa.Array]:
        for footer in self.footers:
            if (column := footer.schema.columns.get(name)) and column.kind is kind:
                rows = min(PEEK_ROWS, 2 + PEEK_BYTES * footer.rows // (sum(footer.group_bytes) + 1))
                blocks = reader.read(reader.Piece.whole(footer), [name], reader.Reading(self.storage, rows))
                with closing(blocks):
                    yield from (block.column(name) for block in blocks)

    def check(self, recipe: Recipe) -> None:
        """Refuses files that the recipe would misread, before any row is read."""
        expected = {s.column: Kind.VECTOR if s.length else Kind.NUMBER for s in recipe.sources if not s.categories}
        expected |= {recipe.weights: Kind.NUMBER} if recipe.weights else {}
        conditions_only = {each.column for each in recipe.conditions} - {s.column for s in recipe.sources}
        for footer in self.examples:
            path, columns = footer.file.path, footer.schema.columns
            for name in recipe.columns if footer.rows else ():
                if name in footer.schema.repeated:
                    raise DataError(f"{path} has two columns named {name!r}. Rename one, or `exclude` the name.")
                if name in footer.file.keys:
                    continue
                if name not in columns:
                    self._check_absent(footer, name, recipe.missing != "error" or name in conditions_only)
                elif name in expected and columns[name].kind not in (expected[name], Kind.NULL):
                    found = columns[name]
                    as_text = found.kind is Kind.TEXT and self.holds_numbers_as_text(name)
                    what = "numbers stored as text" if as_text else f"{found.kind.value} ({found.type})"
                    raise DataError(
                        f"Column {name!r} of {path} holds {what}, where {expected[name].value} are needed. "
                        "Rewrite the file with a numeric type, or leave the column out with `exclude`."
                    )

    def _check_absent(self, footer: Footer, name: str, may_be_missing: bool) -> None:
        path = footer.file.path
        for other in footer.schema.columns:
            if _folded(other) == _folded(name) and not self._appear_together(name, other):
                raise DataError(
                    f"{path} has a column {other!r} but not {name!r}: the names differ only in case or spacing. "
                    "Columns are matched by exact name, so rename it in that file."
                )
        if not may_be_missing:
            raise DataError(
                f"{path} has no column {name!r}, so its values are missing there. "
                "Set `missing: drop` or `missing: mean`, or leave the column out with `exclude`."
            )

    def _appear_together(self, one: str, other: str) -> bool:
        return any(one in footer.schema.columns and other in footer.schema.columns for footer in self.examples)


def _folded(name: str) -> str:
    return re.sub(r"[\s_\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
