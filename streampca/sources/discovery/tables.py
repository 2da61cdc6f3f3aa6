"""The logs and markers that govern some folders, and so whether a file in them holds current rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import Stat, explained, for_each
from streampca.sources import lakes
from streampca.sources.discovery.commit_records import MARKER, OF_A_JOB, SPARK_LOG, Markers, StreamLog
from streampca.sources.discovery.delta import DELTA_LOG, live_files
from streampca.sources.files import File

LOGS = (DELTA_LOG, SPARK_LOG)


class Logged(NamedTuple):
    """A folder whose log says which files below it count."""

    folder: str
    log: str


def home_of(entry: Stat | File) -> str:
    """Where it really lies. Only a disk has links."""
    return entry.path if paths.protocol(entry.path) else entry.real


def is_committed(file: File) -> bool:
    """By a Delta table's log or a Databricks job, either of which can overwrite it with a file of another name."""
    return not file.stamp or bool(OF_A_JOB.match(paths.name(file.path)))


class Tables:
    """Each folder is asked about once, and each log is read once."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._above: dict[str, Logged | None] = {}
        self._walked: set[str] = set()
        self._marks: dict[str, list[Stat]] = defaultdict(list)  # logs and markers that walks have met, by folder
        self._files: dict[str, dict[str, File]] = {}
        self._streams: dict[str, StreamLog] = {}

    def learn(self, root: Stat, marks: Iterable[Stat]) -> None:
        """All the logs and markers below a folder, so that none of its subfolders need be asked."""
        self._walked.add(home_of(root))
        for mark in marks:
            self._marks[paths.parent(home_of(mark))].append(mark)

    def above(self, folder: str) -> Logged | None:
        """The nearest log in the folder or above it."""
        if folder not in self._above:
            parent = next(paths.ancestors(folder), None)
            try:
                log = self._log_in(folder)
            except PermissionError:  # access often starts below the root
                log = parent = None
            self._above[folder] = Logged(folder, log) if log else self.above(parent) if parent else None
        return self._above[folder]

    def delta_above(self, folder: str) -> str | None:
        return found.folder if (found := self.above(folder)) and found.log == DELTA_LOG else None

    def files(self, table: str) -> dict[str, File]:
        """The current files of a Delta table, by path."""
        if table not in self._files:
            self._files[table] = {file.path: file for file in live_files(table, self.storage)}
        return self._files[table]

    def sift(self, entries: Sequence[Stat]) -> tuple[list[Stat], list[File], dict[str, str]]:
        """The plain files that count; those that are links to a Delta table's current ones; and the rest, with why."""
        homes = [home_of(entry) for entry in entries]
        markers, plain, linked, others = self._markers_for(homes), [], [], {}
        for entry, home in zip(entries, homes, strict=True):
            lakes.refuse_unreadable(home)
            folder, _, name = home.rpartition("/")
            logged = self.above(folder)
            if logged and logged.log == DELTA_LOG:
                if file := self.files(logged.folder).get(home):
                    linked.append(replace(file, path=entry.path))
                else:
                    others[entry.path] = "it is not one of its Delta table's current files"
            elif (why := self._stream(logged.folder).objection(home) if logged else None) or (
                why := markers[folder].objection(name) if folder in markers else None
            ):
                others[entry.path] = why
            else:
                plain.append(entry)
        return plain, linked, others

    def _is_walked(self, folder: str) -> bool:
        return folder in self._walked or not self._walked.isdisjoint(paths.ancestors(folder))

    def _log_in(self, folder: str) -> str | None:
        if self._is_walked(folder):
            return next(
                (log for log in LOGS for mark in self._marks.get(folder, ()) if paths.name(mark.path) == log), None
            )
        system = self.storage.at(folder)
        if paths.name(folder) == "data" and (parent := next(paths.ancestors(folder), None)):
            for entry in system.children(f"{parent}/metadata"):
                lakes.refuse_unreadable(entry.path)
        if (hudi := system.stat(f"{folder}/{lakes.HUDI_LOG}")) and hudi.is_folder:
            lakes.refuse_unreadable(hudi.path)
        return next((log for log in LOGS if (found := system.stat(f"{folder}/{log}")) and found.is_folder), None)

    def _stream(self, folder: str) -> StreamLog:
        if folder not in self._streams:
            self._streams[folder] = StreamLog(folder, self.storage)
        return self._streams[folder]

    def _markers_for(self, files: Sequence[str]) -> dict[str, Markers]:
        """A folder that no walk has seen is listed only if a file's name shows that Databricks wrote there."""
        met = {folder for folder, marks in self._marks.items() if any(MARKER.match(paths.name(m.path)) for m in marks)}
        hinted = {paths.parent(file) for file in files if "-tid-" in file and OF_A_JOB.match(paths.name(file))}
        folders = sorted(met.intersection(map(paths.parent, files)) | {f for f in hinted if not self._is_walked(f)})

        def markers(folder: str) -> Markers:
            entries = self._marks[folder] if folder in met else self.storage.at(folder).children(folder)
            return Markers.read(entries, self.storage)

        return dict(zip(folders, for_each(markers, folders, str), strict=True))


def locate(files: Iterable[File], storage: Storage) -> dict[str, File]:
    """Those of the files that still exist, as they are now and by path, with one listing per folder.

    A file that a Delta table or a Databricks job has replaced is gone, though it stays on the disk until a vacuum.
    """
    by_folder: dict[str, dict[str, File]] = defaultdict(dict)
    tables, found = Tables(storage), {}
    for file in files:
        with explained(DataError, f"list {file.folder}"):
            if file.stamp or not (table := tables.delta_above(paths.parent(home_of(file)))):
                by_folder[file.folder][file.path] = file
            elif now := tables.files(table).get(home_of(file)):
                found[file.path] = replace(now, path=file.path, hive=file.hive)

    def present(folder: str) -> list[File]:
        with explained(DataError, f"list {folder}"):
            entries, before = storage.at(folder).children(folder), by_folder[folder]
            markers = Markers.read(entries, storage)
        known = (entry for entry in entries if entry.path in before and paths.name(entry.path) not in markers.removed)
        return [_as_it_is(before[entry.path], entry) for entry in known]

    return found | {file.path: file for each in for_each(present, list(by_folder), str) for file in each}


def _as_it_is(was: File, now: Stat) -> File:
    """A file of a Delta table has no stamp, and gains one only if it has plainly changed."""
    stamp = now.stamp if was.stamp or now.size != was.size else ""
    return replace(File.at(now, was.format), hive=was.hive, stamp=stamp)
