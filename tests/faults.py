"""Failures at a chosen write to the disk."""

import errno
import os
import stat
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pytest

from tests.support import call

WRITES = ("mkdir", "fsync", "replace", "link", "symlink", "unlink", "rmdir")
KINDS = ("crash", "full disk", "interrupt")


class Crash(BaseException):
    """The process has died, so no later write happens, and no cleaning up."""


@dataclass
class Fault:
    kind: str
    at: int
    writes: int = 0

    @property
    def happened(self):
        return self.writes > self.at

    def instead_of(self, name):
        write = getattr(os, name)

        def faulty(target, *arguments, **options):
            if name == "fsync" and stat.S_ISDIR(os.fstat(target).st_mode):
                return
            if name == "unlink" and not os.path.lexists(target):
                raise FileNotFoundError(errno.ENOENT, target)
            is_due, self.writes = self.writes == self.at, self.writes + 1
            if self.kind == "crash" and self.happened:
                raise Crash
            if self.kind == "full disk" and (is_due or (self.happened and name not in ("unlink", "rmdir"))):
                raise OSError(errno.ENOSPC, "No space left on device")
            try:
                write(target, *arguments, **options)
            finally:
                if is_due:
                    raise KeyboardInterrupt

        return faulty


@contextmanager
def failing(kind, at):
    fault = Fault(kind, at)
    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        for name in WRITES:
            patch.setattr(os, name, fault.instead_of(name))
        yield fault


def call_failing(command, kind, at):
    """Whether the command got as far as that write. If it lives to tell, it must say what went wrong."""
    with failing(kind, at) as fault:
        outcome = call(*command, "--json")
        if not fault.happened:
            assert outcome.status == 0, outcome.stderr
        elif kind == "interrupt":
            assert outcome.status == 130
        elif outcome.status:
            assert outcome.status == 1
            assert "No space left on device" in outcome["error"]
    return fault.happened
