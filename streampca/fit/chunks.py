"""The chunks of a fit: rows to read, and summaries to reuse."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streampca.core.summary.summary import Form, Summary
from streampca.engine import chunks as cutting
from streampca.engine.memory_estimate import row_values
from streampca.engine.runner import Runner
from streampca.engine.shape import PRODUCT_ROWS
from streampca.features.vectors import density
from streampca.fit import batches
from streampca.fit.survey import Survey
from streampca.fs import paths
from streampca.hashing import digest
from streampca.ledger.entries import Entry, Method, StoredSummary
from streampca.sources.part import Part, Piece

ROWS_PER_FEATURE = 10  # in a chunk of files, so that its summary is a small part of its data
THREAD_ROWS_PER_FEATURE = 4  # with fewer, a thread's own summary of rows in memory costs more than the thread saves
HELD_BYTES = 64 * 2**20  # of summaries in memory; beyond this, batches are pooled


class Chunk(NamedTuple):
    """Rows that give one summary. If `summary` is there and sound, its pieces need not be read."""

    key: str  # under which its summary is kept; in memory, the chunks of a batch share one
    weight: float
    pieces: Sequence[Piece] = ()
    form: Form = "tsqr"
    is_new: bool = False  # the previous fit did not have these rows
    summary: Summary | StoredSummary | None = None

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)


class NewBatch(NamedTuple):
    key: str
    entries: Sequence[Entry]
    form: Method
    reading: str
    summaries: Sequence[str]  # the keys of its chunks


def parts_in(chunks: Iterable[Chunk]) -> list[Part]:
    return list({piece.part: None for chunk in chunks for piece in chunk.pieces})


def of_files(found: Survey, entries: Sequence[Entry], form: Form) -> tuple[list[NewBatch], list[Chunk]]:
    """A file that counts after it vanishes is summarised by TSQR, whatever the `form`."""
    request, width, is_stored = found.request, found.columns.recipe.width, bool(found.destination.folder)
    append, reading = request.pipeline.refit.mode == "append", batches.reading_of(found.columns.recipe)
    arrivals = {*found.changes.added, *found.changes.changed}
    groups = [
        group
        for is_new in (False, True)
        for group in batches.group([entry for entry in entries if (entry.file in arrivals) == is_new], width, append)
    ]
    held = sum(8 * width * min(width, sum(entry.rows or 0 for entry in group)) for group in groups)
    if is_pooled := not is_stored and held > HELD_BYTES:
        pools = defaultdict(list)
        for entry in (entry for group in groups for entry in group):
            pools[reading(entry), entry.weight, entry.pinned, entry.file in arrivals].append(entry)
        groups = list(pools.values())

    leftovers = {} if request.full_refresh else found.destination.leftovers()
    new, chunks = [], []
    for number, group in enumerate(groups):
        first, parts = group[0], found.parts(group)
        own_form, key = "tsqr" if append or first.pinned else form, f"{batches.POOLED * is_pooled}{number}"
        # The summary of fewer rows than features is as large as they are, however they are cut.
        least_rows = ROWS_PER_FEATURE * width * (2 * sum(part.rows for part in parts) > width)
        keys: dict[str, None] = {}
        for pieces in cutting.cut(parts, width, least_rows):
            keys[own := _key(pieces, reading(first), own_form) if is_stored else key] = None
            chunks.append(Chunk(own, first.weight, pieces, own_form, first.file in arrivals, leftovers.get(own)))
        new.append(NewBatch(key, group, own_form, reading(first), tuple(keys)))
    return new, chunks


def of_part(entry: Entry, part: Part, found: Survey, form: Form, runner: Runner) -> tuple[NewBatch, list[Chunk]]:
    key, width = entry.file.path, found.columns.recipe.width
    pieces = cutting.share_out(part, width, THREAD_ROWS_PER_FEATURE * width, runner)
    return NewBatch(key, [entry], form, "", [key]), [Chunk(key, 1.0, [piece], form, True) for piece in pieces]


def to_reuse(found: Survey, stale: Sequence[Entry], may_use_total: bool = True) -> list[Chunk]:
    """The previous total if all of it still counts, in the same proportions; and the other batches that serve."""
    if not (previous := found.previous):
        return []
    rereading = {entry.batch for entry in stale}
    kept = {batch: weight for batch, weight in found.changes.ledger.weights.items() if batch not in rereading}
    before = {batch: weight for batch, weight in previous.ledger.weights.items() if batch.summaries}
    chunks = []
    if may_use_total and previous.total and before and before.keys() <= kept.keys():
        heaviest = max(before, key=before.__getitem__)
        ratio = kept[heaviest] / before[heaviest] if before[heaviest] else 0
        if all(math.isclose(kept[each], ratio * was, rel_tol=1e-13, abs_tol=1e-300) for each, was in before.items()):
            chunks.append(Chunk("", ratio, summary=previous.total))
            kept = {batch: weight for batch, weight in kept.items() if batch not in before}
    return chunks + [Chunk("", weight, summary=each) for batch, weight in kept.items() for each in batch.summaries]


def to_multiply(found: Survey, entries: Sequence[Entry], runner: Runner) -> tuple[list[NewBatch], list[Chunk]]:
    """Krylov keeps nothing of these rows, so any of one weight may share a chunk."""
    recipe, arrivals = found.columns.recipe, {*found.changes.added, *found.changes.changed}
    reading, kinds = batches.reading_of(recipe), defaultdict(list)
    for entry in entries:
        kinds[entry.weight, entry.file in arrivals, reading(entry)].append(entry)
    new, chunks = list[NewBatch](), []
    for (weight, is_new, settings), group in kinds.items():
        parts = found.parts(group)
        if parts[0].file:
            runs = cutting.cut(parts, recipe.width, int(PRODUCT_ROWS / min(1, 10 * density(parts, recipe))))
        else:
            pieces = cutting.share_out(parts[0], row_values(parts, recipe), PRODUCT_ROWS, runner, cutting.CHUNK_VALUES)
            runs = [(piece,) for piece in pieces]
        chunks += [Chunk("", weight, run, is_new=is_new) for run in runs]
        new.append(NewBatch(str(len(new)), group, "krylov", settings, ()))
    return new, chunks


def as_tasks(chunks: Sequence[Chunk], width: int, runner: Runner) -> list[list[Chunk]]:
    """Small chunks share a task, and so a pack. The summaries that one pack holds are loaded by one task."""
    by_pack = defaultdict(list)
    for chunk in chunks:
        by_pack[chunk.summary.pack if isinstance(chunk.summary, StoredSummary) and not chunk.pieces else ""].append(
            chunk
        )
    least = ROWS_PER_FEATURE * width * width  # a summary counts for many rows, since a task holds all of its own
    fresh = by_pack.pop("", [])
    tasks = runner.least_tasks(are_remote=any(paths.protocol(chunk.pieces[0].part.name) for chunk in fresh))
    reading = cutting.packed(fresh, lambda chunk: max(chunk.rows * width, least), tasks)
    loading = cutting.packed(list(by_pack.values()), lambda alike: len(alike) * least, tasks)
    return [[chunk for alike in task for chunk in alike] for task in loading] + reading


def _key(pieces: Sequence[Piece], reading: str, form: Form) -> str:
    spans = [(each.part.file.fingerprint, each.sections.start, each.sections.stop) for each in pieces if each.part.file]
    return digest([spans, reading, form])
