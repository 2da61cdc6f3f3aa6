"""A folder of scores that `transform` keeps. Each file's own footer says what it was made from.

A separate list of files would be simpler, but Polars refuses a folder that holds anything but data.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace

import pyarrow as pa
import pyarrow.parquet as pq

from streampca.errors import DataError, StoreError, some
from streampca.fs import paths
from streampca.fs.disk import flush_folders, is_temporary
from streampca.fs.storage import Storage
from streampca.fs.system import Stat, explained, for_each
from streampca.hashing import digest
from streampca.scoring.converters import MODEL_KEY
from streampca.scoring.files import TALLY_KEY, WITNESS_KEY
from streampca.scoring.seal import sealed, unsealed
from streampca.sources.discovery.listing import SCORE_NAME
from streampca.sources.files import File
from streampca.sources.parquet.footers import read_metadata
from streampca.store.claim import refuse_file, refuse_nesting

SUCCESS = "_SUCCESS"
KEY = "streampca.scores"
_DAMAGE = (DataError, OSError, ValueError, KeyError, TypeError)  # what reading a footer that is not ours raises


@dataclass(frozen=True)
class Origin:
    source: File
    scoring: str  # a hash of the version and of the options
    keys: tuple[str, ...]
    pieces: int
    home: str = ""  # where the folder of scores was. Format 1 has none of these
    root: str = ""  # these three are as in `Entry`
    digest: str = ""
    sample: str = ""
    features: str = ""  # a hash of those that its witnesses were taken of
    is_sealed: bool = False  # by another store. `source` is then a stand-in, whose stamp is the `mark_of` the file

    def to_metadata(self, key: bytes) -> dict[str, str]:
        """Paths and partitions are sealed with the store's key."""
        file = asdict(replace(self.source, columns=()))
        place = sealed(json.dumps({"source": file, "home": self.home, "root": self.root}), key)
        shown = {name: getattr(self, name) for name in ("scoring", "keys", "pieces", "digest", "sample", "features")}
        return {KEY: json.dumps(shown | {"place": place, "size": self.source.size, "mark": mark_of(self.source)})}

    @classmethod
    def from_metadata(cls, text: bytes, key: bytes, output: str) -> Origin:
        values = json.loads(text)
        if "place" in values:  # format 1 has it in the open
            place, size, mark = unsealed(values.pop("place"), key), values.pop("size"), values.pop("mark")
            name = f"the input of {output}"
            values |= (
                json.loads(place) if place else {"source": asdict(File(name, name, size, mark, "")), "is_sealed": True}
            )
        return cls(**values | {"source": File(**values["source"] | {"columns": ()}), "keys": tuple(values["keys"])})


def mark_of(file: File) -> str:
    """Tells the same file again, and nothing else of it."""
    return digest(file.fingerprint)


@dataclass(eq=False)
class ScoredFile:
    """The output of one input file: a score file for each of its pieces."""

    origin: Origin
    stem: str
    schema: pa.Schema
    files: list[Stat]
    rows: int
    witnesses: bytes
    has_scores: bool  # and not rows that were reconstructed from scores

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @property
    def is_whole(self) -> bool:
        return len(self.files) == self.origin.pieces


@dataclass(frozen=True)
class ScoreFolder:
    path: str
    storage: Storage
    outputs: list[ScoredFile]
    leftovers: dict[str, Stat]  # the hidden files of a run that was cut short, by path
    is_complete: bool
    key: bytes = field(repr=False)  # of the store

    @classmethod
    def read(cls, path: str, storage: Storage, key: bytes) -> ScoreFolder:
        with explained(StoreError, f"list {path}"):
            refuse_file(storage.at(path), path)
            files, others = _list(path, storage)
            if not files:
                refuse_nesting(storage.at(path), path)
        schemas: dict[bytes, pa.Schema] = {}
        described = for_each(lambda entry: _describe(entry, storage, key, schemas), files, lambda entry: entry.path)
        if foreign := [entry.path[len(path) + 1 :] for entry, each in zip(files, described, strict=True) if not each]:
            raise StoreError(
                f"The output folder {path} holds files that `transform` did not write, or that are damaged: "
                f"{some(foreign)}. Remove them, or name a new or empty folder."
            )
        outputs: dict[str, ScoredFile] = {}
        for each in filter(None, described):
            if (first := outputs.setdefault(each.paths[0].rsplit(".", 2)[0], each)) is not each:
                first.files += each.files
                first.rows, first.witnesses = first.rows + each.rows, first.witnesses + each.witnesses
        leftovers = {entry.path: entry for entry in others if is_temporary(entry.path)}
        is_complete = any(entry.path == f"{path}/{SUCCESS}" for entry in others)
        return cls(path, storage, list(outputs.values()), leftovers, is_complete, key)

    def holds_just(self, kept: list[ScoredFile]) -> bool:
        return self.is_complete and not self.leftovers and len(kept) == len(self.outputs)

    def hidden_path(self, content: object) -> str:
        """Where a new file waits. `content` is all that decides its rows, so that a later run can take it over."""
        return f"{self.path}/.{digest(content)}.tmp"

    def finished(self, hidden: Iterable[str]) -> dict[str, Counter[str]]:
        """Those of the hidden files that an earlier run wrote to the end, with their tallies."""
        found = [self.leftovers[path] for path in hidden if path in self.leftovers]
        tallies = for_each(lambda entry: _tally(entry, self.storage), found, lambda entry: entry.path)
        return {entry.path: tally for entry, tally in zip(found, tallies, strict=True) if tally is not None}

    @contextmanager
    def replacing(self, staged: dict[str, str], kept: list[ScoredFile]) -> Iterator[None]:
        """The block writes the hidden file that `staged` gives each new path. Then just those and `kept` are here."""
        try:
            yield
            with explained(StoreError, f"write to {self.path}"):
                self._swap(staged, {*staged, *(path for each in kept for path in each.paths)})
        except BaseException as error:
            # An interrupt leaves its work for the next run, except in a complete folder, which Polars must still read.
            if self.is_complete or not isinstance(error, KeyboardInterrupt):
                self._discard(set(staged.values()) - self.leftovers.keys())
            raise

    def _discard(self, hidden: set[str]) -> None:
        """With one listing, not a request for each file that was never begun."""
        system = self.storage.at(self.path)
        with suppress(OSError):
            system.remove([entry.path for entry in system.children(self.path) if entry.path in hidden])

    def _swap(self, staged: dict[str, str], wanted: set[str]) -> None:
        """Old files go only after the new have come, so that a kill never loses what a file was made from."""
        system, success = self.storage.at(self.path), f"{self.path}/{SUCCESS}"
        system.remove([success])
        flush_folders([success], self.path)
        for final, hidden in staged.items():
            try:
                system.move(hidden, final)
            except FileNotFoundError:
                if not system.stat(final):  # or else an overlapping run of the same command has moved it
                    raise
        flush_folders(staged, self.path)
        stale = [path for each in self.outputs for path in each.paths if path not in wanted]
        system.remove([*stale, *(self.leftovers.keys() - staged.values())])
        emptied = {folder for path in stale for folder in paths.ancestors(path) if len(folder) > len(self.path)}
        system.remove_if_empty(sorted(emptied, reverse=True))
        if {entry.path for entry in _list(self.path, self.storage)[0]} != wanted:
            system.remove([success])  # the other writer's
            raise StoreError(f"Something else wrote to {self.path} at the same time. Run again when it has finished.")
        flush_folders(stale, self.path)
        with system.writing(success):
            pass


def _list(path: str, storage: Storage) -> tuple[list[Stat], list[Stat]]:
    """The files that a reader would take for data, and the rest."""
    files, others = [], []
    for entry in sorted(storage.at(path).walk(path, lambda name: not name.startswith("."))):
        if paths.name(entry.path).startswith(".") or entry.path == f"{path}/{SUCCESS}":
            others.append(entry)
        else:
            files.append(entry)
    return files, others


def _footer(entry: Stat, storage: Storage) -> pq.FileMetaData:
    with explained(StoreError, f"read {entry.path}"):
        return read_metadata(File.at(entry), storage)


def _tally(entry: Stat, storage: Storage) -> Counter[str] | None:
    try:
        return Counter(json.loads(_footer(entry, storage).metadata[TALLY_KEY.encode()]))
    except _DAMAGE:
        return None


def _describe(entry: Stat, storage: Storage, key: bytes, schemas: dict[bytes, pa.Schema]) -> ScoredFile | None:
    """Outputs with equal schemas share one of `schemas`."""
    if not (name := SCORE_NAME.fullmatch(paths.name(entry.path))):
        return None
    try:
        footer = _footer(entry, storage)
        schema = footer.schema.to_arrow_schema().remove_metadata()
        origin = Origin.from_metadata(footer.metadata[KEY.encode()], key, entry.path.rsplit(".", 2)[0])
        witnesses = bytes.fromhex(footer.metadata.get(WITNESS_KEY.encode(), b"").decode())
    except _DAMAGE:
        return None
    schema = schemas.setdefault(schema.serialize().to_pybytes(), schema)
    return ScoredFile(
        origin, name[1], schema, [entry], footer.num_rows, witnesses, MODEL_KEY.encode() in footer.metadata
    )
