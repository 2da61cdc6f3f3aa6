"""Folders that a writer may still be at work in. Each stays in the model as it was."""

import time
from collections.abc import Sequence

from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.sources.discovery.listing import Listing
from streampca.sources.files import File

ABANDONED = 86_400  # a write that has been idle for this long no longer makes its folder wait


def busy_folders(
    listing: Listing, known: Sequence[File], min_age: float, storage: Storage
) -> tuple[dict[str, str], list[str]]:
    """The folders with their reasons, and notes for the result. `known` files are those of the current version."""
    now, files, notes = time.time(), [*listing.files, *known], []
    busy = {}
    if min_age:
        young = {file.folder for file in listing.files if now - file.modified < min_age}
        # A writer's first step is an empty file, which is not listed as data.
        opened = (entry for real in listing.zero_bytes if (entry := storage.at(real).stat(real)))
        if places := {paths.parent(entry.real) for entry in opened if now - entry.modified < min_age}:
            young |= {file.folder for file in files if paths.parent(file.real) in places}
        busy = dict.fromkeys(young, "its folder has files younger than `min_age`")

    writing = set()
    for root, active in listing.busy.items():
        # A first fit has nothing to fall back on, so it waits only if `min_age` asks for care.
        if (known or min_age) and now - active < max(ABANDONED, min_age):
            writing.add(root)
            notes.append(f"A write is in progress in {root}, so it stays as it was.")
        else:
            notes.append(f"{root} holds the temporary folder of an unfinished write, which was not read.")
    for folder in {file.folder for file in files} if writing else ():
        if folder in writing or not writing.isdisjoint(paths.ancestors(folder)):
            busy[folder] = "a write is in progress in its folder"
    return busy, notes
