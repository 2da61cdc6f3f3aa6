"""What a command or a method asks of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from streampca.errors import SettingsError
from streampca.ledger.entries import Entry
from streampca.settings.sections import Pipeline, Rewrites
from streampca.sources.part import Part

Action = Literal["run", "update", "forget"]


@dataclass(slots=True)
class Request:
    """`run` makes the model follow the pipeline's input. `update` adds to it for good, and `forget` takes from it."""

    pipeline: Pipeline
    action: Action = "run"
    named: Sequence[str] = ()  # the paths given to `update` or `forget`
    part: Part | None = None  # rows in memory, in the place of paths
    full_refresh: bool = False
    accept: bool = False
    rewrites: Rewrites | None = None  # an answer for this request alone, which is not stored

    def __post_init__(self) -> None:
        source, model, refit = self.pipeline.input, self.pipeline.model, self.pipeline.refit
        is_krylov, appends = model.method == "krylov", refit.mode == "append"
        is_count = isinstance(model.components, int)
        conflicts = {
            "`weights` and `counts` cannot go together: choose one.": source.weights and source.counts,
            "`half_life` gives relative weights, so it cannot go with `counts`.": refit.half_life and source.counts,
            "`one_hot` needs a list of values for each column.": not all(source.one_hot.values()),
            "`method: krylov` needs `components` as a count, such as 10.": is_krylov and not is_count,
            "`method: krylov` rereads every file, so it cannot go with `mode: append`.": is_krylov and appends,
        }
        if found := [message for message, applies in conflicts.items() if applies]:
            raise SettingsError(" ".join(found))

    @property
    def inputs(self) -> Sequence[str]:
        """Where it looks for files."""
        return self.pipeline.input.path if self.action == "run" and not self.part else self.named

    @property
    def answer(self) -> Rewrites:
        return self.rewrites or self.pipeline.refit.rewrites

    @property
    def is_guarded(self) -> bool:
        return not self.accept and self.action != "forget"

    def outlives_its_file(self, entry: Entry) -> bool:
        """Whether its rows go on counting after the file has vanished."""
        return entry.batch is not None and (entry.pinned or self.pipeline.refit.mode == "append")
