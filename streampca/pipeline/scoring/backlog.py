"""Which files a folder of scores still needs, given what it holds."""

from dataclasses import dataclass
from typing import Literal

from streampca.data.listing import File, Listing, locate
from streampca.errors import GuardError, some
from streampca.pipeline.planning.places import Places
from streampca.pipeline.scoring.score_folder import Output, ScoreFolder

Vanished = Literal["keep", "delete"]


@dataclass(frozen=True)
class Backlog:
    kept: list[Output]
    files: list[File]  # to convert
    removed: list[File]  # whose outputs are deleted


def find_backlog(folder: ScoreFolder, listing: Listing, identity: str | None, vanished: Vanished | None) -> Backlog:
    """Only outputs that were made with this `identity` can be kept."""
    named = {file.real: file for file in listing.files}
    unnamed = {real: file for real, file in folder.sources.items() if real not in named}
    lost = _lost(list(unnamed.values()), folder, listing, vanished)
    removed = lost if vanished == "delete" else []
    for file in removed:
        del unnamed[file.real]

    wanted = {file.fingerprint for file in [*named.values(), *unnamed.values()]}
    kept = {
        each.origin.source.real: each
        for each in folder.outputs
        if each.is_whole and each.origin.scoring == identity and each.origin.source.fingerprint in wanted
    }
    outdated = [file for real, file in unnamed.items() if real not in kept]
    present = locate(outdated, folder.storage)
    gone = [file for file in outdated if file.real not in present]
    if gone and vanished != "delete":
        raise _stop(
            f"All of {folder.path} must be made again, for another version or other columns, but {_gone(gone)}. "
            "Name another folder, or drop that output with --vanished delete."
        )
    if lost and not vanished:
        raise _stop(
            f"{_gone(lost)} since {folder.path} was written. "
            "Say what to do with that output: --vanished keep, or --vanished delete."
        )
    again = {file.real: present[file.real] for file in outdated if file.real in present}
    files = [file for real, file in (named | again).items() if real not in kept]
    return Backlog(list(kept.values()), files, removed + gone)


def _lost(unnamed: list[File], folder: ScoreFolder, listing: Listing, vanished: Vanished | None) -> list[File]:
    """Scored files that a named folder or pattern no longer has."""
    inputs = Places(listing.by_input)
    expected = [file for file in unnamed if inputs.of(file)]
    present = locate(expected, folder.storage)
    lost = [file for file in expected if file.real not in present or not present[file.real].size]
    # An input with nothing in it may be an unmounted disk, which must not cost all its scores.
    excused = set() if vanished == "delete" else {path for file in lost for path in inputs.of(file)}
    if lacking := listing.absent + [path for path in listing.empty if path not in excused]:
        raise listing.nothing_at(lacking[0])
    return lost


def _gone(files: list[File]) -> str:
    return f"{some([file.path for file in files], 3)} {'has' if len(files) == 1 else 'have'} vanished"


def _stop(message: str) -> GuardError:
    return GuardError({"vanished": message})
