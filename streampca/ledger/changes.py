"""The ledger after a request, and how it differs from the one before."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from streampca.engine.runner import Runner
from streampca.errors import DataError, count
from streampca.features.recipe import Recipe
from streampca.fs import paths
from streampca.ledger import answers, witnesses
from streampca.ledger.busy_folders import busy_folders
from streampca.ledger.doubts import Doubt, find_overlaps
from streampca.ledger.entries import Entry, Ledger, Standing, entry_in_memory
from streampca.ledger.forgetting import Forgetting, apply_forgetting
from streampca.ledger.identity import Whereabouts, described, find_files, openable
from streampca.ledger.membership import Membership, decide, recorded
from streampca.ledger.places import Places
from streampca.ledger.request import Request
from streampca.ledger.weighting import Weighting, weigh_partitions
from streampca.sources.discovery.listing import Listing, list_inputs
from streampca.sources.files import File
from streampca.sources.formats import Opener
from streampca.sources.part import Part


@dataclass(slots=True)
class Changes:
    ledger: Ledger  # an entry that has no batch has yet to be read
    readable: set[File]  # the files that are there as their entries record them
    added: Sequence[File] = ()
    changed: Sequence[File] = ()
    removed: Sequence[File] = ()
    moved: Sequence[File] = ()
    is_decided: bool = False  # something was pinned, forgotten, taken back or answered, which a rollback must undo
    has_moved_partitions: bool = False
    order: Sequence[Sequence[File]] = ()  # of the inputs and their files
    lost_rows: int = 0  # how far the rows fall because files vanished or shrank
    emptied: Sequence[str] = ()  # inputs that had files and now have none
    doubts: Sequence[Doubt] = ()  # that the request has not answered
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_rows(self, part: Part, pinned: bool) -> None:
        """Rows in memory have no identity, so they are always new."""
        entry = entry_in_memory(part.rows, pinned)
        self.ledger, self.added = Ledger([*self.ledger.entries, entry], self.ledger.forgotten), [entry.file]
        self.readable.add(entry.file)


def find_changes(
    request: Request,
    before: Ledger,
    stored_inputs: Sequence[str],
    recipe: Recipe | None,
    opener: Opener,
    runner: Runner,
) -> Changes:
    """`stored_inputs` and `recipe` are those of the fit that left the ledger."""
    pipeline, storage = request.pipeline, opener.storage
    known = {entry.file.real: entry.file.format for entry in before.entries}
    listing = list_inputs(request.inputs, storage, known, pipeline.output.path, pipeline.input.format)
    found = find_files(before, listing, opener, prefers_listed=request.action == "run")
    forgetting = apply_forgetting(request, found, opener)
    busy, notes = _busy(request, listing, found, opener)
    membership = decide(request, forgetting.entries, forgetting.arrivals, found, busy)
    skipped = listing.skipped | _skipped(found, forgetting, membership, busy)
    changes = Changes(before, set(), order=list(listing.by_input.values()), skipped=skipped, notes=notes)

    # A file that is intact, and that the pipeline merely stopped naming, is no loss.
    is_narrowed = list(stored_inputs) != pipeline.input.path
    lost = [entry for entry in membership.leaving if not (is_narrowed and entry in found.present)]
    if request.action != "forget":
        _check_inputs(changes, request, listing, stored_inputs, membership, lost, forgetting.lifted)

    entries = {entry: recorded(entry, request, found, membership, busy) for entry in membership.staying}
    entries |= {entry: entry for entry in membership.joining}
    weighting = weigh_partitions(list(entries.values()), [entry.file for entry in lost], pipeline)
    entries = _weighed(entries, weighting, request, changes.skipped)
    changes.readable = {entry.file for entry in [*found.present, *membership.joining]}
    unopened = [
        old for old, new in entries.items() if new.is_counted and not new.batch and new.file in changes.readable
    ]
    fresh = [entries[old].file for old in unopened]
    entries |= {old: described(entries[old], part) for old, part in zip(unopened, opener.all(fresh), strict=True)}
    entries |= {entry: recorded(entry, request, found, membership, busy) for entry in forgetting.forgotten}
    entries |= {entry: entry for entry in forgetting.added}

    if recipe:
        entries |= _with_witnesses(entries, found.present | set(forgetting.added), recipe, opener)
    if recipe and request.action != "forget":
        suspects = _suspects(request, membership, forgetting, entries)
        overlaps = find_overlaps(suspects, fresh, found, recipe, opener, runner, request.answer == "replace")
        settlement = answers.settle(request, overlaps, entries, found, opener)
        entries, changes.doubts, changes.is_decided = settlement.entries, settlement.open, settlement.is_answered
        changes.notes += settlement.notes
        lost += settlement.replaced
    if recipe:
        entries |= _with_other_keys(found, entries, recipe)

    changes.ledger = Ledger(list(entries.values()), forgetting.places)
    changes.is_decided |= bool(forgetting.lifted) or any(not e.pinned for e in membership.pinning if e in entries)
    changes.is_decided |= request.action == "forget" and set(forgetting.places) != set(found.ledger.forgotten)
    lost = [entry for entry in lost if entry.file.hive in weighting.weights]
    changes.lost_rows = _fall(found.ledger, changes.ledger, lost, opener.all(fresh))
    _count(changes, found)
    return changes


def _busy(request: Request, listing: Listing, found: Whereabouts, opener: Opener) -> tuple[dict[str, str], list[str]]:
    files = [entry.file for entry in found.ledger.entries]
    busy, notes = busy_folders(listing, files, request.pipeline.input.min_age, opener.storage)
    for path in request.named:  # whoever names a file to `update` has finished writing it
        if [file.path for file in listing.by_input.get(path, ())] == [path]:
            busy.pop(paths.parent(path), None)
    return busy, notes


def _skipped(
    found: Whereabouts, forgetting: Forgetting, membership: Membership, busy: Mapping[str, str]
) -> dict[str, str]:
    skipped = {file.path: f"it is the same file as {entry.file.path}" for file, entry in found.duplicates.items()}
    skipped |= {file.path: "it was forgotten" for file in forgetting.barred}
    return skipped | {file.path: busy[file.folder] for file in membership.waiting}


def _check_inputs(
    changes: Changes,
    request: Request,
    listing: Listing,
    stored: Sequence[str],
    membership: Membership,
    lost: list[Entry],
    lifted: set[str],
) -> None:
    """An input with nothing in it may be an unmounted disk, so by itself it never means "no rows"."""
    excused = (
        {entry.file.path for entry in membership.staying if request.outlives_its_file(entry)} if listing.absent else ()
    )
    if absent := [path for path in listing.absent if path not in excused and path not in lifted]:
        raise listing.nothing_at(absent[0])
    if truncated := [entry.file.path for entry in lost if entry.file.real in listing.zero_bytes]:
        raise DataError(
            f"{truncated[0]} is in the model but is now empty, so it may be in the middle of being "
            "rewritten. Run again when it is complete, or remove it."
        )
    empty, entries = Places(listing.empty), [*membership.staying, *membership.joining]
    emptied = {path for entry in lost for path in empty.of(entry.file)}
    familiar = {path for entry in (entries if listing.empty else ()) for path in empty.of(entry.file)}
    for path in listing.empty:
        if not entries or path not in {*emptied, *familiar, *stored, *lifted}:
            raise listing.nothing_at(path)
        if path in emptied:
            changes.emptied = [*changes.emptied, path]
        else:
            changes.notes.append(f"There are no data files at {path} now.")


def _weighed(
    entries: dict[Entry, Entry], weighting: Weighting, request: Request, skipped: dict[str, str]
) -> dict[Entry, Entry]:
    """A file that does not count now is remembered only if it could not be found again."""
    kept = {}
    for old, entry in entries.items():
        if (weight := weighting.weights.get(entry.file.hive)) is not None:
            is_as_it_was = entry.is_counted and entry.weight == weight
            kept[old] = entry if is_as_it_was else replace(entry, standing=Standing.COUNTED, weight=weight)
        else:
            skipped[entry.file.path] = weighting.reasons[entry.file.hive]
            if entry.pinned or request.outlives_its_file(entry):
                kept[old] = replace(entry, standing=Standing.OUTSIDE) if entry.is_counted else entry
    return kept


def _with_witnesses(
    entries: dict[Entry, Entry], there: set[Entry], recipe: Recipe, opener: Opener
) -> dict[Entry, Entry]:
    """Forgotten files that have none. Those of format 1 have no sample either, and a migration reads no rows."""
    lacking = {old: new for old, new in entries.items() if new.standing is Standing.FORGOTTEN and not new.witnesses}
    return {
        old: replace(lacking[old], witnesses=witnesses.take(part, recipe, opener.storage))
        for old in lacking
        if old in there and old.sample
        for part in openable([old.file], opener)
    }


def _suspects(
    request: Request, membership: Membership, forgetting: Forgetting, entries: dict[Entry, Entry]
) -> list[Entry]:
    """In a run that mirrors its input, rows leave with their files, so only those that last can be counted twice."""
    staying = [entry for entry in membership.staying if entry in entries and entry.batch]
    lasting = [entry for entry in staying if request.action != "run" or request.outlives_its_file(entry)]
    # Where one of two equal files was forgotten, the rows are still in by the other.
    counted = (
        {(entry.digest, entry.sample) for entry in entries.values() if entry.batch} if forgetting.forgotten else ()
    )
    return lasting + [entry for entry in forgetting.forgotten if (entry.digest, entry.sample) not in counted]


def _with_other_keys(found: Whereabouts, entries: dict[Entry, Entry], recipe: Recipe) -> dict[Entry, Entry]:
    """Files that moved to another partition must be read again if its key is among their features."""
    used = [*recipe.feature_columns, recipe.weights or ""]
    return {
        entry: replace(entries[entry], batch=None)
        for entry, was in found.moved_from.items()
        if entry in entries and was.hive != entry.file.hive
        if any(was.keys.get(name, "") != entry.file.keys.get(name, "") for name in used)
    }


def _fall(before: Ledger, after: Ledger, lost: list[Entry], fresh: Iterable[Part]) -> int:
    """The lesser of what partitions lost and what the whole model did: a window may take away, and new days add."""
    if not lost:
        return 0
    by_partition: Counter[str] = Counter()
    for entry in lost:
        by_partition[entry.file.hive] += (entry.rows or 0) * entry.is_counted
    for part in fresh:
        by_partition[part.file.hive if part.file else ""] -= part.rows
    return max(min((+by_partition).total(), before.rows - after.rows), 0)


def _count(changes: Changes, found: Whereabouts) -> None:
    old, new = (
        {entry.file.fingerprint: entry.file for entry in each.counted} for each in (found.ledger, changes.ledger)
    )
    left = [file for key, file in old.items() if key not in new]
    arrived = [file for key, file in new.items() if key not in old]
    both = {file.path for file in left} & {file.path for file in arrived}
    changes.added = [file for file in arrived if file.path not in both]
    changes.changed = [file for file in arrived if file.path in both]
    changes.removed = [file for file in left if file.path not in both]
    moved = {entry.file: was for entry, was in found.moved_from.items() if entry.file.fingerprint in new}
    changes.moved = [file for file, was in moved.items() if file.real != was.real]
    changes.has_moved_partitions = any(file.hive != was.hive for file, was in moved.items())
    if unreadable := sum(file not in changes.readable for file in new.values()):
        changes.notes.append(f"The model still counts {count(unreadable, 'file')} that can no longer be read.")
