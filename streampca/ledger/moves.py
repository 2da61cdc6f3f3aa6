"""Folders that have moved. Paths are relative to their input, so all that lies in one moves with it."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace

from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import Stat, explained
from streampca.ledger.entries import Entry, Ledger, Presence

Moves = Mapping[str, str]  # from each folder's old path to its new one


def root_of(source: str, path: str) -> str:
    """The folder that an input stands for: itself, a named file's, or that in which a pattern starts."""
    if path.startswith(f"{source}/"):
        return source
    return next((folder for folder in paths.ancestors(source) if path.startswith(f"{folder}/")), "")


def moved_path(path: str, moves: Moves) -> str:
    old = next((folder for folder in (path, *paths.ancestors(path)) if folder in moves), None) if moves else None
    return path if old is None else moves[old] + path[len(old) :]


def moved(ledger: Ledger, moves: Moves) -> Ledger:
    """An entry keeps its real path, so that the file at its new one must still prove to be the same."""
    if not moves:
        return ledger
    entries = [
        replace(entry, root=root, file=replace(entry.file, path=f"{root}/{entry.relative_path}"))
        if (root := moved_path(entry.root, moves)) != entry.root
        else entry
        for entry in ledger.entries
    ]
    return Ledger(entries, sorted({moved_path(place, moves) for place in ledger.forgotten}))


def moves_with(entries: Iterable[Entry], old_home: str, home: str, storage: Storage) -> Moves:
    """The inputs that were moved or copied along with a store, or a folder of scores, that is now at `home`."""
    if old_home == home or not old_home or paths.protocol(old_home) or paths.protocol(home):
        return {}
    examples: dict[str, Entry] = {}  # of each input, a file that was last seen there, if there is one
    for entry in entries:
        if entry.root and not paths.protocol(entry.root) and not entry.is_from_memory:
            known = examples.setdefault(entry.root, entry)
            examples[entry.root] = min(known, entry, key=lambda each: each.presence is not Presence.PRESENT)
    moves, lost = {}, {}
    for root, entry in examples.items():
        new = posixpath.normpath(posixpath.join(home, posixpath.relpath(root, old_home)))
        twin = stat(f"{new}/{entry.relative_path}", storage)
        if (twin and twin.size == entry.file.size) or (stat(new, storage) and not stat(root, storage)):
            moves[root] = new
        elif not stat(root, storage):
            lost[root] = new
    moves = {old: new for old, new in moves.items() if old != new}
    return moves | lost if moves else {}


def stat(path: str, storage: Storage) -> Stat | None:
    with explained(DataError, f"look for {path}"):
        return storage.at(path).stat(path)
