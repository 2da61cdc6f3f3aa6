"""What the ledger records: an entry for each file, and the batches whose summaries stand for their rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

from streampca.core.summary.summary import Form, Summary
from streampca.sources.files import File

FROM_MEMORY = "python"  # the stamp, and the folder, of an entry whose rows never were in a file

Method = Form | Literal["krylov"]


class Standing(Enum):
    """Whether an entry's rows are in the model."""

    COUNTED = "counted"
    OUTSIDE = "outside"  # a window or a partition filter leaves them out for now
    FORGOTTEN = "forgotten"  # they must stay out, in whatever file they turn up


class Presence(Enum):
    """What had become of its file when a command last looked."""

    PRESENT = "present"
    VANISHED = "vanished"
    SUPERSEDED = "superseded"  # vanished, and the user has said that the files in its place hold other rows


class StoredSummary(NamedTuple):
    pack: str  # the path of the file that holds it
    key: str


@dataclass(frozen=True, eq=False, slots=True)
class Batch:
    """Files that were summarised together. It serves only while all of them count, at one weight."""

    key: str
    files: int
    form: Method  # Krylov leaves no summary
    reading: str  # a hash of the settings that its files were read with
    summaries: tuple[Summary | StoredSummary, ...]  # one for each chunk, unweighted


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    file: File
    root: str = ""  # the folder of the input that it came from, to which its path is relative
    rows: int | None = None  # None until it has been opened
    digest: str = ""  # these two are as in `Part`
    sample: str = ""
    witnesses: bytes = b""  # hashes of a few of its rows: see `witnesses`
    batch: Batch | None = None  # None until it has been read
    standing: Standing = Standing.COUNTED
    presence: Presence = Presence.PRESENT
    weight: float = 1.0  # from the half-life
    pinned: bool = False  # added by hand, so that it stays whatever the input holds
    arrival: int = 0  # entries that arrived together have one number, and later ones a higher
    repeated_in: tuple[str, ...] = ()  # the digests of later files in which its rows were found, and counted again

    @property
    def is_counted(self) -> bool:
        return self.standing is Standing.COUNTED

    @property
    def is_from_memory(self) -> bool:
        return self.file.stamp == FROM_MEMORY

    @property
    def relative_path(self) -> str:
        return self.file.path[len(self.root) + 1 :]


def entry_in_memory(rows: int, pinned: bool) -> Entry:
    """For rows that are in no file. Its name is random, so that two models can tell whether they share it."""
    path = f"{FROM_MEMORY}/{os.urandom(6).hex()}"
    return Entry(File(path, path, 0, FROM_MEMORY, ""), FROM_MEMORY, rows, presence=Presence.SUPERSEDED, pinned=pinned)


@dataclass(frozen=True, eq=False, slots=True)
class Ledger:
    entries: Sequence[Entry] = ()
    forgotten: Sequence[str] = ()  # paths, folders and patterns, which stay out with whatever appears in them

    @property
    def counted(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.standing is Standing.COUNTED]

    @property
    def rows(self) -> int:
        """In the files that count, before any is filtered out or dropped."""
        return sum(entry.rows or 0 for entry in self.counted)

    @property
    def weights(self) -> dict[Batch, float]:
        return {entry.batch: entry.weight for entry in self.counted if entry.batch}

    @property
    def packs(self) -> set[str]:
        batches = {entry.batch for entry in self.entries if entry.batch}
        return {each.pack for batch in batches for each in batch.summaries if isinstance(each, StoredSummary)}

    def knows_as_much_as(self, other: Ledger) -> bool:
        """Whether the two have the same files in the same states."""
        ours, theirs = (
            {(e.file, e.file.inode, e.standing, e.presence, bool(e.witnesses)) for e in each.entries}
            for each in (self, other)
        )
        return ours == theirs and set(self.forgotten) == set(other.forgotten)
