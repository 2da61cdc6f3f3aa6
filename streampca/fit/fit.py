"""What a fit leaves, and the next one builds on."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from streampca.core.model.drift import Drift, follow
from streampca.core.model.model import Model
from streampca.core.summary.summary import Summary
from streampca.features.choice import Columns
from streampca.features.matching import positional
from streampca.features.recipe import Recipe
from streampca.ledger.entries import Ledger, StoredSummary
from streampca.settings.sections import Pipeline
from streampca.sources.files import File
from streampca.store.store import Snapshot


@dataclass(eq=False, slots=True)
class Fit:
    pipeline: Pipeline
    columns: Columns
    ledger: Ledger
    rows: int  # that were fitted, and so neither filtered out nor dropped
    tally: Counter[str]
    total: Summary | StoredSummary | None  # of all the rows; Krylov has none, and a store keeps none of few wide rows
    model: Model | None = None  # None until it is solved
    new: Counter[str] = field(
        default_factory=Counter
    )  # the tally of the rows that it added, and their number as `rows`
    read: Collection[File] = ()
    notes: Sequence[str] = ()
    restores: int | None = None  # the version that it is a rollback to

    @classmethod
    def of(cls, snapshot: Snapshot) -> Fit:
        state, version, ledger = snapshot.state, snapshot.version, snapshot.ledger
        columns, recipe = state.columns, state.recipe
        if all(entry.is_from_memory for entry in ledger.entries):
            columns = replace(columns, has_names=recipe.sources != positional(recipe.width, recipe.missing).sources)
        total, model = snapshot.stored_total, snapshot.model
        return cls(state.pipeline, columns, ledger, version.rows, state.tally, total, model, restores=version.restores)

    @property
    def recipe(self) -> Recipe:
        return self.columns.recipe

    def following(self, previous: Fit | None) -> tuple[Model, Drift | None]:
        """Its model with the previous one's signs, and how far it has drifted from that."""
        assert self.model
        if not previous or not previous.model:
            return self.model, None
        return follow(previous.model, previous.recipe.names, self.model, self.recipe.names)
