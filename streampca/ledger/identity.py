"""Finds each entry's file, wherever it is now. Only certain evidence counts here, and no rows are read.

A file that has its recorded path, size and stamp is not opened. Any other is an entry's file only if its size, digest
and sample agree, and it also is the same inode, or has kept both its name and its stamp, or is equal byte for byte.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum

from streampca.errors import DataError
from streampca.fs import paths
from streampca.ledger import moves
from streampca.ledger.entries import Entry, Ledger, Presence, Standing
from streampca.sources.discovery.listing import Listing
from streampca.sources.discovery.tables import locate
from streampca.sources.files import File
from streampca.sources.formats import WHOLLY_SAMPLED, Opener
from streampca.sources.part import Part

_CONTENT_HASH = re.compile(r"[0-9a-f]{32}(-\d+)?")  # an S3 ETag, or an MD5 from GCS or Azure


class Proof(IntEnum):
    """The strongest first."""

    INODE = 0
    STAMP = 1
    BYTES = 2


@dataclass
class Whereabouts:
    ledger: Ledger  # with each file at its present path. All else here refers to these entries
    present: set[Entry] = field(default_factory=set)
    listed: set[Entry] = field(default_factory=set)  # those of them that are among the inputs
    moved_from: dict[Entry, File] = field(default_factory=dict)  # those of them whose path or stamp has changed
    overwritten: dict[Entry, File] = field(default_factory=dict)  # with the other file that is in their place
    arrivals: list[File] = field(default_factory=list)  # listed files that are no entry's
    duplicates: dict[File, Entry] = field(default_factory=dict)  # listed links to, or copies of, an unlisted file
    roots: dict[File, str] = field(default_factory=dict)  # of every listed file


def find_files(ledger: Ledger, listing: Listing, opener: Opener, prefers_listed: bool = False) -> Whereabouts:
    """With `prefers_listed`, an entry whose file is both among the inputs and elsewhere follows the one listed."""
    search = _Search(ledger, listing, opener, prefers_listed)
    if shifts := search.moved_inputs():
        search = _Search(moves.moved(ledger, shifts), listing, opener, prefers_listed)
    return search.whereabouts()


def is_lookalike(entry: Entry, part: Part) -> bool:
    """Whether nothing that is known without reading rows tells the two apart."""
    is_alike = part.file is not None and (part.file.size, part.digest) == (entry.file.size, entry.digest)
    return is_alike and (part.sample == entry.sample or not part.sample or not entry.sample)


def keys_conflict(one: File, other: File) -> bool:
    """A partition key is a column, so files that differ in its value hold different rows."""
    return one.hive != other.hive and any(other.keys.get(key, value) != value for key, value in one.keys.items())


class _Search:
    def __init__(self, ledger: Ledger, listing: Listing, opener: Opener, prefers_listed: bool) -> None:
        self.ledger, self.listing, self.opener, self.prefers_listed = ledger, listing, opener, prefers_listed
        self.listed = {file.real: file for file in listing.files}
        self.same: dict[Entry, File] = {}
        self.in_place: dict[Entry, File] = {}  # a file that is at the entry's path, but may be another
        self.duplicates: dict[File, Entry] = {}
        self._look_in_place([entry for entry in ledger.entries if not entry.is_from_memory])

        taken = {file.real for file in self.same.values()}
        strangers = {file.real: file for file in [*self.in_place.values(), *self.listed.values()]}
        self.strangers = {real: file for real, file in strangers.items() if real not in taken}
        self.loose = [entry for entry in ledger.entries if entry.digest and self._may_be_elsewhere(entry)]
        sizes = {entry.file.size for entry in self.loose}
        self.candidates = self._opened([file for file in self.strangers.values() if file.size in sizes])
        self._pair()

    def _look_in_place(self, entries: list[Entry]) -> None:
        by_path = {file.path: file for file in self.listed.values()}
        unseen = (
            entry.file
            for entry in entries
            if entry.file.real not in self.listed
            and entry.file.path not in by_path
            and entry.presence is not Presence.SUPERSEDED
            and self.listing.walked.isdisjoint(paths.ancestors(entry.file.path))
        )
        by_path |= locate(unseen, self.opener.storage)
        owners = {(entry.file.inode, entry.file.size, entry.file.stamp) for entry in entries if entry.file.inode}
        taken = set()
        for entry in entries:
            was = entry.file
            if not (now := self.listed.get(was.real) or by_path.get(was.path)):
                continue
            is_swapped = was.inode not in (0, now.inode) and (now.inode, now.size, now.stamp) in owners
            is_alike = (now.real, now.size) == (was.real, was.size) and now.has_stamp(was.stamp)
            if is_alike and not is_swapped and now.real not in taken:
                self.same[entry] = now
                taken.add(now.real)
            else:
                self.in_place[entry] = now

    def _may_be_elsewhere(self, entry: Entry) -> bool:
        """Beside a file that is listed itself, a listed copy is another file, as it is to any reader."""
        file = self.same.get(entry)
        return not file or file.real not in self.listed or entry.standing is Standing.FORGOTTEN

    def _opened(self, files: list[File]) -> list[Part]:
        """One that cannot be opened is no entry's. If it is ever needed, that is an error then."""
        with suppress(DataError):
            return self.opener.all(files)
        return list(openable(files, self.opener))

    def _pair(self) -> None:
        alike = defaultdict(list)
        for entry in self.loose if self.candidates else ():
            for mark in {entry.file.stamp, entry.sample or entry.file.stamp}:
                alike[entry.digest, mark].append(entry)
        pairs = [
            (proof, entry, part.file)
            for part in self.candidates
            if part.file
            for entry in dict.fromkeys([*alike[part.digest, part.file.stamp], *alike[part.digest, part.sample]])
            if (proof := self._proof(entry, part, part.file)) is not None
        ]

        def preference(pair: tuple[Proof, Entry, File]) -> tuple[object, ...]:
            proof, entry, file = pair
            return proof, file.path != entry.file.path, entry.standing is Standing.FORGOTTEN, entry in self.same

        paired: set[Entry] = set()
        for _, entry, file in sorted(pairs, key=preference):
            if file.real in self.strangers and (entry not in paired or entry.standing is Standing.FORGOTTEN):
                self._assign(entry, file)
                paired.add(entry)
        inodes = {(self.same[e].inode, self.same[e].stamp): e for e in paired if self.same[e].inode}
        for file in list(self.strangers.values()) if inodes else ():  # links to a file that was only just found
            if entry_linked := inodes.get((file.inode, file.stamp)):
                self._assign(entry_linked, file)

    def _assign(self, entry: Entry, file: File) -> None:
        follows = self.prefers_listed and file.real in self.listed and entry.standing is not Standing.FORGOTTEN
        if entry in self.same and not follows:
            self.duplicates[file] = entry
        else:
            self.same[entry] = file
        del self.strangers[file.real]

    def _proof(self, entry: Entry, part: Part, now: File) -> Proof | None:
        was = self.same.get(entry, entry.file)
        if not is_lookalike(entry, part):
            return None
        if was.stamp == now.stamp and was.inode == now.inode != 0:
            return Proof.INODE
        has_its_name = paths.name(was.path) == paths.name(now.path)
        # Beside an original that still counts, equal bytes under another name may be a second, equal measurement.
        is_second = entry in self.same and entry.standing is not Standing.FORGOTTEN and not has_its_name
        if is_second or keys_conflict(was, now):
            return None
        if was.stamp == now.stamp and (has_its_name or _CONTENT_HASH.fullmatch(now.stamp)):
            return Proof.STAMP
        return Proof.BYTES if now.size <= WHOLLY_SAMPLED and part.sample and entry.sample else None

    def moved_inputs(self) -> moves.Moves:
        """An input has moved if it is no longer read where it was, and one of its files lies at its path in another."""
        named = {(e.digest, paths.name(e.file.path)): e for e in self.loose} if self.candidates else {}
        found: dict[str, tuple[str, Entry]] = {}
        for part in self.candidates:
            entry = named.get((part.digest, paths.name(part.name)))
            if entry and is_lookalike(entry, part) and part.name.endswith(tail := f"/{entry.relative_path}"):
                found.setdefault(entry.root, (part.name.removesuffix(tail), entry))
        in_use = {moves.root_of(source, files[0].path) for source, files in self.listing.by_input.items() if files}
        in_use |= self.listing.walked
        return {
            old: new
            for old, (new, entry) in found.items()
            if old != new
            and in_use.isdisjoint([old, *paths.ancestors(old)])
            and ((self.prefers_listed and not entry.pinned) or not moves.stat(old, self.opener.storage))
        }

    def whereabouts(self) -> Whereabouts:
        by_input = self.listing.by_input.items()
        roots = {file: moves.root_of(source, file.path) for source, files in by_input for file in files}
        found, renewed = Whereabouts(self.ledger, roots=roots), {}
        for entry, now in self.same.items():
            was = entry.file
            if now != was or now.inode != was.inode or entry.presence is not Presence.PRESENT or now.columns:
                root = entry.root if now.path == was.path else roots.get(now, now.folder)
                renewed[entry] = replace(entry, file=now, root=root, presence=Presence.PRESENT)
                entry = renewed[entry]
            found.present.add(entry)
            if now.real in self.listed:
                found.listed.add(entry)
            if now != was:
                found.moved_from[entry] = was
        found.ledger = Ledger([renewed.get(entry, entry) for entry in self.ledger.entries], self.ledger.forgotten)
        found.duplicates = {file: renewed.get(entry, entry) for file, entry in self.duplicates.items() if file in roots}
        found.arrivals = [file for real, file in self.listed.items() if real in self.strangers]
        found.overwritten = {
            entry: file
            for entry, file in self.in_place.items()
            if entry not in self.same and entry.presence is Presence.PRESENT and file.real in self.strangers
        }
        return found


def openable(files: Iterable[File], opener: Opener) -> Iterator[Part]:
    for file in files:
        with suppress(DataError):
            yield opener.one(file)


def described(entry: Entry, part: Part) -> Entry:
    """With what opening its file has shown."""
    return replace(entry, rows=part.rows, digest=part.digest, sample=part.sample)


def readable_parts(entries: Sequence[Entry], opener: Opener) -> list[Part]:
    """Of the entries whose files can still be read as they were fitted."""
    found = find_files(Ledger(entries), Listing(), opener)
    return opener.all(entry.file for entry in found.ledger.entries if entry in found.present)
