"""A store: immutable files under unique names, and a log that says which of them are current."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from streampca.core.model.model import Model
from streampca.core.summary.summary import Summary
from streampca.errors import SettingsError, StoreError
from streampca.fs import paths
from streampca.fs.disk import flush_folders, is_temporary, point
from streampca.fs.storage import Storage
from streampca.fs.system import FileSystem, explained
from streampca.ledger import moves
from streampca.ledger.entries import Ledger, StoredSummary
from streampca.store import codec, format1, ledgers, packs, state, tables
from streampca.store.claim import claim, is_claimed
from streampca.store.log import Commit, Log, Version
from streampca.store.state import State

# Within a version's folder.
_STATE = "state/state.json"
_LEDGER = "state/ledger.parquet"
_MODEL = "state/model.parquet"
_TOTAL = "state/total.parquet"
_TOTAL_KEY = ""  # as in format 1, whose files have one summary and no keys
FIRST_TO_GO = "loadings.parquet"  # when a prune must delete before it commits: see `prune._make_room`

_ROLL_BACK = "Restore it from a backup, `rollback` to a version that is whole, or fit into a new folder."


@dataclass(frozen=True)
class Store:
    path: str
    storage: Storage

    @property
    def system(self) -> FileSystem:
        return self.storage.at(self.path)

    @cached_property
    def log(self) -> Log:
        return Log(self.system, f"{self.path}/log")

    @cached_property
    def key(self) -> bytes:
        """A random value that the store keeps for life, and that its copies share."""
        return self.log.read(1).id.encode()

    def head(self) -> Commit:
        if (head := self.log.head()) is None:
            remedy = "Make one with `streampca fit` or `streampca run`."
            if part := re.fullmatch(r"(.+)/(latest|versions/\d+-\w+)(/scores)?", self.path):
                remedy = f"Name the store itself, {part[1]}, and not a part of it."
            raise StoreError(f"There is no model at {self.path}. {remedy}")
        return head

    def open(self, number: int | None = None, head: Commit | None = None) -> Snapshot:
        """The current version, or an earlier one."""
        head = head or self.head()
        if number in (None, head.version.number):
            return Snapshot(self, head.version)
        if not head.oldest <= number <= head.version.number:
            was = "was pruned" if 0 < number < head.oldest else "does not exist"
            raise SettingsError(
                f"Version {number} {was}: {self.path} holds versions {head.oldest} to {head.version.number}."
            )
        version = self.log.find(number)
        with explained(StoreError, f"read version {number} of {self.path}"):
            is_whole = self.system.stat(f"{self.path}/{version.folder}/{FIRST_TO_GO}", resolve=False)
        if not is_whole:
            raise StoreError(
                f"Version {number} of {self.path} has lost files, as when a prune on a full disk is cut short. Restore "
                f"{version.folder} from a backup, or `prune` with `--keep-versions {head.version.number - number}`."
            )
        return Snapshot(self, version)

    def check_is_ours(self) -> bool:
        """Whether the store exists yet. Refuses a place that holds anything else."""
        return is_claimed(self.system, self.path)

    def create(self) -> None:
        if self.check_is_ours() and self.log.head():
            self.check_keeps_writers_apart()
        else:
            self._check_has_not_lost_its_log()
            claim(self.system, self.path)

    def check_keeps_writers_apart(self) -> None:
        """Before any write to a store that exists, since it may have been copied to where it is."""
        if not self.system.is_local:
            claim(self.system, self.path)

    def _check_has_not_lost_its_log(self) -> None:
        """Starting again at version 1 would silently drop the rows that cannot be read again."""
        with explained(StoreError, f"list {self.path}"):
            folders = [paths.name(entry.path) for entry in self.system.children(f"{self.path}/versions")]
        was_committed = os.path.islink(f"{self.path}/latest") or any(name > _version_prefix(2) for name in folders)
        if was_committed and not self.log.head():
            raise StoreError(f"{self.path} has versions but no log. Restore its `log` folder, or name a new folder.")

    def write(self, name: str, content: bytes) -> None:
        with explained(StoreError, f"write {self.path}/{name}"), self.system.writing(f"{self.path}/{name}") as file:
            file.write(content)

    def read[T](self, name: str, decode: Callable[[bytes], T]) -> T:
        return codec.read_file(f"{self.path}/{name}", self.storage, decode, _ROLL_BACK)

    def summary_folder(self, entry: int) -> str:
        """Summaries are filed under the log entry that they were made for.

        Once that entry exists, no run can come to depend on one that no version lists. That is what
        lets a prune work beside a run.
        """
        return f"summaries/{entry:010d}"

    def leftovers(self, entries: range) -> dict[str, StoredSummary]:
        """By key, the summaries that were made for these log entries, as by a run that failed or lost a race."""
        with explained(StoreError, f"list {self.path}/summaries"):
            files = [
                each for entry in entries for each in self.system.walk(f"{self.path}/{self.summary_folder(entry)}")
            ]
            return packs.index([file for file in files if not is_temporary(file.path)], self.storage)

    def sizes(self, folder: str) -> dict[str, int]:
        """Of the files below a folder of the store, by their names within the store."""
        with explained(StoreError, f"list {self.path}/{folder}"):
            found = self.system.walk(f"{self.path}/{folder}")
            return {entry.path[len(self.path) + 1 :]: entry.size for entry in found if not entry.is_folder}

    @contextmanager
    def drafting(self, entry: int) -> Iterator[str]:
        """A new version's folder, which is removed if the block fails without having committed it."""
        folder = f"versions/{_version_prefix(entry)}{uuid.uuid4().hex[:12]}"
        try:
            yield folder
        except BaseException:
            with suppress(OSError, StoreError):
                found = self.log.peek(entry)
                # A request that was interrupted or timed out may still arrive, and publish the folder.
                is_in_flight = found is None and self.log.offered == entry and not self.system.is_local
                if not is_in_flight and folder.encode() not in (found or b""):
                    self.system.remove([f"{self.path}/{folder}"])
            raise

    def write_version(self, folder: str, new: State, ledger: Ledger, total: Summary | None, model: Model) -> str:
        """Returns the name of its ledger."""
        for name, table in tables.each(model, new.recipe, new.tally, new.pipeline.model.varimax):
            self.write(f"{folder}/{name}.parquet", codec.encode_table(table, use_dictionary=False))
        self.write(f"{folder}/{_STATE}", state.encode_state(new))
        self.write(f"{folder}/{_LEDGER}", ledgers.encode_ledger(ledger, self.path))
        self.write(f"{folder}/{_MODEL}", codec.encode_model(model))
        if total:
            packs.write_pack(f"{self.path}/{folder}/{_TOTAL}", [packs.Record(_TOTAL_KEY, total)], self.storage)
        return f"{folder}/{_LEDGER}"

    def amend(self, head: Commit, ledger: Ledger) -> Commit:
        """Records where the current version's files are now. That changes no output, so it is no new version."""
        self.check_keeps_writers_apart()
        name = f"{self.summary_folder(head.number + 1)}/{uuid.uuid4().hex}.ledger.parquet"
        self.write(name, content := ledgers.encode_ledger(ledger, self.path))
        flush_folders([f"{self.path}/{name}"], self.path)
        commit = Commit(
            head.number + 1, replace(head.version, ledger=name), head.oldest, head.store_bytes + len(content)
        )
        self.log.append(commit)
        return commit

    def commit(self, head: Commit | None, version: Version) -> Commit:
        """Makes the version current, or raises LostRace if `head` is no longer the newest entry."""
        if self.system.is_local:  # so that no power cut can leave an entry without its files
            for folder in (version.folder, self.summary_folder(version.entry)):
                flush_folders((f"{self.path}/{name}" for name in self.sizes(folder)), self.path)
        oldest, held = (head.oldest, head.store_bytes) if head else (1, 0)
        commit = Commit(version.entry, version, oldest, held + version.bytes)
        self.log.append(commit)
        return commit

    def repair_latest(self) -> None:
        """Points `latest` at the current version, and again if the log moved meanwhile. Not every disk can."""
        link = f"{self.path}/latest"
        while self.system.is_local and (head := self.log.head()):
            if os.path.islink(link) and os.readlink(link) == head.version.folder:
                return
            with explained(StoreError, f"point {link} at version {head.version.number}, which is published"):
                if not point(link, head.version.folder):
                    return


def _version_prefix(entry: int) -> str:
    return f"{entry:06d}-"


@dataclass(frozen=True)
class Snapshot:
    """One version, read as it is needed."""

    store: Store
    version: Version

    @cached_property
    def _document(self) -> dict[str, Any]:
        return self.store.read(f"{self.version.folder}/{_STATE}", codec.decode_json)

    @cached_property
    def state(self) -> State:
        return state.state_of(self._document)

    @cached_property
    def ledger(self) -> Ledger:
        """With its inputs where they are now, if they have moved along with the store."""
        store, settings = self.store, self.state.pipeline
        if self.version.ledger:
            ledger, home = store.read(self.version.ledger, partial(ledgers.decode_ledger, store=store.path))
        else:
            ledger, home = self._files_of_format_1(), settings.output.path
            ledger = format1.with_tombstones(ledger, self._earlier_files()) if ledger.forgotten else ledger
        return moves.moved(ledger, moves.moves_with(ledger.entries, home, store.path, store.storage))

    def _files_of_format_1(self) -> Ledger:
        inputs, forgotten = self.state.pipeline.input.path, self._document["forgotten"]
        decode = partial(format1.decode_files, store=self.store.path, inputs=inputs, forgotten=forgotten)
        return self.store.read(f"{self.version.folder}/{format1.FILES}", decode)

    def _earlier_files(self) -> Iterator[Ledger]:
        """As far back as versions are whole."""
        with suppress(StoreError):
            for number in range(self.version.number - 1, 0, -1):
                yield Snapshot(self.store, self.store.log.find(number))._files_of_format_1()

    @property
    def files_used(self) -> set[str]:
        """Outside its folder, by their names within the store."""
        if name := self.version.ledger:
            return {name, *self.store.read(name, ledgers.decode_packs)}
        return self.store.read(f"{self.version.folder}/{format1.FILES}", format1.decode_packs)

    @cached_property
    def model(self) -> Model:
        return self.store.read(f"{self.version.folder}/{_MODEL}", codec.decode_model)

    @property
    def stored_total(self) -> StoredSummary | None:
        path = f"{self.store.path}/{self.version.folder}/{_TOTAL}"
        return StoredSummary(path, _TOTAL_KEY) if self.version.has_total else None

    def total(self) -> Summary:
        """Of all its rows, unless Krylov fitted them."""
        if self.stored_total:
            return next(packs.load([self.stored_total], self.store.storage))
        return packs.total_of(self.ledger.weights, self.store.storage)

    @property
    def paths(self) -> dict[str, str | None]:
        folder = f"{self.store.path}/{self.version.folder}"
        settings = self.state.pipeline
        names = [*tables.NAMES, "rotated"] if settings.model.varimax else tables.NAMES
        scores = None if self.state.rows_unscored is None else f"{folder}/scores"
        report = {"report": f"{folder}/report.html"} if settings.output.report else {}
        return {**{name: f"{folder}/{name}.parquet" for name in names}, "scores": scores, **report}
