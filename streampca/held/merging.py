"""Two fits as one, and a fit's features under other names or in another order."""

from collections import Counter
from dataclasses import replace

import numpy as np

from streampca.core.summary.summary import Summary, merge
from streampca.engine.runner import Runner
from streampca.errors import DataError, some
from streampca.features.recipe import FeatureColumn, Recipe
from streampca.fit.batches import reading_of
from streampca.fit.fit import Fit
from streampca.fs.storage import Storage
from streampca.held.pooling import loose_entry
from streampca.ledger.entries import Batch, Ledger
from streampca.ledger.merging import merge_ledgers
from streampca.store import packs

PREPARED_DIFFERENTLY = (
    "The two models prepare their rows differently (missing values, logarithms, a filter or weights), "
    "so they cannot be merged. Fit both with the same settings."
)


def merged(ours: Fit, theirs: Fit, runner: Runner) -> Fit:
    """It has no model yet. If either was fitted by Krylov it has no total either, and its files must be read again."""
    ours, theirs = _agreed(ours, theirs, runner.storage)
    ledger, shared = merge_ledgers(ours.ledger, theirs.ledger, ours.recipe, runner)
    inputs = list(dict.fromkeys([*ours.pipeline.input.path, *theirs.pipeline.input.path]))
    pipeline = ours.pipeline.with_inputs(inputs)
    if not isinstance(ours.total, Summary) or not isinstance(theirs.total, Summary):
        return Fit(pipeline, ours.columns, ledger, 0, Counter(), None, new=ours.new)
    rest = theirs.total
    if shared:
        others = Ledger([entry for entry in theirs.ledger.entries if entry not in shared])
        rest = packs.total_of(others.weights, runner.storage) if others.rows else Summary.empty(rest.width)
    total, new = merge([ours.total, rest]), ours.new + rest.tally + Counter(rows=rest.rows)
    return Fit(pipeline, ours.columns, ledger, total.rows, total.tally, total, new=new)


def named(fit: Fit, features: tuple[FeatureColumn, ...]) -> Fit:
    """The same rows, with names for features that had only positions."""
    recipe, pipeline = fit.recipe.renamed(features), fit.pipeline
    if recipe.nodata != fit.recipe.nodata:
        nodata = {column: list(map(repr, values)) for column, values in recipe.nodata}
        fit = replace(
            fit, pipeline=pipeline.model_copy(update={"input": pipeline.input.model_copy(update={"nodata": nodata})})
        )
    names = dict(zip(fit.recipe.names, recipe.names, strict=True))

    def renamed(tally: Counter[str]) -> Counter[str]:
        """A key about a feature ends with its name, which has had no colon so far."""
        parts = {key: key.rpartition(":") for key in tally}
        return Counter(
            {start + colon + names.get(name, name): tally[key] for key, (start, colon, name) in parts.items()}
        )

    tally, new = renamed(fit.tally), renamed(fit.new)
    fit = replace(fit, columns=replace(fit.columns, recipe=recipe, has_names=True), tally=tally, new=new)
    if not isinstance(fit.total, Summary):
        return fit
    total = replace(fit.total, tally=tally)
    return replace(fit, total=total, ledger=Ledger([loose_entry(total)], fit.ledger.forgotten))


def _agreed(ours: Fit, theirs: Fit, storage: Storage) -> tuple[Fit, Fit]:
    """The two with one recipe."""
    if ours.recipe.width == theirs.recipe.width and ours.columns.has_names != theirs.columns.has_names:
        features = (ours if ours.columns.has_names else theirs).recipe.sources
        if any(feature.step != "none" for feature in features):  # an array's rows were taken as they were
            raise DataError(PREPARED_DIFFERENTLY)
        ours, theirs = (each if each.columns.has_names else named(each, features) for each in (ours, theirs))
    one, other = ours.recipe, theirs.recipe
    if odd := set(one.names) ^ set(other.names):
        raise DataError(f"Only models of the same features can be merged, and only one has {some(sorted(odd))}.")
    is_alike = set(one.sources) == set(other.sources) and replace(other, sources=one.sources) == one
    if not is_alike or ours.pipeline.options.counts != theirs.pipeline.options.counts:
        raise DataError(PREPARED_DIFFERENTLY)
    return ours, theirs if one.sources == other.sources else _in_the_order_of(one, theirs, storage)


def _in_the_order_of(recipe: Recipe, fit: Fit, storage: Storage) -> Fit:
    """Its witnesses were taken in the old order, so they go."""
    places, reading = {name: place for place, name in enumerate(fit.recipe.names)}, reading_of(recipe)
    order, batches, entries = [places[name] for name in recipe.names], dict[Batch, Batch](), []
    for entry in fit.ledger.entries:
        if (batch := entry.batch) and batch not in batches:
            summaries = tuple(_reordered(summary, order) for summary in packs.load(batch.summaries, storage))
            batches[batch] = replace(batch, reading=reading(entry), summaries=summaries)
        entries.append(replace(entry, batch=batches[batch] if batch else None, witnesses=b""))
    total = _reordered(fit.total, order) if isinstance(fit.total, Summary) else None
    columns, ledger = replace(fit.columns, recipe=recipe), Ledger(entries, fit.ledger.forgotten)
    return replace(fit, columns=columns, ledger=ledger, total=total, model=None)


def _reordered(summary: Summary, order: list[int]) -> Summary:
    gaps = np.argsort(order)[summary.gaps]
    columns = np.concatenate([order, summary.width + np.argsort(gaps)]).astype(np.intp)
    matrix = summary.matrix[np.ix_(columns, columns)] if summary.form == "gram" else summary.matrix[:, columns]
    shift, residual = summary.shift[columns], summary.residual[columns]
    return replace(summary, matrix=matrix, shift=shift, residual=residual, gaps=np.sort(gaps))
