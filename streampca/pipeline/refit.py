"""Carries out a plan: fold, solve, guard, score, commit. `run`, `update` and `forget` all come here."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from streampca.core.drift import follow
from streampca.core.model import TOLERANCE, Model, solve
from streampca.core.summary import Summary
from streampca.data import paths
from streampca.data.converters import Scorer
from streampca.data.scores import ScoreFile, Scoring, stems
from streampca.engine.runner import Runner
from streampca.errors import DataError, count, some
from streampca.pipeline import guards, passes, versions
from streampca.pipeline.loading import load_pipeline
from streampca.pipeline.plan import Plan, make_plan, survey
from streampca.pipeline.publishing import Draft, publish
from streampca.pipeline.request import Request
from streampca.pipeline.result import NO_FILES, Result, columns_of, describe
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
        plan = make_plan(survey(request, store, head, resume_from))
        return _planned(plan, runner) if dry_run else _execute(plan, runner), request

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
        return _with_findings(
            replace(describe(previous, found.head.store_bytes), status="unchanged", files=_files(plan)), plan
        )
    guards.enforce(plan.guards)
    runner.budget(plan.demand(plan.chunks))
    store.create()

    reads, notes = set(plan.reads), []
    total, new, model = _fit(plan, runner)
    if total.form == "gram" and model.gram_error > TOLERANCE and found.request.pipeline.model.method == "auto":
        plan = make_plan(found, exact=True)
        reads |= set(plan.reads)
        notes.append(
            f"The components asked for need more precision than a Gram matrix has, "
            f"so {count(len(plan.reads), 'file')} had to be read by TSQR."
        )
        total, new, model = _fit(plan, runner)
    drift = None
    if previous:
        model, drift = follow(previous.model, previous.state.recipe.names, model, recipe.names)
    guards.enforce(guards.after_solving(found.request, previous, new, drift))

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
        files = _files(plan) | {"read": len(reads)}
        draft = Draft(found.request.action, state, plan.members, total, model, files, drift)
        commit = publish(store, found.head, folder, draft, runner)
    return _with_findings(describe(Snapshot(store, commit.version), commit.store_bytes), plan)


def _fit(plan: Plan, runner: Runner) -> tuple[Summary, Summary, Model]:
    total, new = passes.fold(plan, runner)
    gaps = [f"{key.removeprefix('missing:')!r}" for key, _ in total.tally.most_common() if key.startswith("missing:")]
    if total.rows < 2 and (total.tally["dropped"] or total.tally["filtered"]):
        causes = [f"`filter` left out {total.tally['filtered']:,}"] * bool(total.tally["filtered"])
        causes += [
            f"{total.tally['dropped']:,} had missing values, most often in {some(gaps, 3) or 'the weights'}"
        ] * bool(total.tally["dropped"])
        raise DataError(
            f"PCA needs at least 2 rows, and the input has {count(total.rows, 'usable row')}: {'; '.join(causes)}."
        )
    model = solve(total, plan.survey.request.pipeline.options)
    if not model.total_variance:
        raise DataError("Every feature is constant, so there is no variance to analyse. Choose other `columns`.")
    return total, new, model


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


def _files(plan: Plan) -> dict[str, int]:
    changes = plan.survey.changes
    counts = {"added": len(changes.added), "changed": len(changes.changed), "removed": len(changes.removed)}
    return NO_FILES | counts | {"read": len(plan.reads), "total": len(changes.counted), "skipped": len(changes.skipped)}


def _with_findings(result: Result, plan: Plan) -> Result:
    changes = plan.survey.changes
    return replace(result, skipped=changes.skipped, notes=changes.notes + result.notes)


def _planned(plan: Plan, runner: Runner) -> Result:
    found = plan.survey
    changes, columns, previous = found.changes, found.columns, found.previous
    lists = {
        "added": changes.added,
        "changed": changes.changed,
        "removed": changes.removed,
        "read": plan.reads,
    }
    components = found.request.pipeline.model.components
    details = {name: [file.path for file in files] for name, files in lists.items()} | {
        "publishes": not plan.is_unchanged,
        "rows_to_read": sum(chunk.rows for chunk in plan.chunks if not chunk.found),
        "batches_kept": len(
            {m.summaries for m in changes.counted if m.summaries} & {m.summaries for m in plan.members}
        ),
        "files_to_score": sum(map(len, plan.scored)),
        "reason": plan.reason,
        "guards": plan.guards,
        "budget": None if plan.is_unchanged else asdict(runner.budget(plan.demand(plan.chunks))),
    }
    result = Result(
        "planned",
        found.store.path,
        previous.version.number if previous else None,
        sum(member.rows for member in plan.members if member.weight is not None),
        columns.recipe.width,
        min(components, columns.recipe.width) if isinstance(components, int) else None,
        previous.version.method if previous and plan.is_unchanged else plan.form,
        _files(plan),
        columns_of(columns.recipe, columns.labels, columns.left_out),
        notes=columns.notes,
        store_bytes=found.head.store_bytes if found.head else 0,
        plan=details,
    )
    return _with_findings(result, plan)
