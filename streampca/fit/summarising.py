"""The passes that turn chunks into summaries, and keep them in packs or in memory."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import Summary, merge
from streampca.engine.runner import QUICK_VALUES, Pass, Runner
from streampca.errors import StoreError
from streampca.features.reading import Advance, read_prepared
from streampca.features.recipe import Recipe
from streampca.fit.chunks import Chunk
from streampca.fit.plan import Plan, Sweep
from streampca.fs import paths
from streampca.hashing import digest
from streampca.ledger.entries import StoredSummary
from streampca.ledger.witnesses import Recorder
from streampca.sources.part import Reading
from streampca.store import packs
from streampca.store.packs import Record


@dataclass(slots=True)
class Summaries:
    """What some tasks have made."""

    merged: list[Summary] = field(default_factory=list)  # of all that are not `held`, with their weights; at most one
    held: dict[str, Summary] = field(default_factory=dict)  # by key, as are the stored
    stored: dict[str, StoredSummary] = field(default_factory=dict)
    witnesses: dict[str, bytes] = field(default_factory=dict)  # by real path
    new: Counter[str] = field(default_factory=Counter)  # as in `Fit`

    def add_witnesses(self, found: Mapping[str, bytes]) -> None:
        for real, hashes in found.items():
            self.witnesses[real] = self.witnesses.get(real, b"") + hashes

    def __sizeof__(self) -> int:
        return sum(summary.__sizeof__() for summary in [*self.merged, *self.held.values()])


class _Work(NamedTuple):
    recipe: Recipe
    is_single: bool
    folder: str
    is_merged: bool  # Krylov wants the summaries one by one, and their total might not fit in memory


def make_summaries(plan: Plan, runner: Runner) -> Summaries:
    work = partial(_summarise, _Work(plan.recipe, plan.shape.single, plan.folder, not plan.multiplying))
    return _combined([_fold(sweep, work, plan, runner) for sweep in plan.summarising])


def _fold(sweep: Sweep, work: partial[Summaries], plan: Plan, runner: Runner) -> Summaries:
    chunks, demand = [chunk for task in sweep.tasks for chunk in task], sweep.demand
    task = Pass(
        "fitting" if any(chunk.is_new for chunk in chunks) else "refitting",
        work,
        sweep.tasks,
        sum(chunk.rows for chunk in chunks if not chunk.summary),
        demand,
        uses_lapack=demand.values > QUICK_VALUES and any(chunk.form == "tsqr" for chunk in chunks),
        reads=[part.name for part in sweep.parts if part.file],
        writes=plan.folder and paths.parent(paths.parent(plan.folder)),
    )
    return runner.reaching(sweep.parts, plan.recipe.columns).fold(task, _combined)


def _summarise(work: _Work, chunks: Sequence[Chunk], how: Reading, advance: Advance) -> Summaries:
    advance(0)
    if not chunks[0].pieces:
        loaded = packs.load((chunk.summary for chunk in chunks if chunk.summary), how.storage)
        return Summaries([merge([each.weighted(chunk.weight) for chunk, each in zip(chunks, loaded, strict=True)])])

    made, leftovers, unstored, summaries = Summaries(), dict[str, dict[str, list[Record]]](), [], []
    for chunk in chunks:
        record = _left_over(chunk, leftovers, how) if chunk.summary else None
        # A prune may delete what was made for an earlier log entry, so that is stored again.
        if record and isinstance(chunk.summary, StoredSummary) and paths.parent(chunk.summary.pack) == work.folder:
            made.stored[chunk.key] = chunk.summary
        else:
            unstored.append(record := record or _read(work, chunk, how, advance))
        summaries.append(summary := record.summary)
        made.add_witnesses(record.witnesses)
        if chunk.is_new:
            made.new["rows"] += summary.rows
            made.new.update(summary.tally)

    if not work.folder:
        made.held = _by_key((record.key, record.summary) for record in unstored)
        return made
    if unstored:
        pack = f"{work.folder}/{digest([record.key for record in unstored])}.parquet"
        packs.write_pack(pack, unstored, how.storage)
        made.stored |= {record.key: StoredSummary(pack, record.key) for record in unstored}
    if work.is_merged:
        made.merged = [merge([each.weighted(chunk.weight) for chunk, each in zip(chunks, summaries, strict=True)])]
    return made


def _left_over(chunk: Chunk, read: dict[str, dict[str, list[Record]]], how: Reading) -> Record | None:
    """What an earlier attempt stored. Nothing depends on it yet, so damage only means reading the rows."""
    assert isinstance(chunk.summary, StoredSummary)
    if (pack := chunk.summary.pack) not in read:
        read.clear()
        read[pack] = {}
        with suppress(StoreError):
            read[pack] = packs.read_pack(pack, how.storage)
    return next(iter(read[pack].get(chunk.key, ())), None)


def _read(work: _Work, chunk: Chunk, how: Reading, advance: Advance) -> Record:
    recipe = work.recipe
    recorder = Recorder(recipe) if chunk.pieces[0].part.file else None
    blocks = (prepared.block for prepared in read_prepared(chunk.pieces, recipe, how, advance, observer=recorder))
    summary = summarise(blocks, recipe.width, chunk.form, how.block_rows)
    summary = replace(summary, single=True) if work.is_single else summary
    return Record(chunk.key, summary, recorder.found if recorder else {})


def _combined(results: list[Summaries]) -> Summaries:
    if len(results) == 1:
        return results[0]
    merged = [summary for result in results for summary in result.merged]
    total = Summaries(
        [merge(merged)] if merged else [], _by_key(pair for each in results for pair in each.held.items())
    )
    for result in results:
        total.stored |= result.stored
        total.new.update(result.new)
        total.add_witnesses(result.witnesses)
    return total


def _by_key(pairs: Iterable[tuple[str, Summary]]) -> dict[str, Summary]:
    alike: dict[str, list[Summary]] = {}
    for key, summary in pairs:
        alike.setdefault(key, []).append(summary)
    return {key: merge(summaries) if len(summaries) > 1 else summaries[0] for key, summaries in alike.items()}
