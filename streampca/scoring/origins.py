"""The ledger of a folder of scores: where the file behind each output is now."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streampca.features.recipe import Recipe
from streampca.fs import paths
from streampca.hashing import digest
from streampca.ledger import moves
from streampca.ledger.entries import Entry, Ledger
from streampca.ledger.identity import Whereabouts, find_files, openable
from streampca.scoring.score_folder import ScoredFile, ScoreFolder, mark_of
from streampca.sources.discovery.listing import Listing
from streampca.sources.files import File
from streampca.sources.formats import Opener


@dataclass(frozen=True)
class Origins:
    found: Whereabouts
    outputs: dict[Entry, list[ScoredFile]]  # several, where a call was killed while it replaced one with another


def features_of(recipe: Recipe) -> str:
    """Witnesses can be compared only if this was the same when they were taken."""
    return digest(recipe.to_json()["sources"])


def find_origins(folder: ScoreFolder, listing: Listing, recipe: Recipe, opener: Opener) -> Origins:
    by_source: dict[object, list[ScoredFile]] = defaultdict(list)
    marked = {mark_of(file): file for file in listing.files} if any(o.origin.is_sealed for o in folder.outputs) else {}
    for output in folder.outputs:
        if output.origin.is_sealed and (file := marked.get(output.origin.source.stamp)):
            output.origin = replace(output.origin, source=file)
        by_source[output.origin.source.fingerprint].append(output)
    features, groups = features_of(recipe), list(by_source.values())
    entries = _with_digests([_entry(outputs[0], features) for outputs in groups], listing, opener)

    shifts: dict[str, str] = {}
    for home in {outputs[0].origin.home for outputs in groups} - {folder.path}:
        written_there = (entry for entry, each in zip(entries, groups, strict=True) if each[0].origin.home == home)
        shifts |= moves.moves_with(written_there, home, folder.path, opener.storage)
    found = find_files(moves.moved(Ledger(entries), shifts), listing, opener, prefers_listed=True)

    outputs = dict(zip(found.ledger.entries, groups, strict=True))
    # A killed call may have left the output of a file's earlier content beside that of its present one.
    current = {each[0].stem for entry, each in outputs.items() if entry in found.present}
    return Origins(found, {e: each for e, each in outputs.items() if e in found.present or each[0].stem not in current})


def _entry(output: ScoredFile, features: str) -> Entry:
    origin = output.origin
    root = origin.root or next(
        (each for each in paths.ancestors(origin.source.path) if "=" not in paths.name(each)), ""
    )
    witnesses = output.witnesses if origin.features == features else b""
    return Entry(origin.source, root, output.rows, origin.digest, origin.sample, witnesses)


def _with_digests(entries: Sequence[Entry], listing: Listing, opener: Opener) -> list[Entry]:
    """Format 1 recorded none, so an entry takes that of a new file with its size, and its stamp or its name.

    That makes the file a suspect. It proves to be the entry's only if it has all three.
    """
    if all(entry.digest for entry in entries):
        return list(entries)
    known, listed = {entry.file.real for entry in entries}, {file.real for file in listing.files}
    new: dict[tuple[int, str], File] = {}
    for file in (file for file in listing.files if file.real not in known):
        name = paths.name(file.path)
        new |= {(file.size, mark): file for mark in (file.stamp, name, f"{file.stamp}/{name}") if mark}

    def completed(entry: Entry) -> Entry:
        was, name = entry.file, paths.name(entry.file.path)
        alike = (new.get((was.size, mark)) for mark in (f"{was.stamp}/{name}", was.stamp, name))
        part = next(openable(filter(None, alike), opener), None)
        return replace(entry, digest=part.digest) if part and part.rows == entry.rows else entry

    return [entry if entry.digest or entry.file.real in listed else completed(entry) for entry in entries]
