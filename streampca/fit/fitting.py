"""Carries out a plan, and another if the first falls short of the promised accuracy."""

from collections.abc import Iterable, Set
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.core.factors import Array
from streampca.core.model.model import Model
from streampca.core.precision import TOLERANCE
from streampca.core.solve.solving import solve
from streampca.core.summary.blocks import Block
from streampca.core.summary.moments import Moments
from streampca.core.summary.summary import Summary, merge
from streampca.engine.products import Operand, Products
from streampca.engine.runner import Runner
from streampca.engine.shape import MOST_PASSES
from streampca.errors import ConvergenceError, DataError, TooFewRows, count, some
from streampca.features import markers
from streampca.features.reading import Advance, Observer, read_prepared
from streampca.features.recipe import Recipe
from streampca.fit.chunks import Chunk
from streampca.fit.fit import Fit
from streampca.fit.plan import Plan, Sweep
from streampca.fit.planning import make_plan
from streampca.fit.summarising import Summaries, make_summaries
from streampca.fit.survey import Survey
from streampca.ledger.entries import Batch, Entry, Ledger, Method, Presence
from streampca.ledger.witnesses import Recorder
from streampca.settings.sections import Pipeline
from streampca.sources.part import Reading
from streampca.store import packs


def fit(found: Survey, plan: Plan, runner: Runner, ruled_out: Set[Method] = frozenset(), solves: bool = True) -> Fit:
    """Without `solves`, a fit by summaries has no model yet. Under `auto`, a method that falls short gives way."""
    read, notes = set(plan.files), list[str]()
    while True:
        try:
            outcome = _execute(found, plan, runner)
        except ConvergenceError:
            if plan.most_passes == MOST_PASSES:
                raise
            ruled_out, cause = {*ruled_out, "krylov"}, "Krylov converged too slowly"
        else:
            if solves and isinstance(outcome.total, Summary):
                outcome.model = solved(outcome.total, outcome.pipeline)
            check_values(outcome)
            if not (rough := too_rough(outcome, ruled_out)):
                outcome.read, outcome.notes = read, notes
                return outcome
            ruled_out, which = ruled_out | rough, "a Gram matrix has" if "gram" in rough else "float32 products have"
            cause = f"The components asked for need more precision than {which}"
            del outcome
        plan = make_plan(found, runner, ruled_out)
        read.update(files := plan.files)
        again = {"tsqr": "by TSQR", "krylov": "by Krylov"}.get(plan.method, "into a Gram matrix")
        notes.append(f"{cause}, so {count(len(files), 'file')} had to be read {again}.")


def solved(total: Summary, pipeline: Pipeline) -> Model:
    _require_rows(total, (options := pipeline.options).counts)
    return solve(total, options)


def check_values(outcome: Fit) -> None:
    """Refuses a model of markers for missing data, or of integers that float64 has blurred."""
    recipe, tally, rows = outcome.recipe, outcome.tally, outcome.rows
    if rows < 2 or not tally:
        return
    if outcome.model:
        mean, sdev = outcome.model.mean, outcome.model.sdev
    elif isinstance(outcome.total, Summary) and (moments := outcome.total.moments()).weight:
        mean, sdev = moments.shift + moments.residual, np.sqrt(moments.scatter / moments.weight * rows / (rows - 1))
    else:
        return
    markers.refuse_in_fit(tally, rows, mean, sdev, recipe)
    rounded = (name for name in recipe.names if f"rounded:{name}" in tally)
    for name, place in ((name, recipe.places[name]) for name in rounded):
        if np.spacing(abs(mean[place])) > TOLERANCE * sdev[place]:
            raise DataError(
                f"Column {name!r} holds integers near {mean[place]:.3g} that differ too little for float64 to "
                "tell them apart. Subtract a constant from it, or leave it out with `exclude`."
            )


def too_rough(outcome: Fit, ruled_out: Set[Method] = frozenset()) -> set[Method]:
    """The forms of summary that its model shows to be too inaccurate. `method: gram` asks for no such check."""
    model, total = outcome.model, outcome.total
    if not model or model.is_exact or outcome.pipeline.model.method == "gram":
        return set()
    if not isinstance(total, Summary) or total.form != "gram":
        return set()
    return {"gram32"} if "gram32" not in ruled_out and model.gram_error <= model.tolerance else {"gram32", "gram"}


def _execute(found: Survey, plan: Plan, runner: Runner) -> Fit:
    made, pipeline = make_summaries(plan, runner), found.request.pipeline
    weights = {key: batch.entries[0].weight for batch in plan.batches for key in batch.summaries}
    if not plan.multiplying:
        summaries = [*(chunk.summary.weighted(chunk.weight) for chunk in plan.at_hand), *made.merged]  # type: ignore[union-attr]
        summaries += [summary.weighted(weights[key]) for key, summary in made.held.items()]
        total = summaries[0] if len(summaries) == 1 else merge(summaries or [Summary.empty(plan.recipe.width)])
        return Fit(pipeline, found.columns, _ledger(found, plan, made), total.rows, total.tally, total, new=made.new)

    fresh = [Chunk("", weights[key], summary=each) for key, each in (made.stored or made.held).items()]
    with _products(plan, plan.multiplying, [*plan.at_hand, *fresh], runner) as products:
        moments, new, recorders = products.measure(partial(Recorder, plan.recipe))
        _require_rows(moments, pipeline.options.counts)
        model = products.solve(moments, pipeline.options, plan.most_passes, _start(found, plan))
    for recorder in recorders:
        made.add_witnesses(recorder.found)
    ledger = _ledger(found, plan, made)
    return Fit(pipeline, found.columns, ledger, moments.rows, moments.tally, None, model, new + made.new)


def _products(plan: Plan, sweep: Sweep, summarised: list[Chunk], runner: Runner) -> Products:
    chunks = [*(chunk for task in sweep.tasks for chunk in task), *summarised]
    operands = [Operand(index, chunk, chunk.rows, chunk.weight, chunk.is_new) for index, chunk in enumerate(chunks)]
    runner, reads = runner.reaching(sweep.parts, plan.recipe.columns), [file.path for file in plan.files]
    return Products(runner, partial(_rows_of, plan.recipe), operands, plan.shape, sweep.demand, reads)


def _rows_of(
    recipe: Recipe, chunk: Chunk, how: Reading, advance: Advance, observer: Observer | None
) -> Iterable[Block | Summary]:
    if chunk.summary:
        return packs.load([chunk.summary], how.storage)
    return (prepared.block for prepared in read_prepared(chunk.pieces, recipe, how, advance, observer=observer))


def _start(found: Survey, plan: Plan) -> Array | None:
    """The previous axes, which are near the answer."""
    previous = None if found.request.full_refresh else found.previous
    if not previous or not previous.model or previous.recipe.names != plan.recipe.names:
        return None
    return previous.model.axes[:, : plan.shape.wanted]


def _ledger(found: Survey, plan: Plan, made: Summaries) -> Ledger:
    """With the new batches. Witnesses that were taken of other features are dropped."""
    ledger, done = found.changes.ledger, {}
    keeps_witnesses = not found.previous or found.previous.recipe.sources == plan.recipe.sources
    for new in plan.batches:
        summaries = tuple(made.stored.get(key) or made.held[key] for key in new.summaries)
        batch = Batch(new.key, len(new.entries), new.form, new.reading, summaries)
        for entry in new.entries:
            if entry.is_from_memory:  # a stream's rows are known only now, and none of these can be read again
                rows = next((each.rows for each in summaries if isinstance(each, Summary)), entry.rows)
                done[entry] = Entry(
                    entry.file, entry.root, rows, batch=batch, presence=Presence.SUPERSEDED, pinned=True
                )
            else:
                witnesses = made.witnesses.get(entry.file.real, entry.witnesses if keeps_witnesses else b"")
                done[entry] = replace(entry, batch=batch, witnesses=witnesses)
    entries = [
        done.get(entry) or (entry if keeps_witnesses else replace(entry, witnesses=b"")) for entry in ledger.entries
    ]
    return Ledger(entries, ledger.forgotten)


def _require_rows(total: Summary | Moments, counts: bool) -> None:
    if (samples := total.weight if counts else total.rows) > 1:
        return
    tally = total.tally
    gaps = [repr(key.removeprefix("missing:")) for key, _ in tally.most_common() if key.startswith("missing:")]
    causes = {
        f"`filter` left out {tally['filtered']:,}": tally["filtered"],
        f"{tally['dropped']:,} had missing values, most often in {some(gaps, 3) or 'the weights'}": tally["dropped"],
        f"the counts of its rows must sum to more than 1, and sum to {samples:g}": samples != total.rows,
    }
    why = "; ".join(cause for cause, applies in causes.items() if applies)
    has = f"{count(total.rows, 'usable row')}: {why}" if why else count(total.rows, "row")
    raise TooFewRows(f"PCA needs at least 2 rows, and the input has {has}.", samples)
