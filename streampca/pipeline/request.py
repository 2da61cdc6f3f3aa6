"""What a command asks for."""

from dataclasses import dataclass
from typing import Literal

from streampca.errors import SettingsError
from streampca.pipeline.settings import Pipeline


@dataclass(frozen=True)
class Request:
    pipeline: Pipeline
    action: Literal["run", "update", "forget"] = "run"
    named: tuple[str, ...] = ()  # the paths given to `update` or `forget`
    full_refresh: bool = False
    accept: bool = False
    rewrites: str | None = None  # an answer for this command alone, which is not stored

    def __post_init__(self) -> None:
        source, refit = self.pipeline.input, self.pipeline.refit
        conflicts = {
            "`weights` and `counts` cannot go together: choose one.": source.weights and source.counts,
            "`half_life` gives relative weights, so it cannot go with `counts`.": refit.half_life and source.counts,
            "`one_hot` needs a list of values for each column.": not all(source.one_hot.values()),
        }
        if found := [message for message, applies in conflicts.items() if applies]:
            raise SettingsError(" ".join(found))
