"""Carries out a plan: fold, solve, guard, score, commit. `run`, `update` and `forget` all come here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from streampca.core.model.drift import follow
from streampca.core.model.model import Model
from streampca.data.converters import Scorer
from streampca.data.scores import ScoreFile, Scoring, stems
from streampca.engine.costs import afford
from streampca.engine.runner import Runner
from streampca.engine.shape import MOST_PASSES
from streampca.errors import ConvergenceError, DataError, count, some
from streampca.fs import paths
from streampca.pipeline import fitting, versions
from streampca.pipeline.planning import guards
from streampca.pipeline.planning.dry_run import planned
from streampca.pipeline.planning.method import Method
from streampca.pipeline.planning.plan import Plan, make_plan
from streampca.pipeline.planning.request import Request
from streampca.pipeline.planning.survey import survey
from streampca.pipeline.publishing import Draft, publish
from streampca.pipeline.result import Result, describe
from streampca.pipeline.scoring import passes
from streampca.settings.loading import load_pipeline
from streampca.store.codec import encode_table
from streampca.store.log import Commit
from streampca.store.state import State
from streampca.store.store import Snapshot, Store


def run(request: Request, runner: Runner, dry_run: bool = False) -> Result:
    return _refit(Store(request.pipeline.output.path, runner.storage), lambda head: request, runner, dry_run)


def amend(
    path: str,
    action: Any,
    named: Sequence[str],
    runner: Runner,
    assignments: Sequence[str] = (),
    accept: bool = False,
    dry_run: bool = False,
) -> Result:
    """`update` or `forget`, with the settings that the current version stored."""
    store = Store(paths.absolute(path), runner.storage)

    def request(head: Commit | None) -> Request:
        stored = store.open(head=head).state.settings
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
        request = request_for(head)
        plan = make_plan(survey(request, store, head, resume_from), runner.estimate if dry_run else runner.budget)
        return planned(plan, runner) if dry_run else _execute(plan, runner), request

    if not dry_run:
        store.repair_latest()
    result, request = versions.on_top_of_the_log(store, attempt)
    if dry_run:
        return result
    store.repair_latest()
    return versions.keep_only(store, request.pipeline.output.keep_versions, result)


def _execute(plan: Plan, runner: Runner) -> Result:
    found = plan.survey
    store, previous, recipe = found.store, found.previous, found.columns.recipe
    if plan.is_unchanged and previous and found.head:
        return _with_findings(describe(previous, found.head.store_bytes), plan, status="unchanged", files=plan.files)
    guards.enforce(plan.guards)
    afford(runner.budget, plan.demands)
    store.create()

    plan, fitted, reads, notes = _fit_exactly(plan, runner)
    total, model, drift = fitted.total, fitted.model, None
    if not model.total_variance:
        empty = [repr(name) for name in recipe.names if total.tally[f"missing:{name}"] == total.rows]
        cause = f"Every value of {some(empty)} is missing, and no other feature varies" if empty else None
        raise DataError(f"{cause or 'Every feature is constant'}, so there is no variance. Choose other `columns`.")
    if previous:
        model, drift = follow(previous.model, previous.state.recipe.names, model, recipe.names)
    guards.enforce(guards.after_solving(found.request, previous, fitted.new, drift))

    with store.drafting(found.entry) as folder:
        scored = _score(plan, model, f"{folder}/scores", runner)
        state = State(
            settings=found.request.pipeline.model_dump(mode="json"),
            recipe=recipe,
            labels=found.columns.labels,
            left_out=found.columns.left_out,
            forgotten=found.changes.forgotten,
            signature=plan.signature,
            tally=dict(total.tally),
            rows_unscored=None if scored is None else total.rows - scored,
            notes=found.columns.notes + notes,
        )
        draft = Draft(found.request.action, state, plan.members, total, model, plan.files | {"read": reads}, drift)
        commit = publish(store, found.head, folder, draft, runner)
    return _with_findings(describe(Snapshot(store, commit.version), commit.store_bytes), plan)


def _fit_exactly(plan: Plan, runner: Runner) -> tuple[Plan, fitting.Fitted, int, list[str]]:
    """Under `auto`, a method that falls short gives way to another. Also returns the files read, and notes."""
    reads, notes, ruled_out = set(plan.reads), list[str](), set[Method]()
    while True:
        try:
            fitted = fitting.fit(plan, runner)
        except ConvergenceError:
            if plan.most_passes == MOST_PASSES:
                raise
            ruled_out.add("krylov")
            cause = "Krylov converged too slowly"
        else:
            model = fitted.model
            if model.is_exact or plan.survey.request.pipeline.model.method != "auto" or plan.method == "krylov":
                return plan, fitted, len(reads), notes
            is_rounding = "gram32" not in ruled_out and model.gram_error <= model.tolerance
            ruled_out |= {"gram32"} if is_rounding else {"gram32", "gram"}
            rough = "float32 products have" if is_rounding else "a Gram matrix has"
            cause = f"The components asked for need more precision than {rough}"
            del fitted
        plan = make_plan(plan.survey, runner.budget, ruled_out)
        reads |= set(plan.reads)
        again = {"tsqr": "by TSQR", "krylov": "by Krylov"}.get(plan.method, "into a Gram matrix")
        notes.append(f"{cause}, so {count(len(plan.reads), 'file')} had to be read {again}.")


def _score(plan: Plan, model: Model, folder: str, runner: Runner) -> int | None:
    """Returns the number of rows scored."""
    if not plan.layout:
        return None
    store, recipe, pipeline = plan.survey.store, plan.survey.columns.recipe, plan.survey.request.pipeline
    confidence = pipeline.output.outliers.confidence if pipeline.output.outliers else None
    scorer = Scorer.of(model, recipe, pipeline.output.layout, pipeline.model.varimax, confidence)
    scoring = Scoring(scorer, recipe, plan.layout, every_row=False)
    names = stems([footer.file for footer in each] for each in plan.scored)
    targets = [
        ScoreFile(
            piece,
            f"{store.path}/{folder}/{plan.layout.folder(footer.file)}{names[footer.file.real]}.{index:03d}.parquet",
        )
        for footers in plan.scored
        for footer in footers
        for index, piece in enumerate(passes.score_pieces(footer, recipe.width))
        if piece.rows
    ]
    if not targets:  # every file has vanished, and readers still expect a dataset
        store.write(f"{folder}/empty.parquet", encode_table(scoring.schema.empty_table()))
    return passes.score(scoring, targets, runner)["written"]


def _with_findings(result: Result, plan: Plan, **changed: Any) -> Result:
    changes = plan.survey.changes
    return replace(result, skipped=changes.skipped, notes=changes.notes + result.notes, **changed)
