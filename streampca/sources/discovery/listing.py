"""Which files some inputs name. Whatever is passed over is recorded, with the reason."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from streampca.errors import DataError, some
from streampca.fs import paths
from streampca.fs.storage import ListingStorage, Storage
from streampca.fs.system import Stat, explained, for_each
from streampca.sources import formats
from streampca.sources.discovery.delta import DELTA_LOG
from streampca.sources.discovery.search import Search
from streampca.sources.discovery.tables import Tables
from streampca.sources.files import File, hive_of
from streampca.sources.part import Part

SCORE_NAME = re.compile(r"(\d{6,}-.*)\.[0-9a-f]{12}\.\d{3}\.parquet")  # of a file that `transform` writes
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # how Python holds such bytes
LEFTOVERS = (".tmp", ".temp", ".bak", "~", ".partial", ".crdownload", ".inprogress", "._copying_")


@dataclass
class Listing:
    by_input: dict[str, list[File]] = field(default_factory=dict)  # in order, and no file twice
    absent: list[str] = field(default_factory=list)  # inputs that do not exist
    empty: list[str] = field(default_factory=list)  # inputs that hold no data file
    skipped: dict[str, str] = field(default_factory=dict)
    zero_bytes: set[str] = field(default_factory=set)
    busy: dict[str, float] = field(default_factory=dict)  # folder: when a write in it was last active
    walked: set[str] = field(default_factory=set)  # folders whose every file was seen

    @property
    def files(self) -> list[File]:
        return [file for files in self.by_input.values() for file in files]

    def require_files(self) -> list[File]:
        """Its files, provided that every input has some."""
        if lacking := self.absent + self.empty:
            raise self.nothing_at(lacking[0])
        return self.files

    def nothing_at(self, path: str) -> DataError:
        if path in self.skipped and path not in self.absent:
            return DataError(f"The input {path} is not read: {self.skipped[path]}. Leave it out, or name its folder.")
        passed = [f"{paths.name(file)} ({why})" for file, why in self.skipped.items() if paths.is_within(file, path)]
        problem = (
            f"The input {path} does not exist."
            if path in self.absent
            else f"There are no Parquet files at {path}, and no others that streampca reads."
        )
        found = f" It has only {some(passed, 3)}." if passed else ""
        return DataError(f"{problem}{found} Check the path, and that its disk is mounted.")


def _direct_first(file: File) -> tuple[bool, bool, str]:
    """Where a file is reached both directly and by a link, its own name gives its partition."""
    is_linked = file.path != file.real
    return is_linked and file.hive != hive_of(paths.parent(file.real)), is_linked, file.path


def list_inputs(
    inputs: Sequence[str],
    storage: Storage,
    known: Mapping[str, str] = {},
    output: str = "",
    format: str | None = None,
    is_strict: bool = True,
) -> Listing:
    """Lists files, folders and globs. `known` gives the formats of files by real path; `output` is never input.

    Of a folder, only the files of `format` are data; unless `is_strict`, only if it has any.
    """
    lister = _Lister(inputs, ListingStorage(storage.options), known, output, format, is_strict)
    for path in dict.fromkeys(inputs):
        with explained(DataError, f"list {path}"):
            lister.add(path)
    return lister.listing


def open_inputs(inputs: Sequence[str], storage: Storage, preferred: str | None = None) -> list[Part]:
    """The files of these absolute paths, each of which must have some."""
    return formats.Opener(storage).all(list_inputs(inputs, storage, format=preferred, is_strict=False).require_files())


class _Lister:
    """Decides which of the entries that a search finds are data."""

    def __init__(
        self,
        inputs: Sequence[str],
        storage: ListingStorage,
        known: Mapping[str, str],
        output: str,
        format: str | None,
        is_strict: bool,
    ) -> None:
        self.storage, self.known, self.format, self.is_strict = storage, known, format, is_strict
        self.search, self.tables = Search(inputs, storage, output), Tables(storage)
        self.listing = Listing(skipped=self.search.skipped, busy=self.search.busy)
        self.seen: dict[object, str] = {}  # each file's identity, and the path that first reached it

    def add(self, path: str) -> None:
        if (roots := self.search.roots(path)) is None:
            self.listing.absent.append(path)
            return
        entries, live = self._below(roots, path)
        format, entries = self._data_among(entries, path, has_tables=bool(live))
        identities: dict[File, object] = {File.at(entry, format): entry.hard_link or entry.real for entry in entries}
        identities |= {file: file.real for file in live}
        if odd := next((file for file in identities if _NOT_UTF8.search(file.path + file.real)), None):
            raise DataError(f"The name of {odd.path} is not UTF-8, so it cannot be recorded. Rename it.")
        if not identities:
            self.listing.empty.append(path)
        first = [file for file in sorted(identities, key=_direct_first) if self._is_first_sight(file, identities[file])]
        self.listing.by_input[path] = sorted(first, key=lambda file: file.path)

    def _below(self, roots: list[Stat], source: str) -> tuple[list[Stat], list[File]]:
        """The plain entries, and the current files of Delta tables."""
        entries: list[Stat] = []
        live: list[File] = []
        for root in roots:
            if root.path == source and self.search.is_output(root):
                raise DataError(f"The input {source} is inside the output folder. Write the output elsewhere.")
            if root.is_folder:
                self.listing.walked.add(root.path)
            if table := self.tables.delta_above(root.path if root.is_folder else paths.parent(root.path)):
                live += self._part_of(table, root)
            elif root.is_folder:
                plain, marks = self.search.walk(root.path)
                self.tables.learn(root, marks)
                entries += plain
                tables = sorted(paths.parent(mark.path) for mark in marks if paths.name(mark.path) == DELTA_LOG)
                live += [file for table in tables for file in self.tables.files(table).values()]
            else:
                entries.append(root)
        plain, linked, others = self.tables.sift(list({entry.path: entry for entry in entries}.values()))
        self.listing.skipped |= others
        return plain, live + linked

    def _data_among(self, entries: list[Stat], source: str, has_tables: bool) -> tuple[str, list[Stat]]:
        """An input has one format: Parquet if it holds any, unless `format` says otherwise."""
        entries = [each for each in entries if not (self.search.is_output(each) or self._is_stray_output(each, source))]
        entries = [each for each in entries if self._may_be_data(each, source)]
        found = for_each(
            lambda entry: self._format_of(entry, source), entries, lambda entry: self._to_sniff(entry, source)
        )
        present = {*filter(None, found), *["parquet"] * has_tables}
        is_named = [entry.path for entry in entries] == [source]
        wanted = self.format if self.format in present or (self.is_strict and not is_named) else None
        format = wanted or ("parquet" if "parquet" in present or not present else min(present))
        others = (entry.path for entry, each in zip(entries, found, strict=True) if each != format)
        self.listing.skipped |= dict.fromkeys(others, f"it is not {format.capitalize()}")
        return format, [entry for entry, each in zip(entries, found, strict=True) if each == format]

    def _part_of(self, table: str, root: Stat) -> list[File]:
        files = self.tables.files(table)
        if root.is_folder:
            return [file for file in files.values() if root.path == table or paths.is_within(file.path, root.path)]
        if root.path not in files:
            self.listing.skipped[root.path] = "it is not one of its Delta table's current files"
            return []
        return [files[root.path]]

    def _is_stray_output(self, entry: Stat, source: str) -> bool:
        """A folder of scores that lies among the data is input only where it is named."""
        if not SCORE_NAME.fullmatch(paths.name(entry.path)):
            return False
        folder = next((each for each in paths.ancestors(entry.path) if "=" not in paths.name(each)), source)
        if is_stray := not paths.is_within(source, folder):
            self.listing.skipped[folder] = "it holds streampca's output, which is read only if the folder is named"
        return is_stray

    def _may_be_data(self, entry: Stat, source: str) -> bool:
        if not entry.size:
            self.listing.zero_bytes.add(entry.real)
            self.listing.skipped[entry.path] = "it is empty" if entry.stamp else "it is a broken link"
        elif entry.path.lower().endswith(LEFTOVERS) and entry.path != source and entry.real not in self.known:
            self.listing.skipped[entry.path] = "its name marks a temporary or backup copy"
        else:
            return True
        return False

    def _to_sniff(self, entry: Stat, source: str) -> str:
        """Its path, if its first bytes must be read to tell its format."""
        is_named_here = entry.path == source and not paths.protocol(source)
        is_told = entry.real in self.known or (formats.by_name(entry.path) == "parquet" and not is_named_here)
        return "" if is_told else entry.path

    def _format_of(self, entry: Stat, source: str) -> str | None:
        """A file that is named outright is always data, so that a wrong one is an error."""
        if not self._to_sniff(entry, source):
            found: str | None = self.known.get(entry.real, "parquet")
        else:
            with self.storage.at(entry.path).open(entry.path, entry.size) as file:
                found = formats.by_content(file.read(formats.MAGIC_BYTES)) or formats.by_name(entry.path)
        return (found or self.format or "parquet") if entry.path == source else found

    def _is_first_sight(self, file: File, identity: object) -> bool:
        if identity not in self.seen:
            self.seen[identity] = file.path
            return True
        if self.seen[identity] != file.path:
            self.listing.skipped[file.path] = f"it is the same file as {self.seen[identity]}"
        return False
