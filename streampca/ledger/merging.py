"""The ledger of two models together."""

from collections import Counter
from dataclasses import replace

from streampca.engine.runner import Runner
from streampca.errors import DataError, GuardError, some
from streampca.features.recipe import Recipe
from streampca.ledger.answers import is_of_forgotten
from streampca.ledger.doubts import find_overlaps
from streampca.ledger.entries import Batch, Entry, Ledger, Standing, StoredSummary
from streampca.ledger.identity import find_files, keys_conflict
from streampca.sources.discovery.listing import Listing
from streampca.sources.formats import Opener

TWICE = "so a merge would count those rows twice. Give the other model's files to `partial_fit` instead."


def merge_ledgers(ours: Ledger, theirs: Ledger, recipe: Recipe, runner: Runner) -> tuple[Ledger, set[Entry]]:
    """Also returns those of their entries that are left out, since we have the same rows."""
    shared = _shared(ours, theirs)
    sizes = Counter(entry.batch for entry in shared)
    if partly := [entry.file.path for entry in shared if entry.batch and sizes[entry.batch] < entry.batch.files]:
        raise DataError(f"Both models hold {some(partly, 3)}, among other files, {TWICE}")
    others = [entry for entry in theirs.entries if entry not in shared]
    larger, smaller = sorted([list(ours.entries), others], key=lambda entries: -Ledger(entries).rows)
    _refuse_overlaps(larger, smaller, recipe, runner, of_all=True)
    _refuse_overlaps(smaller, larger, recipe, runner, of_all=False)
    # A model that is merged with a copy of itself has the same rows in memory twice, and so needs two batches.
    own: dict[Batch | None, Batch] = {entry.batch: replace(entry.batch) for entry in others if entry.batch}
    others = [replace(entry, batch=own.get(entry.batch)) for entry in others]
    return Ledger([*ours.entries, *others], sorted({*ours.forgotten, *theirs.forgotten})), set(shared)


def _shared(ours: Ledger, theirs: Ledger) -> dict[Entry, None]:
    stored = {entry.batch.key: entry.batch for entry in ours.entries if entry.batch and entry.is_from_memory}
    by_content: dict[object, list[Entry]] = {}
    for entry in ours.entries:
        by_content.setdefault((entry.digest, entry.file.size), []).append(entry)
    at_path = {entry.file.real: entry for entry in ours.counted}
    shared: dict[Entry, None] = {}
    for entry in theirs.entries:
        if entry.is_from_memory:
            if entry.batch and (twin := stored.get(entry.batch.key)) and (_is_stored(twin) or _is_stored(entry.batch)):
                shared[entry] = None
            continue
        alike = [each for each in by_content.get((entry.digest, entry.file.size), ()) if _may_be_one(entry, each)]
        if same := next((each for each in alike if _is_one(entry, each)), None):
            if (same.standing is Standing.FORGOTTEN) != (entry.standing is Standing.FORGOTTEN):
                raise GuardError({"forgotten": f"One model holds {entry.file.path}, which the other has forgotten."})
            shared[entry] = None
        elif any((each.standing is Standing.FORGOTTEN) != (entry.standing is Standing.FORGOTTEN) for each in alike):
            raise GuardError({"forgotten": f"One model has forgotten {entry.file.path}, and the other holds a copy."})
        elif entry.is_counted and entry.rows and (alike or entry.file.real in at_path):
            raise DataError(f"Both models hold {entry.file.path}, in another state or as a copy, {TWICE}")
    return shared


def _is_stored(batch: Batch) -> bool:
    return any(isinstance(summary, StoredSummary) for summary in batch.summaries)


def _may_be_one(one: Entry, other: Entry) -> bool:
    agree = one.sample == other.sample or not one.sample or not other.sample
    return agree and (one.file.inode == other.file.inode != 0 or not keys_conflict(one.file, other.file))


def _is_one(one: Entry, other: Entry) -> bool:
    a, b = one.file, other.file
    return (a.has_stamp(b.stamp) or b.has_stamp(a.stamp)) and (a.real == b.real or a.inode == b.inode != 0)


def _refuse_overlaps(entries: list[Entry], others: list[Entry], recipe: Recipe, runner: Runner, of_all: bool) -> None:
    """Searches the `others` for the rows of these entries: `of_all`, or of those that have gone or were forgotten."""
    if all(entry.is_from_memory for entry in entries) or all(entry.is_from_memory for entry in others):
        return
    opener = Opener(runner.storage)
    ours, theirs = (find_files(Ledger(each), Listing(), opener) for each in (entries, others))
    suspects = [e for e in ours.ledger.entries if of_all or e not in ours.present or e.standing is Standing.FORGOTTEN]
    files = [entry.file for entry in theirs.ledger.counted if entry in theirs.present] if suspects else []
    if doubts := find_overlaps(suspects, files, ours, recipe, opener, runner).doubts if files else []:
        if forgotten := [doubt.reason for doubt in doubts if is_of_forgotten(doubt)]:
            raise GuardError({"forgotten": f"{some(forgotten, 3)}, whose rows one model has forgotten."})
        raise DataError(f"{some([doubt.reason for doubt in doubts], 3)}, {TWICE}")
