"""Which stored summaries still serve, and how the files to read are cut into chunks."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import Any, TypeVar

from streampca.core.grouping import runs
from streampca.core.summary.summary import Form
from streampca.data import reader
from streampca.data.footers import Footer
from streampca.data.reader import Piece
from streampca.data.recipe import Recipe
from streampca.errors import DataError, some
from streampca.pipeline.planning.changes import Changes
from streampca.store.state import FROM_MEMORY, Member

DATA_PER_SUMMARY = 50  # a batch aims at a summary of 2% of its files' size
LEAST_SUMMARY_BYTES = 80_000  # storing any file takes as long as this many bytes would
FEW_FILES, SMALL_SUMMARY_BYTES = 64, 128_000  # so few and so small that each file may have its own
MOST_BATCH_FILES = 256
CHUNK_VALUES = 4_000_000  # a task of at least this many dwarfs its overhead
MOST_FILE_CHUNKS = 512
MOST_TASK_ITEMS = 32
ROWS_PER_FEATURE = 10

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Chunk:
    """One task of the fold: load `found` if there is one, else read the pieces; then store it as `name`."""

    name: str
    found: str | None
    weight: float = 1.0
    pieces: tuple[Piece, ...] = ()
    form: Form = "tsqr"
    is_new: bool = False  # it holds rows that the previous version did not

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)


def footers_in(chunks: Iterable[Chunk]) -> list[Footer]:
    return list({piece.footer.file.real: piece.footer for chunk in chunks for piece in chunk.pieces}.values())


def least_rows(footers: Iterable[Footer], width: int) -> int:
    """In a chunk, so that its summary is a small part of its data. That of few rows is their size however cut."""
    return ROWS_PER_FEATURE * width * (2 * sum(footer.rows for footer in footers) > width)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def reading_of(recipe: Recipe) -> Callable[[Member], str]:
    """Hashes the settings that decide a file's summary. A condition on its own partition key does not."""

    @cache
    def by_keys(keys: tuple[str, ...]) -> str:
        conditions = tuple(each for each in recipe.conditions if each.column not in keys)
        return digest(replace(recipe, conditions=conditions).to_json())

    return lambda member: by_keys(tuple(member.file.keys))


def to_read(
    changes: Changes, before: Sequence[Member], recipe: Recipe, *, append: bool, too_rough: Set[str], everything: bool
) -> list[Member]:
    """The members with no summary that serves. A batch serves whole or not at all."""
    sizes, reading = Counter(member.summaries for member in before), reading_of(recipe)
    batches: dict[object, list[Member]] = defaultdict(list)
    for member in changes.counted:
        batches[member.summaries or member.file].append(member)
    stale: list[Member] = []
    for batch in batches.values():
        first = batch[0]
        if first.reading and not first.rows and not first.summaries:  # an empty file
            continue
        if everything:
            reason = "--full-refresh reads every file"
        elif first.form == "krylov":
            reason = "Krylov stores no summary"
        elif first.summaries and any(member.reading != reading(member) for member in batch):
            reason = "the columns or their preparation changed"
        elif not first.summaries or len(batch) != sizes[first.summaries]:
            reason = "it shares a summary with a file that no longer counts"
        elif any(member.weight != first.weight for member in batch):
            reason = "it shares a summary with a file of another age"
        elif first.form in too_rough:
            reason = "the model needs more precision than its summary has"
        else:
            # A file that counts after it vanishes gets an exact summary of its own, while that is possible.
            needs_own = (append or any(m.pinned for m in batch)) and (len(batch) > 1 or first.form != "tsqr")
            if needs_own and all(member.file in changes.readable for member in batch):
                stale += batch
            continue
        if unreadable := [member.file.path for member in batch if member.file not in changes.readable]:
            fate = "holds rows that were fitted in Python. Take"
            fate = fate if first.file.stamp == FROM_MEMORY else "has vanished or changed. Restore it, or take"
            raise DataError(
                f"{some(unreadable, 3)} must be read again, because {reason}, but {fate} it out of the model with "
                "`streampca forget`."
            )
        stale += batch
    return stale


def group(members: Sequence[Member], width: int, append: bool) -> Iterator[list[Member]]:
    """Batches: files of one folder, together large enough to be worth a summary."""
    summary_bytes = max(4 * width**2, LEAST_SUMMARY_BYTES)
    each_alone = append or (len(members) <= FEW_FILES and summary_bytes <= SMALL_SUMMARY_BYTES)
    ordered = sorted(members, key=lambda member: (member.file.folder, member.file.path))
    for _, neighbours in groupby(ordered, lambda member: (member.file.folder, member.file.hive)):
        sharing = []
        for member in neighbours:
            if each_alone or member.pinned or member.file.size >= DATA_PER_SUMMARY * summary_bytes:
                yield [member]
            else:
                sharing.append(member)
        yield from runs(sharing, lambda member: member.file.size, DATA_PER_SUMMARY * summary_bytes, MOST_BATCH_FILES)


def cut(footers: Sequence[Footer], width: int, least_rows: int = 0) -> Iterator[tuple[Piece, ...]]:
    """Chunks: runs of row groups, or several small files. No config changes them, so any run can resume."""
    rows = max(CHUNK_VALUES // width, least_rows, sum(footer.rows for footer in footers) // MOST_FILE_CHUNKS, 1)
    pieces = (piece for footer in footers for piece in reader.split(footer, rows) if piece.rows)
    return map(tuple, runs(pieces, lambda piece: piece.rows, rows))


def packed(items: Iterable[T], values: Callable[[T], int]) -> list[list[T]]:
    """Tasks of neighbouring items, so that small ones share a task's overhead."""
    return list(runs(items, values, CHUNK_VALUES, MOST_TASK_ITEMS))


def key_of(pieces: Sequence[Piece], reading: str, form: Form) -> str:
    parts = [(piece.footer.file.fingerprint, piece.groups.start, piece.groups.stop) for piece in pieces]
    return digest([parts, reading, form])
