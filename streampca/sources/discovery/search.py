"""What an input's path reaches: patterns expanded and folders walked, past stores, the output and hidden names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile

from streampca.fs import paths
from streampca.fs.storage import ListingStorage
from streampca.fs.system import Stat, for_each
from streampca.sources import formats, lakes
from streampca.sources.discovery.commit_records import MARKER, SPARK_LOG
from streampca.sources.discovery.delta import DELTA_LOG

STORE_MARKER = "_streampca"
FEW_REQUESTS = 2
WORK_IN_PROGRESS = re.compile(r"_temporary|\.spark-staging.*|\.hive-staging.*")


class Search:
    def __init__(self, inputs: Sequence[str], storage: ListingStorage, output: str) -> None:
        self.storage = storage
        self.skipped: dict[str, str] = {}
        self.busy: dict[str, float] = {}  # folder: when a write in it was last active
        self._output = entry.real if output and (entry := storage.at(output).stat(output)) else None
        self._inputs_in = Counter(paths.parent(path) for path in inputs if paths.protocol(path))
        self._children: dict[str, dict[str, Stat]] = {}
        self._stats: dict[str, Stat | None] = {}

    def roots(self, path: str) -> list[Stat] | None:
        """The files and folders that an input names; None if it does not exist.

        A real name wins over a pattern, for the whole path and for the folders that lead to a pattern.
        """
        if entry := self._stat(path):
            return [entry]
        if not paths.GLOB.search(path):
            return None
        base = next((folder for folder in paths.ancestors(path) if self._stat(folder)), "")
        pattern = path[len(base) + 1 :]
        return self._matches(base, pattern) if paths.GLOB.search(pattern.partition("/")[0]) else None

    def walk(self, root: str) -> tuple[list[Stat], list[Stat]]:
        """The files below a folder, outside any Delta table; and the logs and markers that say which count."""
        system = self.storage.at(root)
        found, hidden, marks, stores = [], [], [], set()
        for entry in system.walk(root, lambda name: not paths.is_hidden(name)):
            folder, name = paths.parent(entry.path), paths.name(entry.path)
            if name.endswith((".json", ".gz", lakes.HUDI_LOG)):
                lakes.refuse_unreadable(entry.path)
            if name == STORE_MARKER:
                stores.add(folder)
            elif name.startswith("_") and (name in (DELTA_LOG, SPARK_LOG) or MARKER.fullmatch(name)):
                marks.append(entry)
            elif entry.is_folder and WORK_IN_PROGRESS.fullmatch(name):
                active = max(each.modified for each in (entry, *system.walk(entry.path)))
                self.busy[folder] = max(active, self.busy.get(folder, 0))  # several jobs may have left one each
            elif entry.is_folder or name.startswith((".", "_")):
                hidden.append(entry)
            else:
                found.append(entry)
        tables = {paths.parent(mark.path) for mark in marks if paths.name(mark.path) == DELTA_LOG}
        for entry in _outside(stores | tables, hidden):
            self._pass_over(entry.path, entry.is_folder)
        self._name_stores(stores)
        return _outside(stores | tables, found), marks

    def is_output(self, entry: Stat) -> bool:
        return self._output is not None and paths.is_within(entry.real, self._output)

    def _stat(self, path: str) -> Stat | None:
        """In an object store, one listing serves all the inputs of a folder."""
        folder, system = paths.parent(path), self.storage.at(path)
        if self._inputs_in[folder] > FEW_REQUESTS and not path.startswith("http"):
            if folder not in self._children:
                self._children[folder] = {}
                with suppress(PermissionError):  # objects may be readable where their folder is not
                    self._children[folder] = {entry.path: entry for entry in system.children(folder)}
            if self._children[folder]:
                return self._children[folder].get(path)
        if path not in self._stats:
            self._stats[path] = system.stat(path)
        return self._stats[path]

    def _matches(self, base: str, pattern: str) -> list[Stat]:
        roots: dict[str, Stat] = {}
        folders: set[str] = set()
        for entry in sorted(self.storage.at(f"{base}/{pattern}").glob(base, pattern)):
            above = list(takewhile(lambda folder: folder != base, paths.ancestors(entry.path)))
            if hidden := [each for each in (entry.path, *above) if paths.is_hidden(paths.name(each))]:
                self._pass_over(hidden[-1], entry.is_folder or hidden[-1] != entry.path)
            elif roots.keys().isdisjoint(above):  # `**` also matches all that is in a folder it matches
                roots[entry.path] = entry
                folders.update(above)
        return _outside(self._stores_among(folders), list(roots.values()))

    def _stores_among(self, folders: Iterable[str]) -> set[str]:
        """A store's summaries and scores are Parquet too. No store has its marker in a partition's folder."""
        markers = [f"{folder}/{STORE_MARKER}" for folder in folders if "=" not in paths.name(folder)]
        stores = {paths.parent(entry.path) for entry in for_each(self._stat, markers, str) if entry}
        self._name_stores(stores)
        return stores

    def _name_stores(self, stores: Iterable[str]) -> None:
        others = (store for store in stores if (entry := self._stat(store)) and not self.is_output(entry))
        self.skipped |= dict.fromkeys(others, "it is a streampca store")

    def _pass_over(self, path: str, is_folder: bool) -> None:
        """Names a hidden file or folder if it may hold rows. Markers, checksums and logs do not."""
        name = paths.name(path)
        may_hold_rows = name not in (STORE_MARKER, DELTA_LOG, SPARK_LOG) if is_folder else formats.by_name(name)
        if may_hold_rows and not name.startswith("._") and not (self._output and paths.is_within(path, self._output)):
            self.skipped[path] = f"its name starts with {name[0]}"


def _outside(folders: set[str], entries: list[Stat]) -> list[Stat]:
    return [entry for entry in entries if folders.isdisjoint(paths.ancestors(entry.path))] if folders else entries
