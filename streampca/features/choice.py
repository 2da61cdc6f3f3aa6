"""Which columns are features, which are labels, and why the rest are left out."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from streampca.errors import DataError, SettingsError, some
from streampca.features.catalog import Catalog
from streampca.features.recipe import FeatureColumn, Recipe, Step
from streampca.features.roles import is_identifier, is_list_of_identifiers
from streampca.fs import paths
from streampca.sources import types
from streampca.sources.types import Kind

MOST_FEATURES = 1_000_000
MOST_TEXT_CHECKS = 20
MOST_EXPLAINED = 8
EXCLUDED, NOT_KEPT, NOT_NAMED = "excluded", "not in `keep`", "not in `columns`"
_ELEMENT = re.compile(r"(.*)\[[\d.:-]+\]")
_COMMA = re.compile(r"\s*,(?![^\[]*\])\s*")


@dataclass(frozen=True)
class Wishes:
    """The settings that choose the features. While they stay the same, so do the features."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    log: Sequence[str] = ()
    log1p: Sequence[str] = ()
    one_hot: Mapping[str, Sequence[str]] = field(default_factory=dict)
    weights: str | None = None


@dataclass(frozen=True)
class Columns:
    """The outcome of the choice. A first fit pins it."""

    recipe: Recipe
    labels: Sequence[str] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)  # with reasons
    has_names: bool = True  # if not, the features are x0, x1, … and go by position


def choose_sources(catalog: Catalog, wishes: Wishes) -> tuple[FeatureColumn, ...]:
    excluded = _excluded(catalog, wishes, strict=True)
    if wishes.weights:
        catalog.require(wishes.weights, "weights")
    for name in wishes.one_hot:
        if catalog.require(name, "one_hot").kind in (Kind.VECTOR, Kind.STRUCT, Kind.OTHER):
            raise SettingsError(f"`one_hot` names {name!r}, which does not hold single values.")
    if wishes.columns is None:
        taken = excluded | set(wishes.one_hot) | {wishes.weights}
        lengths = _default_features(catalog, [name for name in catalog.entries if name not in taken])
    else:
        lengths = _named_features(catalog, wishes, excluded)

    steps: dict[str, Step] = {}
    logs: tuple[tuple[Step, Sequence[str]], ...] = (("log", wishes.log), ("log1p", wishes.log1p))
    for step, patterns in logs:
        for pattern in patterns:
            names = [name for name in _matching([pattern], catalog, step) if name in lengths]
            if not names or not wishes.one_hot.keys().isdisjoint(names):
                raise SettingsError(f"`{step}` names {pattern!r}, which is not a numeric feature.")
            if any(steps.setdefault(name, step) != step for name in names):
                raise SettingsError(f"{pattern!r} is under both `log` and `log1p`. Choose one.")
    sources = tuple(
        FeatureColumn(name, "one_hot", categories=tuple(wishes.one_hot[name]))
        if name in wishes.one_hot
        else FeatureColumn(name, steps.get(name, "none"), lengths[name])
        for name in dict.fromkeys([*lengths, *wishes.one_hot])
    )
    _check(sources, catalog, wishes)
    return sources


def choose_labels(
    catalog: Catalog, sources: Sequence[FeatureColumn], wishes: Wishes, keep: Sequence[str] | None
) -> list[str]:
    """The columns to copy beside the scores."""
    if keep is not None:
        return _matching(keep, catalog, "keep")
    taken = {source.column for source in sources if not source.categories} | _excluded(catalog, wishes)
    beside_vector = any(source.length for source in sources) and all(s.length or s.categories for s in sources)
    others = {name: entry for name, entry in catalog.entries.items() if name not in taken and not entry.is_derived}
    numbers = {name for name, entry in others.items() if entry.kind is Kind.NUMBER} if beside_vector else set()
    labels = catalog.labels_among(name for name in others if name not in numbers)
    return [name for name in others if name in labels or name in numbers]


def folder_keys(catalog: Catalog, wishes: Wishes, labels: Collection[str]) -> list[str]:
    """The partition keys that the folders of scores have: all that may be, but an excluded one only if it is kept."""
    unwanted = _excluded(catalog, wishes).difference(labels)
    return [name for name in catalog.folder_keys() if name not in unwanted]


def labels_of_new_rows(catalog: Catalog, recipe: Recipe, wishes: Wishes, kept: Sequence[str] | None) -> list[str]:
    """`kept` are the fit's labels, if `keep` chose them. New data need not have them all."""
    if kept is not None:
        return [name for name in kept if name in catalog.entries]
    return choose_labels(catalog, recipe.sources, wishes, None)


def left_out(catalog: Catalog, used: Collection[str], wishes: Wishes) -> dict[str, str]:
    """Every other column, with the reason."""
    excluded, used, reasons = _excluded(catalog, wishes), {*used, *_with_fields(used, catalog)}, {}
    named = set(_with_fields(_matching(wishes.columns or (), catalog, "columns", strict=False), catalog))
    others = {
        name: entry for name, entry in catalog.entries.items() if name not in used and entry.kind is not Kind.STRUCT
    }
    labels = catalog.labels_among(name for name in others if name not in excluded)
    for name, entry in others.items():
        if name in excluded:
            reasons[name] = EXCLUDED
        elif name == wishes.weights:
            reasons[name] = "the weights"
        elif entry.is_derived:
            reasons[name] = "a geometry's bounding box"
        elif name in labels:
            reasons[name] = NOT_KEPT
        elif entry.kind in (Kind.NULL, Kind.OTHER):
            reasons[name] = Kind.NULL.value if entry.kind is Kind.NULL else f"of type {entry.types[0]}"
        elif wishes.columns is not None and name not in named:
            reasons[name] = NOT_NAMED
        elif entry.kind is Kind.VECTOR and is_list_of_identifiers(name):
            reasons[name] = "lists of identifiers"
        else:
            reasons[name] = "lists that are short or differ in length" if entry.kind is Kind.VECTOR else "not a feature"
    return reasons


def numbers_as_text(catalog: Catalog, among: Iterable[str]) -> list[str]:
    texts = [name for name in among if Kind.TEXT in catalog.entries[name].kinds and not is_identifier(name)]
    return [name for name in texts[:MOST_TEXT_CHECKS] if catalog.holds_numbers_as_text(name)]


def _matching(patterns: Sequence[str], catalog: Catalog, setting: str, strict: bool = True) -> list[str]:
    """Names in the order asked for. An exact name wins over a pattern."""
    names: list[str] = []
    for pattern in _split(patterns, catalog):
        if pattern in catalog.entries:
            names.append(pattern)
        elif paths.GLOB.search(pattern) and (found := [n for n in catalog.entries if fnmatchcase(n, pattern)]):
            names += found
        elif strict and (element := _ELEMENT.fullmatch(pattern)) and element[1] in catalog.entries:
            raise SettingsError(f"`{setting}` names {pattern!r}, but a vector goes whole. Name {element[1]!r}.")
        elif strict and not (setting == "exclude" and paths.GLOB.search(pattern)):
            catalog.require(pattern, setting)
    return list(dict.fromkeys(names))


def _split(patterns: Sequence[str], catalog: Catalog) -> list[str]:
    """`a, b` stands for two names, unless a column is named so or it is a pattern such as `x[1,2]`."""
    return [
        part
        for pattern in patterns
        for part in ([pattern] if pattern in catalog.entries else filter(None, _COMMA.split(pattern)))
    ]


def _with_fields(names: Iterable[str], catalog: Catalog) -> list[str]:
    """A struct stands for its fields."""
    return [each for name in names for each in catalog.fields.get(name, [name])]


def _excluded(catalog: Catalog, wishes: Wishes, strict: bool = False) -> set[str]:
    return set(_with_fields(_matching(wishes.exclude, catalog, "exclude", strict), catalog))


def _default_features(catalog: Catalog, among: list[str]) -> dict[str, int | None]:
    kinds = {name: catalog.entries[name].kind for name in among}
    numeric = [name for name, kind in kinds.items() if kind is Kind.NUMBER and not catalog.entries[name].is_derived]
    labels = catalog.labels_among(numeric)
    scalars = [name for name in numeric if name not in labels]
    lists = (name for name, kind in kinds.items() if kind is Kind.VECTOR and not is_list_of_identifiers(name))
    lengths = {name: catalog.vector_length(name) for name in lists}
    # A Spark vector was assembled to be the features, perhaps from the columns beside it.
    assembled = {name for name in lengths if any(map(types.is_spark_vector, catalog.entries[name].types))}
    long = {name: length for name, length in lengths.items() if length and length > len(scalars)}
    long = long or {name: length for name, length in lengths.items() if length and name in assembled}
    if len(long) > 1:
        raise DataError(
            f"The input has several vector columns: {some(map(repr, long))}. "
            "Name the ones to use under `columns` (--columns)."
        )
    return {**long} or dict.fromkeys(scalars)


def _named_features(catalog: Catalog, wishes: Wishes, excluded: set[str]) -> dict[str, int | None]:
    lengths: dict[str, int | None] = {}
    for pattern in _split(wishes.columns or (), catalog):
        names = _with_fields(_matching([pattern], catalog, "columns"), catalog)
        if names != [pattern]:  # a pattern takes what can be a feature
            numeric = [name for name in names if catalog.entries[name].kind in (Kind.NUMBER, Kind.VECTOR)]
            unmeasured = {wishes.weights, *catalog.labels_among(numeric)}
            measured = [name for name in numeric if name not in unmeasured]
            names = measured or numeric or names
        for name in (name for name in names if name not in excluded):
            is_vector = catalog.entries[name].kind is Kind.VECTOR
            lengths[name] = catalog.vector_length(name) if is_vector else None
            if is_vector and not lengths[name]:
                raise DataError(
                    f"The lists in column {name!r} are empty or differ in length, so they give no features."
                )
    return lengths


def _check(sources: tuple[FeatureColumn, ...], catalog: Catalog, wishes: Wishes) -> None:
    if not sources:
        reasons = left_out(catalog, (), wishes)
        found = list(reasons)
        found[:MOST_EXPLAINED] = [f"{n!r} ({_why_not(catalog, n, reasons[n])})" for n in found[:MOST_EXPLAINED]]
        has = some(found, MOST_EXPLAINED) or "no columns"
        raise DataError(
            f"The input has no numeric column to use as a feature. It has {has}. "
            "Name features under `columns` (--columns), or convert them to a numeric type."
        )
    if (width := sum(source.width for source in sources)) > MOST_FEATURES:
        raise DataError(f"The input has {width:,} features, and the limit is {MOST_FEATURES:,}. Narrow `columns`.")
    names = Counter(feature.name for source in sources for feature in source.features)
    if repeated := [name for name, times in names.items() if times > 1]:
        raise SettingsError(f"Two features would both be named {repeated[0]!r}. Leave one out.")


def _why_not(catalog: Catalog, name: str, reason: str) -> str:
    if reason != NOT_KEPT:
        return reason
    role = catalog.labels_among([name])[name]
    return "numbers stored as text" if role == Kind.TEXT.value and catalog.holds_numbers_as_text(name) else role
