"""A folder of scores that `transform` keeps. Each file's own footer says what it was made from.

A separate list of files would be simpler, but Polars refuses a folder that holds anything but data.
"""

import json
import re
from dataclasses import asdict, dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.data import footers, paths
from streampca.data.listing import File
from streampca.data.storage import Entry, Storage, explained, for_each
from streampca.errors import DataError, StoreError, some

SUCCESS = "_SUCCESS"
KEY = "streampca.scores"
_NAME = re.compile(r"(\d{6,}-.*)\.[0-9a-f]{12}\.\d{3}\.parquet")


@dataclass(frozen=True)
class Origin:
    source: File
    scoring: str  # a hash of the version and of the options
    keys: tuple[str, ...]
    pieces: int

    def to_metadata(self) -> dict[str, str]:
        return {KEY: json.dumps(asdict(self))}


@dataclass(frozen=True)
class Output:
    """The score files of one input file."""

    origin: Origin
    stem: str
    schema: pa.Schema
    paths: list[str]

    @property
    def is_whole(self) -> bool:
        return len(self.paths) == self.origin.pieces


@dataclass(frozen=True)
class ScoreFolder:
    path: str
    storage: Storage
    outputs: list[Output]
    leftovers: list[str]  # of a killed run
    is_complete: bool

    @classmethod
    def read(cls, path: str, storage: Storage) -> "ScoreFolder":
        system = storage.at(path)
        with explained(StoreError, f"list {path}"):
            if (entry := system.stat(path)) and not entry.is_folder and entry.size:
                raise StoreError(f"The output {path} is a file. Name a new or empty folder.")
            found = sorted(system.walk(path, lambda name: not name.startswith(".")))
        hidden = [entry.path for entry in found if paths.name(entry.path).startswith(".")]
        files = [
            entry for entry in found if not paths.name(entry.path).startswith(".") and entry.path != f"{path}/{SUCCESS}"
        ]
        described = for_each(lambda entry: _describe(entry, storage), files, lambda entry: entry.path)
        if foreign := [entry.path[len(path) + 1 :] for entry, each in zip(files, described, strict=True) if not each]:
            raise StoreError(
                f"The output folder {path} holds files that `transform` did not write, or that are damaged: "
                f"{some(foreign)}. Remove them, or name a new or empty folder."
            )
        groups: dict[str, Output] = {}
        for entry, each in zip(files, described, strict=True):
            if each and (group := groups.setdefault(entry.path.rsplit(".", 2)[0], each)) is not each:
                group.paths.append(entry.path)
        leftovers = [name for name in hidden if re.fullmatch(r"\.[0-9a-f]{32}\.tmp", paths.name(name))]
        return cls(
            path,
            storage,
            list(groups.values()),
            leftovers,
            any(entry.path == f"{path}/{SUCCESS}" for entry in found),
        )

    def swap(self, staged: dict[str, str], stale: list[str]) -> None:
        """Old files go only after the new have come, so that a kill never loses what a file was made from."""
        system, success = self.storage.at(self.path), f"{self.path}/{SUCCESS}"
        with explained(StoreError, f"write to {self.path}"):
            system.remove([success])
            for temporary, final in staged.items():
                system.move(temporary, final)
            doomed = set(stale) - set(staged.values())
            system.remove([*doomed, *self.leftovers])
            emptied = {folder for path in doomed for folder in paths.ancestors(path) if len(folder) > len(self.path)}
            system.remove_if_empty(sorted(emptied, reverse=True))
            with system.writing(success):
                pass


def _describe(entry: Entry, storage: Storage) -> Output | None:
    if not (name := _NAME.fullmatch(paths.name(entry.path))):
        return None
    try:
        with explained(StoreError, f"read {entry.path}"):
            tail = footers.read_tail(File.at(entry), storage, footers.FIRST_GUESS)
        schema = pq.read_schema(pa.BufferReader(tail))
        values = json.loads(schema.metadata[KEY.encode()])
    except (DataError, OSError, ValueError, KeyError, TypeError):
        return None
    origin = Origin(**values | {"source": File(**values["source"]), "keys": tuple(values["keys"])})
    return Output(origin, name[1], schema.remove_metadata(), [entry.path])
