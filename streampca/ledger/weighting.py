"""Which partitions count, and for how much: partition filters, the window and the half-life."""

from collections.abc import Sequence
from dataclasses import dataclass

from streampca.errors import SettingsError, suggest
from streampca.ledger.entries import Entry
from streampca.settings.sections import Pipeline
from streampca.sources import partitions
from streampca.sources.files import File

Partition = tuple[str, ...]


@dataclass(frozen=True)
class Weighting:
    weights: dict[str, float]  # by a file's `hive`
    reasons: dict[str, str]  # for the partitions that do not count


def weigh_partitions(entries: Sequence[Entry], lost: Sequence[File], pipeline: Pipeline) -> Weighting:
    """`lost` files do not hold a place in the window, but learn whether they would still be in it."""
    files = {file.hive: file for file in [*lost, *(entry.file for entry in entries)]}
    present = {entry.file.hive for entry in entries}
    exempt = present - {entry.file.hive for entry in entries if not entry.pinned}
    conditions, reasons = pipeline.input.conditions, {}
    for hive, file in files.items():
        if not all(each.holds_for_key(file.keys[each.column]) for each in conditions if each.column in file.keys):
            reasons[hive] = "`filter` leaves its partition out"

    def partitions_by(keys: Sequence[str], setting: str, optional: set[str]) -> dict[str, Partition]:
        found = {}
        for hive, file in files.items():
            if hive in reasons:
                continue
            values = [file.keys.get(key) for key in keys]
            if absent := [key for key in keys if key not in file.keys]:
                if hive in present - optional:
                    hint = suggest(absent[0], file.keys) if file.keys else "Keys are folders such as day=2026-01-31."
                    raise SettingsError(
                        f"`{setting}` is by {absent[0]!r}, which is not a partition key of {file.path}. {hint}"
                    )
            elif None in values:
                reasons[hive] = f"its partition has no value for `{setting}`"
            else:
                found[hive] = tuple(str(value) for value in values)
        return found

    if (window := pipeline.refit.window) and (found := partitions_by(window.by, "window", exempt)):
        ranks = dict(zip(found, _ranks(window.by, list(found.values())), strict=True))
        newest = sorted({rank for hive, rank in ranks.items() if hive in present})[-window.last :]
        if len(newest) == window.last:
            reasons |= {hive: "it is older than the window" for hive, rank in ranks.items() if rank < newest[0]}

    weights = {}
    if (decay := pipeline.refit.half_life) and (found := partitions_by(decay.by, "half_life", set())):
        if (places := partitions.positions(decay.by, list(found.values()))) is None:
            raise SettingsError(
                f"`half_life` cannot tell the age of a partition such as {next(iter(found))}. It needs one key of "
                "numbers or dates, or the keys year, month, day and hour in that order."
            )
        now = max((place for hive, place in zip(found, places, strict=True) if hive in present), default=0)
        weights = {hive: 0.5 ** (max(now - place, 0) / decay.after) for hive, place in zip(found, places, strict=True)}
    return Weighting({hive: weights.get(hive, 1.0) for hive in files if hive not in reasons}, reasons)


def _ranks(keys: Sequence[str], found: list[Partition]) -> list[tuple[object, ...]]:
    columns = [partitions.comparable(texts) for texts in zip(*found, strict=True)]
    for key, column in zip(keys, columns, strict=True):
        if isinstance(column[0], str):  # as text, 10 would come before 9, and the window would be wrong
            odd = next(
                (text for text in map(str, column) if isinstance(partitions.comparable([text])[0], str)),
                column[0],
            )
            raise SettingsError(
                f"`window` orders {key!r} as numbers or as dates such as 2026-01-31, and {odd!r} does not fit. "
                "Rename that partition, or leave it out with `filter`."
            )
    return list(zip(*columns, strict=True))
