"""Writing from workers that may die, or go on after they were given up for dead.

A worker on a disk writes in a scratch folder that lasts for one pass, and renames the finished file into place.
So what a killed worker leaves goes with that folder, and a task that outlives its pass can publish nothing.
An object store needs none of this: an unfinished object never appears, and a late one has the same rows.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from streampca.errors import StoreError
from streampca.fs import paths
from streampca.fs.disk import Disk, durable, temporary_beside
from streampca.fs.storage import Storage
from streampca.fs.system import FileSystem, explained


@contextmanager
def scratch_space(storage: Storage, folder: str) -> Iterator[tuple[Storage, str]]:
    """The storage for tasks that write below the folder, and a new file that only those who share it can see."""
    if not folder:
        yield storage, ""
        return
    system, scratch = storage.at(folder), temporary_beside(f"{folder}/")
    mark = temporary_beside(f"{scratch}/")
    with explained(StoreError, f"write to {folder}"), system.writing(mark) as file:
        file.write(b"\n")
    try:
        yield _ScratchStorage(storage.options, scratch), mark
    finally:
        with suppress(OSError):
            if system.is_local:  # in one step, so that no task can add a file while it is being emptied
                system.move(scratch, scratch := temporary_beside(scratch))
            system.remove([scratch])


@dataclass(frozen=True)
class _ScratchStorage(Storage):
    scratch: str = ""

    def at(self, path: str) -> FileSystem:
        return super().at(path) if paths.protocol(path) else _ScratchDisk(self.scratch)


class _ScratchDisk(Disk):
    def __init__(self, scratch: str) -> None:
        self.scratch = scratch

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        temporary = temporary_beside(f"{self.scratch}/")
        with durable(temporary) as file:
            yield file
        os.stat(temporary)  # a late task must not even make the target's folder
        self.move(temporary, path)
