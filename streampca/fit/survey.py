"""The input as a fit finds it. Every look at files or rows that planning needs is made here."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from streampca.core.model.model import Model
from streampca.core.solve.solving import solve
from streampca.core.summary.summarising import summarise
from streampca.engine.budget import tried
from streampca.engine.folding import added_up, fold_blocks
from streampca.engine.memory_estimate import summary_demand
from streampca.engine.runner import Runner
from streampca.errors import DataError, ResourceError, count, some
from streampca.features.choice import Columns
from streampca.features.prepare import Prepared
from streampca.features.reading import read_prepared
from streampca.features.recipe import Recipe
from streampca.fit.columns import columns_of_files, columns_of_part
from streampca.fit.fit import Fit
from streampca.ledger.changes import Changes, find_changes
from streampca.ledger.entries import Entry, Ledger, StoredSummary
from streampca.ledger.request import Request
from streampca.sources.formats import Opener
from streampca.sources.part import Part, Reading

TRIAL_ROWS = 2048


@dataclass(frozen=True)
class Destination:
    """Where new summaries go."""

    folder: str = ""  # for their packs; without one, they stay in memory
    leftovers: Callable[[], Mapping[str, StoredSummary]] = dict  # what earlier attempts stored, by key


IN_MEMORY = Destination()


@dataclass(slots=True)
class Survey:
    request: Request
    previous: Fit | None
    changes: Changes
    columns: Columns
    notes: Sequence[str]  # on the columns
    opener: Opener
    destination: Destination

    def parts(self, entries: Sequence[Entry]) -> list[Part]:
        """Of entries that can be read. The only one from memory that can is the request's own, which comes last."""
        if self.request.part and entries and entries[-1].is_from_memory:
            return [*self.parts(entries[:-1]), self.request.part] if len(entries) > 1 else [self.request.part]
        return self.opener.all(entry.file for entry in entries)

    def trial(self, parts: Iterable[Part]) -> Model | None:
        """The model of the longest part's first rows, which shows how well-conditioned the rest will be."""
        part, recipe = max(parts, key=lambda each: each.rows), self.columns.recipe
        how = Reading(self.opener.storage, max(TRIAL_ROWS, 5 * recipe.width), first_only=True)
        blocks = read_prepared([part.whole()], recipe, how)
        with closing(blocks), suppress(DataError):  # the real pass reports it
            first = next(blocks, None)
            if first and len(first.block) > 2 * recipe.width:
                return solve(summarise([first.block], recipe.width, "gram"), self.request.pipeline.options)
        return None


def survey(request: Request, previous: Fit | None, runner: Runner, destination: Destination = IN_MEMORY) -> Survey:
    opener, before, part = Opener(runner.storage), previous.ledger if previous else Ledger(), request.part
    if part and not any(_may_be_read_again(entry) for entry in before.entries):
        changes = Changes(before, set())
    else:
        inputs, recipe = (previous.pipeline.input.path, previous.recipe) if previous else ((), None)
        changes = find_changes(request, before, inputs, recipe, opener, runner)
    if part:
        columns = previous.columns if previous else columns_of_part(part, request.pipeline.input, runner.storage)
        if not part.is_counted and part.is_repeatable:
            _count_if_wide(part, columns.recipe, runner)
        changes.add_rows(part, pinned=request.action == "update")
        return Survey(request, previous, changes, columns, (), opener, destination)
    if not changes.ledger.counted:
        reasons = [f"{count(n, 'file')} left out because {why}" for why, n in Counter(changes.skipped.values()).items()]
        raise DataError(
            f"No file would be left in the model{': ' * bool(reasons)}{some(reasons)}. A model needs at least 2 rows."
        )
    return Survey(
        request, previous, changes, *columns_of_files(request, previous, changes, opener), opener, destination
    )


def _may_be_read_again(entry: Entry) -> bool:
    """Rows in memory cannot repeat a file's as far as anyone can tell, so other files need not be looked for."""
    return not entry.is_from_memory and entry.is_counted and (not entry.batch or entry.batch.form != "tsqr")


def _count_if_wide(part: Part, recipe: Recipe, runner: Runner) -> None:
    """A summary of few rows is small however many features they have, so a pass to count them may save the fit."""
    demand = summary_demand([part], recipe, 1, "tsqr", part.rows, 1)
    if isinstance(tried(runner.reaching([part], recipe.columns).budget, demand), ResourceError):
        rows: int = fold_blocks("counting", [part], recipe, _count, added_up, runner)
        part.sections, part.is_counted = (rows,), True


def _count(blocks: Iterator[Prepared]) -> int:
    return sum(len(prepared.rows) for prepared in blocks)
