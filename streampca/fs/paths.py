"""Paths and URLs as strings, always absolute and with forward slashes."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from streampca.errors import SettingsError

PROTOCOL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
GLOB = re.compile(r"[*?\[]")
_CREDENTIAL = re.compile(r"://[^/@:]*:[^@]*@|^https?://[^/]*@|\?(.*&)?[\w.-]+=")


def protocol(path: str) -> str | None:
    match = PROTOCOL.match(path) if "://" in path else None
    return match[1] if match else None


def absolute(path: str | os.PathLike[str], base: str = ".") -> str:
    text = os.fspath(path).removeprefix("file://")
    if scheme := protocol(text):
        if _CREDENTIAL.search(text):  # paths are stored and printed, so they may hold no secret
            raise SettingsError(
                f"A {scheme}:// URL holds a password or a query string. "
                "Give credentials under `storage_options` in a config file, or in the environment."
            )
        return text.rstrip("/")
    return os.path.abspath(os.path.join(base, os.path.expanduser(text))).replace(os.sep, "/")


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def name(path: str) -> str:
    return path.rpartition("/")[2]


def ancestors(path: str) -> Iterator[str]:
    """The folders above a path, nearest first, up to the bucket or the last below the root."""
    while (path := parent(path)) and not path.endswith("/"):
        yield path


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def matches(path: str, pattern: str) -> bool:
    """Whether a glob reaches the path or a folder above it. Only `**` crosses folders."""

    def starts(names: list[str], parts: list[str]) -> bool:
        if not parts or not names:
            return not parts
        if parts[0] == "**":
            return starts(names, parts[1:]) or starts(names[1:], parts)
        return (names[0] == parts[0] or fnmatchcase(names[0], parts[0])) and starts(names[1:], parts[1:])

    return bool(GLOB.search(pattern)) and starts(path.split("/"), pattern.split("/"))


def is_hidden(entry: str) -> bool:
    """Spark's rule: markers and work in progress start with . or _, but `_key=1` is a partition."""
    return entry.startswith(".") or (entry.startswith("_") and "=" not in entry)
