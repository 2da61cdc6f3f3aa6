"""The columns of a run: chosen on the first fit, and pinned from then on."""

from dataclasses import dataclass, field

from streampca.data import choice
from streampca.data.catalog import Catalog
from streampca.data.recipe import Recipe
from streampca.data.types import Kind
from streampca.errors import some
from streampca.fs.storage import Storage
from streampca.pipeline.planning.changes import Changes
from streampca.pipeline.planning.request import Request
from streampca.settings.sections import Input
from streampca.store.state import State
from streampca.store.store import Snapshot

LATE = "it appeared after the first fit; --full-refresh adopts it"


@dataclass(frozen=True)
class Columns:
    recipe: Recipe
    labels: list[str]
    left_out: dict[str, str]
    notes: list[str] = field(default_factory=list)


def settle_columns(request: Request, previous: Snapshot | None, changes: Changes, storage: Storage) -> Columns:
    source = request.pipeline.input
    wishes, state = source.wishes, previous.state if previous else None
    before = Input.model_validate(state.settings["input"]) if state else None
    is_other_data = bool(before and before.path != source.path and not any(m.reading for m in changes.members))
    if not before or before.wishes != wishes or request.full_refresh or is_other_data:
        state = None
    relabel = not state or not before or before.keep != source.keep
    tested = {condition.column for condition in source.conditions}
    untried = tested - set(state.recipe.columns if state else ())

    readable = [member for member in changes.counted if member.file in changes.readable]
    survey = readable if relabel or untried else [member for member in readable if not member.reading]
    catalog = Catalog(changes.footers_of(survey, storage), storage)
    if not survey and previous:  # nothing can be read, so there is nothing to choose from
        state, relabel, untried = previous.state, False, set()
    for name in sorted(untried):
        catalog.require(name, "filter")
    sources = state.recipe.sources if state else choice.choose_sources(catalog, wishes)
    recipe = Recipe(sources, source.conditions, source.missing, wishes.weights)
    labels = state.labels if state and not relabel else choice.choose_labels(catalog, sources, wishes, source.keep)

    left_out = choice.left_out(catalog, {*(each.column for each in sources), *labels, *catalog.folder_keys()}, wishes)
    notes = []
    if state:
        copied = set(labels)
        left_out = {name: why for name, why in _since(state, left_out, source).items() if name not in copied}
    elif source.columns is None and (texts := choice.numbers_as_text(catalog, labels)):
        notes.append(f"These columns hold numbers stored as text, so they are labels, not features: {some(texts)}.")
    if twins := [f"{one!r} and {other!r}" for one, other in catalog.near_twins(labels)]:
        notes.append(f"These labels differ only in case or spacing, and are copied apart: {some(twins)}.")
    return Columns(recipe, labels, left_out, notes)


def _since(state: State, left_out: dict[str, str], source: Input) -> dict[str, str]:
    """What was left out before, and what is now. A column that was all null has in effect only just appeared."""
    seen = {*state.labels, *(name for name, why in state.left_out.items() if why != Kind.NULL.value)}
    for_good = {choice.EXCLUDED, choice.NOT_NAMED, Kind.NULL.value, choice.NOT_KEPT if source.keep is not None else ""}
    late = {name: LATE for name, why in left_out.items() if name not in seen and why not in for_good}
    return left_out | state.left_out | late
