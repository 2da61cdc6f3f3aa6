"""New files may hold rows that the ledger has already: those of a file that was compacted, copied or rewritten.

Witnesses decide where they can. Where they cannot, a file's place and its count of rows must do.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from streampca.engine.runner import Runner
from streampca.errors import count
from streampca.features.recipe import Recipe
from streampca.fs import paths
from streampca.ledger import witnesses
from streampca.ledger.entries import Entry, Presence, Standing
from streampca.ledger.identity import Whereabouts, is_lookalike, keys_conflict
from streampca.ledger.witnesses import Verdict
from streampca.sources.discovery.tables import is_committed
from streampca.sources.files import File
from streampca.sources.formats import Opener


@dataclass(frozen=True)
class Doubt:
    entries: list[Entry]
    heirs: list[File]  # the files that may hold their rows now
    reason: str
    is_proven: bool = False  # their rows were found there


@dataclass
class Overlaps:
    doubts: list[Doubt] = field(default_factory=list)
    repeats: dict[Entry, list[File]] = field(default_factory=dict)  # listed files whose rows arrivals have too


def find_overlaps(
    suspects: Sequence[Entry],
    arrivals: Sequence[File],
    found: Whereabouts,
    recipe: Recipe,
    opener: Opener,
    runner: Runner,
    expects_rewrites: bool = False,
) -> Overlaps:
    """`suspects` are the entries whose rows must not come in again, whatever has become of their files.

    With `expects_rewrites`, a folder whose files were swapped for others is in doubt even if no row is the same.
    """
    suspects = [entry for entry in suspects if entry.rows and not entry.is_from_memory]
    if not suspects:
        return Overlaps()
    inquiry = _Inquiry(suspects, [file for file in arrivals if opener.one(file).rows], found, opener)
    inquiry.search(recipe, runner)
    return inquiry.overlaps(expects_rewrites)


class _Inquiry:
    def __init__(self, suspects: list[Entry], arrivals: list[File], found: Whereabouts, opener: Opener) -> None:
        self.suspects, self.arrivals, self.found, self.opener = suspects, arrivals, found, opener
        self.by_folder = _grouped((file.folder, file) for file in arrivals)
        self.by_digest = _grouped((opener.one(file).digest, file) for file in arrivals)
        self.just_vanished = [entry for entry in suspects if self._has_just_gone(entry)]
        self.earlier = list(self._compacted_earlier())

    def search(self, recipe: Recipe, runner: Runner) -> None:
        files = [*self.arrivals, *(whole.file for _, whole in self.earlier)]
        partitions = {file.hive: file for file in files}.values()
        examples = {entry.file.hive: entry.file for entry in self.suspects}
        possible = {
            hive for hive, file in examples.items() if any(not keys_conflict(file, each) for each in partitions)
        }
        reachable = (entry for entry in self.suspects if entry.file.hive in possible or self._has_just_gone(entry))
        sought = [entry.witnesses for entry in reachable if entry.witnesses]
        self.sightings = witnesses.search(self.opener.all(files) if sought else [], sought, recipe, runner)

    def overlaps(self, expects_rewrites: bool) -> Overlaps:
        overlaps, arriving, unexplained = Overlaps(), set(self.arrivals), []
        proven: dict[tuple[File, bool, bool], Doubt] = {}
        for entry in self.suspects:
            is_present, is_forgotten = entry in self.found.present, entry.standing is Standing.FORGOTTEN
            holders = [file for file in self._holders(entry) if file in arriving]
            verdict = self.sightings.verdict(entry.witnesses, set(holders))
            if (now := self.found.overwritten.get(entry)) in arriving:
                overlaps.doubts.append(Doubt([entry], [now], f"{entry.file.path} has changed"))
            elif is_present and not is_forgotten and self.sightings.may_be_chance(entry.rows or 0, holders):
                pass
            elif entry in self.found.listed and not is_forgotten:
                if verdict is Verdict.FOUND:
                    overlaps.repeats[entry] = holders
            elif verdict is not Verdict.ABSENT and (copy := self._copy_of(entry)):
                reason = f"{copy.path} looks like a copy of {entry.file.path}"
                overlaps.doubts.append(Doubt([entry], [copy], reason, verdict is Verdict.FOUND))
            elif verdict is Verdict.FOUND:
                doubt = proven.setdefault((holders[0], is_present, is_forgotten), Doubt([], [], "", True))
                doubt.entries.append(entry)
                doubt.heirs.extend([*holders, *(() if doubt.heirs else self.by_folder[holders[0].folder])])
            elif is_forgotten:
                if verdict is Verdict.UNKNOWN and (heirs := self._heirs_of_forgotten(entry)):
                    overlaps.doubts.append(Doubt([entry], heirs, f"{heirs[0].path} may hold rows of {entry.file.path}"))
            elif not is_present and entry.presence is not Presence.SUPERSEDED:
                unexplained.append((entry, verdict))
        for (holder, _, _), doubt in proven.items():
            reason = f"{holder.path} holds rows of {_names(doubt.entries)}"
            overlaps.doubts.append(Doubt(doubt.entries, list(dict.fromkeys(doubt.heirs)), reason, is_proven=True))
        compacted = {holder.folder for holder, _, _ in proven}
        rewritten = self.by_folder.keys() - compacted if expects_rewrites else set()
        overlaps.doubts += self._by_place(unexplained, rewritten)
        overlaps.doubts += list(self._by_count(unexplained, overlaps.doubts))
        explained = {entry for doubt in overlaps.doubts for entry in doubt.entries}
        overlaps.doubts += [doubt for doubt in self._counted_twice() if explained.isdisjoint(doubt.entries)]
        return overlaps

    def _has_just_gone(self, entry: Entry) -> bool:
        return entry not in self.found.present and entry.presence is Presence.PRESENT

    def _may_hold(self, entry: Entry, file: File) -> bool:
        """In another partition, equal values are other rows, unless the original went as they came."""
        return self._has_just_gone(entry) or not keys_conflict(entry.file, file)

    def _holders(self, entry: Entry) -> list[File]:
        return [file for file in self.sightings.holders(entry.witnesses) if self._may_hold(entry, file)]

    def _copy_of(self, entry: Entry) -> File | None:
        if entry.presence is Presence.SUPERSEDED:
            return None
        copies = (file for file in self.by_digest.get(entry.digest, ()) if is_lookalike(entry, self.opener.one(file)))
        return next((file for file in copies if self._may_hold(entry, file)), None)

    def _by_place(self, vanished: Sequence[tuple[Entry, Verdict]], rewritten: set[str]) -> Iterator[Doubt]:
        """Files that have gone from a folder which has gained others."""
        by_folder: dict[str, list[Entry]] = defaultdict(list)
        for entry, verdict in vanished:
            is_recent, folder = entry.presence is Presence.PRESENT, entry.file.folder
            # A partition or table whose files are swapped has been written again, perhaps with corrections.
            is_backfill = is_recent and (entry.file.hive or is_committed(entry.file) or folder in rewritten)
            is_suspect = is_backfill or (verdict is Verdict.UNKNOWN and (is_recent or not entry.witnesses))
            if is_suspect and folder in self.by_folder:
                by_folder[folder].append(entry)
        for folder, entries in by_folder.items():
            heirs = self.by_folder[folder]
            yield Doubt(entries, heirs, f"{_have(entries)} gone and the folder has gained {paths.name(heirs[0].path)}")

    def _heirs_of_forgotten(self, entry: Entry) -> list[File]:
        """Where its rows are not known: the new files, if all looks as a compaction of its folder would leave it."""
        neighbours = self._by_folder_before[entry.file.folder]
        files = [file for file in self.arrivals if not keys_conflict(entry.file, file)]
        if entry in self.found.present or entry in self.found.overwritten:  # it may have written, and not yet deleted
            is_as_long = sum(self.opener.one(file).rows for file in files) == sum(each.rows or 0 for each in neighbours)
            return files if is_as_long and len(files) < len(neighbours) else []
        if entry.presence is Presence.SUPERSEDED:
            return []
        if any(each.is_counted and self._has_just_gone(each) for each in neighbours):
            return files
        return self.by_folder.get(entry.file.folder, []) if self._has_just_gone(entry) else []

    @cached_property
    def _by_folder_before(self) -> dict[str, list[Entry]]:
        there = (e for e in self.found.ledger.entries if e.presence is Presence.PRESENT)
        return defaultdict(list, _grouped((entry.file.folder, entry) for entry in there))

    def _by_count(self, vanished: Sequence[tuple[Entry, Verdict]], doubts: Sequence[Doubt]) -> Iterator[Doubt]:
        """Files of unknown rows have gone, and fewer that nothing else explains have as many rows."""
        explained = {each for doubt in doubts for each in [*doubt.entries, *doubt.heirs]}
        arrivals = [file for file in self.arrivals if file not in explained]
        partitions = {file.hive: file for file in arrivals}.values()
        unknown = [
            entry
            for entry, verdict in vanished
            if verdict is Verdict.UNKNOWN and entry not in explained
            if any(not keys_conflict(entry.file, file) for file in partitions)
        ]
        rows = sum(self.opener.one(file).rows for file in arrivals)
        for entries in [unknown, *_grouped((entry.file.folder, entry) for entry in unknown).values()]:
            if len(arrivals) < len(entries) and sum(entry.rows or 0 for entry in entries) == rows:
                reason = f"{_have(entries)} gone, and fewer files, such as {arrivals[0].path}, have as many rows"
                yield Doubt(entries, arrivals, reason)
                return

    def _compacted_earlier(self) -> Iterator[tuple[list[Entry], Entry]]:
        """Files that have just vanished, and one of their folder that came no earlier and has as many rows."""
        counted = (entry for entry in self.just_vanished if entry.standing is not Standing.FORGOTTEN)
        folders = _grouped((entry.file.folder, entry) for entry in counted)
        sums = {(folder, sum(each.rows or 0 for each in parts)): parts for folder, parts in folders.items()}
        for whole in self._survivors() if sums else ():
            parts = sums.get((whole.file.folder, whole.rows or 0), [])
            if len(parts) > 1 and whole.arrival >= max(each.arrival for each in parts):
                yield parts, whole

    def _counted_twice(self) -> Iterator[Doubt]:
        """A compaction or a move writes before it deletes. A run between the two has counted both."""
        for parts, whole in self.earlier:
            holder = {whole.file}
            verdicts = {self.sightings.verdict(each.witnesses, holder & {*self._holders(each)}) for each in parts}
            is_later = whole.arrival > max(each.arrival for each in parts)
            if Verdict.FOUND in verdicts or (verdicts == {Verdict.UNKNOWN} and is_later):
                which = f"{paths.name(whole.file.path)}{', which came later,' * is_later}"
                yield Doubt(parts, [whole.file], f"{_have(parts)} gone, and {which} has as many rows")
        told = {entry for parts, _ in self.earlier for entry in parts}
        gone = [e for e in self.suspects if e not in self.found.present and e.presence is not Presence.SUPERSEDED]
        survivors = _grouped((entry.digest, entry) for entry in self._survivors()) if gone else {}
        for entry in gone:
            twins = (each for each in survivors.get(entry.digest, ()) if each.sample == entry.sample != "")
            heirs = [each.file for each in twins if not keys_conflict(entry.file, each.file)]
            heirs += [each.file for digest in entry.repeated_in for each in survivors.get(digest, ())]
            if heirs and entry.standing is not Standing.FORGOTTEN and entry not in told:
                yield Doubt([entry], heirs, f"{_have([entry])} gone, and its rows also count in {heirs[0].path}", True)

    def _survivors(self) -> Iterator[Entry]:
        entries = self.found.ledger.entries
        return (e for e in entries if e in self.found.present and e.standing is not Standing.FORGOTTEN)


def _grouped[T](pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _names(entries: list[Entry]) -> str:
    others = len(entries) - 1
    return entries[0].file.path + (f" and {count(others, 'other file')}" if others else "")


def _have(entries: list[Entry]) -> str:
    return f"{_names(entries)} {'have' if len(entries) > 1 else 'has'}"
