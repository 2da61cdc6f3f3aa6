"""A plan as a result, for --dry-run."""

from dataclasses import asdict

from streampca.engine.costs import afford
from streampca.engine.runner import Runner
from streampca.pipeline.planning.plan import Plan
from streampca.pipeline.result import Result, columns_of


def planned(plan: Plan, runner: Runner) -> Result:
    found = plan.survey
    changes, columns, previous = found.changes, found.columns, found.previous
    lists = {"added": changes.added, "changed": changes.changed, "removed": changes.removed, "read": plan.reads}
    budget = None if plan.is_unchanged else afford(runner.estimate, plan.demands)
    stored = {member.summaries for member in changes.counted if member.summaries}
    details = {name: [file.path for file in files] for name, files in lists.items()} | {
        "publishes": not plan.is_unchanged,
        "rows_to_read": sum(chunk.rows for chunk in plan.to_read),
        "batches_kept": len(stored & {member.summaries for member in plan.members}),
        "files_to_score": sum(map(len, plan.scored)),
        "reason": plan.reason,
        "guards": plan.guards,
        "budget": asdict(budget) if budget else None,
    }
    return Result(
        "planned",
        found.store.path,
        previous.version.number if previous else None,
        plan.rows,
        columns.recipe.width,
        min(plan.shape.wanted, plan.rows) if plan.shape.is_counted else None,
        previous.version.method if previous and plan.is_unchanged else plan.method.removesuffix("32"),
        plan.files,
        columns_of(columns.recipe, columns.labels, columns.left_out),
        skipped=changes.skipped,
        notes=changes.notes + columns.notes,
        store_bytes=found.head.store_bytes if found.head else 0,
        plan=details,
    )
