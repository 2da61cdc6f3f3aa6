"""The rows behind a model that is held in memory, as summaries, and what a store will need to know of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import Form, Summary, merge
from streampca.data.choice import Wishes
from streampca.data.recipe import Recipe, Source
from streampca.engine.shape import block_rows
from streampca.errors import DataError, some
from streampca.store.state import Member, State

WAITING_BLOCKS, WAITING_VALUES = 256, 2_000_000  # small blocks are summarised together, which is far cheaper
BATCH_BYTES = 64 * 2**20  # beyond this, batches share a summary, so that memory does not grow with the calls
NO_SUMMARY = (
    "This model was fitted by Krylov's method, which keeps no summary of the rows. It cannot be merged, and can take "
    "only more files, while its own are unchanged. Fit all the rows at once, or fit with method='tsqr'."
)
PREPARED_DIFFERENTLY = (
    "The two models prepare their rows differently (missing values, logarithms, a filter or weights), "
    "so they cannot be merged. Fit both with the same settings."
)


@dataclass(frozen=True, eq=False)
class Batch:
    """Files, and one summary of them all."""

    members: tuple[Member, ...]
    summary: Summary
    store: str | None = None  # which has a summary for each of the members' own batches


@dataclass(frozen=True, eq=False)
class Contents:
    recipe: Recipe
    has_names: bool  # if not, the features are x0, x1, … and go by position
    loose: Summary  # of the rows that no file holds
    wishes: Wishes = field(default_factory=Wishes)
    labels: Sequence[str] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    inputs: Sequence[str] = ()  # the first paths that it was given
    skipped: dict[str, str] = field(default_factory=dict)
    waiting: tuple[Block, ...] = ()  # loose rows that are not summarised yet
    form: Form = "tsqr"  # of their summary
    batches: tuple[Batch, ...] = ()
    origin: State | None = None  # of the version that was loaded
    is_summarised: bool = True  # Krylov leaves no summary: only the counts of its `total` mean anything

    @cached_property
    def total(self) -> Summary:
        return merge([self.settled().loose, *(batch.summary for batch in self.batches)])

    @cached_property
    def recipe_for_new_rows(self) -> Recipe:
        return self.recipe.for_new_rows()

    @property
    def members(self) -> list[Member]:
        return [member for batch in self.batches for member in batch.members]

    @property
    def has_relative_weights(self) -> bool:
        settings = self.origin.settings if self.origin else None
        return bool(settings and (settings["input"]["weights"] or settings["refit"]["half_life"]))

    def settled(self) -> "Contents":
        if not self.waiting:
            return self
        summary = summarise(self.waiting, self.recipe.width, self.form, 2 * block_rows(self.recipe.width))
        summary = replace(summary, single=all(block.values.dtype == np.float32 for block in self.waiting))
        return replace(self, loose=merge([self.loose, summary]), waiting=())

    def with_block(self, block: Block, form: Form, is_single: bool) -> "Contents":
        """The block is copied, since the caller may fill its array again."""
        if self.waiting and (self.waiting[0].weights is None) != (block.weights is None):
            return self.settled().with_block(block, form, is_single)
        values = block.values.astype(np.float32 if is_single and block.values.itemsize <= 4 else np.float64, order="C")
        waiting = (*self.waiting, replace(block, values=values))
        grown = replace(self, waiting=waiting, form=form)
        is_full = len(waiting) >= WAITING_BLOCKS or sum(each.values.size for each in waiting) >= WAITING_VALUES
        return grown.settled() if is_full else grown

    def with_rows(self, summary: Summary) -> "Contents":
        return replace(self, loose=merge([self.loose, summary]))

    def with_batch(self, batch: Batch) -> "Contents":
        batches = [*self.batches, batch]
        unsaved = [each for each in batches if not each.store]
        if len(unsaved) > 2 and sum(each.summary.matrix.nbytes for each in unsaved) > BATCH_BYTES:
            kinds = [[each for each in unsaved if each.members[0].pinned == pinned] for pinned in (False, True)]
            batches = [each for each in batches if each.store] + [_joined(alike) for alike in kinds if alike]
        return replace(self, batches=tuple(batches))

    def named(self, sources: tuple[Source, ...]) -> "Contents":
        """The same rows, with names for features that had only positions."""
        recipe, total = replace(self.recipe, sources=sources), self.total
        names = {f"missing:{old}": f"missing:{new}" for old, new in zip(self.recipe.names, recipe.names, strict=True)}
        total = replace(total, tally=Counter({names.get(key, key): number for key, number in total.tally.items()}))
        return replace(self, recipe=recipe, has_names=True, loose=total, waiting=(), batches=())

    def merged(self, other: "Contents") -> "Contents":
        if not (self.is_summarised and other.is_summarised):
            raise DataError(NO_SUMMARY)
        ours, theirs = _agreed(self, other)
        held = {member.file.real for member in ours.members}
        shared = {frozenset(member.file.fingerprint for member in batch.members) for batch in ours.batches}
        for batch in theirs.batches:
            if frozenset(member.file.fingerprint for member in batch.members) in shared:
                continue
            if twice := [member.file.path for member in batch.members if member.file.real in held]:
                raise DataError(
                    f"Both models hold {some(twice, 3)}, among other files or in another state, so a merge would "
                    "count those rows twice. Give the other model's files to `partial_fit` instead."
                )
            ours = ours.with_batch(batch)
        inputs, skipped = [*dict.fromkeys([*ours.inputs, *theirs.inputs])], ours.skipped | theirs.skipped
        ours = replace(ours, inputs=inputs, skipped=skipped, origin=ours.origin or theirs.origin)
        return ours.with_rows(theirs.settled().loose)


def only_counts(width: int, rows: int, weight: float, squared_weight: float, tally: Counter[str]) -> Summary:
    """Stands in for the summary that Krylov does not make."""
    return replace(Summary.empty(width), rows=rows, weight=weight, squared_weight=squared_weight, tally=tally)


def positional(width: int) -> tuple[Source, ...]:
    return tuple(Source(f"x{index}") for index in range(width))


def _joined(batches: list[Batch]) -> Batch:
    members = tuple(member for batch in batches for member in batch.members)
    return Batch(members, merge([batch.summary for batch in batches]))


def _agreed(ours: Contents, theirs: Contents) -> tuple[Contents, Contents]:
    """The two with one recipe."""
    if ours.recipe.width == theirs.recipe.width and ours.has_names != theirs.has_names:
        sources = (ours if ours.has_names else theirs).recipe.sources
        if any(source.step != "none" for source in sources):  # an array's rows were taken as they were
            raise DataError(PREPARED_DIFFERENTLY)
        ours, theirs = (each if each.has_names else each.named(sources) for each in (ours, theirs))
    one, other = ours.recipe, theirs.recipe
    if odd := set(one.names) ^ set(other.names):
        raise DataError(f"Only models of the same features can be merged, and only one has {some(sorted(odd))}.")
    is_alike = set(one.sources) == set(other.sources) and replace(other, sources=one.sources) == one
    if not is_alike or ours.has_relative_weights != theirs.has_relative_weights:
        raise DataError(PREPARED_DIFFERENTLY)
    if one.sources != other.sources:
        places = {name: place for place, name in enumerate(other.names)}
        order = [places[name] for name in one.names]
        batches = tuple(Batch(each.members, _reordered(each.summary, order)) for each in theirs.batches)
        theirs = theirs.settled()
        theirs = replace(theirs, loose=_reordered(theirs.loose, order), batches=batches)
    return ours, theirs


def _reordered(summary: Summary, order: list[int]) -> Summary:
    gaps = np.argsort(order)[summary.gaps]
    columns = np.concatenate([order, summary.width + np.argsort(gaps)]).astype(np.intp)
    matrix = summary.matrix[np.ix_(columns, columns)] if summary.form == "gram" else summary.matrix[:, columns]
    shift, residual = summary.shift[columns], summary.residual[columns]
    return replace(summary, matrix=matrix, shift=shift, residual=residual, gaps=np.sort(gaps))
