"""Commands on the versions of a store, and the retry that every writer shares."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from streampca.errors import StoreError, StreampcaError
from streampca.fit.fit import Fit
from streampca.fs.system import for_each
from streampca.ledger.entries import Ledger
from streampca.pipeline.result import NO_FILES, Result, describe
from streampca.store import prune as pruning
from streampca.store.log import Commit, LostRace, now
from streampca.store.store import Snapshot, Store

MOST_RACES = 100


def on_top_of_the_log[T](store: Store, attempt: Callable[[Commit | None], T]) -> T:
    """Tries again whenever another writer commits first. Its prune may also be why an attempt failed."""
    for _ in range(MOST_RACES):
        head = store.log.head()
        try:
            return attempt(head)
        except LostRace:
            pass
        except StreampcaError:
            if store.log.head() == head:
                raise
    raise StoreError(f"Other writers committed to {store.path} {MOST_RACES} times during this run. Run it again.")


def show(store: Store, number: int | None) -> Result:
    head = store.head()
    return describe(store.open(number, head), head.store_bytes)


def history(store: Store) -> dict[str, Any]:
    head = store.head()
    commits = for_each(store.log.read, list(range(1, head.number + 1)), lambda _: store.path)
    found = {commit.version.number: commit.version for commit in commits}
    versions = [
        {"version": number, "current": number == head.version.number, "pruned": number < head.oldest}
        | {
            key: value
            for key, value in asdict(version).items()
            if key not in ("number", "entry", "has_total", "ledger")
        }
        for number, version in found.items()
    ]
    return {
        "store": store.path,
        "version": head.version.number,
        "store_bytes": head.store_bytes,
        "versions": versions,
    }


def rollback(store: Store, number: int) -> Result:
    def attempt(head: Commit | None) -> Result:
        head = head or store.head()
        target, current = store.open(number, head), store.open(head=head)
        if target.version.folder == current.version.folder:
            files = current.version.files | NO_FILES
            return replace(describe(current, head.store_bytes), status="unchanged", files=files, drift=None)
        result = describe(target, head.store_bytes)  # first, so that a damaged version is never made current
        files, drift = _difference(current, target)
        version = replace(
            target.version,
            number=current.version.number + 1,
            entry=head.number + 1,
            time=now(),
            action="rollback",
            restores=number,
            files=files,
            drift=drift,
            bytes=0,
        )
        store.check_keeps_writers_apart()
        store.commit(head, version)
        return replace(result, version=version.number, files=files, drift=drift)

    result = on_top_of_the_log(store, attempt)
    store.repair_latest()
    return result


def _difference(current: Snapshot, target: Snapshot) -> tuple[dict[str, int], dict[str, Any] | None]:
    restored = Fit.of(target)
    try:
        replaced = Fit.of(current)
    except StoreError:  # a damaged version is a good reason to roll back
        return files_between(restored.ledger, restored.ledger), None
    drift = restored.following(replaced)[1]
    return files_between(replaced.ledger, restored.ledger), asdict(drift) if drift else None


def files_between(before: Ledger, after: Ledger) -> dict[str, int]:
    """For a version that was not made from the one before it."""
    old, new = ({entry.file.real: entry.file.fingerprint for entry in each.counted} for each in (before, after))
    changed = sum(old[real] != new[real] for real in old.keys() & new.keys())
    added, removed = len(new.keys() - old.keys()), len(old.keys() - new.keys())
    return NO_FILES | {"added": added, "changed": changed, "removed": removed, "total": len(new)}


def prune(store: Store, keep: int, dry_run: bool = False) -> dict[str, Any]:
    def attempt(head: Commit | None) -> pruning.Pruning:
        head = head or store.head()
        plan = pruning.plan_prune(store, head, keep)
        if not dry_run:
            pruning.prune(store, head, plan)
        return plan

    done = on_top_of_the_log(store, attempt)
    status = "planned" if dry_run else "published" if done.targets or done.versions else "unchanged"
    return {"status": status, "versions": done.versions, "bytes": done.bytes, "store_bytes": done.store_bytes}


def keep_only(store: Store, keep: int | None, result: Result) -> Result:
    """`keep_versions`, after a run. The run has succeeded, so a failure here is a note, and the next run retries."""
    try:
        if not keep or (result.status == "unchanged" and _versions_held(store.head()) <= keep):
            return result
        return replace(result, store_bytes=prune(store, keep)["store_bytes"])
    except StreampcaError as error:
        return replace(result, notes=[*result.notes, f"Old versions were not all pruned. {error}"])


def _versions_held(head: Commit) -> int:
    return head.version.number - head.oldest + 1
