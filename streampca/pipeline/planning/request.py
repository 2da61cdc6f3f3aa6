"""What a command asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from streampca.errors import SettingsError
from streampca.settings.sections import Pipeline
from streampca.store.state import Member


@dataclass(frozen=True)
class Request:
    pipeline: Pipeline
    action: Literal["run", "update", "forget"] = "run"
    named: tuple[str, ...] = ()  # the paths given to `update` or `forget`
    full_refresh: bool = False
    accept: bool = False
    rewrites: str | None = None  # an answer for this command alone, which is not stored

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
        """Where the command looks for files."""
        return {"run": self.pipeline.input.path, "update": self.named, "forget": ()}[self.action]

    def outlives_its_file(self, member: Member) -> bool:
        """Whether its rows go on counting after the file has vanished."""
        return bool(member.reading) and (member.pinned or self.pipeline.refit.mode == "append")
