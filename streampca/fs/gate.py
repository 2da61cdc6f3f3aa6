"""Publishes a file only if its name is free, on a disk that has no hard links.

A folder cannot be renamed onto one that holds anything. So a writer puts its file in a folder of its own and renames
that to the target's *gate*, which holds one file at a time. From there, if the target is absent, it renames the file
into place. A file that lingers in the gate is deleted. That is safe even if its writer is only slow, and not dead,
since the writer's last rename then fails, and it starts again.
"""

import errno
import os
import random
import shutil
import time
from contextlib import suppress

lazy import psutil

from streampca.fs import paths
from streampca.hashing import digest

PATIENCE = 0.2  # seconds, and up to twice that, so that two slow writers do not evict each other for ever


def publish(source: str, target: str, carrier: str) -> None:
    """Raises FileExistsError if the target exists. `carrier` is an unused name beside it."""
    _refuse_mounted_service(target)
    gate, name = gate_of(target), paths.name(source)
    try:
        while not os.path.lexists(target):
            os.makedirs(carrier, exist_ok=True)
            with open(source, "rb") as original, open(f"{carrier}/{name}", "wb") as copy:
                shutil.copyfileobj(original, copy)
                copy.flush()
                os.fsync(copy.fileno())
            if _enter(carrier, gate) and not os.path.lexists(target):
                with suppress(FileNotFoundError):  # evicted
                    os.replace(f"{gate}/{name}", target)
                    return
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
    finally:
        _clear(carrier, [name])
        _clear(gate, [name])


def gate_of(target: str) -> str:
    """Named as a temporary file is, so that a prune clears away one that a killed writer left."""
    return f"{paths.parent(target)}/.{digest(paths.name(target))}.tmp"


def _enter(carrier: str, gate: str) -> bool:
    try:
        os.rename(carrier, gate)
        return True
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    with suppress(FileNotFoundError):
        occupants = os.listdir(gate)
        time.sleep(PATIENCE * (1 + random.random()))
        _clear(gate, occupants)
    return False


def _clear(folder: str, names: list[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(f"{folder}/{name}")
    with suppress(OSError):  # it is gone, or another writer has entered
        os.rmdir(folder)


def _refuse_mounted_service(path: str) -> None:
    """A bucket that FUSE shows as a disk renames by copying, which keeps no two writers apart."""
    real = os.path.realpath(path)
    mounts = [each for each in psutil.disk_partitions(all=True) if paths.is_within(real, each.mountpoint.rstrip("/"))]
    kind = max(reversed(mounts), key=lambda each: len(each.mountpoint)).fstype if mounts else ""
    if "fuse" in kind and kind != "fuseblk":  # which is a real disk, such as one with exFAT
        cause = f"its file system ({kind}) has no hard links, and its renames may not be atomic"
        raise OSError(errno.ENOTSUP, f"{cause}. Use another disk, or a bucket's own URL")
