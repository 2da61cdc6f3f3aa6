"""Turns a fit into the store's next version: its files, and then the commit."""

from dataclasses import asdict, dataclass, replace

from streampca.core.model.drift import Drift
from streampca.core.summary.summary import Summary
from streampca.engine.runner import Runner
from streampca.fit.fit import Fit
from streampca.store.log import Commit, Version
from streampca.store.state import State
from streampca.store.store import Snapshot, Store
lazy from streampca.pipeline.reporting import write_report

SMALL_VALUES = 100_000


@dataclass(frozen=True)
class Draft:
    action: str
    fit: Fit  # solved, and with every summary of its ledger in the store
    files: dict[str, int]
    drift: Drift | None
    rows_unscored: int | None = None  # None if no scores were written


def next_entry(head: Commit | None) -> int:
    return head.number + 1 if head else 1


def publish(store: Store, head: Commit | None, folder: str, draft: Draft, runner: Runner) -> Commit:
    """`folder` comes from `store.drafting`, and already holds any scores."""
    entry, fit = next_entry(head), draft.fit
    assert fit.model
    total = fit.total if isinstance(fit.total, Summary) else None
    # A factor of few, wide rows is only its parts stacked, and would double the store for nothing.
    has_total = total is not None and (total.rows > total.width or total.matrix.size < SMALL_VALUES)
    state = State(fit.pipeline, fit.columns, fit.tally, draft.rows_unscored, fit.notes)
    ledger = store.write_version(folder, state, fit.ledger, total if has_total else None, fit.model)
    version = Version(
        number=head.version.number + 1 if head else 1,
        entry=entry,
        folder=folder,
        action=draft.action,
        rows=fit.rows,
        features=fit.recipe.width,
        components=fit.model.components,
        method=total.form if total else "krylov",
        files=draft.files,
        has_total=has_total,
        ledger=ledger,
        drift=asdict(draft.drift) if draft.drift else None,
        bytes=sum((store.sizes(folder) | store.sizes(store.summary_folder(entry))).values()),
    )
    if fit.pipeline.output.report:
        page = write_report(Snapshot(store, version), f"{store.path}/{folder}/report.html", runner)
        version = replace(version, bytes=version.bytes + page["bytes"])
    return store.commit(head, version)
