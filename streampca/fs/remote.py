"""Any fsspec URL, treated as an object store: flat listings, whole-object writes, put-if-absent."""

import errno
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import groupby
from typing import Any

import fsspec

from streampca.errors import SettingsError, one_line
from streampca.fs.ranges import Ranges
from streampca.fs.remote_errors import number_of
from streampca.fs.secrets import hidden
from streampca.fs.stamps import content_stamp_of, tag_of
from streampca.fs.system import Stat, for_each

EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
TIMES = ("LastModified", "last_modified", "mtime", "created")
UPLOAD_PART = 16 * 2**20
_IN_MEMORY = threading.Lock()  # fsspec's memory:// checks and then writes, but only threads share it
_CREDENTIALS = "Check the credentials in the environment, or under `storage_options` in a config file"


def _options_for(protocol: str, options: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The options given for a protocol, under any of its names."""
    aliases = [alias for alias, extra in EXTRAS.items() if extra == EXTRAS.get(protocol)]
    return dict(next((options[name] for name in [protocol, *aliases] if name in options), {}))


class Remote:
    is_local = False

    def __init__(self, protocol: str, options: Mapping[str, Mapping[str, Any]]) -> None:
        self.protocol, self.options = protocol, _options_for(protocol, options)
        # Other back ends accept `mode="create"` too, but check and then write, which no probe can tell.
        self.creates_atomically = protocol in EXTRAS or protocol == "memory"
        self._may_have_folders = EXTRAS.get(protocol) == "azure"  # real ones, in ADLS Gen2

    @contextmanager
    def _using(self, path: str) -> Iterator[Any]:
        """The back end for a URL."""
        try:
            backend = fsspec.get_filesystem_class(self.protocol)
        except ImportError as error:
            extra = EXTRAS.get(self.protocol)
            remedy = f"Install streampca with its `{extra}` extra." if extra else str(error)
            raise SettingsError(f"{self.protocol}:// URLs need another package. {remedy}") from error
        except ValueError as error:
            raise SettingsError(f"{self.protocol}:// is not a protocol that fsspec knows.") from error
        with self._translating():
            # fsspec's listing cache never expires, so it would hide other writers' commits.
            yield backend(**backend._get_kwargs_from_urls(path) | self.options | {"use_listings_cache": False})

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Whatever a back end raises comes out as a disk's OSError would, and without its secrets or its causes."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            words = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            text = one_line(hidden(words or type(error).__name__, self.options))
            if isinstance(error, TypeError) and "keyword argument" in text:
                raise SettingsError(f"`storage_options` do not suit {self.protocol}://: {text}.") from None
            if (code := number_of(error)) == errno.EACCES:
                text = f"{text}. {_CREDENTIALS}"
            elif "support range requests" in text:
                code, text = errno.ENOTSUP, "its server ignores requests for a range of bytes, which Parquet needs"
            raise OSError(code, text) from None

    def stat(self, path: str, resolve: bool = True) -> Stat | None:
        try:
            with self._using(path) as backend, suppress(FileNotFoundError):
                return _entry(path, backend.info(path))
        except PermissionError:
            # Credentials for all that starts with `folder/` do not reach the name `folder` itself.
            with suppress(OSError):
                if self.children(path):
                    return folder_entry(path)
            raise
        return None

    def _below(self, folder: str, listing: Callable[[Any], Iterable[dict[str, Any]]]) -> list[Stat]:
        with self._using(folder) as backend, suppress(FileNotFoundError):
            prefix = backend._strip_protocol(folder).rstrip("/") + "/"
            return [
                _entry(f"{folder}/{name.rstrip('/')}", info)
                for info in listing(backend)
                if info["name"].startswith(prefix)
                and (name := info["name"][len(prefix) :])
                and (info["type"] == "directory" or not name.endswith("/"))  # consoles mark a folder with an object
            ]
        return []

    def children(self, folder: str) -> list[Stat]:
        return self._below(folder, lambda backend: backend.ls(folder, detail=True))

    def _files(self, folder: str) -> list[Stat]:
        return [entry for entry in self._find(folder) if not entry.is_folder]

    def _find(self, folder: str, with_folders: bool = False) -> list[Stat]:
        def listing(backend: Any) -> Iterable[dict[str, Any]]:
            found = backend.find(folder, withdirs=with_folders, detail=True)
            return found.values() if isinstance(found, dict) else ()  # for a file, adlfs gives a list of its name

        return self._below(folder, listing)

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[Stat]:
        closed: dict[str, float] = {}
        for entry in self._files(folder):
            between = entry.path[len(folder) + 1 :].split("/")[:-1]
            depth = next((depth for depth, name in enumerate(between, 1) if not enter(name)), 0)
            if depth:
                subfolder = "/".join([folder, *between[:depth]])
                closed[subfolder] = max(closed.get(subfolder, 0), entry.modified)
            else:
                yield entry
        yield from (folder_entry(path, modified) for path, modified in closed.items())

    def open(self, path: str, size: int) -> Ranges:
        return Ranges(lambda start, end: self.read(path, start, end), size)

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with self._using(path) as backend:
            return backend.cat_file(path, start=start, end=end) if start or end else backend.cat_file(path)

    @contextmanager
    def writing(self, path: str) -> Iterator[Any]:
        with self._using(path) as backend:
            file = backend.open(path, "wb", block_size=UPLOAD_PART)
        try:
            yield _Upload(file, self._translating)
            with self._translating():
                file.close()
        except BaseException:
            with suppress(Exception):
                file.closed = True  # or its finaliser would upload what there is so far
            with suppress(Exception):
                file.discard()
            raise

    def create(self, path: str, content: bytes) -> None:
        with self._using(path) as backend, _IN_MEMORY if self.protocol == "memory" else nullcontext():
            backend.pipe_file(path, content, mode="create")

    def move(self, source: str, target: str) -> None:
        with self._using(source) as backend:
            backend.cp_file(source, target)
        self._remove_file(source)

    def remove(self, targets: Iterable[str]) -> None:
        """By exact names: fsspec's own `rm` takes a name with [ or * for a pattern, and hides failures."""
        named, files, folders = list(targets), [], []
        found = for_each(lambda path: self._find(path, self._may_have_folders), named, str)
        for target, below in zip(named, found, strict=True):
            files += [entry.path for entry in below if not entry.is_folder] if below else [target]
            folders += [target, *(entry.path for entry in below if entry.is_folder)] if below else []
        for_each(self._remove_file, files, str)
        self.remove_if_empty(folders)

    def _remove_file(self, path: str) -> None:
        with self._using(path) as backend, suppress(FileNotFoundError):
            backend.rm_file(path)

    def remove_if_empty(self, folders: Iterable[str]) -> None:
        """Most object stores have no empty folders."""
        if self._may_have_folders:
            for _, level in groupby(sorted(set(folders), key=_depth, reverse=True), _depth):
                for_each(self._remove_folder, list(level), str)

    def _remove_folder(self, path: str) -> None:
        with suppress(OSError):  # as on a disk: someone may have just written in it
            if (entry := self.stat(path)) and entry.is_folder and not self.children(path):
                self._remove_file(path)


class _Upload:
    """What a writer needs of a file. Only `writing` may close it, since that is what publishes it."""

    closed = False

    def __init__(self, file: Any, translating: Callable[[], Any]) -> None:
        self.file, self.translating = file, translating

    def write(self, content: bytes) -> int:
        with self.translating():
            return self.file.write(content)

    def tell(self) -> int:
        return self.file.tell()

    def flush(self) -> None:
        pass

    close = flush


def _depth(path: str) -> int:
    return path.count("/")


def _real(path: str) -> str:
    """s3:// and s3a:// reach the same object."""
    scheme, _, rest = path.partition(":")
    return f"{EXTRAS.get(scheme, scheme)}:{rest}"


def folder_entry(path: str, modified: float = 0.0) -> Stat:
    return Stat(path, _real(path), 0, "", modified, is_folder=True)


def _entry(path: str, info: dict[str, Any]) -> Stat:
    moment = next((info[key] for key in TIMES if info.get(key)), 0.0)
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    modified = moment.timestamp() if isinstance(moment, datetime) else float(moment)
    size, is_folder, tag = info.get("size") or 0, info["type"] == "directory", tag_of(info) or repr(modified)
    if stamp := content_stamp_of(info):
        return Stat(path, _real(path), size, stamp, modified, is_folder, etag=tag)
    return Stat(path, _real(path), size, tag, modified, is_folder)
