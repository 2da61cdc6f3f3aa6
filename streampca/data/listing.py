"""Which Parquet files some inputs name. Whatever is passed over is recorded, with the reason."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from streampca.data import lakes, partitions
from streampca.data.search import Search, has_extension
from streampca.errors import DataError, some
from streampca.fs import paths
from streampca.fs.storage import Looking, Storage
from streampca.fs.system import Stat, explained, for_each

MAGIC = b"PAR1"
SCORE_NAME = re.compile(r"(\d{6,}-.*)\.[0-9a-f]{12}\.\d{3}\.parquet")  # of a file that `transform` writes
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # how Python holds such bytes
LEFTOVERS = (".tmp", ".temp", ".bak", "~", ".partial", ".crdownload", ".inprogress", "._copying_")


@dataclass(frozen=True, slots=True)
class File:
    path: str  # as the input reached it
    real: str  # its identity: the path with links resolved
    size: int
    stamp: str
    hive: str  # its partition, as `key=value/…`
    modified: float = field(default=0.0, compare=False)

    @classmethod
    def at(cls, entry: Stat) -> "File":
        hive = _hive_of(paths.parent(entry.path))
        return cls(entry.path, entry.real, entry.size, entry.stamp, hive, entry.modified)

    @property
    def fingerprint(self) -> tuple[str, int, str, str]:
        return self.real, self.size, self.stamp, self.hive

    @property
    def folder(self) -> str:
        return paths.parent(self.path)

    @property
    def keys(self) -> dict[str, str | None]:
        return partitions.keys_of(self.hive)


@dataclass
class Listing:
    by_input: dict[str, list[File]] = field(default_factory=dict)  # in order, and no file twice
    absent: list[str] = field(default_factory=list)  # inputs that do not exist
    empty: list[str] = field(default_factory=list)  # inputs that hold no Parquet file
    skipped: dict[str, str] = field(default_factory=dict)
    zero_bytes: set[str] = field(default_factory=set)
    busy: dict[str, float] = field(default_factory=dict)  # folder: when a write in it was last active
    walked: set[str] = field(default_factory=set)  # folders whose every file was seen

    @property
    def files(self) -> list[File]:
        return [file for files in self.by_input.values() for file in files]

    def nothing_at(self, path: str) -> DataError:
        passed = [f"{paths.name(file)} ({why})" for file, why in self.skipped.items() if paths.is_within(file, path)]
        problem = (
            f"The input {path} does not exist." if path in self.absent else f"There are no Parquet files at {path}."
        )
        found = f" It has only {some(passed, 3)}." if passed else ""
        return DataError(f"{problem}{found} Check the path, and that its disk is mounted.")


_hive_of = lru_cache(maxsize=4096)(partitions.hive_of)


def _direct_first(file: File) -> tuple[bool, bool, str]:
    """Where a file is reached both directly and by a link, its own name gives its partition."""
    is_linked = file.path != file.real
    return is_linked and file.hive != _hive_of(paths.parent(file.real)), is_linked, file.path


def list_inputs(inputs: Sequence[str], storage: Storage, known: Container[str] = (), output: str = "") -> Listing:
    """Lists files, folders and globs. `known` files are taken to be Parquet; `output` is never input."""
    lister = _Lister(inputs, Looking(storage.options), known, output)
    for path in dict.fromkeys(inputs):
        with explained(DataError, f"list {path}"):
            lister.add(path)
    return lister.listing


def locate(files: Iterable[File], storage: Storage) -> dict[str, File]:
    """Those of the files that still exist, as they are now, with one listing per folder.

    A file that a Delta table has replaced is gone, though it stays on the disk until a vacuum.
    """
    by_folder: dict[str, dict[str, File]] = defaultdict(dict)
    tables, found = _Tables(storage), {}
    for file in files:
        with explained(DataError, f"list {file.folder}"):
            if file.stamp or not (table := tables.of(file.folder)):
                by_folder[file.folder][file.path] = file
            elif now := tables.files(table).get(file.path):
                found[now.real] = now

    def present(folder: str) -> list[File]:
        with explained(DataError, f"list {folder}"):
            entries = storage.at(folder).children(folder)
        before = by_folder[folder]
        return [_as_it_is(before[entry.path], entry) for entry in entries if entry.path in before]

    return found | {file.real: file for each in for_each(present, list(by_folder), str) for file in each}


def _as_it_is(was: File, now: Stat) -> File:
    """A file of a Delta table has no stamp, and gains one only if it has plainly changed."""
    return replace(File.at(now), hive=was.hive, stamp=now.stamp if was.stamp or now.size != was.size else "")


class _Tables:
    """The Delta tables that a listing meets. Each log is read once."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.of = storage, lakes.delta_finder(storage)
        self.read: dict[str, dict[str, File]] = {}

    def files(self, table: str) -> dict[str, File]:
        if table not in self.read:
            from streampca.data.delta import live_files

            self.read[table] = {file.path: file for file in live_files(table, self.storage)}
        return self.read[table]


class _Lister:
    """Decides which of the entries that a search finds are data."""

    def __init__(self, inputs: Sequence[str], storage: Looking, known: Container[str], output: str) -> None:
        self.storage, self.known = storage, known
        self.search, self.tables = Search(inputs, storage, output), _Tables(storage)
        self.listing = Listing(skipped=self.search.skipped, busy=self.search.busy)
        self.seen: dict[object, str] = {}  # each file's identity, and the path that first reached it

    def add(self, path: str) -> None:
        if (roots := self.search.roots(path)) is None:
            self.listing.absent.append(path)
            return
        entries, live = self._below(roots, path)
        identities = {File.at(entry): entry.inode or entry.real for entry in self._data_among(entries, path)}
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
            if table := self.tables.of(root.path if root.is_folder else paths.parent(root.path)):
                live += self._part_of(table, root)
            elif root.is_folder:
                plain, tables = self.search.walk(root.path)
                entries += plain
                live += [file for table in tables for file in self.tables.files(table).values()]
            else:
                entries.append(root)
        return list({entry.path: entry for entry in entries}.values()), live

    def _data_among(self, entries: list[Stat], source: str) -> list[Stat]:
        entries = [each for each in entries if not (self.search.is_output(each) or self._is_stray_output(each, source))]
        reasons = for_each(lambda entry: self._why_not_data(entry, entry.path == source), entries, self._to_sniff)
        self.listing.skipped |= {entry.path: why for entry, why in zip(entries, reasons, strict=True) if why}
        return [entry for entry, why in zip(entries, reasons, strict=True) if not why]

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

    def _to_sniff(self, entry: Stat) -> str:
        """Its path, if only its first bytes can tell whether it is Parquet."""
        return "" if has_extension(entry.path) or entry.real in self.known else entry.path

    def _why_not_data(self, entry: Stat, is_named: bool) -> str | None:
        if not entry.size:
            self.listing.zero_bytes.add(entry.real)
            return "it is empty" if entry.stamp else "it is a broken link"
        if is_named or not self._to_sniff(entry):
            return None
        if entry.path.lower().endswith(LEFTOVERS):
            return "its name marks a temporary or backup copy"
        with self.storage.at(entry.path).open(entry.path, entry.size) as file:
            return None if file.read(len(MAGIC)) == MAGIC else "it is not Parquet"

    def _is_first_sight(self, file: File, identity: object) -> bool:
        if identity not in self.seen:
            self.seen[identity] = file.path
            return True
        if self.seen[identity] != file.path:
            self.listing.skipped[file.path] = f"it is the same file as {self.seen[identity]}"
        return False
