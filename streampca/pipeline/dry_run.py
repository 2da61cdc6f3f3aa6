"""A plan as a result, for --dry-run."""

from dataclasses import asdict, replace
from typing import Any

from streampca.engine.budget import Budget
from streampca.fit.guards import Guards
from streampca.fit.plan import Plan
from streampca.fit.survey import Survey
from streampca.pipeline.result import Result, columns_of, file_counts
from streampca.store.log import Commit


def nothing_planned(found: Survey, head: Commit | None) -> Result:
    """Of a run that would publish nothing."""
    changes, pipeline, width = found.changes, found.request.pipeline, found.columns.recipe.width
    lists = {"added": changes.added, "changed": changes.changed, "removed": changes.removed, "moved": changes.moved}
    details: dict[str, Any] = {name: [file.path for file in files] for name, files in lists.items()}
    details |= {"read": [], "publishes": False, "rows_to_read": 0, "files_to_score": 0}
    details |= {"batches_kept": sum(bool(batch.summaries) for batch in changes.ledger.weights)}
    wanted, rows = pipeline.model.components, changes.ledger.rows
    return Result(
        "planned",
        pipeline.output.path,
        head.version.number if head else None,
        rows,
        width,
        min(wanted, width, rows) if isinstance(wanted, int) else None,
        head.version.method if head else "",
        file_counts(changes, read=0),
        columns_of(found.columns),
        skipped=changes.skipped,
        notes=[*changes.notes, *found.notes],
        store_bytes=head.store_bytes if head else 0,
        plan=details | {"reason": "", "guards": {}, "budget": None},
    )


def planned(
    found: Survey, head: Commit | None, plan: Plan, guards: Guards, scored: int, budget: Budget | None
) -> Result:
    """`scored` is the number of files that would be."""
    idle, files = nothing_planned(found, head), plan.files
    renewed = {entry.batch for batch in plan.batches for entry in batch.entries}
    details = {
        "read": [file.path for file in files],
        "publishes": True,
        "rows_to_read": sum(chunk.rows for chunk in plan.to_read),
        "batches_kept": sum(bool(batch.summaries) for batch in found.changes.ledger.weights.keys() - renewed),
        "files_to_score": scored,
        "reason": plan.reason,
        "guards": guards,
        "budget": asdict(budget) if budget else None,
    }
    counts, method = file_counts(found.changes, len(files)), plan.method.removesuffix("32")
    return replace(idle, method=method, files=counts, plan=(idle.plan or {}) | details)
