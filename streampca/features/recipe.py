"""The recipe says how a part's columns become features. A store pins it, and scoring replays it."""

import fnmatch
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.errors import SettingsError
from streampca.features.filters import Condition, any_rules_out
from streampca.sources.part import Query

Step = Literal["none", "log", "log1p", "one_hot"]
NoData = tuple[tuple[str, tuple[float, ...]], ...]  # patterns of columns, and their values that mean missing
Missing = Literal["error", "drop", "mean"]


class Feature(NamedTuple):
    name: str
    column: str
    step: Step
    category: str | None = None


@dataclass(frozen=True)
class FeatureColumn:
    """A column that gives one feature, one per element of a vector, or one per category."""

    column: str
    step: Step = "none"
    length: int | None = None
    categories: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.categories) or self.length or 1

    @property
    def features(self) -> list[Feature]:
        if self.categories:
            return [Feature(f"{self.column}={value}", self.column, self.step, value) for value in self.categories]
        names = [f"{self.column}[{index}]" for index in range(self.length)] if self.length else [self.column]
        return [Feature(name, self.column, self.step) for name in names]


@dataclass(frozen=True)
class Recipe:
    sources: tuple[FeatureColumn, ...]
    conditions: tuple[Condition, ...] = ()  # on rows; those on partition keys only pick files
    missing: Missing = "error"
    weights: str | None = None
    is_replay: bool = False  # on new rows, which no filter protects
    nodata: NoData = ()

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for source in self.sources for feature in source.features]

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def markers(self) -> dict[str, tuple[float, ...]]:
        """By column, for those that `nodata` reaches: the values of all the patterns that do, unless one has none."""
        found: dict[str, tuple[float, ...]] = {}
        for pattern, values in self.nodata:
            for column in self.reached_by(pattern):
                found[column] = (*found.get(column, ()), *values) if values and found.get(column) != () else ()
        return found

    def reached_by(self, pattern: str) -> list[str]:
        """Of the columns that may hold markers: the features and the weights."""
        columns = [*self.feature_columns, *filter(None, [self.weights])]
        return [pattern] if pattern in columns else fnmatch.filter(columns, pattern)

    @cached_property
    def is_watched(self) -> NDArray[np.bool_]:
        """Whether each feature is searched for common markers. `nodata: []` says that it has none."""
        each = [self.markers.get(source.column) != () for source in self.sources]
        return np.repeat(each, [source.width for source in self.sources])

    def renamed(self, sources: tuple[FeatureColumn, ...]) -> Recipe:
        """Features that had only positions, under names. Their markers go with them."""
        recipe = replace(self, sources=sources)
        if all(pattern == "*" for pattern, _ in self.nodata):
            return recipe
        nodata: dict[str, set[tuple[float, ...] | None]] = {}
        for old, new in zip(self.features, recipe.features, strict=True):
            nodata.setdefault(new.column, set()).add(self.markers.get(old.column))
        if uneven := next((column for column, each in nodata.items() if len(each) > 1), None):
            raise SettingsError(f"`nodata` differs between features, so they cannot be the one vector {uneven!r}.")
        return replace(recipe, nodata=tuple((name, each) for name, (each,) in nodata.items() if each is not None))

    @cached_property
    def width(self) -> int:
        return sum(source.width for source in self.sources)

    @cached_property
    def columns(self) -> list[str]:
        """Every column that a fit reads."""
        names = [source.column for source in self.sources] + [each.column for each in self.conditions]
        return list(dict.fromkeys(names + ([self.weights] if self.weights else [])))

    @cached_property
    def feature_columns(self) -> tuple[str, ...]:
        return tuple(source.column for source in self.sources)

    @cached_property
    def query(self) -> Query:
        """What to ask of a part."""
        widths = {source.column: source.length or 1 for source in self.sources}
        is_plain = self.columns == self.names and all(source.step == "none" for source in self.sources)
        return Query(
            tuple(self.columns),
            widths=tuple(widths.get(name, 1) for name in self.columns),
            is_plain=is_plain and not self.conditions and not self.weights,
            rules_out=partial(any_rules_out, self.conditions) if self.conditions else None,
        )

    def query_with(self, labels: Sequence[str]) -> Query:
        return replace(self.query, labels=tuple(labels)) if labels else self.query

    @cached_property
    def runs(self) -> list[tuple[FeatureColumn, tuple[str, ...]]]:
        """Neighbouring scalar columns with one step, which are converted together, and the first of each run."""
        alike = groupby(
            self.sources,
            lambda each: each if each.length or each.categories else (each.step, self.markers.get(each.column)),
        )
        runs = (list(sources) for _, sources in alike)
        return [(run[0], tuple(source.column for source in run)) for run in runs]

    @property
    def remedy_for_missing(self) -> str:
        if self.is_replay:
            return "Supply the values, or fit the model with `missing: drop` or `missing: mean`."
        return "Set `missing: drop` or `missing: mean`, or leave the column out with `exclude`."

    def unlogged(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Undoes the logarithms, in place."""
        start = 0
        for source in self.sources:
            part, start = rows[:, start : start + source.width], start + source.width
            if undo := {"log": np.exp, "log1p": np.expm1}.get(source.step):
                undo(part, out=part)
        return rows

    @cached_property
    def for_new_rows(self) -> Recipe:
        """Without what only selects and weighs the training rows."""
        return Recipe(self.sources, missing=self.missing, is_replay=True, nodata=self.nodata)

    def to_json(self) -> dict[str, Any]:
        """Of `nodata`, only what changes the rows. Without any, this is as in format 1, whose hashes must hold."""
        nodata = [[pattern, list(map(repr, values))] for pattern, values in self.nodata if values]
        return {
            "sources": [dict(vars(source)) for source in self.sources],
            "conditions": [asdict(condition) for condition in self.conditions],
            "missing": self.missing,
            "weights": self.weights,
        } | ({"nodata": nodata} if nodata else {})

    @classmethod
    def from_json(cls, data: dict[str, Any], nodata: NoData) -> Recipe:
        return cls(
            tuple(FeatureColumn(**each | {"categories": tuple(each["categories"])}) for each in data["sources"]),
            tuple(Condition(**each | {"values": tuple(each["values"])}) for each in data["conditions"]),
            data["missing"],
            data["weights"],
            nodata=nodata,
        )
