"""The columns of a fit: chosen the first time, and pinned from then on."""

from streampca.errors import SettingsError, some
from streampca.features import choice
from streampca.features.catalog import Catalog
from streampca.features.choice import Columns
from streampca.features.matching import positional
from streampca.features.recipe import FeatureColumn, Recipe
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
    return Columns(positional(part.width, source.missing), has_names=False)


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

    notes = []
    if pinned:
        columns = _since(
            pinned, _chosen(catalog, source, pinned.recipe.sources, pinned if keeps_labels else None), source
        )
    else:
        columns = _chosen(catalog, source)
        if source.columns is None and (texts := choice.numbers_as_text(catalog, columns.labels)):
            notes.append(f"These columns hold numbers stored as text, so they are labels, not features: {some(texts)}.")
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
    left_out = choice.left_out(catalog, {*(each.column for each in features), *labels, *catalog.folder_keys()}, wishes)
    return Columns(Recipe(features, source.conditions, source.missing, wishes.weights), labels, left_out)


def _since(before: Columns, now: Columns, source: Input) -> Columns:
    """Adds what was left out before. A column that was all null has in effect only just appeared."""
    seen = {*before.labels, *(name for name, why in before.left_out.items() if why != Kind.NULL.value)}
    for_good = {choice.EXCLUDED, choice.NOT_NAMED, Kind.NULL.value, choice.NOT_KEPT if source.keep is not None else ""}
    late = {name: LATE for name, why in now.left_out.items() if name not in seen and why not in for_good}
    reasons, copied = {**now.left_out, **before.left_out, **late}, set(now.labels)
    left_out = {name: why for name, why in reasons.items() if name not in copied}
    return Columns(now.recipe, now.labels, left_out, before.has_names)
