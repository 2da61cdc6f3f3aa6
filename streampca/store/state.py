"""What a version remembers of its settings and columns, so that the next run can build on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streampca.features.choice import Columns
from streampca.features.recipe import Recipe
from streampca.settings.sections import Pipeline
from streampca.store import codec


@dataclass(frozen=True)
class State:
    pipeline: Pipeline
    columns: Columns
    tally: Counter[str]
    rows_unscored: int | None  # None if no scores were written
    notes: Sequence[str]

    @property
    def recipe(self) -> Recipe:
        return self.columns.recipe


def encode_state(state: State) -> bytes:
    columns = state.columns
    return codec.encode_json(
        {
            "settings": state.pipeline.model_dump(mode="json"),
            "recipe": columns.recipe.to_json(),
            "labels": list(columns.labels),
            "left_out": dict(columns.left_out),
            "tally": dict(state.tally),
            "rows_unscored": state.rows_unscored,
            "notes": list(state.notes),
        }
    )


def state_of(document: dict[str, Any]) -> State:
    pipeline = Pipeline.model_validate(document["settings"])
    columns = Columns(
        Recipe.from_json(document["recipe"], pipeline.input.markers), document["labels"], document["left_out"]
    )
    return State(pipeline, columns, Counter(document["tally"]), document["rows_unscored"], document["notes"])
