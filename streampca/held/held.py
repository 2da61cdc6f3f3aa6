"""The state of an estimator. Each call that adds rows gives a new one, so that a failure leaves the old as it was."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.core.model.model import Model
from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import Form, Summary, merge
from streampca.engine.runner import Runner
from streampca.engine.shape import BLOCK_BYTES, block_rows
from streampca.errors import SettingsError
from streampca.features import markers
from streampca.features.matching import matched
from streampca.features.reading import read_prepared
from streampca.fit import fitting, guards
from streampca.fit.fit import Fit
from streampca.fit.planning import is_unchanged, make_plan
from streampca.fit.survey import Survey, survey
from streampca.held import merging
from streampca.held.pooling import loose_entry, pooled
from streampca.ledger.entries import Ledger
from streampca.ledger.request import Request
from streampca.settings.sections import Pipeline
from streampca.sources.discovery.listing import open_inputs
from streampca.sources.memory.arrays import InMemory
from streampca.sources.part import Reading
from streampca.store.store import Snapshot

WAITING_BLOCKS, WAITING_VALUES = 256, 2_000_000  # small blocks are summarised together, which is far cheaper


@dataclass(eq=False, slots=True)
class HeldFit:
    latest: Fit  # without the waiting rows; see `fit`
    skipped: Mapping[str, str]  # files, with reasons
    loaded: Fit | None = None  # from a store: the signs follow it
    seen: Mapping[str, str] = field(default_factory=dict)  # by store: the current version's folder, when last looked at
    saved_to: frozenset[str] = frozenset()  # the folders of versions that hold just this fit
    lost_rows: int = 0  # since it was loaded or saved, as `Fit.new` is here
    waiting: tuple[Block, ...] = ()
    has_moved_files: bool = False  # or vanished ones, which the versions that it was saved to do not know

    @classmethod
    def first(cls, found: Survey, runner: Runner) -> HeldFit:
        """`run` solves the model at once, and `update` leaves that for later."""
        request, width = found.request, found.columns.recipe.width
        if request.action == "update" and isinstance(part := request.part, InMemory) and _may_wait(part, width, runner):
            empty = Fit(request.pipeline, found.columns, Ledger(), 0, Counter(), Summary.empty(width))
            return cls(empty, {})._with_waiting(part, request.pipeline, runner)
        fit = fitting.fit(found, make_plan(found, runner), runner, solves=request.action == "run")
        return cls(fit, found.changes.skipped)

    @classmethod
    def of(cls, snapshot: Snapshot, current: str) -> HeldFit:
        """Its total is loaded now, so that it can take more rows even if the store goes."""
        fit = Fit.of(snapshot)
        fit.total = None if snapshot.version.method == "krylov" else snapshot.total()
        return cls(fit, {}, fit, {snapshot.store.path: current}, frozenset([snapshot.version.folder]))

    @property
    def fit(self) -> Fit:
        """Of all the rows so far. It may have no model yet."""
        if waiting := self.waiting:
            fit, width = self.latest, self.latest.recipe.width
            assert isinstance(fit.total, Summary)
            form: Form = "gram" if fit.pipeline.model.method == "gram" else "tsqr"
            summary = summarise(waiting, width, form, 2 * block_rows(width))
            summary = replace(summary, single=all(block.values.dtype == np.float32 for block in waiting))
            total, new = merge([fit.total, summary]), fit.new + summary.tally + Counter(rows=summary.rows)
            ledger = Ledger([*fit.ledger.entries, loose_entry(summary)], fit.ledger.forgotten)
            grown = Fit(fit.pipeline, fit.columns, ledger, total.rows, total.tally, total, new=new)
            self.latest, self.waiting = pooled(grown), ()
        return self.latest

    def model(self, running: Callable[[], AbstractContextManager[Runner]]) -> Model:
        """A runner is needed only if a Gram matrix proves too rough, and its files must be read again."""
        if (fit := self.fit).model:
            return fit.model
        assert isinstance(fit.total, Summary)
        solved = replace(fit, model=fitting.solved(fit.total, fit.pipeline))
        fitting.check_values(solved)
        if rough := fitting.too_rough(solved):
            with running() as runner:
                found = survey(Request(fit.pipeline, "update"), solved, runner)
                solved = replace(fitting.fit(found, make_plan(found, runner, rough), runner, rough), new=fit.new)
        self.latest = self._signed(solved)
        assert self.latest.model
        return self.latest.model

    def with_whitening(self, whiten: bool) -> HeldFit:
        """Of a fit that is solved."""
        fit = self.fit
        assert fit.model
        pipeline = fit.pipeline.model_copy(update={"model": fit.pipeline.model.model_copy(update={"whiten": whiten})})
        fit = replace(fit, pipeline=pipeline, model=replace(fit.model, whitened=whiten))
        return replace(self, latest=fit, saved_to=frozenset())

    def added(self, request: Request, runner: Runner) -> HeldFit:
        """With the rows of an `update`, and its settings."""
        before, part = self.latest, request.part
        if part:
            _refuse_ageing(request.pipeline)
        if not before.columns.has_names or (part and part.width):
            parts = [part] if part else open_inputs(request.named, runner.storage)
            recipe = matched(parts, before.recipe, before.columns.has_names, runner.storage)
            if recipe is not before.recipe or not part:  # the first table or file names the features
                return replace(self, latest=merging.named(self.fit, recipe.sources), waiting=()).added(request, runner)
        if isinstance(part, InMemory) and before.total and _may_wait(part, before.recipe.width, runner):
            return self._with_waiting(part, request.pipeline, runner)
        return self._refitted(request, self.fit, runner)

    def merged(self, other: HeldFit, pipeline: Pipeline, runner: Runner) -> HeldFit:
        for each in (pipeline, other.fit.pipeline):
            _refuse_ageing(each)
        fit = pooled(merging.merged(replace(self.fit, pipeline=pipeline), other.fit, runner))
        both = HeldFit(fit, {**self.skipped, **other.skipped}, self.loaded, {**other.seen, **self.seen})
        return both if fit.total else both._refitted(Request(fit.pipeline, "update"), fit, runner)

    def _refitted(self, request: Request, before: Fit, runner: Runner) -> HeldFit:
        found = survey(request, before, runner)
        changes = found.changes
        guards.enforce(guards.on_doubts(changes.doubts))
        arrived = {file.path for file in [*changes.added, *changes.changed]}
        listed = {file.path: "the model holds it already" for files in changes.order for file in files}
        skipped = {
            path: why for path, why in {**self.skipped, **listed, **changes.skipped}.items() if path not in arrived
        }
        if (before.model or before.total) and is_unchanged(found):
            has_moved = self.has_moved_files or not before.ledger.knows_as_much_as(changes.ledger)
            return replace(
                self, latest=replace(before, ledger=changes.ledger), skipped=skipped, has_moved_files=has_moved
            )
        fit = fitting.fit(found, make_plan(found, runner), runner, solves=False)
        fit.new += before.new
        fit = pooled(self._signed(fit) if fit.model else fit)
        return HeldFit(fit, skipped, self.loaded, self.seen, lost_rows=self.lost_rows + changes.lost_rows)

    def _with_waiting(self, part: InMemory, pipeline: Pipeline, runner: Runner) -> HeldFit:
        """The rows are copied, since the caller may fill its array again."""
        recipe, blocks = self.latest.recipe, []
        is_single = part.is_single(recipe.feature_columns)
        for prepared in read_prepared([part.whole()], recipe, Reading(runner.storage, part.rows)):
            for block in prepared.block.dense():
                dtype = np.float32 if is_single and block.values.itemsize <= 4 else np.float64
                blocks.append(Block(block.values.astype(dtype, order="C"), block.weights, block.tally))
        is_unlike = self.waiting and blocks and (self.waiting[0].weights is None) != (blocks[0].weights is None)
        before = self.fit if is_unlike else self.latest
        if before.model or before.pipeline is not pipeline:
            before = replace(before, pipeline=pipeline, model=None)
        waiting = (*self.waiting, *blocks)
        grown = HeldFit(before, self.skipped, self.loaded, self.seen, frozenset(), self.lost_rows, waiting)
        if len(waiting) >= WAITING_BLOCKS or sum(block.values.size for block in waiting) >= WAITING_VALUES:
            grown.fit  # noqa: B018  summarises them
        if any(markers.are_among(block.tally) for block in blocks):  # now, while these rows can still be turned away
            fitting.check_values(grown.fit)
        return grown

    def _signed(self, fit: Fit) -> Fit:
        if self.loaded and self.loaded.model and self.loaded.model.total_variance:
            fit.model = fit.following(self.loaded)[0]
        return fit


def _may_wait(part: InMemory, width: int, runner: Runner) -> bool:
    """Under a limit on memory, every call is budgeted."""
    return 0 < 8 * part.rows * width < BLOCK_BYTES and not runner.memory


def _refuse_ageing(pipeline: Pipeline) -> None:
    if pipeline.refit.window or pipeline.refit.half_life:
        raise SettingsError(
            f"This model has a `{'window' if pipeline.refit.window else 'half_life'}`, so it can take only files, "
            "whose partitions tell their age."
        )
