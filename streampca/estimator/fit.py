"""Rows go into a model's contents at once. The model is solved only when a result is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from streampca.core.model.drift import follow
from streampca.core.model.model import Model, Options
from streampca.core.solve.solving import solve
from streampca.core.summary.moments import Moments
from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import Form, Summary, merge
from streampca.data.prepare import Prepared
from streampca.data.recipe import Recipe
from streampca.engine.shape import BLOCK_BYTES, LEAST_KRYLOV_FEATURES, Shape
from streampca.errors import DataError, SettingsError, count
from streampca.estimator.files import Files
from streampca.estimator.memory import InMemory, blocks_of
from streampca.estimator.running import Settings
from streampca.estimator.source import Fold, RowSource
from streampca.estimator.wide import by_krylov
from streampca.pipeline.contents import NO_SUMMARY, Batch, Contents, only_counts
from streampca.store.store import Store

GRAM_FEATURES = 200  # with fewer, a factor costs little more


def summarising(recipe: Recipe, form: Form, source: RowSource, weights: Any = None) -> Fold:
    return Fold(recipe, partial(_summarise, recipe.width, form, source.is_single(recipe)), weights=weights, form=form)


def _summarise(width: int, form: Form, is_single: bool, blocks: Iterator[Prepared], block_rows: int) -> Summary:
    return replace(summarise((prepared.block for prepared in blocks), width, form, block_rows), single=is_single)


@dataclass(eq=False)
class Fit:
    """The state of an estimator after one call, with the settings of that call."""

    contents: Contents
    options: Options
    method: str
    config: Settings | None = field(repr=False)
    loaded: Model | None = None  # from a store: the signs follow it
    given: Model | None = None  # it needs no solve: it was loaded, or solved while the rows were at hand
    seen: dict[str, str] = field(default_factory=dict)  # by store: the current version's folder, when last looked at
    saved_to: set[str] = field(default_factory=set)  # the folders of versions that hold just this model
    is_rough: bool = False  # a Gram matrix was tried, and was not accurate enough

    @property
    def samples(self) -> float:
        total = self.contents.total
        return total.weight if self.options.counts else total.rows

    @property
    def divisor(self) -> float:
        total = self.contents.total
        return total.weight - (1 if self.options.counts else total.squared_weight / total.weight)

    def add(self, source: RowSource, weights: Any, is_partial: bool) -> None:
        """Only before the model is first asked for."""
        contents, recipe = self.contents, self.contents.recipe
        if isinstance(source, Files):
            source = source.new_to(contents)
            inputs = contents.inputs or tuple(source.listing.by_input)
            self.contents = replace(contents, inputs=inputs, skipped=contents.skipped | source.listing.skipped)
        if not contents.is_summarised:
            self._refit(source, weights)
        elif is_partial or (recipe.width < LEAST_KRYLOV_FEATURES and self.method != "krylov"):
            self._summarise(source, weights, is_partial)
        else:
            self._fit_wide(source, weights)

    def _summarise(self, source: RowSource, weights: Any, is_partial: bool) -> None:
        form, before = self._form(source, is_partial), self.contents
        fold = summarising(self.contents.recipe, form, source, weights)
        if isinstance(source, Files):
            if source.footers:
                summary = source.fold(fold)
                self.contents = self.contents.with_batch(Batch(source.members(summary.form, is_partial), summary))
        elif is_partial and isinstance(source, InMemory) and 8 * source.held.rows * fold.recipe.width < BLOCK_BYTES:
            for prepared in blocks_of(source.held, fold, weights):
                for block in prepared.block.dense():
                    self.contents = self.contents.with_block(block, form, source.is_single(fold.recipe))
        else:
            self.contents = self.contents.with_rows(source.fold(fold))
        if form != "tsqr" and self.method == "auto" and self.samples > 1:
            if (model := solve(self.contents.total, self.options)).is_exact:
                self.given = model
            else:
                self.contents, self.is_rough = before, True
                self._summarise(source, weights, is_partial)

    def _form(self, source: RowSource, is_partial: bool) -> Form:
        """Rows may later be merged or saved, and never be read again. So `auto` keeps a factor where that is cheap."""
        if self.method != "auto" or is_partial or self.is_rough:
            return "gram" if self.method == "gram" else "tsqr"
        recipe, rows = self.contents.recipe, source.rows or 0
        if not rows > recipe.width >= GRAM_FEATURES:
            return "tsqr"
        shape = Shape(rows, recipe.width, self.options.components, source.is_single(recipe))
        return ("gram32" if shape.single_pays else "gram") if shape.wants_few else "tsqr"

    def _fit_wide(self, source: RowSource, weights: Any) -> None:
        recipe, found = self.contents.recipe, None
        with source.passes(recipe, weights) as passes:
            if self.method == "krylov" and not (passes and isinstance(self.options.components, int)):
                raise SettingsError("method='krylov' needs a count as `n_components`, and rows that can be read again.")
            if passes and passes.parts:
                form = self._form(source, is_partial=False)
                found = by_krylov(source, passes, recipe, self.options, self.method, form)
            if found:
                self._keep_krylov(source, *found)
            else:
                self._summarise(source, weights, is_partial=False)

    def _keep_krylov(self, source: RowSource, moments: Moments, model: Model) -> None:
        contents = self.contents
        counts = only_counts(contents.recipe.width, moments.rows, moments.weight, moments.squared_weight, moments.tally)
        if isinstance(source, Files):
            contents = contents.with_batch(Batch(source.members("krylov", pinned=False), counts))
        else:
            contents = contents.with_rows(counts)
        self.contents, self.given = replace(contents, is_summarised=False), model

    def _refit(self, new: RowSource, weights: Any) -> None:
        """Krylov left no summary to add to, so the files that it read are read again with the new ones."""
        contents = self.contents
        old = None if contents.loose.rows else Files.again([m for m in contents.members if m.weight], self.config)
        if not old or not isinstance(new, Files):
            raise DataError(NO_SUMMARY)
        pinned = {member.file for member in contents.members if member.pinned} | {each.file for each in new.footers}
        self.contents = replace(contents, batches=(), is_summarised=True)
        self._fit_wide(Files(old.footers + new.footers, old.config, old.listing), weights)
        (batch,) = self.contents.batches
        members = tuple(replace(member, pinned=member.file in pinned) for member in batch.members)
        self.contents = replace(self.contents, batches=(replace(batch, members=members),))

    @cached_property
    def model(self) -> Model:
        self._check_rows()
        model = self.given or solve(self.contents.total, self.options)
        if not self.given and self.contents.total.form == "gram" and not model.is_exact and self.method != "gram":
            self.contents = _as_factors(self.contents, self.config)
            model = solve(self.contents.total, self.options)
        if self.loaded and self.loaded.total_variance and model is not self.loaded:
            return follow(self.loaded, self.contents.recipe.names, model, self.contents.recipe.names)[0]
        wanted = self.options.components
        if isinstance(wanted, int) and wanted > model.components and not self.loaded:
            raise DataError(
                f"n_components={wanted} must be between 1 and min(n_samples, n_features)={model.components}."
            )
        return model

    def _check_rows(self) -> None:
        total = self.contents.total
        if self.samples <= 1:
            causes = {
                f"{count(total.tally['dropped'], 'row')} had missing values and were dropped.": total.tally["dropped"],
                "`sample_weight` counts repeats of a row, so it must sum to more than 1.": total.weight != total.rows,
                "X is empty, or every `sample_weight` is zero.": not total.rows and not total.tally["dropped"],
            }
            found = " ".join(cause for cause, applies in causes.items() if applies)
            raise DataError(f"PCA needs at least 2 rows, and has n_samples={self.samples:g}. {found}".strip())


def _as_factors(contents: Contents, settings: Settings | None) -> Contents:
    """Reads again the files of which there is only a Gram matrix, as a run does when it needs more precision."""
    batches = []
    for batch in contents.batches:
        members = [member for member in batch.members if member.weight is not None]
        rough = [member for member in members if member.form != "tsqr" or not batch.store]
        if batch.summary.form == "gram" and (source := Files.again(rough, settings)):
            summaries = [source.fold(summarising(contents.recipe, "tsqr", source))]
            if batch.store:
                exact = {name for member in members if member.form == "tsqr" for name in member.summaries}
                summaries += map(Store(batch.store, source.storage).read_summary, sorted(exact))
            batch = replace(batch, summary=merge(summaries))
        batches.append(batch)
    contents = replace(contents, batches=tuple(batches))
    if contents.total.form == "gram":
        raise DataError(
            "These components need more precision than the model's Gram matrix has, and its rows cannot all be read "
            "again. Keep fewer components, or fit again with method='tsqr'."
        )
    return contents
