"""The cores and memory that this process may use, within a container's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
LARGEST_REUSED = 31 * 2**20


def cores() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _groups("cpu"):
        for quota in (_numbers(group, "cpu.max"), _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")):
            if len(quota) == 2:
                limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def memory() -> int:
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(n for group in _groups("memory") for n in _numbers(group, *names))])


def resident() -> int:
    return psutil.Process().memory_info().rss


@cache
def reuse_freed_blocks() -> None:
    """glibc hands freed memory back, to fault it in again for the next block, until it has seen a larger one freed."""
    bytes(LARGEST_REUSED)


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and all above it, in version 2 or version 1."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (CGROUPS / (controllers and controller) / path for path in [own, *own.parents])


def _numbers(group: Path, *names: str) -> list[int]:
    """No limit is spelled `max` or -1, and so gives no number."""
    words = []
    for name in names:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]
