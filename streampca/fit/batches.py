"""Which summaries still serve, and which files share each new one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import groupby
from typing import NoReturn

from streampca.core.grouping import runs
from streampca.errors import DataError, some
from streampca.features.recipe import Recipe
from streampca.fit.survey import Survey
from streampca.hashing import digest
from streampca.ledger.entries import FROM_MEMORY, Batch, Entry, Method

DATA_PER_SUMMARY = 50  # a batch aims at a summary of 2% of its files' size
LEAST_SUMMARY_BYTES = 80_000  # handling any summary takes as long as this many bytes would
FEW_FILES, SMALL_SUMMARY_BYTES = 64, 128_000  # so few and so small that each file may have its own
MOST_BATCH_FILES = 256
POOLED = "pooled"  # starts the key of a batch whose files share a summary only to save memory

_ROUGHER = {"gram": {"gram32"}, "tsqr": {"gram32", "gram"}}
_NO_SUMMARY, _TOO_ROUGH = "Krylov stores no summary", "the model needs more precision than its summary has"


def reading_of(recipe: Recipe) -> Callable[[Entry], str]:
    """Hashes the settings that decide a file's summary. A condition on its own partition key does not."""
    hashes: dict[tuple[str, ...], str] = {}

    def reading(entry: Entry) -> str:
        if entry.is_from_memory:
            return ""
        if (keys := tuple(entry.file.keys) if recipe.conditions else ()) not in hashes:
            conditions = tuple(each for each in recipe.conditions if each.column not in keys)
            hashes[keys] = digest(replace(recipe, conditions=conditions).to_json())
        return hashes[keys]

    return reading


def to_read(found: Survey, ruled_out: Set[Method] = frozenset()) -> list[Entry]:
    """The entries that count and have no summary that serves. A batch serves whole or not at all."""
    counted, readable = found.changes.ledger.counted, found.changes.readable
    if not found.previous:
        return counted
    batches: dict[Batch | Entry, list[Entry]] = defaultdict(list)
    for entry in counted:
        batches[entry.batch or entry].append(entry)
    reading, stale = reading_of(found.columns.recipe), []
    for batch, entries in batches.items():
        reason = "it has no summary" if isinstance(batch, Entry) else _fault(found, batch, entries, reading, ruled_out)
        if reason or (isinstance(batch, Batch) and _could_be_better(found, batch, entries)):
            if not (unreadable := [entry for entry in entries if entry.file not in readable]):
                stale += entries
            elif reason:
                _refuse(unreadable, reason, found.request.pipeline.output.path or "STORE")
    return stale


def _fault(
    found: Survey, batch: Batch, entries: list[Entry], reading: Callable[[Entry], str], ruled_out: Set[Method]
) -> str:
    """Why the batch cannot serve, if it cannot."""
    first = entries[0]
    if not batch.summaries and not any(entry.rows for entry in entries):
        return ""
    if found.request.full_refresh:
        return "--full-refresh reads every file"
    if first.is_from_memory:
        is_read_alike = found.previous is not None and found.previous.recipe.to_json() == found.columns.recipe.to_json()
    else:
        is_read_alike = all(reading(entry) == batch.reading for entry in entries)
    if not is_read_alike:
        return "the columns or their preparation changed"
    if batch.form == "krylov":
        return _NO_SUMMARY
    if len(entries) != batch.files:
        return "it shares a summary with a file that no longer counts"
    if any(entry.weight != first.weight for entry in entries):
        return "it shares a summary with a file of another age"
    return _TOO_ROUGH if batch.form in ruled_out else ""


def _could_be_better(found: Survey, batch: Batch, entries: list[Entry]) -> bool:
    """A file that counts after it vanishes gets an exact summary of its own, while that is possible."""
    pipeline = found.request.pipeline
    lasts = pipeline.refit.mode == "append" or any(entry.pinned for entry in entries)
    is_shared = len(entries) > 1 and (bool(found.destination.folder) or not batch.key.startswith(POOLED))
    is_rough = batch.form in _ROUGHER.get("tsqr" if lasts else pipeline.model.method, ())
    return bool(batch.summaries) and (is_rough or (lasts and is_shared))


def _refuse(entries: list[Entry], reason: str, store: str) -> NoReturn:
    if any(entry.is_from_memory for entry in entries):
        refit = "Fit all the rows again with method='tsqr', or take" if reason in (_NO_SUMMARY, _TOO_ROUGH) else "Take"
        raise DataError(
            f"Rows that were fitted in Python must be read again, because {reason}, but they are in no file. "
            f"{refit} them out of a saved model with `streampca forget {store} {store}/{FROM_MEMORY}`."
        )
    raise DataError(
        f"{some([entry.file.path for entry in entries], 3)} must be read again, because {reason}, but has vanished "
        "or changed. Restore it, or take it out of the model with `streampca forget`."
    )


def group(entries: Sequence[Entry], width: int, append: bool) -> Iterator[list[Entry]]:
    """New batches: files of one folder, together large enough to be worth a summary."""
    enough = DATA_PER_SUMMARY * (summary_bytes := max(4 * width**2, LEAST_SUMMARY_BYTES))
    each_alone = append or (len(entries) <= FEW_FILES and summary_bytes <= SMALL_SUMMARY_BYTES)
    ordered = sorted(entries, key=lambda entry: (entry.file.folder, entry.file.path))
    for _, neighbours in groupby(ordered, lambda entry: (entry.file.folder, entry.file.hive)):
        sharing = []
        for entry in neighbours:
            if each_alone or entry.pinned or not entry.rows or entry.file.size >= enough:
                yield [entry]
            else:
                sharing.append(entry)
        yield from runs(sharing, lambda entry: entry.file.size, enough, MOST_BATCH_FILES)
