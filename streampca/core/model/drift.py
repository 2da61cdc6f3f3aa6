"""Compares a model with the one before it: aligns their signs, and measures the drift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import linear_sum_assignment

from streampca.core.factors import Array, compress
from streampca.core.model.choosing import TIE
from streampca.core.model.model import Model


@dataclass(frozen=True)
class Drift:
    distance: float  # relative Frobenius change of V·Λ·Vᵀ over the retained components
    angle: float  # largest principal angle, in degrees
    swaps: list[dict[str, str]]  # components whose position in the order changed


def follow(old: Model, old_features: Sequence[str], new: Model, features: Sequence[str]) -> tuple[Model, Drift]:
    """Returns the new model with each component's sign aligned to its match in the old one, and the drift.

    Features are matched by name. One that a model lacks has a loading of 0 there.
    """
    positions = {name: position for position, name in enumerate(dict.fromkeys([*features, *old_features]))}
    before, after = np.zeros((len(positions), old.components)), np.zeros((len(positions), new.components))
    before[[positions[name] for name in old_features]] = old.axes
    after[: len(features)] = new.axes
    old_variances, variances = old.variances[: old.components], new.variances[: new.components]

    cosines = before.T @ after
    signs, swaps = np.ones(new.components), []
    for was, now in zip(*_match(np.abs(cosines)), strict=True):
        if abs(cosines[was, now]) > TIE:
            signs[now] = np.sign(cosines[was, now])
            if was != now and (old_variances[was] > 0 or variances[now] > 0):
                swaps.append({"from": f"PC{was + 1}", "to": f"PC{now + 1}"})

    # In an orthonormal basis of both sets of axes, the difference needs no d × d matrix. It is formed before its
    # norm is taken, so that a small drift does not cancel, and hypot keeps the squares from overflowing.
    coordinates = compress(np.hstack([before, after]))
    change = coordinates * np.concatenate([-old_variances, variances]) @ coordinates.T
    distance = float(np.hypot.reduce(change, axis=None) / (np.hypot.reduce(old_variances) or 1))
    angle = _largest_angle(before[:, old_variances > 0], after[:, variances > 0])
    return replace(new, axes=new.axes * signs + 0.0, rotation=None), Drift(distance, angle, swaps)


def _match(similarity: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pairs old components (rows) with new ones (columns) for the greatest total similarity: linear assignment."""
    best = similarity.argmax(axis=1)
    if len(set(best.tolist())) == len(best):  # the best matches are distinct, so SciPy need not be imported
        return np.arange(len(best)), best
    return linear_sum_assignment(similarity, maximize=True)


def _largest_angle(first: Array, second: Array) -> float:
    """The largest principal angle between the spans of two sets of orthonormal columns, in degrees.

    It uses both the sine and the cosine, as either alone loses accuracy at one end of the range.
    """
    fewer, more = sorted([first, second], key=lambda axes: axes.shape[1])
    if not fewer.size:
        return 0.0
    inside = more.T @ fewer
    sine = np.linalg.norm(fewer - more @ inside, 2)
    return float(np.degrees(np.arctan2(sine, np.linalg.svd(inside, compute_uv=False)[-1])))
