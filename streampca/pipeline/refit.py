"""`run`, `update` and `forget`: a fit on top of the store's current version, its scores, and a commit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streampca.core.model.diagnostics import with_varimax
from streampca.engine.budget import afford
from streampca.engine.runner import Runner
from streampca.errors import DataError, count, some
from streampca.fit import fitting, guards
from streampca.fit.fit import Fit
from streampca.fit.plan import Plan
from streampca.fit.planning import is_unchanged, make_plan
from streampca.fit.survey import Destination, Survey, survey
from streampca.fs import paths
from streampca.ledger.request import Action, Request
from streampca.pipeline import dry_run as describing
from streampca.pipeline import versions
from streampca.pipeline.publishing import Draft, next_entry, publish
from streampca.pipeline.result import Result, describe, file_counts
from streampca.pipeline.scores import ScorePlan
from streampca.settings.loading import PathLike, load_pipeline
from streampca.store.log import Commit
from streampca.store.store import Snapshot, Store


def run(request: Request, runner: Runner, dry_run: bool = False) -> Result:
    store = Store(request.pipeline.output.path, runner.storage)

    def request_for(head: Commit | None) -> Request:
        """An answer to this run alone must not be stored, or a later `update` would take it for its own."""
        if not head or not request.rewrites:
            return request
        refit = request.pipeline.refit.model_copy(
            update={"rewrites": store.open(head=head).state.pipeline.refit.rewrites}
        )
        return replace(request, pipeline=request.pipeline.model_copy(update={"refit": refit}))

    return _refit(store, request_for, runner, dry_run)


def request_to_run(
    source: PathLike | Mapping[str, Any],
    overrides: Mapping[str, Any],
    assignments: Sequence[str] = (),
    full_refresh: bool = False,
    accept: bool = False,
) -> Request:
    """`rewrites` in the pipeline itself is a standing answer. Given beside it, it is for this run."""
    pipeline, names = load_pipeline(source, overrides, assignments), [*overrides, *assignments]
    is_answer = any(name.partition("=")[0].strip() == "refit.rewrites" for name in names)
    return Request(
        pipeline,
        "run",
        full_refresh=full_refresh,
        accept=accept,
        rewrites=pipeline.refit.rewrites if is_answer else None,
    )


def amend(
    path: str,
    action: Action,
    named: Sequence[str],
    runner: Runner,
    assignments: Sequence[str] = (),
    accept: bool = False,
    dry_run: bool = False,
) -> Result:
    """`update` or `forget`, with the settings that the current version stored."""
    store = Store(paths.absolute(path), runner.storage)

    def request(head: Commit | None) -> Request:
        stored = store.open(head=head).state.pipeline.model_dump(mode="json")
        answer = load_pipeline(stored, {}, assignments).refit.rewrites
        lasting = [*assignments, f"refit.rewrites={stored['refit']['rewrites']}"]
        pipeline = load_pipeline(stored, {"output.path": store.path}, lasting)
        return Request(pipeline, action, tuple(map(paths.absolute, named)), accept=accept, rewrites=answer)

    return _refit(store, request, runner, dry_run)


def _refit(store: Store, request_for: Callable[[Commit | None], Request], runner: Runner, dry_run: bool) -> Result:
    resume_from = 0

    def attempt(head: Commit | None) -> tuple[Result, Request]:
        nonlocal resume_from
        resume_from = resume_from or (head.version.entry + 1 if head else 1)
        request, entry = request_for(head), next_entry(head)
        leftovers = partial(store.leftovers, range(resume_from, entry + 1))
        destination = Destination(f"{store.path}/{store.summary_folder(entry)}", leftovers)
        return _attempt(request, store, head, destination, runner, dry_run), request

    if not dry_run:
        store.repair_latest()
    result, request = versions.on_top_of_the_log(store, attempt)
    if dry_run:
        return result
    store.repair_latest()
    return versions.keep_only(store, request.pipeline.output.keep_versions, result)


def _attempt(
    request: Request, store: Store, head: Commit | None, destination: Destination, runner: Runner, dry_run: bool
) -> Result:
    current = store.open(head=head) if head else None
    if not current:
        store.check_is_ours()
    found = survey(request, Fit.of(current) if current else None, runner, destination)
    if head and current and _has_same_outputs(found, current) and is_unchanged(found):
        return describing.nothing_planned(found, head) if dry_run else _unchanged(found, current, head)

    objections = guards.before_reading(found)
    if found.changes.doubts and not dry_run:  # an answer may remove whatever else would fail
        guards.enforce(objections)
    plan = make_plan(found, runner, is_dry=dry_run)
    if plan.shape.rows < 2 and not request.pipeline.input.counts:
        raise DataError(f"PCA needs at least 2 rows, and the input has {count(plan.shape.rows, 'row')}.")
    scores = ScorePlan.of(found) if request.pipeline.output.scores else None
    demands = [sweep.demand for sweep in plan.sweeps]
    demands += [scores.demand(plan.shape.expected_components)] if scores else []
    if dry_run:
        budget = afford(runner.estimate, demands)
        return describing.planned(found, head, plan, objections, len(scores.parts) if scores else 0, budget)
    guards.enforce(objections)
    afford(runner.budget, demands)
    store.create()
    return _execute(found, plan, scores, store, head, runner)


def _has_same_outputs(found: Survey, current: Snapshot) -> bool:
    ours, theirs = (each.output for each in (found.request.pipeline, current.state.pipeline))
    if ours.model_copy(update={"path": theirs.path, "keep_versions": theirs.keep_versions}) != theirs:
        return False
    # A model that Python saved has no scores, and the scores of a partition lie in a folder of its name.
    return not ours.scores or (current.state.rows_unscored is not None and not found.changes.has_moved_partitions)


def _unchanged(found: Survey, current: Snapshot, head: Commit) -> Result:
    """The ledger is amended if files have moved or vanished, and if it is still in format 1."""
    if not current.version.ledger or not current.ledger.knows_as_much_as(found.changes.ledger):
        head = current.store.amend(head, found.changes.ledger)
    result = describe(current, head.store_bytes)
    return _with_findings(result, found, status="unchanged", files=file_counts(found.changes, read=0))


def _execute(
    found: Survey, plan: Plan, scores: ScorePlan | None, store: Store, head: Commit | None, runner: Runner
) -> Result:
    request, previous = found.request, found.previous
    fit = fitting.fit(found, plan, runner)
    _require_variance(fit)
    model, drift = fit.following(previous)
    if previous and request.is_guarded:
        guards.enforce(guards.on_the_model(request.pipeline.refit, previous, fit.new, drift))

    model = with_varimax(model) if request.pipeline.model.varimax else model
    fit = replace(fit, model=model, notes=[*found.notes, *fit.notes])
    with store.drafting(next_entry(head)) as folder:
        unscored = fit.rows - scores.write(model, fit.pipeline, store, folder, runner) if scores else None
        draft = Draft(request.action, fit, file_counts(found.changes, len(fit.read)), drift, unscored)
        commit = publish(store, head, folder, draft, runner)
    return _with_findings(describe(Snapshot(store, commit.version), commit.store_bytes), found)


def _require_variance(fit: Fit) -> None:
    if fit.model and not fit.model.total_variance:
        empty = [repr(name) for name in fit.recipe.names if fit.tally[f"missing:{name}"] == fit.rows]
        cause = f"Every value of {some(empty)} is missing, and no other feature varies" if empty else None
        raise DataError(f"{cause or 'Every feature is constant'}, so there is no variance. Choose other `columns`.")


def _with_findings(result: Result, found: Survey, **changed: Any) -> Result:
    return replace(result, skipped=found.changes.skipped, notes=found.changes.notes + result.notes, **changed)
