"""Which files a folder of scores still needs, given what it holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from streampca.engine.runner import Runner
from streampca.errors import GuardError, some
from streampca.features.recipe import Recipe
from streampca.ledger.doubts import find_overlaps
from streampca.ledger.entries import Entry, Presence
from streampca.ledger.places import Places
from streampca.scoring.origins import Origins
from streampca.scoring.score_folder import ScoredFile
from streampca.sources.discovery.listing import Listing
from streampca.sources.files import File
from streampca.sources.formats import Opener

Vanished = Literal["keep", "delete"]


@dataclass
class Backlog:
    kept: list[ScoredFile] = field(default_factory=list)
    moved: dict[ScoredFile, Entry] = field(default_factory=dict)  # those of them whose file is elsewhere now
    files: list[File] = field(default_factory=list)  # to convert
    stems: dict[str, str] = field(default_factory=dict)  # of those that were converted before, by real path
    removed: list[File] = field(default_factory=list)  # whose outputs are deleted


class Removal(NamedTuple):
    entries: set[Entry]  # whose outputs go
    question: str  # that `vanished` must answer first, if there is one


def find_removal(
    folder: str,
    origins: Origins,
    listing: Listing,
    vanished: Vanished | None,
    recipe: Recipe,
    opener: Opener,
    runner: Runner,
) -> Removal:
    """Of files that have vanished from a named input, or whose rows new files hold."""
    found, inputs = origins.found, Places(listing.by_input)
    unlisted = [e for e in origins.outputs if e not in found.listed and found.overwritten.get(e) not in found.roots]
    lost = [entry for entry in unlisted if not _file_of(entry, origins) and inputs.of(entry.file)]
    # An input with nothing in it may be an unmounted disk, which must not cost all its scores.
    excused = set() if vanished == "delete" else {path for entry in lost for path in inputs.of(entry.file)}
    if lacking := listing.absent + [path for path in listing.empty if path not in excused]:
        raise listing.nothing_at(lacking[0])
    if lost and not vanished:
        remedy = "Say what to do with that output: --vanished keep, or --vanished delete."
        return Removal(set(), f"{_gone(lost)} since {folder} was written. {remedy}")

    removed = set(lost if vanished == "delete" else ())
    # When a file went is not recorded, so one that is not there is taken to have gone long ago.
    staying = (entry for entry in unlisted if entry not in removed)
    suspects = {e if e in found.present else replace(e, presence=Presence.VANISHED): e for e in staying}
    for doubt in find_overlaps(list(suspects), found.arrivals, found, recipe, opener, runner).doubts:
        is_gone = found.present.isdisjoint(doubt.entries)
        if is_gone and vanished == "delete":
            removed.update(suspects[entry] for entry in doubt.entries)
        elif vanished != "keep" or (is_gone and doubt.is_proven):
            once = "use --vanished delete, which drops the earlier output" if is_gone else "leave the new file out"
            both = "" if is_gone and doubt.is_proven else " To keep both, use --vanished keep."
            twice = f"{doubt.reason}, so {folder} would hold those rows twice."
            return Removal(removed, f"{twice} To have them once, {once}.{both}")
    return Removal(removed, "")


def find_backlog(
    folder: str, origins: Origins, removal: Removal, identity: str | None, vanished: Vanished | None
) -> Backlog:
    """Only outputs that were made with this `identity` can be kept."""
    found, removed = origins.found, removal.entries
    backlog = Backlog(removed=[entry.file for entry in removed])
    again, gone = [], []
    for entry, outputs in ((entry, each) for entry, each in origins.outputs.items() if entry not in removed):
        was, now = outputs[0].origin.source, _file_of(entry, origins)
        is_same = was.hive == entry.file.hive if entry in found.present else now not in found.roots
        if is_same and (output := next((o for o in outputs if o.is_whole and o.origin.scoring == identity), None)):
            backlog.kept.append(output)
            if entry in found.present and entry.file != was:
                backlog.moved[output] = entry
        elif now:
            again.append(now)
            backlog.stems[now.real] = outputs[0].stem
        else:
            gone.append(entry)
    if gone and vanished != "delete":
        raise _stop(
            f"All of {folder} must be made again, for another version or other columns, but {_gone(gone)}. "
            "Name another folder, or drop that output with --vanished delete."
        )
    if removal.question:
        raise _stop(removal.question)
    backlog.files = list({file.real: file for file in [*found.arrivals, *again]}.values())
    backlog.removed += [entry.file for entry in gone]
    return backlog


def _file_of(entry: Entry, origins: Origins) -> File | None:
    """Its own, or the one that has taken its place."""
    file = entry.file if entry in origins.found.present else origins.found.overwritten.get(entry)
    return file if file and file.size else None


def _gone(entries: Sequence[Entry]) -> str:
    return f"{some([entry.file.path for entry in entries], 3)} {'has' if len(entries) == 1 else 'have'} vanished"


def _stop(message: str) -> GuardError:
    return GuardError({"vanished": message})
