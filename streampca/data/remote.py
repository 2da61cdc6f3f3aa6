"""Any fsspec URL, treated as an object store: flat listings, whole-object writes, put-if-absent."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import fsspec

from streampca.data import paths
from streampca.data.storage import Entry
from streampca.errors import SettingsError

EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
}
STAMPS = ("ETag", "etag", "generation")
TIMES = ("LastModified", "last_modified", "mtime", "created")
UPLOAD_PART = 16 * 2**20


def options_for(protocol: str, options: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The options given for a protocol, under any of its names."""
    aliases = [alias for alias, extra in EXTRAS.items() if extra == EXTRAS.get(protocol)]
    return dict(next((options[name] for name in [protocol, *aliases] if name in options), {}))


class Remote:
    is_local = False

    def __init__(self, protocol: str, options: Mapping[str, Mapping[str, Any]]) -> None:
        self.protocol, self.options = protocol, options_for(protocol, options)

    @contextmanager
    def _using(self, path: str) -> Iterator[Any]:
        """The back end for a URL. Whatever it raises comes out as an OSError, as a disk's would."""
        try:
            backend = fsspec.get_filesystem_class(self.protocol)
        except ImportError as error:
            extra = EXTRAS.get(self.protocol)
            remedy = f"Install streampca with its `{extra}` extra." if extra else str(error)
            raise SettingsError(f"{self.protocol}:// URLs need another package. {remedy}") from error
        except ValueError as error:
            raise SettingsError(f"{self.protocol}:// is not a protocol that fsspec knows.") from error
        try:
            # fsspec's listing cache never expires, so it would hide other writers' commits.
            yield backend(**backend._get_kwargs_from_urls(path) | self.options | {"use_listings_cache": False})
        except OSError:
            raise
        except Exception as error:
            raise OSError(f"{type(error).__name__}: {error}") from error

    def stat(self, path: str) -> Entry | None:
        with self._using(path) as backend, suppress(FileNotFoundError):
            return _entry(path, backend.info(path))
        return None

    def _below(self, folder: str, listing: Callable[[Any], Iterable[dict[str, Any]]]) -> list[Entry]:
        with self._using(folder) as backend, suppress(FileNotFoundError):
            prefix = backend._strip_protocol(folder).rstrip("/") + "/"
            return [
                _entry(f"{folder}/{info['name'][len(prefix) :]}", info)
                for info in listing(backend)
                if info["name"].startswith(prefix) and not info["name"].endswith("/")
            ]
        return []

    def children(self, folder: str) -> list[Entry]:
        return self._below(folder, lambda backend: backend.ls(folder, detail=True))

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
        closed: dict[str, float] = {}
        for entry in self._below(folder, lambda backend: backend.find(folder, detail=True).values()):
            between = entry.path[len(folder) + 1 :].split("/")[:-1]
            depth = next((depth for depth, name in enumerate(between, 1) if not enter(name)), 0)
            if depth:
                subfolder = "/".join([folder, *between[:depth]])
                closed[subfolder] = max(closed.get(subfolder, 0), entry.modified)
            else:
                yield entry
        yield from (Entry(path, path, 0, "", modified, is_folder=True) for path, modified in closed.items())

    def glob(self, folder: str, pattern: str) -> list[Entry]:
        return self._below(folder, lambda backend: backend.glob(f"{folder}/{pattern}", detail=True).values())

    def open(self, path: str, size: int) -> "_Ranges":
        return _Ranges(self, path, size)

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with self._using(path) as backend:
            return backend.cat_file(path, start=start or (0 if end else None), end=end)

    @contextmanager
    def writing(self, path: str) -> Iterator[Any]:
        with self._using(path) as backend:
            file = backend.open(path, "wb", block_size=UPLOAD_PART, autocommit=False)
        try:
            yield file
        except BaseException:
            with suppress(Exception):
                file.discard()
                file.closed = True  # or its finaliser would upload what is left
            raise
        with self._using(path):
            file.close()
            file.commit()

    def create(self, path: str, content: bytes) -> None:
        with self._using(path) as backend:
            backend.pipe_file(path, content, mode="create")

    def move(self, source: str, target: str) -> None:
        with self._using(source) as backend:
            backend.cp_file(source, target)
            backend.rm_file(source)

    def remove(self, targets: Iterable[str]) -> None:
        for target in targets:
            with self._using(target) as backend, suppress(FileNotFoundError):
                backend.rm(target, recursive=True)

    def remove_if_empty(self, folders: Iterable[str]) -> None:
        """An object store has no empty folders."""


class _Ranges:
    """A file that fetches exactly the bytes asked for: no read-ahead, and no request to open it."""

    closed = False

    def __init__(self, remote: Remote, path: str, size: int) -> None:
        self.remote, self.path, self.size, self.position = remote, path, size, 0

    def __enter__(self) -> "_Ranges":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.closed = True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def read(self, length: int = -1) -> bytes:
        start = self.position
        self.position = self.size if length < 0 else min(self.size, start + length)
        return self.remote.read(self.path, start, self.position) if self.position > start else b""


def _entry(path: str, info: dict[str, Any]) -> Entry:
    moment = next((info[key] for key in TIMES if info.get(key)), 0.0)
    modified = moment.timestamp() if isinstance(moment, datetime) else float(moment)
    stamp = next((str(info[key]).strip('"') for key in STAMPS if info.get(key)), repr(modified))
    scheme = paths.protocol(path) or ""
    real = EXTRAS.get(scheme, scheme) + path[len(scheme) :]  # s3:// and s3a:// reach the same object
    return Entry(path, real, info.get("size") or 0, stamp, modified, info["type"] == "directory")
