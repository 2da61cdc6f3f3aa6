"""Turns a solved model into the store's next version: its files, and then the commit."""

from dataclasses import asdict, dataclass, replace

from streampca.core.model.drift import Drift
from streampca.core.model.model import Model
from streampca.core.summary.moments import Moments
from streampca.core.summary.summary import Summary
from streampca.engine.runner import Runner
from streampca.store.log import Commit, Version
from streampca.store.state import Member, State
from streampca.store.store import Snapshot, Store

SMALL_VALUES = 100_000


@dataclass(frozen=True)
class Draft:
    action: str
    state: State
    members: list[Member]
    total: Summary | Moments  # Krylov has no summary
    model: Model
    files: dict[str, int]
    drift: Drift | None


def next_entry(head: Commit | None) -> int:
    return head.number + 1 if head else 1


def publish(store: Store, head: Commit | None, folder: str, draft: Draft, runner: Runner | None = None) -> Commit:
    """`folder` comes from `store.drafting`, and already holds any scores."""
    entry = next_entry(head)
    summary = draft.total if isinstance(draft.total, Summary) else None
    # A factor of few, wide rows is only its parts stacked, and would double the store for nothing.
    has_total = summary is not None and (summary.rows > summary.width or summary.matrix.size < SMALL_VALUES)
    store.write_version(folder, draft.state, draft.members, summary if has_total else None, draft.model)
    version = Version(
        number=head.version.number + 1 if head else 1,
        entry=entry,
        folder=folder,
        action=draft.action,
        rows=draft.total.rows,
        features=draft.state.recipe.width,
        components=draft.model.components,
        method=summary.form if summary else "krylov",
        files=draft.files,
        has_total=has_total,
        drift=asdict(draft.drift) if draft.drift else None,
        bytes=sum((store.sizes(folder) | store.sizes(store.summary_folder(entry))).values()),
    )
    if draft.state.settings["output"]["report"]:
        from streampca.pipeline.reporting import write_report

        runner = runner or Runner(store.storage, None, None, None)
        page = write_report(Snapshot(store, version), f"{store.path}/{folder}/report.html", runner)
        version = replace(version, bytes=version.bytes + page["bytes"])
    return store.commit(head, version)
