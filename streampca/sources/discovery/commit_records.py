"""Records by which a writer of plain Parquet tells readers which of its files count."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import Stat, for_each

SPARK_LOG = "_spark_metadata"
MARKER = re.compile(r"_(started|committed)_(.+)")
OF_A_JOB = re.compile(r".*-tid-([^-]+)-")
_BATCH = re.compile(r"(\d+)(\.compact)?")


@dataclass
class Markers:
    """Databricks' markers in one folder. Old ones are vacuumed, so a job with neither marker has committed."""

    started: set[str] = field(default_factory=set)
    added: dict[str, set[str]] = field(default_factory=dict)  # by job
    removed: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, entries: Iterable[Stat], storage: Storage) -> Markers:
        markers, found = (
            cls(),
            {entry: match for entry in entries if (match := MARKER.fullmatch(paths.name(entry.path)))},
        )
        markers.started = {match[2] for match in found.values() if match[1] == "started"}
        for entry, job in ((entry, match[2]) for entry, match in found.items() if match[1] == "committed"):
            try:
                changes = json.loads(content := storage.at(entry.path).read(entry.path))
                markers.added[job] = set(changes.get("added", ()))
                markers.removed.update(changes.get("removed", ()))
            except FileNotFoundError:  # a vacuum took it, having deleted what it removed
                markers.started.discard(job)
            except ValueError, AttributeError, TypeError:
                if content:
                    raise _damaged(entry.path, "Databricks") from None
                markers.started.add(job)  # it is being written
        return markers

    def objection(self, name: str) -> str | None:
        if name in self.removed:
            return "a later Databricks job overwrote it"
        job = match[1] if (match := OF_A_JOB.match(name)) else ""
        is_committed = name in self.added[job] if job in self.added else job not in self.started
        return None if is_committed else "its Databricks job did not commit it"


class StreamLog:
    """The files that Spark's streaming sink has committed below a folder."""

    def __init__(self, folder: str, storage: Storage) -> None:
        self.folder, log = folder, f"{folder}/{SPARK_LOG}"
        self.by_name: dict[str, set[str]] = {}
        batches = _current_batches(storage.at(log).children(log), log)
        for path, content in zip(batches, for_each(storage.at(log).read, batches, str), strict=True):
            try:
                version, *lines = content.decode().splitlines()
                if version != "v1":
                    raise ValueError(version)
                for action in map(json.loads, filter(None, lines)):
                    file = unquote(action["path"])
                    alike = self.by_name.setdefault(paths.name(file), set())
                    (alike.discard if action.get("action") == "delete" else alike.add)(file)
            except ValueError, KeyError, TypeError:
                raise _damaged(path, "Spark") from None

    def objection(self, path: str) -> str | None:
        """The log has the absolute paths of where it was written, so only their ends are compared."""
        end = path.removeprefix(self.folder)
        is_committed = any(f"/{file}".endswith(end) for file in self.by_name.get(paths.name(path), ()))
        return None if is_committed else "Spark's streaming log does not list it"


def _current_batches(entries: Sequence[Stat], log: str) -> list[str]:
    """The last compacted batch, which repeats all before it, and those after it."""
    names = (_BATCH.fullmatch(paths.name(entry.path)) for entry in entries)
    numbers = {int(match[1]): match[0] for match in sorted(filter(None, names), key=lambda match: bool(match[2]))}
    first = max((number for number, name in numbers.items() if name.endswith(".compact")), default=0)
    wanted = range(first, max(numbers, default=-1) + 1)
    if (lost := next((number for number in wanted if number not in numbers), None)) is not None:
        raise DataError(f"Spark's log {log} has lost batch {lost}, so it is not known which files count. Restore it.")
    return [f"{log}/{numbers[number]}" for number in wanted]


def _damaged(path: str, writer: str) -> DataError:
    return DataError(f"{path} is no record that {writer} writes, so it is not known which files count. Restore it.")
