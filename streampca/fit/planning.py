"""Makes the plan: by summaries or by Krylov, whichever the settings ask for or the cost model prefers."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from streampca.core.summary.summary import Form, Summary
from streampca.engine.budget import Budget, tried
from streampca.engine.memory_estimate import Demand, krylov_demand, summary_demand
from streampca.engine.runner import LazyPart, Runner
from streampca.engine.shape import Shape
from streampca.errors import DataError, ResourceError, SettingsError, some
from streampca.features.catalog import Catalog
from streampca.features.vectors import density
from streampca.fit import batches, chunks, costs
from streampca.fit.chunks import Chunk, NewBatch
from streampca.fit.method import ASKED, choose_form
from streampca.fit.plan import Plan, Sweep
from streampca.fit.survey import Survey
from streampca.ledger.entries import Entry, Method
from streampca.sources.part import Part


def make_plan(found: Survey, runner: Runner, ruled_out: Set[Method] = frozenset(), is_dry: bool = False) -> Plan:
    """`ruled_out` are the methods that this fit has tried and found wanting. A dry run starts no cluster."""
    stale, method = batches.to_read(found, ruled_out), found.request.pipeline.model.method
    if method == "krylov" and any(not entry.pinned and entry.rows for entry in found.changes.ledger.counted):
        return _by_krylov(found, stale, runner)
    plan = _by_summaries(found, stale, runner, ruled_out)
    if method != "auto" or "krylov" in ruled_out or not plan.shape.may_iterate or not plan.summarising:
        return plan
    reached = runner.reaching([part], plan.recipe.columns) if (part := found.request.part) else runner
    budget = reached.estimate if is_dry else reached.budget
    if not _may_iterate(found, plan, budget):
        return plan
    return _cheaper(found, plan, _by_krylov(found, stale, runner), budget)


def is_unchanged(found: Survey) -> bool:
    """Whether the fit would be of the same rows and columns as the previous one, with the same settings."""
    previous, changes, pipeline = found.previous, found.changes, found.request.pipeline
    if not previous or found.request.full_refresh or changes.is_decided or changes.doubts:
        return False
    if changes.added or changes.changed or changes.removed or changes.ledger.weights != previous.ledger.weights:
        return False
    ours, theirs = ((each.model, each.options, each.refit.mode) for each in (pipeline, previous.pipeline))
    if ours != theirs or list(found.columns.labels) != list(previous.columns.labels):
        return False
    reading = batches.reading_of(found.columns.recipe)
    is_stored = [entry.batch and entry.batch.form != "krylov" for entry in changes.ledger.counted]
    if not any(is_stored):
        return all(entry.batch and entry.batch.reading == reading(entry) for entry in changes.ledger.counted)
    stale = batches.to_read(found)
    return all(e.batch and e.batch.form == "krylov" and e.batch.reading == reading(e) for e in stale)


def _by_summaries(found: Survey, stale: list[Entry], runner: Runner, ruled_out: Set[Method]) -> Plan:
    pipeline, previous, counted = found.request.pipeline, found.previous, found.changes.ledger.counted
    parts = found.parts(stale)
    shape = _shape(found, parts)
    base = previous.model if previous and len(stale) < len(counted) else None  # the model of the rows that it keeps
    known = base if previous and base and previous.pipeline.model == pipeline.model else None
    may_round = shape.single and (len(stale) == len(counted) or bool(base and base.is_single))
    rereadable = [part for entry, part in zip(stale, parts, strict=True) if not entry.pinned]
    form, reason = choose_form(found, rereadable, may_round, known, ruled_out)

    reused = chunks.to_reuse(found, stale)
    at_hand = [chunk for chunk in reused if isinstance(chunk.summary, Summary)]
    stored = [chunk for chunk in reused if not isinstance(chunk.summary, Summary)]
    new, sweeps = _summarising(found, stale, stored, form, shape, runner)
    method: Method = form
    if previous and form == "tsqr":  # a Gram matrix among the summaries makes the total one
        rereading = {entry.batch for entry in stale}
        kept = (batch for batch in found.changes.ledger.weights if batch.summaries and batch not in rereading)
        method = "gram" if any(batch.form != "tsqr" for batch in kept) else form
    reason = reason if stale else "the stored summaries serve"
    return Plan(found.columns.recipe, shape, method, reason, found.destination.folder, new, sweeps, at_hand)


def _by_krylov(found: Survey, stale: list[Entry], runner: Runner) -> Plan:
    """Files that count even after they vanish still get a summary, which stands in for them in each pass."""
    changes, recipe = found.changes, found.columns.recipe
    multiplied = [entry for entry in changes.ledger.counted if not entry.pinned]
    if lost := [entry.file.path for entry in multiplied if entry.file not in changes.readable]:
        raise DataError(
            f"Krylov reads every file, but {some(lost, 3)} has vanished or changed. "
            "Restore it, or take it out of the model with `streampca forget`."
        )
    pinned, parts = [entry for entry in stale if entry.pinned], found.parts(multiplied)
    if not parts[0].is_repeatable:
        raise SettingsError("method='krylov' needs rows that can be read again, which those of a batch reader cannot.")
    shape = replace(_shape(found, parts + found.parts(pinned)), density=density(parts, recipe))
    new, sweeps = _summarising(found, pinned, [], "tsqr", shape, runner, is_merged=False)
    unsummarised, rows = chunks.to_multiply(found, multiplied, runner)
    reused = chunks.to_reuse(found, multiplied + pinned, may_use_total=False)
    longest = max((entry.rows or 0 for entry in changes.ledger.counted if entry.pinned), default=0)
    demand = krylov_demand(parts, recipe, len(rows) + len(reused) + len(new), shape, longest)
    multiplying = Sweep([[chunk] for chunk in rows], parts, demand)
    return Plan(
        recipe, shape, "krylov", ASKED, found.destination.folder, new + unsummarised, sweeps, reused, multiplying
    )


def _shape(found: Survey, parts: Sequence[Part]) -> Shape:
    """It also refuses files that the recipe would misread. Other parts show their types as they are read."""
    recipe, part, rows = found.columns.recipe, found.request.part, found.changes.ledger.rows
    is_single = not part or part.is_single(recipe.feature_columns)
    if not part or len(parts) > 1:
        catalog = Catalog((each for each in parts if each.file), found.opener.storage)
        catalog.check(recipe, found.columns.labels)
        is_single = is_single and catalog.is_single(recipe)
    if part and not part.is_repeatable:  # if they are few and wide, a guess must not refuse them
        rows += part.example.rows - part.rows
    components = found.request.pipeline.model.components
    return Shape(rows, recipe.width, components, is_single, is_in_memory=bool(part) and len(parts) == 1)


def _summarising(
    found: Survey,
    entries: list[Entry],
    stored: list[Chunk],
    form: Form,
    shape: Shape,
    runner: Runner,
    is_merged: bool = True,
) -> tuple[list[NewBatch], list[Sweep]]:
    """The batches that these entries become, and the passes that summarise them and load `stored`."""
    recipe, part = found.columns.recipe, found.request.part
    new: list[NewBatch] = []
    sweeps = []

    def sweep(tasks: list[list[Chunk]], parts: list[Part]) -> Sweep:
        rows = shape.rows if is_merged else max(entry.rows or 0 for entry in entries)
        return Sweep(tasks, parts, summary_demand(parts, recipe, len(tasks), form, rows, shape.expected_components))

    if (files := entries[:-1] if part else entries) or stored:
        new, fresh = chunks.of_files(found, files, form) if files else ([], [])
        if tasks := chunks.as_tasks(stored + fresh, recipe.width, runner):
            sweeps.append(sweep(tasks, chunks.parts_in(fresh)))
    if part and entries:
        is_exact = entries[-1].pinned and found.request.pipeline.model.method != "gram"
        batch, fresh = chunks.of_part(entries[-1], part, found, "tsqr" if is_exact else form, runner)
        new.append(batch)
        sweeps.append(sweep([[chunk] for chunk in fresh], [part]))
    return new, sweeps


def _may_iterate(found: Survey, plan: Plan, budget: Callable[[Demand], Budget | None]) -> bool:
    changes, part = found.changes, found.request.part
    unpinned = [entry for entry in changes.ledger.counted if not entry.pinned]
    if not any(entry.rows for entry in unpinned) or any(entry.file not in changes.readable for entry in unpinned):
        return False
    if not part or changes.ledger.entries[-1].pinned:
        return found.request.pipeline.refit.mode == "mirror"
    # Each pass would compute a lazy part anew, and the summary of few rows is cheap and can take more.
    is_last_resort = isinstance(part, LazyPart) or 2 * plan.shape.rows < plan.shape.width
    return part.is_repeatable and (
        not is_last_resort or isinstance(tried(budget, plan.sweeps[0].demand), ResourceError)
    )


def _cheaper(found: Survey, summaries: Plan, krylov: Plan, budget: Callable[[Demand], Budget | None]) -> Plan:
    refit = found.request.pipeline.refit
    is_growing = bool(found.previous and found.changes.added) or bool(refit.window or refit.half_life)
    is_growing |= bool(summaries.folder) and costs.is_a_lake(krylov.shape, len(found.changes.ledger.counted))
    advice = costs.compare(
        krylov.shape,
        new_rows=sum(chunk.rows for chunk in summaries.to_read),
        summary=summaries.sweeps[0].demand,
        krylov=krylov.sweeps[0].demand,
        budget=budget,
        # Without a summary, rows in memory can never be added to.
        is_kept_current=is_growing or (krylov.shape.is_in_memory and krylov.shape.density == 1),
    )
    if advice.is_krylov:
        return replace(krylov, reason=advice.reason, most_passes=advice.most_passes)
    return replace(summaries, reason=f"{summaries.reason}; {advice.reason}")
