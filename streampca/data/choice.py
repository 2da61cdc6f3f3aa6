"""Which columns are features, which are labels, and why the rest are left out."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from streampca.data import paths
from streampca.data.catalog import Catalog
from streampca.data.recipe import Source, Step
from streampca.data.types import Kind
from streampca.errors import DataError, SettingsError, some

MOST_FEATURES = 1_000_000
MOST_TEXT_CHECKS = 20


@dataclass(frozen=True)
class Wishes:
    """The settings that choose the features. While they stay the same, so do the features."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    log: Sequence[str] = ()
    log1p: Sequence[str] = ()
    one_hot: Mapping[str, Sequence[str]] = field(default_factory=dict)
    weights: str | None = None


def choose_sources(catalog: Catalog, wishes: Wishes) -> tuple[Source, ...]:
    excluded = set(_matching(wishes.exclude, catalog, "exclude"))
    if wishes.weights:
        catalog.require(wishes.weights, "weights")
    for name in wishes.one_hot:
        if catalog.require(name, "one_hot").kind in (Kind.VECTOR, Kind.STRUCT, Kind.OTHER):
            raise SettingsError(f"`one_hot` names {name!r}, which does not hold single values.")
    if wishes.columns is None:
        taken = excluded | set(wishes.one_hot) | {wishes.weights}
        lengths = _default_features(catalog, [name for name in catalog.entries if name not in taken], wishes)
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
        Source(name, "one_hot", categories=tuple(wishes.one_hot[name]))
        if name in wishes.one_hot
        else Source(name, steps.get(name, "none"), lengths[name])
        for name in dict.fromkeys([*lengths, *wishes.one_hot])
    )
    _check(sources, catalog, wishes)
    return sources


def choose_labels(catalog: Catalog, sources: Sequence[Source], wishes: Wishes, keep: Sequence[str] | None) -> list[str]:
    """The columns to copy beside the scores."""
    if keep is not None:
        return _matching(keep, catalog, "keep")
    taken = {source.column for source in sources if not source.categories} | _excluded(catalog, wishes)
    beside_vector = any(source.length for source in sources) and all(s.length or s.categories for s in sources)
    return [
        name
        for name, entry in catalog.entries.items()
        if name not in taken and (catalog.is_label(name) or (beside_vector and entry.kind is Kind.NUMBER))
    ]


def left_out(catalog: Catalog, used: Collection[str], wishes: Wishes) -> dict[str, str]:
    """Every other column, with the reason."""
    excluded, reasons = _excluded(catalog, wishes), {}
    for name, entry in catalog.entries.items():
        if name in used or entry.kind is Kind.STRUCT or any(above in used for above in _structs_above(name)):
            continue
        if name in excluded:
            reasons[name] = "excluded"
        elif name == wishes.weights:
            reasons[name] = "the weights"
        elif catalog.is_label(name):
            reasons[name] = "not in `keep`"
        elif entry.kind in (Kind.NULL, Kind.OTHER):
            reasons[name] = "only nulls" if entry.kind is Kind.NULL else f"of type {entry.types[0]}"
        elif wishes.columns is not None:
            reasons[name] = "not in `columns`"
        else:
            reasons[name] = "a short or uneven list" if entry.kind is Kind.VECTOR else "not a feature"
    return reasons


def numbers_as_text(catalog: Catalog, among: Iterable[str]) -> list[str]:
    texts = [name for name in among if Kind.TEXT in catalog.entries[name].kinds]
    return [name for name in texts[:MOST_TEXT_CHECKS] if catalog.holds_numbers_as_text(name)]


def _matching(patterns: Sequence[str], catalog: Catalog, setting: str, strict: bool = True) -> list[str]:
    """Names in the order asked for. An exact name wins over a pattern, and over a list with commas."""
    names: list[str] = []
    for pattern in patterns:
        if pattern in catalog.entries:
            names.append(pattern)
        elif paths.GLOB.search(pattern) and (found := [n for n in catalog.entries if fnmatchcase(n, pattern)]):
            names += found
        elif "," in pattern:
            names += _matching([part.strip() for part in pattern.split(",")], catalog, setting, strict)
        elif strict and not (setting == "exclude" and paths.GLOB.search(pattern)):
            catalog.require(pattern, setting)
    return list(dict.fromkeys(names))


def _structs_above(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts))]


def _with_fields(names: Iterable[str], catalog: Catalog) -> list[str]:
    """A struct stands for its fields."""
    return [
        each
        for name in names
        for each in (
            [field for field in catalog.entries if field.startswith(f"{name}.")]
            if catalog.entries[name].kind is Kind.STRUCT
            else [name]
        )
    ]


def _excluded(catalog: Catalog, wishes: Wishes) -> set[str]:
    return set(_with_fields(_matching(wishes.exclude, catalog, "exclude", strict=False), catalog))


def _default_features(catalog: Catalog, among: list[str], wishes: Wishes) -> dict[str, int | None]:
    excluded = _excluded(catalog, wishes)
    kinds = {name: catalog.entries[name].kind for name in among if name not in excluded}
    scalars = [name for name, kind in kinds.items() if kind is Kind.NUMBER and not catalog.is_label(name)]
    lengths = {name: catalog.vector_length(name) for name, kind in kinds.items() if kind is Kind.VECTOR}
    long = {name: length for name, length in lengths.items() if length and length > len(scalars)}
    if len(long) > 1:
        raise DataError(
            f"The input has several vector columns: {some(map(repr, long))}. "
            "Name the ones to use under `columns` (--columns)."
        )
    return {**long} or dict.fromkeys(scalars)


def _named_features(catalog: Catalog, wishes: Wishes, excluded: set[str]) -> dict[str, int | None]:
    lengths: dict[str, int | None] = {}
    excluded = excluded | _excluded(catalog, wishes)
    for pattern in wishes.columns or ():
        names = _with_fields(_matching([pattern], catalog, "columns"), catalog)
        if names != [pattern] and "," not in pattern:  # a pattern takes what can be a feature
            numeric = [name for name in names if catalog.entries[name].kind in (Kind.NUMBER, Kind.VECTOR)]
            measured = [name for name in numeric if not catalog.is_label(name) and name != wishes.weights]
            names = measured or numeric or names
        for name in (name for name in names if name not in excluded):
            is_vector = catalog.entries[name].kind is Kind.VECTOR
            lengths[name] = catalog.vector_length(name) if is_vector else None
            if is_vector and not lengths[name]:
                raise DataError(f"The lists in column {name!r} are not all of one length, so they give no features.")
    return lengths


def _check(sources: tuple[Source, ...], catalog: Catalog, wishes: Wishes) -> None:
    if not sources:
        found = (f"{name!r} ({_why_not(catalog, name, wishes)})" for name in catalog.entries)
        raise DataError(
            f"The input has no numeric column to use as a feature. It has {some(found, 8) or 'no columns'}. "
            "Name features under `columns` (--columns), or convert them to a numeric type."
        )
    if (width := sum(source.width for source in sources)) > MOST_FEATURES:
        raise DataError(f"The input has {width:,} features, and the limit is {MOST_FEATURES:,}. Narrow `columns`.")
    names = Counter(feature.name for source in sources for feature in source.features)
    if repeated := [name for name, times in names.items() if times > 1]:
        raise SettingsError(f"Two features would both be named {repeated[0]!r}. Leave one out.")


def _why_not(catalog: Catalog, name: str, wishes: Wishes) -> str:
    kind = catalog.entries[name].kind
    if kind is Kind.TEXT and numbers_as_text(catalog, [name]):
        return "numbers stored as text"
    if kind is Kind.NUMBER:
        return "an identifier" if catalog.is_label(name) else left_out(catalog, (), wishes)[name]
    return "lists that differ in length" if kind is Kind.VECTOR and not catalog.vector_length(name) else kind.value
