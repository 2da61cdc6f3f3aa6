"""`forget` keeps files out of a model, wherever they move, until `update` names them."""

from dataclasses import dataclass, replace

from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.system import Stat
from streampca.ledger import moves
from streampca.ledger.entries import FROM_MEMORY, Entry, Standing
from streampca.ledger.identity import Whereabouts, described, openable
from streampca.ledger.places import Places
from streampca.ledger.request import Request
from streampca.sources.files import File
from streampca.sources.formats import Opener


@dataclass
class Forgetting:
    entries: list[Entry]  # those that are not forgotten
    forgotten: list[Entry]  # those that were already, and still are
    added: list[Entry]  # those that are from now on
    places: list[str]
    arrivals: list[File]  # listed files that may come in
    barred: list[File]  # and those that may not
    lifted: set[str]  # the paths named to `update` that took something back


def apply_forgetting(request: Request, found: Whereabouts, opener: Opener) -> Forgetting:
    ledger, is_update = found.ledger, request.action == "update"
    if not ledger.forgotten and request.action != "forget":
        return Forgetting(list(ledger.entries), [], [], [], found.arrivals, [], set())
    stats = {path: moves.stat(path, opener.storage) for path in request.named}
    named = Places([*stats, *(stat.real for stat in stats.values() if stat)])
    tombstones = [entry for entry in ledger.entries if entry.standing is Standing.FORGOTTEN]
    # A forgotten file takes its place with it.
    places, renamed = Places(ledger.forgotten), (entry.file for entry in tombstones if entry in found.moved_from)
    places = Places([*places.exact, *(file.path for file in renamed if not places.of(file))])
    outcome = Forgetting([], [], [], [], [], [], named.exact & places.exact if is_update else set())

    def is_taken_back(file: File) -> bool:
        """`update` takes back what it names, but not a forgotten file that merely lies in a folder that it names."""
        reaching = named.of(file) if is_update else set()
        return bool(reaching) and all(any(_is_within(path, each) for path in reaching) for each in places.of(file))

    leaving = _named_entries(request, found, named, stats) if request.action == "forget" else set()
    arrivals, dropped = list(found.arrivals), set(outcome.lifted)
    for entry in ledger.entries:
        was = found.moved_from.get(entry, entry.file)
        if entry.standing is not Standing.FORGOTTEN:
            has_entered = was.path != entry.file.path and places.of(entry.file) - {entry.file.path, entry.file.real}
            if entry not in leaving and not (has_entered and not places.of(was) and not is_taken_back(entry.file)):
                outcome.entries.append(entry)
            elif entry.rows and not entry.is_from_memory:
                outcome.added.append(replace(entry, standing=Standing.FORGOTTEN, batch=None, pinned=False))
        elif is_taken_back(entry.file) or (was.path in named.exact and is_update):
            dropped.add(entry.file.path)
            outcome.lifted |= named.of(was)
            arrivals += [entry.file] * (entry in found.listed)
        else:
            outcome.forgotten.append(entry)
            outcome.barred += [entry.file] * (entry in found.listed)

    if request.action == "forget":
        homes = (entry.file.path for entry in outcome.added if not named.of(entry.file))
        places = Places([*places.exact, *homes, *(path for path in named.exact if not _is_python(path, request))])
    known = {found.overwritten.get(entry) for entry in outcome.entries}  # `update` took back the file that it replaces
    kept_out = [file for file in arrivals if places.of(file) and file not in known and not is_taken_back(file)]
    barred = set(kept_out)
    outcome.arrivals = [file for file in arrivals if file not in barred]
    outcome.barred += kept_out + [
        file for file, each in found.duplicates.items() if each.standing is Standing.FORGOTTEN
    ]
    outcome.added += [
        described(Entry(part.file, found.roots[part.file], standing=Standing.FORGOTTEN), part)
        for part in openable(kept_out, opener)
        if part.file and part.rows
    ]
    outcome.places = sorted(places.exact - dropped)
    return outcome


def _named_entries(request: Request, found: Whereabouts, named: Places, stats: dict[str, Stat | None]) -> set[Entry]:
    """Those that `forget` names, by their present path or their last, or by a link or a copy that `update` added."""
    reached: dict[Entry, set[str]] = {}
    for entry in found.ledger.entries:
        file = entry.file
        if entry.is_from_memory:
            path = f"{request.pipeline.output.path}/{file.path}"
            file = replace(file, path=path, real=path)
        reached[entry] = named.of(file) | named.of(found.moved_from.get(entry, file))
    for file, entry in found.duplicates.items():
        if entry.pinned or file.inode == entry.file.inode != 0:
            reached[entry] |= named.of(file)
    meant = set(found.ledger.forgotten).union(*reached.values())
    for path, stat in stats.items():
        if not stat and path not in meant:
            raise DataError(f"{path} is not in the model and does not exist, so there is nothing to forget.")
    return {entry for entry, places in reached.items() if places}


def _is_python(path: str, request: Request) -> bool:
    return paths.is_within(path, f"{request.pipeline.output.path}/{FROM_MEMORY}")


def _is_within(path: str, place: str) -> bool:
    return paths.is_within(path, place) or paths.matches(path, place)
