"""How a model relates to the one before it: signs that carry over, and how far it moved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, compress
from streampca.core.model.choosing import TIE
from streampca.core.model.model import Model


@dataclass(frozen=True)
class Drift:
    distance: float  # relative Frobenius change of V·Λ·Vᵀ over the retained components
    angle: float  # largest principal angle, in degrees
    swaps: list[dict[str, str]]  # components whose place in the order changed


def follow(old: Model, old_features: Sequence[str], new: Model, features: Sequence[str]) -> tuple[Model, Drift]:
    """The new model with the signs of its matches in the old one, and the drift between them."""
    places = {name: place for place, name in enumerate(dict.fromkeys([*features, *old_features]))}
    before, after = np.zeros((len(places), old.components)), np.zeros((len(places), new.components))
    before[[places[name] for name in old_features]] = old.axes
    after[: len(features)] = new.axes
    old_variances, variances = old.variances[: old.components], new.variances[: new.components]

    cosines = before.T @ after
    signs, swaps = np.ones(new.components), []
    for was, now in zip(*_match(np.abs(cosines)), strict=True):
        if abs(cosines[was, now]) > TIE:
            signs[now] = np.sign(cosines[was, now])
            if was != now and (old_variances[was] > 0 or variances[now] > 0):
                swaps.append({"from": f"PC{was + 1}", "to": f"PC{now + 1}"})

    # In a basis of both sets of axes, the difference is small and is formed before it is squared.
    coordinates = compress(np.hstack([before, after]))
    change = coordinates * np.concatenate([-old_variances, variances]) @ coordinates.T
    distance = float(np.hypot.reduce(change, axis=None) / (np.hypot.reduce(old_variances) or 1))  # squares overflow
    angle = _largest_angle(before[:, old_variances > 0], after[:, variances > 0])
    return replace(new, axes=new.axes * signs + 0.0), Drift(distance, angle, swaps)


def _match(likeness: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    best = likeness.argmax(axis=1)
    if len(set(best.tolist())) == len(best):  # no contest, so skip a slow import
        return np.arange(len(best)), best
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(likeness, maximize=True)


def _largest_angle(first: Array, second: Array) -> float:
    fewer, more = sorted([first, second], key=lambda axes: axes.shape[1])
    if not fewer.size:
        return 0.0
    inside = more.T @ fewer
    sine = np.linalg.norm(fewer - more @ inside, 2)
    return float(np.degrees(np.arctan2(sine, np.linalg.svd(inside, compute_uv=False)[-1])))
