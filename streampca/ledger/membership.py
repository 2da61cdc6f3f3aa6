"""Which entries stay in a model, which leave it, and which files join it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from streampca.ledger.entries import Entry, Presence
from streampca.ledger.identity import Whereabouts
from streampca.ledger.request import Request
from streampca.sources.files import File


@dataclass
class Membership:
    staying: list[Entry] = field(default_factory=list)
    joining: list[Entry] = field(default_factory=list)
    leaving: list[Entry] = field(default_factory=list)  # their file has vanished or changed, or is no longer named
    waiting: list[File] = field(default_factory=list)  # new or changed, but in a folder that is being written
    pinning: set[Entry] = field(default_factory=set)  # those that stay, and that `update` names


def decide(
    request: Request, entries: Sequence[Entry], arrivals: Sequence[File], found: Whereabouts, busy: Container[str]
) -> Membership:
    """`update` and `forget` leave alone whatever they do not name, and so does any command a busy folder."""
    outcome, candidates = Membership(), dict.fromkeys(arrivals, request.action == "update")  # and whether pinned
    for entry in entries:
        is_busy, successor = entry.file.folder in busy, found.overwritten.get(entry)
        is_named = entry in found.listed
        if request.action == "update" and not is_busy and is_named:
            outcome.pinning.add(entry)
        is_lasting = request.outlives_its_file(entry)
        if is_busy or is_lasting or request.action != "run" or is_named or (entry.pinned and entry in found.present):
            outcome.staying.append(entry)
        else:
            outcome.leaving.append(entry)
        if successor and (successor in candidates or (is_lasting and not is_busy and request.action != "forget")):
            candidates[successor] = candidates.get(successor, False) or entry.pinned
    if request.action == "update":
        outcome.pinning.update(entry for entry in found.duplicates.values())

    arrival = max((entry.arrival for entry in found.ledger.entries), default=0) + 1
    for file, is_pinned in candidates.items():
        if file.folder in busy:
            outcome.waiting.append(file)
        else:
            outcome.joining.append(Entry(file, found.roots.get(file, file.folder), pinned=is_pinned, arrival=arrival))
    return outcome


def recorded(entry: Entry, request: Request, found: Whereabouts, membership: Membership, busy: Container[str]) -> Entry:
    """The entry with what this command has learnt of it. `forget` asks nothing, so it leaves a loss to the next."""
    if entry in membership.pinning and not entry.pinned:
        return replace(entry, pinned=True)
    if request.action == "forget":
        return entry
    is_absent = entry not in found.present and entry not in found.overwritten and entry.file.folder not in busy
    return replace(entry, presence=Presence.VANISHED) if is_absent and entry.presence is Presence.PRESENT else entry
