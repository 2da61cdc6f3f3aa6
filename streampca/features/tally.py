"""What preparing some rows has counted, in words."""

from collections.abc import Mapping

from streampca.errors import count, some
from streampca.features.recipe import Recipe


def tally_notes(tally: Mapping[str, int], recipe: Recipe) -> list[str]:
    notes = []
    if gaps := [f"{name} ({number:,})" for name, number in _counted("missing:", tally).items()]:
        filled = " were filled with the mean" if recipe.missing == "mean" else ""
        notes.append(f"Missing values{filled}: {some(gaps)}.")
    return notes + [
        f"In {count(number, 'row')}, {name} has a value that `one_hot` does not list, so its features are 0."
        for name, number in _counted("unlisted:", tally).items()
    ]


def _counted(prefix: str, tally: Mapping[str, int]) -> dict[str, int]:
    return {key.removeprefix(prefix): number for key, number in tally.items() if number and key.startswith(prefix)}
