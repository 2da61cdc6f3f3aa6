"""A folder of scores that `transform` keeps. Each file's own footer says what it was made from.

A separate list of files would be simpler, but Polars refuses a folder that holds anything but data.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.data import footers, paths
from streampca.data.disk import flush_folders, is_temporary, temporary_beside
from streampca.data.listing import SCORE_NAME, File
from streampca.data.storage import Entry, Storage, explained, for_each
from streampca.errors import DataError, StoreError, some

SUCCESS = "_SUCCESS"
KEY = "streampca.scores"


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
        with explained(StoreError, f"list {path}"):
            if (entry := storage.at(path).stat(path)) and not entry.is_folder and entry.size:
                raise StoreError(f"The output {path} is a file. Name a new or empty folder.")
            files, others = _list(path, storage)
        schemas: dict[bytes, pa.Schema] = {}
        described = for_each(lambda entry: _describe(entry, storage, schemas), files, lambda entry: entry.path)
        if foreign := [entry.path[len(path) + 1 :] for entry, each in zip(files, described, strict=True) if not each]:
            raise StoreError(
                f"The output folder {path} holds files that `transform` did not write, or that are damaged: "
                f"{some(foreign)}. Remove them, or name a new or empty folder."
            )
        outputs: dict[str, Output] = {}
        for each in filter(None, described):
            if (first := outputs.setdefault(each.paths[0].rsplit(".", 2)[0], each)) is not each:
                first.paths.extend(each.paths)
        leftovers = list(filter(is_temporary, others))
        return cls(path, storage, list(outputs.values()), leftovers, f"{path}/{SUCCESS}" in others)

    @cached_property
    def sources(self) -> dict[str, File]:
        """The files that were scored, by real path."""
        return {each.origin.source.real: each.origin.source for each in self.outputs}

    def holds_just(self, kept: list[Output]) -> bool:
        return self.is_complete and not self.leftovers and len(kept) == len(self.outputs)

    @contextmanager
    def replacing(self, new: list[str], kept: list[Output]) -> Iterator[dict[str, str]]:
        """Gives a hidden name to write each new file under. Afterwards the folder holds just those and `kept`."""
        staged = {path: temporary_beside(f"{self.path}/") for path in new}
        try:
            yield staged
            with explained(StoreError, f"write to {self.path}"):
                self._swap(staged, {*new, *(path for each in kept for path in each.paths)})
        except BaseException:
            with suppress(OSError):  # one listing, not a request for each file that was never begun
                system, ours = self.storage.at(self.path), set(staged.values())
                system.remove([entry.path for entry in system.children(self.path) if entry.path in ours])
            raise

    def _swap(self, staged: dict[str, str], wanted: set[str]) -> None:
        """Old files go only after the new have come, so that a kill never loses what a file was made from."""
        system, success = self.storage.at(self.path), f"{self.path}/{SUCCESS}"
        system.remove([success])
        flush_folders([success], self.path)
        for final, temporary in staged.items():
            system.move(temporary, final)
        flush_folders(staged, self.path)
        stale = [path for each in self.outputs for path in each.paths if path not in wanted]
        system.remove([*stale, *self.leftovers])
        emptied = {folder for path in stale for folder in paths.ancestors(path) if len(folder) > len(self.path)}
        system.remove_if_empty(sorted(emptied, reverse=True))
        if {entry.path for entry in _list(self.path, self.storage)[0]} != wanted:
            system.remove([success])  # the other writer's
            raise StoreError(f"Something else wrote to {self.path} at the same time. Run again when it has finished.")
        flush_folders(stale, self.path)
        with system.writing(success):
            pass


def _list(path: str, storage: Storage) -> tuple[list[Entry], list[str]]:
    """The files that a reader would take for data, and the paths of the rest."""
    files, others = [], []
    for entry in sorted(storage.at(path).walk(path, lambda name: not name.startswith("."))):
        if paths.name(entry.path).startswith(".") or entry.path == f"{path}/{SUCCESS}":
            others.append(entry.path)
        else:
            files.append(entry)
    return files, others


def _describe(entry: Entry, storage: Storage, schemas: dict[bytes, pa.Schema]) -> Output | None:
    """Outputs with equal schemas share one of `schemas`."""
    if not (name := SCORE_NAME.fullmatch(paths.name(entry.path))):
        return None
    try:
        with explained(StoreError, f"read {entry.path}"):
            tail = footers.read_tail(File.at(entry), storage, footers.FIRST_GUESS)
        schema = pq.read_schema(pa.BufferReader(tail))
        values = json.loads(schema.metadata[KEY.encode()])
    except (DataError, OSError, ValueError, KeyError, TypeError):
        return None
    origin = Origin(**values | {"source": File(**values["source"]), "keys": tuple(values["keys"])})
    schema = schema.remove_metadata()
    return Output(origin, name[1], schemas.setdefault(schema.serialize().to_pybytes(), schema), [entry.path])
