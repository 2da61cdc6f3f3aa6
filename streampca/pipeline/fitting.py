"""The fit of a plan: a fold of summaries and its solve, or Krylov's passes."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from streampca.core.model.model import Model
from streampca.core.solve.solving import solve
from streampca.core.summary.moments import Moments
from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import Summary, merge
from streampca.data.prepare import read_blocks
from streampca.data.reader import Reading
from streampca.data.recipe import Recipe
from streampca.engine.products import Part, Products
from streampca.engine.runner import QUICK_TASKS, QUICK_VALUES, Advance, Pass, Runner
from streampca.errors import DataError, StoreError, count, some
from streampca.pipeline.planning.batches import ROWS_PER_FEATURE, Chunk, footers_in, packed
from streampca.pipeline.planning.plan import Plan
from streampca.store.store import Store


@dataclass(frozen=True)
class Fitted:
    total: Summary | Moments
    new: Counter[str]  # the tally of the rows that the previous version did not have, with their number as `rows`
    model: Model


def fit(plan: Plan, runner: Runner) -> Fitted:
    return _by_krylov(plan, runner) if plan.method == "krylov" else _by_summaries(plan, runner)


def _by_summaries(plan: Plan, runner: Runner) -> Fitted:
    parts = []
    for stage, is_new in (("refitting", False), ("fitting", True)):
        task = _summarising(plan, stage, [chunk for chunk in plan.chunks if chunk.is_new == is_new], plan.rows)
        parts.append(runner.fold(task) if task.items else Summary.empty(plan.shape.width))
    new = parts[1].tally + Counter(rows=parts[1].rows)
    parts = [merge(parts)]  # which frees the two
    _check_rows(parts[0])
    return Fitted(parts[0], new, solve(parts[0], plan.survey.request.pipeline.options))


def _by_krylov(plan: Plan, runner: Runner) -> Fitted:
    found, recipe = plan.survey, plan.survey.columns.recipe
    if unstored := [chunk for chunk in plan.chunks if chunk.pieces]:
        task: Pass[Any, Any] = _summarising(plan, "summarising", unstored, max(chunk.rows for chunk in unstored))
        runner.map(replace(task, work=partial(_for_its_effect, task.work)))
    chunks = [*plan.multiplied, *(replace(chunk, pieces=()) for chunk in plan.chunks)]
    parts = [Part(index, chunk, chunk.rows, chunk.weight, chunk.is_new) for index, chunk in enumerate(chunks)]
    previous = found.previous if found.previous and found.previous.state.recipe.names == recipe.names else None
    start = previous.model.axes[:, : plan.shape.wanted] if previous and not found.request.full_refresh else None
    read, paths = partial(_read_chunk, found.store, recipe), [file.path for file in plan.reads]
    with Products(runner, read, parts, plan.shape, plan.demand, paths) as products:
        total, new = products.measure()
        _check_rows(total)
        model = products.solve(total, found.request.pipeline.options, plan.most_passes, start)
    return Fitted(total, new, model)


def _check_rows(total: Summary | Moments) -> None:
    tally = total.tally
    if total.rows < 2 and (tally["dropped"] or tally["filtered"]):
        gaps = [repr(key.removeprefix("missing:")) for key, _ in tally.most_common() if key.startswith("missing:")]
        causes = {
            "filtered": f"`filter` left out {tally['filtered']:,}",
            "dropped": f"{tally['dropped']:,} had missing values, most often in {some(gaps, 3) or 'the weights'}",
        }
        why = "; ".join(cause for name, cause in causes.items() if tally[name])
        raise DataError(f"PCA needs at least 2 rows, and the input has {count(total.rows, 'usable row')}: {why}.")


def _summarising(plan: Plan, stage: str, chunks: list[Chunk], summary_rows: int) -> Pass[list[Chunk], Summary]:
    store, width, tasks = plan.survey.store, plan.shape.width, [[chunk] for chunk in chunks]
    if len(chunks) > QUICK_TASKS:  # a summary counts for many rows, since a task holds all of its own
        tasks = packed(chunks, lambda chunk: max(chunk.rows, ROWS_PER_FEATURE * width) * width)
    demand = replace(plan.summary_demand(chunks, summary_rows), tasks=len(tasks))
    work = partial(_summarise_chunks, store, plan.survey.columns.recipe, plan.is_single)
    rows, paths = sum(c.rows for c in chunks if not c.found), [footer.file.path for footer in footers_in(chunks)]
    uses_qr = demand.values > QUICK_VALUES and any(chunk.form == "tsqr" for chunk in chunks)
    return Pass(stage, work, tasks, rows, demand, uses_qr, reads=paths, writes=store.path)


def _for_its_effect(work: Callable[..., object], *arguments: object) -> None:
    work(*arguments)


def _summarise_chunks(
    store: Store, recipe: Recipe, is_single: bool, chunks: list[Chunk], how: Reading, advance: Advance
) -> Summary:
    return merge([_summarise_chunk(store, recipe, is_single, chunk, how, advance) for chunk in chunks])


def _summarise_chunk(
    store: Store, recipe: Recipe, is_single: bool, chunk: Chunk, how: Reading, advance: Advance
) -> Summary:
    advance(0)
    if not chunk.pieces:
        return store.read_summary(chunk.name).weighted(chunk.weight)
    summary = None
    if chunk.found:
        with suppress(StoreError):  # an earlier attempt left it, and nothing depends on it yet
            summary = store.read_summary(chunk.found)
    is_stored = summary is not None and chunk.found == chunk.name
    if summary is None:
        blocks = read_blocks(chunk.pieces, recipe, how, advance)
        summary = replace(summarise(blocks, recipe.width, chunk.form, how.block_rows), single=is_single)
    if not is_stored:
        store.write_summary(chunk.name, summary)
    return summary.weighted(chunk.weight)


def _read_chunk(store: Store, recipe: Recipe, chunk: Chunk, how: Reading, advance: Advance) -> Iterable[Any]:
    return read_blocks(chunk.pieces, recipe, how, advance) if chunk.pieces else [store.read_summary(chunk.name)]
