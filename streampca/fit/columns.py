"""The columns of a fit: chosen the first time, and pinned from then on."""

from dataclasses import replace

from streampca.errors import SettingsError, some, suggest
from streampca.features import choice, roles, vector_types
from streampca.features.catalog import Catalog
from streampca.features.choice import Columns
from streampca.features.matching import positional
from streampca.features.recipe import FeatureColumn, Recipe
from streampca.features.vector_types import VectorExample
from streampca.fit.fit import Fit
from streampca.fs.storage import Storage
from streampca.ledger.changes import Changes
from streampca.ledger.request import Request
from streampca.settings.sections import Input
from streampca.sources.formats import Opener
from streampca.sources.part import Part
from streampca.sources.types import Kind

LATE = "it appeared after the first fit; --full-refresh adopts it"


def columns_of_part(part: Part, source: Input, storage: Storage) -> Columns:
    """For a first fit of rows that are in no file."""
    if not part.width:
        return _chosen(Catalog([part], storage), source)
    if source.columns is not None or source.exclude or source.counts:
        raise SettingsError("X has no column names, so `columns`, `exclude` and `sample_weight` cannot name any.")
    recipe = positional(part.width, source.missing)
    return Columns(recipe if source.nodata is None else _with_nodata(recipe, source), has_names=False)


def columns_of_files(
    request: Request, previous: Fit | None, changes: Changes, opener: Opener
) -> tuple[Columns, list[str]]:
    """Also returns notes. Files that were read before are opened only if some choice must be made again."""
    source = request.pipeline.input
    pinned = previous.columns if previous and _keeps_features(request, previous, changes) else None
    keeps_labels = bool(previous and pinned and previous.pipeline.input.keep == source.keep)
    untried = {condition.column for condition in source.conditions} - set(pinned.recipe.columns if pinned else ())

    readable = [entry for entry in changes.ledger.counted if entry.file in changes.readable]
    surveyed = [entry.file for entry in readable if untried or not keeps_labels or not entry.batch]
    catalog = Catalog(opener.all(surveyed), opener.storage)
    if not surveyed and previous:  # there is nothing to choose from
        pinned, keeps_labels, untried = previous.columns, True, set()
    for name in sorted(untried):
        catalog.require(name, "filter")

    if pinned:
        chosen = _chosen(catalog, source, pinned.recipe.sources, pinned if keeps_labels else None)
        columns, notes = _since(pinned, chosen, source), []
    else:
        columns = _chosen(catalog, source)
        notes = _notes(catalog, columns, source)
    _check_vectors(catalog, columns.recipe, previous if pinned else None, changes, opener)
    if twins := [f"{one!r} and {other!r}" for one, other in catalog.near_twins(columns.labels)]:
        notes.append(f"These labels differ only in case or spacing, and are copied apart: {some(twins)}.")
    return columns, notes


def _keeps_features(request: Request, previous: Fit, changes: Changes) -> bool:
    before, source = previous.pipeline.input, request.pipeline.input
    is_other_data = before.path != source.path and not any(entry.batch for entry in changes.ledger.entries)
    return before.wishes == source.wishes and not request.full_refresh and not is_other_data


def _chosen(
    catalog: Catalog, source: Input, features: tuple[FeatureColumn, ...] = (), labelled: Columns | None = None
) -> Columns:
    """Whatever is not given is chosen from the catalog."""
    wishes = source.wishes
    features = features or choice.choose_sources(catalog, wishes)
    labels = labelled.labels if labelled else choice.choose_labels(catalog, features, wishes, source.keep)
    left_out = choice.left_out(
        catalog, {*(each.column for each in features), *labels, *choice.folder_keys(catalog, wishes, labels)}, wishes
    )
    return Columns(
        _with_nodata(Recipe(features, source.conditions, source.missing, wishes.weights), source), labels, left_out
    )


def _with_nodata(recipe: Recipe, source: Input) -> Recipe:
    names = recipe.feature_columns
    for pattern, _ in (nodata := source.markers):
        if not recipe.reached_by(pattern):
            raise SettingsError(f"`nodata` names {pattern!r}, which is no feature. {suggest(pattern, names)}")
    return replace(recipe, nodata=nodata) if nodata else recipe


def _notes(catalog: Catalog, columns: Columns, source: Input) -> list[str]:
    """On a choice that may surprise."""
    notes, features = [], columns.recipe.feature_columns
    if source.columns is None and not any(feature.length for feature in columns.recipe.sources):
        found = catalog.labels_among(columns.labels)
        if clocks := [f"{name} ({role})" for name, role in found.items() if role in roles.BY_VALUES]:
            notes.append(f"By their values, these are labels: {some(clocks)}. To fit one, name it under `columns`.")
    if source.columns is None and (texts := choice.numbers_as_text(catalog, columns.labels)):
        notes.append(f"These columns hold numbers stored as text, so they are labels, not features: {some(texts)}.")
    if source.columns is None and source.keep and (both := [name for name in columns.labels if name in features]):
        notes.append(
            f"`keep` only copies, so these are still features: {some(both)}. To not fit one, `exclude` it too."
        )
    return notes


def _check_vectors(catalog: Catalog, recipe: Recipe, previous: Fit | None, changes: Changes, opener: Opener) -> None:
    """An earlier file is opened only if the new ones are of another size than the model's rows."""
    earlier = [entry for entry in changes.ledger.counted if entry.batch and entry.rows]
    for column in (feature.column for feature in recipe.sources if feature.length):
        size = (
            previous.model and vector_types.size_in(previous.model, previous.recipe, column)
            if previous and earlier
            else None
        )
        if not size and len(catalog.entries[column].types if column in catalog.entries else ()) < 2:
            continue
        examples = vector_types.examples_in(catalog, column)
        if size and (odd := next((each for each in examples if vector_types.are_unlike(each.size, size)), None)):
            readable = [entry.file for entry in earlier if entry.file in changes.readable][:1]
            known = vector_types.examples_in(Catalog(opener.all(readable), opener.storage), column)
            examples = [odd, *(known or [VectorExample(earlier[0].file.path, False, size)])]
        vector_types.refuse_mixed(column, examples)


def _since(before: Columns, now: Columns, source: Input) -> Columns:
    """Adds what was left out before. A column that was all null has in effect only just appeared."""
    seen = {*before.labels, *(name for name, why in before.left_out.items() if why != Kind.NULL.value)}
    for_good = {choice.EXCLUDED, choice.NOT_NAMED, Kind.NULL.value, choice.NOT_KEPT if source.keep is not None else ""}
    late = {name: LATE for name, why in now.left_out.items() if name not in seen and why not in for_good}
    reasons, copied = {**now.left_out, **before.left_out, **late}, set(now.labels)
    left_out = {name: why for name, why in reasons.items() if name not in copied}
    return Columns(now.recipe, now.labels, left_out, before.has_names)
