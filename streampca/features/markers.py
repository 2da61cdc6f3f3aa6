"""Numbers that stand for a missing value: those that `nodata` names, and common ones that it should have named."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.model import Model
from streampca.errors import GuardError, count, some
from streampca.features.recipe import Recipe

_NINES = [999, 999.9, 999.25, 999.99, 9999, 9999.9, 9999.99, 99_999, 999_999, 9_999_999, 99_999_999, 999e6, 999_999_999]
_FILLS = [32_767, 2**31 - 1, 1e20, 1e30, 1e34, 3.4028235e38]
COMMON = np.array(sorted([*_NINES, *_FILLS, 65_535, 9.96921e36, *(-each for each in [*_NINES, *_FILLS, 32_768])]))
LEAST = 999  # in size; a block whose values are all smaller needs no closer look
NEAR = 1 / 3  # another value on a marker's side of 0, and more than this share of it, shows that it is a measurement
FAR = 5  # standard deviations of the other values
FAR_FOR_A_PRICE = 50  # in new rows, which may be too few to show that large values are usual
LEAST_SHARE, LEAST_VARIANCE_SHARE = 0.01, 0.1  # it may be a coincidence unless it has either
LEAST_REPEATS = 3  # of a positive one that could be a price
MOST_NAMED = 20  # columns, in advice

_APART, _AMONG = "marker:", "marker among others:"  # keys of a tally go on with the value, a colon and the feature


def without(values: NDArray[Any], markers: Sequence[float]) -> NDArray[Any]:
    """With NaN in their places. A float32 column may have been widened, so each also counts as float32 has it."""
    with np.errstate(over="ignore"):
        narrow = np.array(markers, np.float32)
    wanted = narrow if values.dtype == np.float32 else np.concatenate([markers, narrow[np.isfinite(narrow)]])
    is_marker = np.logical_or.reduce([values == each for each in set(wanted.tolist())])
    return np.where(is_marker, np.nan, values) if is_marker.any() else values


def tally_of(values: Any, recipe: Recipe, first: int = 0) -> Counter[str]:
    """Of the common markers that are a feature's least or greatest value in this block, from feature `first` on."""
    tally: Counter[str] = Counter()
    if isinstance(values, np.ndarray):
        ends = np.stack([np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)])
    else:
        ends = np.stack([values.nanmin(axis=0).toarray().ravel(), values.nanmax(axis=0).toarray().ravel()])
    is_watched = recipe.is_watched[first : first + values.shape[1]]
    for side, feature in zip(*np.nonzero(~np.isnan(found := _common(ends)) & is_watched), strict=True):
        if ((marker := found[side, feature]) > 0) == side:
            column = values[:, feature] if isinstance(values, np.ndarray) else values[:, [feature]].toarray().ravel()
            others = column[np.isnan(_common(column))]
            kind = _AMONG if (others / marker > NEAR).any() else _APART
            name = recipe.names[first + feature]
            tally[f"{kind}{marker:.10g}:{name}"] = int((column == ends[side, feature]).sum())
    return tally


def are_among(tally: Mapping[str, int]) -> bool:
    return any(key.startswith(_APART) for key in tally)


def refuse_in_fit(tally: Mapping[str, int], rows: int, mean: Array, sdev: Array, recipe: Recipe) -> None:
    """The other values' mean and variance follow from the feature's own, less the marker's rows."""
    found = {}
    for (marker, feature), times in _apart(tally, recipe).items():
        observed = rows - tally.get(f"missing:{recipe.names[feature]}", 0) * (recipe.missing == "mean")
        if times >= observed or (_may_be_a_price(marker) and times < LEAST_REPEATS):
            continue
        share, scatter = times / observed, sdev[feature] ** 2 * (rows - 1)
        distance = (_prepared(marker, feature, recipe) - mean[feature]) / (1 - share)
        own = times * (1 - share) * distance**2
        is_far = distance**2 > FAR**2 * (scatter - own) / (observed - times)
        if is_far and (share >= LEAST_SHARE or own >= LEAST_VARIANCE_SHARE * scatter):
            found[marker, feature] = times
    if found:
        _stop(found, recipe, "")


def refuse_in_new_rows(tally: Mapping[str, int], fitted: Mapping[str, int], model: Model, recipe: Recipe) -> None:
    """`fitted` is the tally of the model's own rows. What passed there passes here, unless there is more of it."""
    found, passed = {}, _apart(fitted, recipe) if are_among(tally) else {}
    for (marker, feature), times in _apart(tally, recipe).items():
        least = FAR_FOR_A_PRICE if _may_be_a_price(marker) else FAR
        is_far = abs(_prepared(marker, feature, recipe) - model.mean[feature]) > least * model.sdev[feature]
        if is_far and times > passed.get((marker, feature), 0):
            found[marker, feature] = times
    if found:
        _stop(found, recipe, "fit again, and ")


def _may_be_a_price(marker: float) -> bool:
    return 0 < marker < 1e5


def _prepared(marker: float, feature: int, recipe: Recipe) -> float:
    """In the model's units. One that has no logarithm gives NaN, which is not far from anything."""
    if (step := recipe.features[feature].step) == "none":
        return marker
    return math.log(marker + (step == "log1p")) if marker > 0 else math.nan


def _common(values: NDArray[Any]) -> NDArray[np.float64]:
    """The marker that each is, or NaN. Rounding to float32 turns 99999999 into 1e8, which is no marker in float64."""
    nearest = COMMON[np.searchsorted((COMMON[1:] + COMMON[:-1]) / 2, values)]
    may_be_rounded = values.dtype == np.float32 or (nearest % 1 != 0) | (np.abs(nearest) > 2**53)
    return np.where((values == nearest) | (values == nearest.astype(np.float32)) & may_be_rounded, nearest, np.nan)


def _apart(tally: Mapping[str, int], recipe: Recipe) -> dict[tuple[float, int], int]:
    """By marker and feature, the rows in which it stood apart from the rest of its block, if it mostly did."""
    found = {}
    for key, times in tally.items():
        if key.startswith(_APART) and times > tally.get(_AMONG + (rest := key.removeprefix(_APART)), 0):
            marker, _, name = rest.partition(":")
            if name in recipe.places and recipe.is_watched[recipe.places[name]]:
                found[float(marker), recipe.places[name]] = times
    return found


def _stop(found: Mapping[tuple[float, int], int], recipe: Recipe, first: str) -> NoReturn:
    where = [f"{marker:.10g} in {count(n, 'row')} of {recipe.names[at]!r}" for (marker, at), n in found.items()]
    known = {pattern: list(values) for pattern, values in recipe.nodata}
    listed = {pattern: list(values) for pattern, values in known.items()}
    columns = {recipe.features[at].column for _, at in found}
    for marker, at in found:  # the same number may well be a measurement in another column
        values = listed.setdefault(recipe.features[at].column if len(columns) <= MOST_NAMED else "*", [])
        values += [marker] * (marker not in values)
    exempt: dict[str, list[float]] = known | {
        column: [] for column in (sorted(columns) if len(columns) <= MOST_NAMED else "*")
    }
    missing = " with `missing: drop` or `missing: mean`" if recipe.missing == "error" else ""
    nulls = "write the other markers as nulls, and " * any(recipe.markers.get(column) for column in columns)
    message = (
        f"The input has {some(where, 3)}, far from all other values. If that marks missing data, take such rows out, "
        f"or {first}set `nodata: {_setting(listed)}`{missing}. "
        f"If it is a measurement, {nulls}{first}set `nodata: {_setting(exempt)}`."
    )
    raise GuardError({"nodata": message})


def _setting(nodata: Mapping[str, Sequence[float]]) -> str:
    """As both YAML and Python take it."""
    lists = {name: ", ".join(f"{each:.10g}" for each in values) for name, values in nodata.items()}
    return "{" + ", ".join(f"{json.dumps(name, ensure_ascii=False)}: [{text}]" for name, text in lists.items()) + "}"
