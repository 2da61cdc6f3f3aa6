"""Numbers that stand for a missing value: those that `nodata` names, and common ones that it should have named."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from streampca.core.model.model import Model
from streampca.errors import GuardError, count, some
from streampca.features.recipe import Recipe

_NINES = [999, 999.9, 999.25, 999.99, 9999, 9999.9, 9999.99, 99_999, 999_999, 9_999_999, 99_999_999, 999e6, 999_999_999]
_FILLS = [32_767, 2**31 - 1, 1e20, 1e30, 1e34, 3.4028235e38]
COMMON = np.array(sorted([*_NINES, *_FILLS, 65_535, 9.96921e36, *(-each for each in [*_NINES, *_FILLS, 32_768])]))
LEAST = 999  # in size; a block whose values are all smaller needs no closer look
NEAR = 1 / 3  # another value on a marker's side of 0, and more than this share of it, shows that it is a measurement
FAR = 5  # standard deviations of the other values
FAR_FROM_A_MODEL = 20
LEAST_SHARE, LEAST_VARIANCE_SHARE = 0.01, 0.1  # it may be a coincidence unless it has either
LEAST_REPEATS = 3  # of a positive one that could be a price

_APART, _AMONG = "marker:", "marker among others:"  # keys of a tally go on with the value, a colon and the feature


def without(values: NDArray[Any], markers: Sequence[float]) -> NDArray[Any]:
    """With NaN in their places. A float32 column may have been widened, so each also counts as float32 has it."""
    with np.errstate(over="ignore"):
        narrow = np.array(markers, np.float32)
    wanted = narrow if values.dtype == np.float32 else np.concatenate([markers, narrow[np.isfinite(narrow)]])
    is_marker = np.logical_or.reduce([values == each for each in set(wanted.tolist())])
    return np.where(is_marker, np.nan, values) if is_marker.any() else values


def tally_of(values: Any, recipe: Recipe) -> Counter[str]:
    """Of the common markers that are a feature's least or greatest value in this block, (n, d)."""
    tally: Counter[str] = Counter()
    if isinstance(values, np.ndarray):
        ends = np.stack([np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)])
    else:
        ends = np.stack([values.nanmin(axis=0).toarray().ravel(), values.nanmax(axis=0).toarray().ravel()])
    for side, feature in zip(*np.nonzero(~np.isnan(found := _common(ends)) & recipe.is_watched), strict=True):
        if ((marker := found[side, feature]) > 0) == side:
            column = values[:, feature] if isinstance(values, np.ndarray) else values[:, [feature]].toarray().ravel()
            others = column[np.isnan(_common(column))]
            kind = _AMONG if (others / marker > NEAR).any() else _APART
            tally[f"{kind}{marker:.10g}:{recipe.names[feature]}"] = int((column == ends[side, feature]).sum())
    return tally


def refuse_in_fit(tally: Mapping[str, int], rows: int, model: Model, recipe: Recipe) -> None:
    """The other values' mean and variance follow from the feature's own, less the marker's rows."""
    found = {}
    for (marker, feature), times in _apart(tally, recipe).items():
        observed = rows - tally.get(f"missing:{recipe.names[feature]}", 0) * (recipe.missing == "mean")
        if times >= observed or (0 < marker < 1e5 and times < LEAST_REPEATS):
            continue
        share, scatter = times / observed, model.sdev[feature] ** 2 * (rows - 1)
        distance = (marker - model.mean[feature]) / (1 - share)
        own = times * (1 - share) * distance**2
        is_far = distance**2 > FAR**2 * (scatter - own) / (observed - times)
        if is_far and (share >= LEAST_SHARE or own >= LEAST_VARIANCE_SHARE * scatter):
            found[marker, feature] = times
    if found:
        _stop(found, recipe, "")


def refuse_in_new_rows(model: Model, recipe: Recipe, tally: Mapping[str, int]) -> None:
    found = {
        (marker, feature): times
        for (marker, feature), times in _apart(tally, recipe).items()
        if abs(marker - model.mean[feature]) > FAR_FROM_A_MODEL * model.sdev[feature]
        if not 0 < marker < 1e5 or times >= LEAST_REPEATS
    }
    if found:
        _stop(found, recipe, "fit again, and ")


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
    listed = ", ".join(dict.fromkeys(f"{marker:.10g}" for marker, _ in found))
    missing = " with `missing: drop` or `missing: mean`" if recipe.missing == "error" else ""
    message = (
        f"The input has {some(where, 3)}, far from all other values. If that marks missing data, {first}set "
        f"`nodata: [{listed}]`{missing}. If it is a measurement, {first}set `nodata: []`."
    )
    raise GuardError({"nodata": message})
