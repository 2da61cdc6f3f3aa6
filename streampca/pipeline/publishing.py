"""Turns a solved model into the store's next version: its files, and then the commit."""

from dataclasses import asdict, dataclass, replace

from streampca.core.drift import Drift
from streampca.core.model import Model
from streampca.core.moments import Moments
from streampca.core.summary import Summary
from streampca.engine.runner import Runner
from streampca.pipeline import versions
from streampca.store.log import Commit, Version
from streampca.store.state import Member, State
from streampca.store.store import Snapshot, Store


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
    store.write_version(folder, draft.state, draft.members, summary, draft.model)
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
        drift=asdict(draft.drift) if draft.drift else None,
        bytes=sum((store.sizes(folder) | store.sizes(store.summary_folder(entry))).values()),
    )
    if draft.state.settings["output"]["report"]:
        from streampca.pipeline.reporting import write_report

        runner = runner or Runner(store.storage, None, None, None)
        page = write_report(Snapshot(store, version), f"{store.path}/{folder}/report.html", runner)
        version = replace(version, bytes=version.bytes + page["bytes"])
    return versions.publish(store, head, version)
