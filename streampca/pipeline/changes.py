"""How the files now differ from the files that the current version holds."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from streampca.data import paths
from streampca.data.footers import Footer, read_footers
from streampca.data.listing import File, Listing, covers, list_inputs, locate
from streampca.data.storage import Storage
from streampca.errors import DataError, count
from streampca.pipeline.request import Request
from streampca.pipeline.selection import select
from streampca.store.state import Member
from streampca.store.store import Snapshot

ABANDONED = 86_400  # a write that has been idle for this long no longer holds its folder


@dataclass
class Changes:
    members: list[Member] = field(default_factory=list)  # of the next version; new ones have no summaries
    readable: set[File] = field(default_factory=set)  # those that are still as they were recorded
    order: list[list[File]] = field(default_factory=list)  # of the inputs and their files
    added: list[File] = field(default_factory=list)
    changed: list[File] = field(default_factory=list)
    removed: list[File] = field(default_factory=list)
    lost_rows: int = 0  # in files that vanished or were rewritten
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
    return _Comparison(request, previous, storage).run()


class _Comparison:
    def __init__(self, request: Request, previous: Snapshot | None, storage: Storage) -> None:
        self.request, self.pipeline, self.storage = request, request.pipeline, storage
        self.before = previous.members if previous else []
        self.inputs_moved = bool(previous and previous.state.settings["input"]["path"] != self.pipeline.input.path)
        self.changes = Changes(forgotten=list(previous.state.forgotten) if previous else [])
        self.lost: list[Member] = []  # no longer count, because their file vanished or changed
        self.gone: list[Member] = []  # still count, though their file vanished
        self.rewritten: list[Member] = []  # still count, though their file changed

    def run(self) -> Changes:
        request, changes = self.request, self.changes
        inputs = {"run": self.pipeline.input.path, "update": request.named, "forget": ()}[request.action]
        known = {member.file.real for member in self.before}
        listing = list_inputs(inputs, self.storage, known, self.pipeline.output.path)
        self._check_inputs(listing)
        changes.skipped, changes.order = listing.skipped, list(listing.by_input.values())
        members = self._after_forgetting()
        held = self._held_folders(listing)
        listed = {file.real: file for file in self._not_forgotten(listing, known)}
        self._compare(members, listed, held, listing)

        selection = select(changes.members, [member.file for member in self.lost], self.pipeline)
        changes.skipped |= {
            member.file.path: selection.reasons[member.file.hive]
            for member in changes.members
            if member.file.hive in selection.reasons
        }
        changes.members = [
            member if member.weight == weight else replace(member, weight=weight)
            for member in changes.members
            if (weight := selection.weights.get(member.file.hive)) is not None
            or member.pinned
            or (member.reading and self._outlives_its_file(member))
        ]
        fresh = [member for member in changes.counted if not member.reading and member.file in changes.readable]
        self._answer_rewrites(changes.footers_of(fresh, self.storage))
        changes.lost_rows = sum(m.rows for m in self.lost if m.weight is not None and m.file.hive in selection.weights)
        self._count()
        return changes

    def _outlives_its_file(self, member: Member) -> bool:
        return member.pinned or self.pipeline.refit.mode == "append"

    def _check_inputs(self, listing: Listing) -> None:
        """An input that is not there may be an unmounted disk, so it never means "no rows"."""
        outlived = {member.file.path for member in self.before if self._outlives_its_file(member)}
        if absent := [path for path in listing.absent if path not in outlived]:
            raise listing.nothing_at(absent[0])
        for member in self.before:
            if member.file.real in listing.zero_bytes and not self._outlives_its_file(member):
                raise DataError(
                    f"{member.file.path} is in the model but is now empty, so it may be in the middle of being "
                    "rewritten. Run again when it is complete, or remove it."
                )
        for path in listing.empty:
            if any(covers(path, m.file) and not self._outlives_its_file(m) for m in self.before) and listing.files:
                self.changes.emptied.append(path)
            elif self.request.action == "run" and outlived:
                self.changes.notes.append(f"There are no Parquet files at {path} now.")
            elif not self.before or not listing.files:
                raise listing.nothing_at(path)

    def _after_forgetting(self) -> list[Member]:
        changes, members = self.changes, self.before
        if self.request.action == "update":
            changes.forgotten = [path for path in changes.forgotten if path not in self._spellings(self.request.named)]
        for path in self.request.named if self.request.action == "forget" else ():
            names = self._spellings([path])
            covered = {m.file for m in self.before if any(covers(name, m.file) for name in names)}
            if not covered and path not in changes.forgotten and not self.storage.at(path).stat(path):
                raise DataError(f"{path} is not in the model and does not exist, so there is nothing to forget.")
            members = [member for member in members if member.file not in covered]
            changes.forgotten = sorted({*changes.forgotten, *names})
        return members

    def _spellings(self, named: Iterable[str]) -> set[str]:
        return {name for path in named for name in (path, (self.storage.at(path).stat(path) or (path, path))[1])}

    def _not_forgotten(self, listing: Listing, known: set[str]) -> Iterable[File]:
        is_update = self.request.action == "update"
        for source, files in listing.by_input.items():
            # `update` brings back what it names, but not a forgotten file that merely lies in a folder it names.
            barred = [path for path in self.changes.forgotten if not (is_update and paths.is_within(source, path))]
            exact, patterns = set(barred), [path for path in barred if paths.GLOB.search(path)]
            for file in files if barred else ():
                places = {file.path, file.real, *paths.ancestors(file.path), *paths.ancestors(file.real)}
                if file.real not in known and (places & exact or any(covers(each, file) for each in patterns)):
                    self.changes.skipped[file.path] = "it was forgotten"
            yield from (file for file in files if file.path not in self.changes.skipped)

    def _held_folders(self, listing: Listing) -> dict[str, str]:
        now, min_age = time.time(), self.pipeline.input.min_age
        young = {file.folder for file in listing.files if min_age and now - file.modified < min_age}
        held = dict.fromkeys(young, "its folder has files younger than `min_age`")
        for root, active in listing.busy.items():
            if (self.before or min_age) and now - active < max(ABANDONED, min_age):
                folders = {file.folder for file in [*listing.files, *(member.file for member in self.before)]}
                held |= {
                    each: "a write is in progress in its folder" for each in folders if paths.is_within(each, root)
                }
                self.changes.notes.append(f"A write is in progress in {root}, so it stays as it was.")
            else:
                self.changes.notes.append(
                    f"{root} holds the temporary folder of an unfinished write, which was not read."
                )
        return held

    def _compare(self, members: list[Member], listed: dict[str, File], held: dict[str, str], listing: Listing) -> None:
        changes, is_update, mirrors = (
            self.changes,
            self.request.action == "update",
            self.request.action == "run",
        )
        unseen = [m.file for m in members if m.file.real not in listed and not m.retired]
        unseen = [file for file in unseen if listing.walked.isdisjoint(paths.ancestors(file.path))]
        on_disk = locate(unseen, self.storage) | listed
        accounted = set()
        for member in members:
            was, now = member.file, on_disk.get(member.file.real)
            lasts = self._outlives_its_file(member)
            is_frozen = was.folder in held or not (mirrors or was.real in listed)
            if now and now.fingerprint == was.fingerprint and (was.real in listed or lasts or is_frozen):
                accounted.add(was.real)
                changes.readable.add(now)
                pinned = member.pinned or (is_update and not is_frozen)
                if now != was or pinned != member.pinned or member.retired:
                    member = replace(member, file=now, pinned=pinned, retired=False)
            elif member.retired or (lasts and not now and was.folder not in held):
                self.gone.append(member)
            elif is_frozen:
                accounted.add(was.real)
            elif lasts and now and member.reading:
                self.rewritten.append(member)
                listed[now.real] = now
            else:
                if was.real in listed or not (now and self.inputs_moved):  # else it is only no longer named
                    self.lost.append(member)
                continue
            changes.members.append(member)

        pinned_paths = {member.file.real for member in [*self.rewritten, *self.lost] if member.pinned}
        for file in listed.values():
            if file.real in accounted and file in changes.readable:
                continue
            if file.folder in held or file.real in accounted:
                changes.skipped[file.path] = held.get(file.folder, "its folder stays as it was")
            else:
                changes.members.append(Member(file, pinned=is_update or file.real in pinned_paths))
                changes.readable.add(file)

    def _answer_rewrites(self, fresh: list[Footer]) -> None:
        """New files may hold rows that the model has already, from files that have gone or changed."""
        gained = {footer.file.folder: footer.file for footer in fresh}
        copies = {(footer.digest, footer.file.size): footer.file for footer in fresh if footer.rows}
        arrived = {footer.file.real for footer in fresh}
        doubts = {m.file: f"{m.file.path} has changed" for m in self.rewritten if m.file.real in arrived}
        for member in self.gone:
            if copy := copies.get((member.digest, member.file.size)):
                doubts[member.file] = f"{member.file.path} has gone and {copy.path} looks like a copy of it"
            elif member.rows and not member.retired and (new := gained.get(member.file.folder)):
                doubts[member.file] = f"{member.file.path} has gone and its folder has gained {paths.name(new.path)}"
        changes, answer = self.changes, self.request.rewrites or self.pipeline.refit.rewrites
        if answer == "stop":
            changes.in_doubt = list(doubts.values())
        elif answer == "add":
            changes.members = [replace(m, retired=True) if m.file in doubts else m for m in changes.members]
        else:
            replaced = [member for member in changes.members if member.file in doubts]
            self.lost += replaced
            # The files that take over a pinned file's rows must stay as it would have.
            folders = {member.file.folder for member in replaced if member.pinned}
            heirs = {copies.get((m.digest, m.file.size)) for m in replaced if m.pinned}
            heirs |= {footer.file for footer in fresh if footer.file.folder in folders}
            kept = (member for member in changes.members if member.file not in doubts)
            changes.members = [replace(m, pinned=True) if m.file in heirs else m for m in kept]

    def _count(self) -> None:
        changes = self.changes
        before = {m.file.fingerprint: m.file for m in self.before if m.weight is not None}
        after = {m.file.fingerprint: m.file for m in changes.counted}
        left = {file.real: file for key, file in before.items() if key not in after}
        for file in (file for key, file in after.items() if key not in before):
            (changes.changed if left.pop(file.real, None) else changes.added).append(file)
        changes.removed = list(left.values())
        if vanished := [member for member in changes.counted if member.file not in changes.readable]:
            changes.notes.append(f"The model still counts {count(len(vanished), 'file')} that can no longer be read.")
