"""The commit log. Whoever creates the next numbered entry has committed; there are no locks."""

import json
import re
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from streampca.errors import StoreError
from streampca.fs import paths
from streampca.fs.system import FileSystem, explained, is_full
from streampca.store import codec

FORMAT = 2
_ENTRY = re.compile(r"(\d{10})\.json")
CREATE_ATTEMPTS = 3


class LostRace(Exception):
    """Another writer committed first."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Version:
    number: int
    entry: int  # the log entry that published it
    folder: str  # within the store; a rollback shares the folder of the version that it restores
    action: str
    rows: int
    features: int
    components: int
    method: str
    files: dict[str, int]
    drift: dict[str, Any] | None
    bytes: int  # what it added to the store
    has_total: bool = True  # a merged summary of all its rows
    ledger: str | None = None  # its file within the store; a version of format 1 has none until it is amended
    restores: int | None = None
    time: str = field(default_factory=now)


@dataclass(frozen=True)
class Commit:
    """The whole state of the store after a publication, a prune, or an amendment of the current version's ledger."""

    number: int
    version: Version
    oldest: int  # versions before this one are pruned
    store_bytes: int
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass
class Log:
    system: FileSystem
    folder: str
    seen: int = 0  # the newest entry met so far, so that a long log is listed only once
    offered: int = 0  # the last entry that this process has tried to create

    def head(self) -> Commit | None:
        if not self.seen or self.peek(self.seen) is None:
            with explained(StoreError, f"list {self.folder}"):
                names = [paths.name(entry.path) for entry in self.system.children(self.folder)]
            self.seen = max((int(match[1]) for name in names if (match := _ENTRY.fullmatch(name))), default=0)
        else:
            while self.peek(self.seen + 1) is not None:
                self.seen += 1
        return self.read(self.seen) if self.seen else None

    def read(self, number: int) -> Commit:
        path = self._path(number)
        if (content := self.peek(number)) is None:
            raise StoreError(f"The store has lost the log entry {path}. Restore it from a backup.")
        try:
            if (found := json.loads(content)["format"]) > FORMAT:
                raise StoreError(
                    f"{paths.parent(self.folder)} is in store format {found}, and this streampca reads up to "
                    f"format {FORMAT}. A newer release wrote it: upgrade streampca."
                )
            document = codec.decode_json(content)
            del document["format"]
            return Commit(version=Version(**document.pop("version")), **document)
        except codec.DAMAGE as error:
            raise StoreError(
                f"The log entry {path} is damaged ({error}). Restore it from a backup; "
                "if it is the newest, deleting it returns the store to the entry before."
            ) from error

    def find(self, number: int) -> Version:
        """Version n is at entry n, or later by the number of prunes and amendments before it."""
        place = number
        while (version := self.read(place).version).number < number:
            place += number - version.number
        return version

    def append(self, commit: Commit) -> None:
        path, content = self._path(commit.number), codec.encode_json({"format": FORMAT, **asdict(commit)})
        self.offered = commit.number
        with explained(StoreError, f"write {path}"):
            for attempts_left in reversed(range(CREATE_ATTEMPTS)):
                try:
                    self.system.create(path, content)
                    return
                except OSError as error:
                    # The reply may have been lost, or a retry may have met its own object: the entry decides.
                    if (found := self.peek(commit.number)) == content:
                        return
                    if found is not None:
                        raise LostRace from None
                    if not attempts_left or isinstance(error, PermissionError) or is_full(error):
                        raise

    def peek(self, number: int) -> bytes | None:
        """None only if the entry is certainly absent."""
        with explained(StoreError, f"read the log entry {self._path(number)}"), suppress(FileNotFoundError):
            return self.system.read(self._path(number))
        return None

    def _path(self, number: int) -> str:
        return f"{self.folder}/{number:010d}.json"
