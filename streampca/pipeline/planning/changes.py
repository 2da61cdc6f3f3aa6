"""How the files now differ from the files that the current version holds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from streampca.data.footers import Footer, read_footers
from streampca.data.listing import File, Listing, list_inputs, locate
from streampca.errors import DataError, count
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.pipeline.planning import forgetting, rewrites
from streampca.pipeline.planning.comparison import Comparison, compare
from streampca.pipeline.planning.holds import held_folders
from streampca.pipeline.planning.places import Places
from streampca.pipeline.planning.request import Request
from streampca.pipeline.planning.selection import Selection, select
from streampca.store.state import Member
from streampca.store.store import Snapshot


@dataclass
class Changes:
    members: list[Member] = field(default_factory=list)  # of the next version; new ones have no summaries
    readable: set[File] = field(default_factory=set)  # those that are still as they were recorded
    order: list[list[File]] = field(default_factory=list)  # of the inputs and their files
    added: list[File] = field(default_factory=list)
    changed: list[File] = field(default_factory=list)
    removed: list[File] = field(default_factory=list)
    lost_rows: int = 0  # how far the rows fall because files vanished or shrank
    emptied: list[str] = field(default_factory=list)  # inputs that had files and now have none
    in_doubt: list[str] = field(default_factory=list)  # why `rewrites` must be answered
    forgotten: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    footers: dict[str, Footer] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def counted(self) -> list[Member]:
        return [member for member in self.members if member.weight is not None]

    def footers_of(self, members: Iterable[Member], storage: Storage) -> list[Footer]:
        files = [member.file for member in members]
        self.footers |= read_footers([file for file in files if file.real not in self.footers], storage)
        return [self.footers[file.real] for file in files]


def find_changes(request: Request, previous: Snapshot | None, storage: Storage) -> Changes:
    pipeline, before = request.pipeline, previous.members if previous else []
    stored_inputs = previous.state.settings["input"]["path"] if previous else []
    known = {member.file.real for member in before}
    listing = list_inputs(request.inputs, storage, known, pipeline.output.path)
    members, forgotten = forgetting.after_request(
        request, before, previous.state.forgotten if previous else [], storage
    )
    held, notes = held_folders(listing, [member.file for member in before], pipeline.input.min_age, storage)
    for path in request.named:  # whoever names a file to `update` has finished writing it
        if [file.path for file in listing.by_input.get(path, ())] == [path]:
            held.pop(paths.parent(path), None)
    changes = Changes(order=list(listing.by_input.values()), forgotten=forgotten, skipped=listing.skipped, notes=notes)

    listed = {file.real: file for file in listing.files}
    for file in forgetting.barred(request, listing, forgotten):
        if file.real not in known:
            changes.skipped[listed.pop(file.real).path] = "it was forgotten"
    elsewhere = _find_elsewhere(members, listed, listing, storage)
    found = compare(request, members, listed, elsewhere, held, previous.version.number + 1 if previous else 1)
    changes.skipped |= {file.path: held.get(file.folder, "its folder stays as it was") for file in found.waiting}
    # A file that is intact, and that the pipeline merely stopped naming, is no loss.
    is_narrowed = stored_inputs != pipeline.input.path
    lost = [member for member in found.left if not (is_narrowed and member.file.real in elsewhere)]
    _check_inputs(changes, listing, stored_inputs, found, lost)

    selection = select(found.members, [member.file for member in lost], pipeline)
    _weigh(changes, request, found, selection)
    fresh = [member for member in changes.counted if not member.reading and member.file in changes.readable]
    footers = changes.footers_of(fresh, storage)
    lost += _answer(changes, request, rewrites.find_doubts(found, footers))
    changes.lost_rows = _fall(changes, before, [m for m in lost if m.file.hive in selection.weights], footers)
    _drop_broken_summaries(changes, before)
    _count(changes, before)
    return changes


def _find_elsewhere(
    members: list[Member], listed: dict[str, File], listing: Listing, storage: Storage
) -> dict[str, File]:
    """The members' files that the listing could not have seen."""
    unseen = (member.file for member in members if member.file.real not in listed and not member.retired)
    return locate([file for file in unseen if listing.walked.isdisjoint(paths.ancestors(file.path))], storage)


def _check_inputs(changes: Changes, listing: Listing, stored: list[str], found: Comparison, lost: list[Member]) -> None:
    """An input with nothing in it may be an unmounted disk, so by itself it never means "no rows"."""
    lasting = {member.file.path for member in found.gone}
    if absent := [path for path in listing.absent if path not in lasting]:
        raise listing.nothing_at(absent[0])
    if truncated := [member.file.path for member in lost if member.file.real in listing.zero_bytes]:
        raise DataError(
            f"{truncated[0]} is in the model but is now empty, so it may be in the middle of being "
            "rewritten. Run again when it is complete, or remove it."
        )
    empty = Places(listing.empty)
    emptied = {path for member in lost for path in empty.of(member.file)}
    familiar = {path for member in (found.members if listing.empty else ()) for path in empty.of(member.file)}
    familiar.update(stored)
    for path in listing.empty:
        if not found.members or path not in emptied | familiar:
            raise listing.nothing_at(path)
        if path in emptied:
            changes.emptied.append(path)
        else:
            changes.notes.append(f"There are no Parquet files at {path} now.")


def _weigh(changes: Changes, request: Request, found: Comparison, selection: Selection) -> None:
    """A file that does not count now is remembered only if it could not be found again."""
    changes.readable = found.readable
    for member in found.members:
        if (weight := selection.weights.get(member.file.hive)) is None:
            changes.skipped[member.file.path] = selection.reasons[member.file.hive]
        if weight is not None or member.pinned or request.outlives_its_file(member):
            changes.members.append(member if member.weight == weight else replace(member, weight=weight))


def _answer(changes: Changes, request: Request, doubts: list[rewrites.Doubt]) -> list[Member]:
    """Applies `rewrites`. Returns the members whose rows new files are meant to replace."""
    answer, reasons = request.rewrites or request.pipeline.refit.rewrites, [doubt.reason for doubt in doubts]
    if answer == "stop" or not doubts:
        changes.in_doubt = reasons
        return []
    members = {member.file: member for doubt in doubts for member in doubt.members}
    old = f"{count(sum(m.rows for m in members.values()), 'row')} of {count(len(members), 'file')} that went or changed"
    if answer == "add":
        changes.members = rewrites.as_new_rows(changes.members, doubts)
        changes.notes.append(f"By `rewrites: add`, the model keeps {old} beside the new ones.")
        return []
    changes.members = rewrites.as_same_rows(changes.members, doubts)
    changes.notes.append(f"By `rewrites: replace`, new files take the place of {old}.")
    read = {member.file for member in changes.members if member.reading}  # their rows were counted twice until now
    return [member for doubt in doubts if read.isdisjoint(doubt.heirs) for member in doubt.members]


def _fall(changes: Changes, before: list[Member], lost: list[Member], fresh: list[Footer]) -> int:
    """The lesser of what partitions lost and what the whole model did: a window may take away, and new days add."""
    if not lost:
        return 0
    by_partition: Counter[str] = Counter()
    for member in lost:
        by_partition[member.file.hive] += member.rows if member.weight is not None else 0
    for footer in fresh:
        by_partition[footer.file.hive] -= footer.rows
    rows_before = sum(member.rows for member in before if member.weight is not None)
    rows = sum(member.rows for member in changes.counted) + sum(footer.rows for footer in fresh)
    return max(min((+by_partition).total(), rows_before - rows), 0)


def _drop_broken_summaries(changes: Changes, before: list[Member]) -> None:
    """Files that do not count now may keep a summary for later only if they are all of its files."""
    if resting := Counter(member.summaries for member in changes.members if member.weight is None):
        sizes = Counter(member.summaries for member in before)
        changes.members = [
            replace(m, summaries=(), reading="broken")
            if m.weight is None and m.summaries and resting[m.summaries] != sizes[m.summaries]
            else m
            for m in changes.members
        ]


def _count(changes: Changes, before: list[Member]) -> None:
    old = {member.file.fingerprint: member.file for member in before if member.weight is not None}
    new = {member.file.fingerprint: member.file for member in changes.counted}
    left = [file for key, file in old.items() if key not in new]
    arrived = [file for key, file in new.items() if key not in old]
    both = {file.real for file in left} & {file.real for file in arrived}
    changes.added = [file for file in arrived if file.real not in both]
    changes.changed = [file for file in arrived if file.real in both]
    changes.removed = [file for file in left if file.real not in both]
    if unreadable := sum(file not in changes.readable for file in new.values()):
        changes.notes.append(f"The model still counts {count(unreadable, 'file')} that can no longer be read.")
