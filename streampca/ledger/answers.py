"""Applies the user's answer, `rewrites`, to the doubts about new files."""

from dataclasses import dataclass, field, replace

from streampca.errors import DataError, count, some
from streampca.ledger.doubts import Doubt, Overlaps
from streampca.ledger.entries import Entry, Presence, Standing
from streampca.ledger.identity import Whereabouts
from streampca.ledger.request import Request
from streampca.sources.formats import Opener


@dataclass
class Settlement:
    entries: dict[Entry, Entry]  # what becomes of each
    open: list[Doubt] = field(default_factory=list)
    replaced: list[Entry] = field(default_factory=list)  # those whose rows new files are meant to take over
    is_answered: bool = False
    notes: list[str] = field(default_factory=list)


def is_of_forgotten(doubt: Doubt) -> bool:
    return doubt.entries[0].standing is Standing.FORGOTTEN


def settle(
    request: Request, overlaps: Overlaps, entries: dict[Entry, Entry], found: Whereabouts, opener: Opener
) -> Settlement:
    answer, outcome = request.answer, Settlement(dict(entries))
    _note_repeats(outcome, overlaps, opener)
    answered: list[Doubt] = []
    for doubt in overlaps.doubts:
        # No answer brings forgotten rows back, but `add` may say that a file which was only suspected has none.
        is_answered = answer == "add" and not doubt.is_proven if is_of_forgotten(doubt) else answer != "stop"
        (answered if is_answered else outcome.open).append(doubt)
    if not answered:
        return outcome

    old = list({entry: None for doubt in answered for entry in doubt.entries})
    rows = f"{count(sum(entry.rows or 0 for entry in old), 'row')} of {count(len(old), 'earlier file')}"
    outcome.is_answered = True
    if answer == "add":
        outcome.notes.append(f"By `rewrites: add`, the new files are taken to hold none of the {rows}.")
        for entry in (entry for entry in old if entry not in found.present):
            is_pinned = entry.pinned or (entry in found.overwritten and not request.outlives_its_file(entry))
            if is_pinned and not entry.pinned and entry.batch and (entry.batch.files > 1 or not entry.batch.summaries):
                raise DataError(
                    f"The earlier rows of {entry.file.path} have no summary of their own, so `rewrites: add` cannot "
                    "keep them. Restore that file and give the new one another name, or use `rewrites: replace`."
                )
            outcome.entries[entry] = replace(entries[entry], presence=Presence.SUPERSEDED, pinned=is_pinned)
        return outcome

    outcome.notes.append(f"By `rewrites: replace`, new files take the place of {rows}.")
    for entry in old:
        del outcome.entries[entry]
    heirs = {heir for doubt in answered if any(entry.pinned for entry in doubt.entries) for heir in doubt.heirs}
    outcome.entries |= {key: replace(new, pinned=True) for key, new in outcome.entries.items() if new.file in heirs}
    read = {entry.file for entry in entries.values() if entry.batch}  # their rows were counted twice until now
    outcome.replaced = [entry for doubt in answered if read.isdisjoint(doubt.heirs) for entry in doubt.entries]
    return outcome


def _note_repeats(outcome: Settlement, overlaps: Overlaps, opener: Opener) -> None:
    """Both count, as they would for any reader. If the earlier file goes, that was a compaction, and a run will ask."""
    for entry, files in overlaps.repeats.items():
        digests = (*entry.repeated_in, *(opener.one(file).digest for file in files))
        outcome.entries[entry] = replace(outcome.entries[entry], repeated_in=digests)
    if pairs := [f"{files[0].path} has rows of {entry.file.path}" for entry, files in overlaps.repeats.items()]:
        outcome.notes.append(f"{some(pairs, 3)}. The input holds both, so both count.")
