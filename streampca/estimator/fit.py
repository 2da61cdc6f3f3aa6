"""Rows go into a model's contents at once. The model is solved only when a result is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

from streampca.core.blocks import summarise
from streampca.core.drift import follow
from streampca.core.model import Model, Options, solve
from streampca.core.summary import Form, Summary, merge
from streampca.data.footers import read_footers
from streampca.data.listing import Listing, locate
from streampca.data.prepare import Prepared
from streampca.data.recipe import Recipe
from streampca.data.storage import Storage
from streampca.engine.threads import BLOCK_VALUES
from streampca.errors import DataError, count
from streampca.estimator.files import Files
from streampca.estimator.memory import InMemory, blocks_of, checked_weights
from streampca.estimator.running import Settings
from streampca.estimator.source import Fold, RowSource
from streampca.pipeline.contents import Batch, Contents
from streampca.pipeline.loading import load_config
from streampca.store.store import Store


def summarising(recipe: Recipe, form: Form, source: RowSource, weights: Any = None) -> Fold:
    rows = source.rows if form == "tsqr" and source.rows else 2 * recipe.width
    return Fold(recipe, partial(_summarise, recipe.width, form), weights=weights, summary_rows=rows)


def _summarise(width: int, form: Form, blocks: Iterator[Prepared], block_rows: int) -> Summary:
    return summarise((prepared.block for prepared in blocks), width, form, block_rows)


def grown(contents: Contents, source: RowSource, weights: Any, method: str, is_partial: bool) -> Contents:
    """Any row may later be merged or saved, and never be read again, so `auto` keeps a factor's accuracy."""
    form: Form = "gram" if method == "gram" else "tsqr"
    if isinstance(source, Files):
        source = source.new_to(contents)
        inputs = contents.inputs or tuple(source.listing.by_input)
        contents = replace(contents, inputs=inputs, skipped=contents.skipped | source.listing.skipped)
        if not source.footers:
            return contents
        summary = source.fold(summarising(contents.recipe, form, source, weights))
        return contents.with_batch(Batch(source.members(summary, pinned=is_partial), summary))
    fold = summarising(contents.recipe, form, source, weights)
    if is_partial and isinstance(source, InMemory) and source.held.rows * contents.recipe.width < BLOCK_VALUES:
        for prepared in blocks_of(source.held, fold, checked_weights(weights, source.held.rows)):
            contents = contents.with_block(prepared.block, form)
        return contents
    return contents.with_rows(source.fold(fold))


@dataclass(eq=False)
class Fit:
    """The state of an estimator after one call, with the settings of that call."""

    contents: Contents
    options: Options
    method: str
    config: Settings | None = field(repr=False)
    loaded: Model | None = None  # from a store: the signs follow it
    is_as_loaded: bool = False
    seen: dict[str, str] = field(default_factory=dict)  # by store: the current version's folder, when last looked at
    saved_to: set[str] = field(default_factory=set)  # the folders of versions that hold just this model

    @property
    def samples(self) -> float:
        total = self.contents.total
        return total.weight if self.options.counts else total.rows

    @property
    def divisor(self) -> float:
        total = self.contents.total
        return total.weight - (1 if self.options.counts else total.squared_weight / total.weight)

    @cached_property
    def model(self) -> Model:
        self._check_rows()
        if self.loaded and self.is_as_loaded:
            return self.loaded
        model = solve(self.contents.total, self.options)
        if self.contents.total.form == "gram" and not model.is_exact and self.method == "auto":
            self.contents = _as_factors(self.contents, self.config)
            model = solve(self.contents.total, self.options)
        if self.loaded and self.loaded.total_variance:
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
                "A row with a `sample_weight` of zero does not count.": not total.rows and not total.tally["dropped"],
            }
            found = " ".join(cause for cause, applies in causes.items() if applies)
            raise DataError(f"PCA needs at least 2 rows, and has n_samples={self.samples:g}. {found}".strip())


def _as_factors(contents: Contents, settings: Settings | None) -> Contents:
    """Reads again the files of which there is only a Gram matrix, as a run does when it needs more precision."""
    config, batches = load_config(settings), []
    storage = Storage(config.storage_options)
    for batch in contents.batches:
        members = [member for member in batch.members if member.weight is not None]
        files = [member.file for member in members if member.form != "tsqr" or not batch.store]
        present = {file.fingerprint for file in locate(files, storage).values()}
        if batch.summary.form == "gram" and all(file.fingerprint in present for file in files):
            source = Files(list(read_footers(files, storage).values()), config, Listing())
            exact = set(chain.from_iterable(member.summaries for member in members if member.form == "tsqr"))
            stored = [Store(batch.store, storage).read_summary(name) for name in sorted(exact)] if batch.store else []
            batch = replace(batch, summary=merge([source.fold(summarising(contents.recipe, "tsqr", source)), *stored]))
        batches.append(batch)
    contents = replace(contents, batches=tuple(batches))
    if contents.total.form == "gram":
        raise DataError(
            "These components need more precision than the model's Gram matrix has, and its rows cannot all be read "
            "again. Keep fewer components, or accept the error with method='gram'."
        )
    return contents
