"""Which Parquet files some inputs name. Whatever is passed over is recorded, with the reason."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache

from streampca.data import partitions, paths
from streampca.data.storage import Entry, Storage, explained, for_each
from streampca.errors import DataError, some

STORE_MARKER = "_streampca"
EXTENSIONS = (".parquet", ".parq", ".pq")
MAGIC = b"PAR1"
WORK_IN_PROGRESS = re.compile(r"_temporary|\.spark-staging.*|\.hive-staging.*")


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


def list_inputs(inputs: Sequence[str], storage: Storage, known: Container[str] = (), output: str = "") -> Listing:
    """Lists files, folders and globs. `known` files are taken to be Parquet; `output` is never input."""
    lister = _Lister(storage, known, output)
    for path in dict.fromkeys(inputs):
        with explained(DataError, f"list {path}"):
            lister.add(path)
    return lister.listing


def locate(files: Iterable[File], storage: Storage) -> dict[str, File]:
    """Those of the files that still exist, as they are now, with one listing per folder."""
    by_folder: dict[str, dict[str, File]] = defaultdict(dict)
    for file in files:
        by_folder[file.folder][file.path] = file

    def present(folder: str) -> list[File]:
        with explained(DataError, f"list {folder}"):
            entries = storage.at(folder).children(folder)
        return [
            File(entry.path, entry.real, entry.size, entry.stamp, was.hive, entry.modified)
            for entry in entries
            if (was := by_folder[folder].get(entry.path))
        ]

    return {file.real: file for found in for_each(present, list(by_folder), str) for file in found}


def covers(source: str, file: File) -> bool:
    """Whether a path, folder or pattern reaches a file."""
    return any(
        paths.is_within(path, source) or fnmatchcase(path, source) or fnmatchcase(path, f"{source}/*")
        for path in (file.path, file.real)
    )


class _Lister:
    def __init__(self, storage: Storage, known: Container[str], output: str) -> None:
        self.storage, self.known, self.listing = storage, known, Listing()
        self.output = entry.real if output and (entry := storage.at(output).stat(output)) else None
        self.seen: dict[object, str] = {}
        self.probed: set[str] = set()

    def add(self, path: str) -> None:
        roots = self._roots(path)
        if roots is None:
            self.listing.absent.append(path)
            return
        entries = []
        for root in roots:
            self._refuse_tables_above(root)
            if root.path == path and self._is_output(root):
                raise DataError(f"The input {path} is inside the output folder. Write the output elsewhere.")
            entries += self._walk(root.path) if root.is_folder else [root]
        entries = sorted({entry.path: entry for entry in entries if not self._is_output(entry)}.values())
        verdicts = for_each(lambda e: self._why_not_data(e, named=e.path == path), entries, self._to_sniff)
        self.listing.skipped |= {entry.path: why for entry, why in zip(entries, verdicts, strict=True) if why}
        data = [entry for entry, why in zip(entries, verdicts, strict=True) if not why]
        if not data:
            self.listing.empty.append(path)
        # Where a file is reached both directly and by a link, its own name gives its partition.
        first = {entry for entry in sorted(data, key=lambda e: e.path != e.real) if self._is_first_sight(entry)}
        self.listing.by_input[path] = [File.at(entry) for entry in data if entry in first]

    def _roots(self, path: str) -> list[Entry] | None:
        """A real name wins over a pattern, for the whole path and for the folders that lead to a pattern."""
        system = self.storage.at(path)
        if entry := system.stat(path):
            return [entry]
        base = next((folder for folder in paths.ancestors(path) if system.stat(folder)), "")
        pattern = path[len(base) + 1 :]
        if not paths.GLOB.search(pattern.partition("/")[0]):
            return None
        return [
            entry
            for entry in system.glob(base, pattern)
            if not any(map(paths.is_hidden, entry.path[len(base) + 1 :].split("/")))
        ]

    def _walk(self, root: str) -> list[Entry]:
        self.listing.walked.add(root)
        found, stores = [], set()
        for entry in self.storage.at(root).walk(root, lambda name: not paths.is_hidden(name)):
            folder, name = paths.parent(entry.path), paths.name(entry.path)
            _refuse_table(folder, name)
            if name == STORE_MARKER:
                stores.add(folder)
            elif entry.is_folder and WORK_IN_PROGRESS.fullmatch(name):
                inside = self.storage.at(root).walk(entry.path)
                self.listing.busy[folder] = max([entry.modified, *(file.modified for file in inside)])
            elif not entry.is_folder and not name.startswith("."):
                if not name.startswith("_"):
                    found.append(entry)
                elif name.endswith(EXTENSIONS):
                    self.listing.skipped[entry.path] = "its name starts with _"
        return [entry for entry in found if not stores or stores.isdisjoint(paths.ancestors(entry.path))]

    def _refuse_tables_above(self, root: Entry) -> None:
        """Part of a table's folder is as misleading as the whole."""
        system = self.storage.at(root.path)
        for folder in paths.ancestors(root.path):
            if folder in self.probed:
                return
            self.probed.add(folder)
            try:
                names = [name for name in (".hoodie", "_delta_log") if system.stat(f"{folder}/{name}")]
                metadata = system.children(f"{folder}/metadata") if f"{folder}/data/" in f"{root.path}/" else []
            except PermissionError:
                return
            for path in [f"{folder}/{name}" for name in names] + [entry.path for entry in metadata]:
                _refuse_table(paths.parent(path), paths.name(path))

    def _is_output(self, entry: Entry) -> bool:
        return self.output is not None and paths.is_within(entry.real, self.output)

    def _to_sniff(self, entry: Entry) -> str:
        return "" if entry.path.lower().endswith(EXTENSIONS) or entry.real in self.known else entry.path

    def _why_not_data(self, entry: Entry, named: bool) -> str | None:
        if not entry.size:
            self.listing.zero_bytes.add(entry.real)
            return "it is empty" if entry.stamp else "it is a broken link"
        if named or not self._to_sniff(entry):
            return None
        with self.storage.at(entry.path).open(entry.path, entry.size) as file:
            return None if file.read(len(MAGIC)) == MAGIC else "it is not Parquet"

    def _is_first_sight(self, entry: Entry) -> bool:
        identity = entry.inode or entry.real
        if identity not in self.seen:
            self.seen[identity] = entry.path
            return True
        if self.seen[identity] != entry.path:
            self.listing.skipped[entry.path] = f"it is the same file as {self.seen[identity]}"
        return False


def _refuse_table(folder: str, name: str) -> None:
    if name.endswith(".metadata.json") and paths.name(folder) == "metadata":
        kind, folder = "an Apache Iceberg", paths.parent(folder)
    elif name in (".hoodie", "_delta_log"):
        kind = "an Apache Hudi" if name == ".hoodie" else "a Delta Lake"
    else:
        return
    raise DataError(
        f"{folder} is {kind} table. Its folder also holds replaced and deleted rows, so reading it as "
        "plain Parquet would be wrong. Export its current rows to a plain Parquet folder."
    )
