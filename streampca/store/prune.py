"""Deletes old versions and whatever no remaining version uses."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from streampca.errors import StoreError
from streampca.fs import paths
from streampca.fs.disk import is_temporary
from streampca.fs.system import Stat, explained, is_full
from streampca.store.log import Commit
from streampca.store.store import FIRST_TO_GO, Store

GRACE = 7 * 86_400  # what a killed run left is kept this long, so that the next can resume from it
_OWNED = re.compile(r"(?P<folder>versions/(?P<draft>\d+)-[0-9a-f]{12})(?:/.*)?|summaries/(?P<summary>\d+)/.*")


@dataclass(frozen=True)
class Pruning:
    versions: list[int]
    targets: list[str]  # version folders, packs and amended ledgers, within the store
    bytes: int
    store_bytes: int  # afterwards


def plan_prune(store: Store, head: Commit, keep: int) -> Pruning:
    current = head.version
    oldest = max(head.oldest, current.number - keep + 1)
    used: set[str] = set()
    for number in range(oldest, current.number + 1):
        snapshot = store.open(number, head)
        used |= {snapshot.version.folder, *snapshot.files_used}

    doomed: Counter[str] = Counter()
    total, long_ago = 0, time.time() - GRACE
    for entry in _contents(store):
        name = entry.path.removeprefix(f"{store.path}/")
        size = 0 if entry.is_folder else entry.size
        total += size
        if owned := _OWNED.fullmatch(name):
            target, made_for = owned["folder"] or name, int(owned["draft"] or owned["summary"])
            # Nothing made for an entry that exists can still be published, but a later run may copy its summaries.
            may_be_copied = owned["summary"] and made_for > current.entry and entry.modified > long_ago
            if made_for <= head.number and not may_be_copied and target not in used:
                doomed[target] += size
        elif is_temporary(name) and entry.modified < long_ago:
            doomed[name] = size
    return Pruning(list(range(head.oldest, oldest)), sorted(doomed), doomed.total(), total - doomed.total())


def _contents(store: Store) -> list[Stat]:
    """Every file, and every version's folder, which a prune that was killed may have left empty."""
    with explained(StoreError, f"list {store.path}"):
        # `latest`, and any link that was to become it, lead to files that are listed anyway.
        files = store.system.walk(store.path, lambda name: name != "latest" and not is_temporary(name))
        return [*files, *(entry for entry in store.system.children(f"{store.path}/versions") if entry.is_folder)]


def prune(store: Store, head: Commit, pruning: Pruning) -> None:
    """Commits first, so that no rollback can choose a version that is being deleted, unless the disk is full."""
    if pruning.versions or pruning.targets:
        try:
            store.check_keeps_writers_apart()
        except StoreError as error:
            if not is_full(error):  # a full server refuses the probe too
                raise
    if pruning.versions:
        commit = Commit(head.number + 1, head.version, pruning.versions[-1] + 1, pruning.store_bytes)
        _append(store, commit, _make_room(store, head, pruning))
    with suppress(StoreError):  # a full disk may have no room for the link until afterwards
        store.repair_latest()
    _delete(store, pruning.targets)
    store.repair_latest()


def _append(store: Store, commit: Commit, sacrifices: Iterator[list[str]]) -> None:
    while True:
        try:
            return store.log.append(commit)
        except StoreError as error:
            if not is_full(error) or (targets := next(sacrifices, None)) is None:
                raise
        _delete(store, targets)


def _make_room(store: Store, head: Commit, pruning: Pruning) -> Iterator[list[str]]:
    """What to delete while the disk has no room for the log entry, the least missed first."""
    with suppress(StoreError):  # an earlier prune may have begun on the old versions
        yield plan_prune(store, head, keep=head.version.number).targets

    # The log still offers these versions. `Store.open` refuses them once the first file has gone.
    folders = [target for target in pruning.targets if (owned := _OWNED.fullmatch(target)) and owned["folder"]]
    yield [f"{folder}/{FIRST_TO_GO}" for folder in folders]
    with explained(StoreError, f"list {store.path}"):
        outputs = [entry.path for folder in folders for entry in store.system.children(f"{store.path}/{folder}")]
    yield [path.removeprefix(f"{store.path}/") for path in outputs if paths.name(path) != "state"]
    yield pruning.targets


def _delete(store: Store, targets: list[str]) -> None:
    with explained(StoreError, f"delete from {store.path}"):
        store.system.remove(f"{store.path}/{target}" for target in targets)
        folders = {paths.parent(target) for target in targets if target.startswith("summaries/")}
        store.system.remove_if_empty(f"{store.path}/{folder}" for folder in folders)
