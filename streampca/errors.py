"""The one exception family. A message names the cause and the remedy, in one paragraph."""

import math
from collections.abc import Iterable
from difflib import get_close_matches


class StreampcaError(Exception):
    exit_status = 1


class DataError(StreampcaError, ValueError):
    """The input cannot give a model or scores as it is."""


class TooFewRows(DataError):
    """More rows would mend it."""

    def __init__(self, message: str, samples: float = 0) -> None:
        super().__init__(message)
        self.samples = samples  # the usable rows, each counted as often as it occurs


class ConvergenceError(DataError):
    """An iterative method did not reach the promised accuracy."""


class StoreError(StreampcaError):
    """The store or an output folder cannot be read or written."""


class ResourceError(StreampcaError):
    """There is too little memory, or no usable cluster."""

    needed = 0  # bytes, where a budget says so


class SettingsError(StreampcaError):
    """A pipeline, config or flag is wrong."""

    exit_status = 2


class GuardError(StreampcaError):
    """A guard stopped the run before it published."""

    exit_status = 3

    def __init__(self, guards: dict[str, str]) -> None:
        super().__init__(guards)
        self.guards = guards

    def __str__(self) -> str:
        return " ".join(self.guards.values())


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    every = [str(name) for name in names]
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(bytes: float) -> str:
    power = min(int(math.log10(max(bytes, 1))) // 3, 4)
    return f"{bytes / 1000**power:,.{1 if power else 0}f} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence offering the valid name nearest to a wrong one, or else the first few."""
    by_folded = {option.casefold(): option for option in valid}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"The choices are {some(by_folded.values(), 14)}."


def one_line(text: object) -> str:
    """Another library's words, to go inside a sentence."""
    return " ".join(str(text).split()).rstrip(".")
