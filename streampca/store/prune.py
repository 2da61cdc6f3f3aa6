"""Deletes old versions and whatever no remaining version uses."""

import re
import time
from dataclasses import dataclass

from streampca.data import paths
from streampca.data.disk import is_temporary
from streampca.data.storage import explained
from streampca.errors import StoreError
from streampca.store.log import Commit
from streampca.store.store import Store

GRACE = 7 * 86_400  # what a killed run left is kept this long, so that the next can resume from it
_OWNED = re.compile(r"(versions/(\d+)-[0-9a-f]{12})/.*|summaries/(\d+)/.*")


@dataclass(frozen=True)
class Pruning:
    versions: list[int]
    targets: list[str]  # version folders and summaries, within the store
    bytes: int
    store_bytes: int  # afterwards


def plan_prune(store: Store, head: Commit, keep: int) -> Pruning:
    current = head.version
    oldest = max(head.oldest, current.number - keep + 1)
    used: set[str] = set()
    for number in range(oldest, current.number + 1):
        snapshot = store.open(number, head)
        used.add(snapshot.version.folder)
        used |= snapshot.summaries

    doomed: dict[str, int] = {}
    total, long_ago = 0, time.time() - GRACE
    with explained(StoreError, f"list {store.path}"):
        # `latest`, and any link that was to become it, lead to files that are listed anyway.
        entries = list(store.system.walk(store.path, lambda name: name != "latest" and not is_temporary(name)))
    for entry in entries:
        name, total = entry.path[len(store.path) + 1 :], total + entry.size * (not entry.is_folder)
        if owned := _OWNED.fullmatch(name):
            target, made_for = owned[1] or name, int(owned[2] or owned[3])
            # A run that is still going can only commit the next entry, so all made for earlier ones is dead.
            is_dead = made_for <= current.entry or (made_for <= head.number and entry.modified < long_ago)
            if is_dead and target not in used:
                doomed[target] = doomed.get(target, 0) + entry.size
        elif is_temporary(name) and entry.modified < long_ago:
            doomed[name] = entry.size
    freed = sum(doomed.values())
    return Pruning(list(range(head.oldest, oldest)), sorted(doomed), freed, total - freed)


def prune(store: Store, head: Commit, pruning: Pruning) -> None:
    """Commits first, so that no rollback can choose a version that is being deleted."""
    if pruning.versions:
        oldest = pruning.versions[-1] + 1
        store.log.append(Commit(head.number + 1, head.version, oldest, pruning.store_bytes))
    store.repair_latest()
    with explained(StoreError, f"delete from {store.path}"):
        store.system.remove(f"{store.path}/{target}" for target in pruning.targets)
        folders = {paths.parent(target) for target in pruning.targets if target.startswith("summaries/")}
        store.system.remove_if_empty(f"{store.path}/{folder}" for folder in folders)
