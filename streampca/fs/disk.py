"""The local disk, with the nanosecond stamps and the atomic, durable writes that fsspec's lacks."""

import errno
import glob
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, BinaryIO

import pyarrow as pa

from streampca.fs import gate, paths
from streampca.fs.system import Stat

_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.tmp")
# How file systems say that they have no links. Windows' own codes arrive as EINVAL, and SMB's as EACCES.
_NO_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EACCES}
SMALL_BYTES = 256 * 2**10  # one read of such a file is quicker than one for each column


class Disk:
    is_local = True
    creates_atomically = True

    def stat(self, path: str, resolve: bool = True) -> Stat | None:
        return _entry(path, _real(path) if resolve else path)

    def children(self, folder: str, real: str = "") -> list[Stat]:
        """`real` is the folder with links resolved, if that is known."""
        real = real or _real(folder)
        try:
            with os.scandir(folder) as scan:
                found = [(child.name, child.is_symlink()) for child in scan]
        except FileNotFoundError, NotADirectoryError:
            return []
        entries = []
        for name, is_link in found:
            path = f"{folder}/{name}"
            if entry := _entry(path, _real(path) if is_link else f"{real}/{name}"):
                entries.append(entry)
            elif is_link:  # listed as an empty file, so that it is named
                entries.append(Stat(path, path, 0, "", 0.0))
        return entries

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[Stat]:
        waiting = [(folder, [_real(folder)])]
        while waiting:
            current, trail = waiting.pop()
            for entry in self.children(current, trail[-1]):
                if not entry.is_folder or not enter(paths.name(entry.path)):
                    yield entry
                elif entry.real not in trail:  # a link may lead back up
                    waiting.append((entry.path, [*trail, entry.real]))

    def glob(self, folder: str, pattern: str) -> list[Stat]:
        matches = glob.glob(pattern, root_dir=folder or "/", recursive=True)
        return [entry for match in matches if (entry := self.stat(paths.absolute(f"{folder}/{match}")))]

    def open(self, path: str, size: int) -> AbstractContextManager[Any]:
        file = pa.OSFile(os.fsencode(path))
        if size > SMALL_BYTES:
            return file
        with file:
            return pa.BufferReader(file.read_buffer(size))

    def read(self, path: str, start: int = 0) -> bytes:
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            return file.read()

    def writing(self, path: str) -> AbstractContextManager[BinaryIO]:
        """The content is durable when the block ends, and the name after `flush_folders`."""
        return _staged(path, os.replace)

    def create(self, path: str, content: bytes) -> None:
        with _staged(path, _link) as file:
            file.write(content)
        flush_folders([path], top=paths.parent(paths.parent(path)))  # its own folder may be new too

    def move(self, source: str, target: str) -> None:
        os.makedirs(paths.parent(target), exist_ok=True)
        os.replace(source, target)

    def remove(self, targets: Iterable[str]) -> None:
        for target in targets:
            _remove(target)

    def remove_if_empty(self, folders: Iterable[str]) -> None:
        for folder in folders:
            with suppress(OSError):
                os.rmdir(folder)


def temporary_beside(path: str) -> str:
    return f"{paths.parent(path)}/.{uuid.uuid4().hex}.tmp"


def is_temporary(path: str) -> bool:
    return bool(_TEMPORARY.fullmatch(paths.name(path)))


@contextmanager
def durable(path: str) -> Iterator[BinaryIO]:
    """A new file, whose content outlasts a power cut once the block has ended."""
    with open(path, "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def flush_folders(files: Iterable[str], top: str) -> None:
    """Makes the names of local files outlast a power cut. A flush is slow, so each folder up to `top` gets one."""
    above = {folder for file in files if not paths.protocol(file) for folder in paths.ancestors(file)}
    for folder in (folder for folder in above if paths.is_within(folder, top)):
        with suppress(OSError):  # Windows and some network file systems cannot
            handle = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)


def point(link: str, folder: str) -> bool:
    """Replaces whatever is at `link` with a link to the folder; or with nothing, if the disk has no symbolic links."""
    if os.path.isdir(link) and not os.path.islink(link):  # as some ways of copying leave it
        _remove(link)
    temporary = temporary_beside(link)
    try:
        try:
            os.symlink(folder, temporary, target_is_directory=True)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            _remove(link)  # it would lead somewhere stale
            return False
        os.replace(temporary, link)
        return True
    finally:
        _remove(temporary)


def _remove(path: str) -> None:
    """Unlike `shutil.rmtree`, it goes on where another process is deleting or writing in the same tree."""
    try:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for name in os.listdir(path):
                _remove(f"{path}/{name}")
            os.rmdir(path)
        else:
            os.unlink(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        gate.publish(source, target, carrier=temporary_beside(target))


def _real(path: str) -> str:
    return os.path.realpath(path).replace(os.sep, "/")


def _entry(path: str, real: str) -> Stat | None:
    try:
        status = os.stat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise
    is_folder, inode = stat.S_ISDIR(status.st_mode), status.st_ino % 2**64  # on Windows it may be wider
    link = (status.st_dev, inode) if status.st_nlink > 1 and inode else None
    return Stat(path, real, status.st_size, str(status.st_mtime_ns), status.st_mtime, is_folder, inode, link)


@contextmanager
def _staged(path: str, publish: Callable[[str, str], None]) -> Iterator[BinaryIO]:
    os.makedirs(paths.parent(path) or "/", exist_ok=True)
    temporary = temporary_beside(path)
    try:
        with durable(temporary) as file:
            yield file
        publish(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
