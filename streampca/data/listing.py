"""Which Parquet files some inputs name. Whatever is passed over is recorded, with the reason."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import takewhile

from streampca.data import lakes, partitions, paths
from streampca.data.storage import Entry, Storage, explained, for_each
from streampca.errors import DataError, some

STORE_MARKER = "_streampca"
EXTENSIONS = (".parquet", ".parq", ".pq")
MAGIC = b"PAR1"
FEW_REQUESTS = 2
WORK_IN_PROGRESS = re.compile(r"_temporary|\.spark-staging.*|\.hive-staging.*")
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
    def at(cls, entry: Entry) -> "File":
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


def _detours(file: File) -> tuple[bool, bool]:
    is_linked = file.path != file.real
    return is_linked and file.hive != _hive_of(paths.parent(file.real)), is_linked


def list_inputs(inputs: Sequence[str], storage: Storage, known: Container[str] = (), output: str = "") -> Listing:
    """Lists files, folders and globs. `known` files are taken to be Parquet; `output` is never input."""
    lister = _Lister(inputs, storage.remembering(), known, output)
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
        return [
            replace(File.at(now), hive=was.hive, stamp=now.stamp if was.stamp or now.size != was.size else "")
            for now in entries
            if (was := by_folder[folder].get(now.path))
        ]

    return found | {file.real: file for each in for_each(present, list(by_folder), str) for file in each}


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
    def __init__(self, inputs: Sequence[str], storage: Storage, known: Container[str], output: str) -> None:
        self.storage, self.known, self.listing, self.tables = storage, known, Listing(), _Tables(storage)
        self.output = entry.real if output and (entry := storage.at(output).stat(output)) else None
        self.inputs_in = Counter(paths.parent(path) for path in inputs if paths.protocol(path))
        self.children: dict[str, dict[str, Entry]] = {}
        self.stats: dict[str, Entry | None] = {}
        self.seen: dict[object, str] = {}

    def add(self, path: str) -> None:
        roots = self._roots(path)
        if roots is None:
            self.listing.absent.append(path)
            return
        entries: list[Entry] = []
        live: list[File] = []
        for root in roots:
            if root.path == path and self._is_output(root):
                raise DataError(f"The input {path} is inside the output folder. Write the output elsewhere.")
            if table := self.tables.of(root.path if root.is_folder else paths.parent(root.path)):
                live += self._part_of(table, root)
            elif root.is_folder:
                plain, tables = self._walk(root.path)
                entries += plain
                live += [file for table in tables for file in self.tables.files(table).values()]
            else:
                entries.append(root)
        entries = list({entry.path: entry for entry in entries if not self._is_output(entry)}.values())
        entries = [entry for entry in entries if not self._is_stray_output(entry, path)]
        verdicts = for_each(lambda e: self._why_not_data(e, named=e.path == path), entries, self._to_sniff)
        self.listing.skipped |= {entry.path: why for entry, why in zip(entries, verdicts, strict=True) if why}
        data = {File.at(e): e.inode or e.real for e, why in zip(entries, verdicts, strict=True) if not why}
        data |= {file: file.real for file in live}
        if odd := next((file for file in data if _NOT_UTF8.search(file.path + file.real)), None):
            raise DataError(f"The name of {odd.path} is not UTF-8, so it cannot be recorded. Rename it.")
        if not data:
            self.listing.empty.append(path)
        # Where a file is reached both directly and by a link, its own name gives its partition.
        direct_first = sorted(data, key=lambda file: (*_detours(file), file.path))
        first = [file for file in direct_first if self._is_first_sight(file, data[file])]
        self.listing.by_input[path] = sorted(first, key=lambda file: file.path)

    def _stat(self, path: str) -> Entry | None:
        """In an object store, one listing serves all the inputs of a folder."""
        folder, system = paths.parent(path), self.storage.at(path)
        if self.inputs_in[folder] > FEW_REQUESTS and not path.startswith("http"):
            if folder not in self.children:
                self.children[folder] = {}
                with suppress(PermissionError):  # objects may be readable where their folder is not
                    self.children[folder] = {entry.path: entry for entry in system.children(folder)}
            if self.children[folder]:
                return self.children[folder].get(path)
        if path not in self.stats:
            self.stats[path] = system.stat(path)
        return self.stats[path]

    def _roots(self, path: str) -> list[Entry] | None:
        """A real name wins over a pattern, for the whole path and for the folders that lead to a pattern."""
        if entry := self._stat(path):
            return [entry]
        if not paths.GLOB.search(path):
            return None
        base = next((folder for folder in paths.ancestors(path) if self._stat(folder)), "")
        pattern = path[len(base) + 1 :]
        if not paths.GLOB.search(pattern.partition("/")[0]):
            return None
        roots: dict[str, Entry] = {}
        for entry in sorted(self.storage.at(path).glob(base, pattern)):
            above = list(takewhile(base.__ne__, paths.ancestors(entry.path)))
            if hidden := [each for each in (entry.path, *above) if paths.is_hidden(paths.name(each))]:
                self._pass_over(hidden[-1], entry.is_folder or hidden[-1] != entry.path)
            elif roots.keys().isdisjoint(above):  # `**` also matches all that is in a folder it matches
                roots[entry.path] = entry
        folders = {folder for root in roots for folder in takewhile(base.__ne__, paths.ancestors(root))}
        stores = self._stores_among(folders)
        return [root for root in roots.values() if not stores or stores.isdisjoint(paths.ancestors(root.path))]

    def _stores_among(self, folders: Iterable[str]) -> set[str]:
        """A store's summaries and scores are Parquet too. No store has its marker in a partition's folder."""
        markers = [f"{folder}/{STORE_MARKER}" for folder in folders if "=" not in paths.name(folder)]
        stores = {paths.parent(entry.path) for entry in for_each(self._stat, markers, str) if entry}
        self._name_stores(stores)
        return stores

    def _name_stores(self, stores: Iterable[str]) -> None:
        others = (store for store in stores if (entry := self._stat(store)) and not self._is_output(entry))
        self.listing.skipped |= dict.fromkeys(others, "it is a streampca store")

    def _pass_over(self, path: str, is_folder: bool) -> None:
        """Names a hidden file or folder if it may hold rows. Markers, checksums and logs do not."""
        name = paths.name(path)
        may_hold_rows = name not in (STORE_MARKER, lakes.DELTA_LOG) if is_folder else name.endswith(EXTENSIONS)
        if may_hold_rows and not name.startswith("._") and not (self.output and paths.is_within(path, self.output)):
            self.listing.skipped[path] = f"its name starts with {name[0]}"

    def _part_of(self, table: str, root: Entry) -> list[File]:
        files = self.tables.files(table)
        if root.is_folder:
            self.listing.walked.add(root.path)
            return [file for file in files.values() if root.path == table or paths.is_within(file.path, root.path)]
        if root.path not in files:
            self.listing.skipped[root.path] = "it is not one of its Delta table's current files"
            return []
        return [files[root.path]]

    def _walk(self, root: str) -> tuple[list[Entry], list[str]]:
        """The plain files below a folder, and the Delta tables."""
        self.listing.walked.add(root)
        found, hidden, stores, tables = [], [], set(), set()
        for entry in self.storage.at(root).walk(root, lambda name: not paths.is_hidden(name)):
            folder, name = paths.parent(entry.path), paths.name(entry.path)
            lakes.refuse_unreadable(entry.path)
            if name == STORE_MARKER:
                stores.add(folder)
            elif name == lakes.DELTA_LOG:
                tables.add(folder)
            elif entry.is_folder and WORK_IN_PROGRESS.fullmatch(name):
                inside = self.storage.at(root).walk(entry.path)
                self.listing.busy[folder] = max([entry.modified, *(file.modified for file in inside)])
            elif entry.is_folder or name.startswith((".", "_")):
                hidden.append(entry)
            else:
                found.append(entry)
        apart = stores | tables
        if apart:
            found, hidden = ([e for e in each if apart.isdisjoint(paths.ancestors(e.path))] for each in (found, hidden))
        for entry in hidden:
            self._pass_over(entry.path, entry.is_folder)
        self._name_stores(stores)
        return found, sorted(tables)

    def _is_output(self, entry: Entry) -> bool:
        return self.output is not None and paths.is_within(entry.real, self.output)

    def _is_stray_output(self, entry: Entry, source: str) -> bool:
        """A folder of scores that lies among the data is input only where it is named."""
        if not SCORE_NAME.fullmatch(paths.name(entry.path)):
            return False
        folder = next((each for each in paths.ancestors(entry.path) if "=" not in paths.name(each)), source)
        if is_stray := not paths.is_within(source, folder):
            self.listing.skipped[folder] = "it holds streampca's output, which is read only if the folder is named"
        return is_stray

    def _to_sniff(self, entry: Entry) -> str:
        return "" if entry.path.lower().endswith(EXTENSIONS) or entry.real in self.known else entry.path

    def _why_not_data(self, entry: Entry, named: bool) -> str | None:
        if not entry.size:
            self.listing.zero_bytes.add(entry.real)
            return "it is empty" if entry.stamp else "it is a broken link"
        if named or not self._to_sniff(entry):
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
