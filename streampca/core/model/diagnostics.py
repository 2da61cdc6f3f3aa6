"""What the components mean: their ties to the features, and a rotation that makes them simpler to read."""

import numpy as np

from streampca.core.factors import Array
from streampca.core.model.model import Model, oriented

MOST_SWEEPS = 500


def correlations(model: Model) -> Array:
    """Features × components. Their squares are FactoMineR's cos². Without centring, they are cosines."""
    lengths = (model.spread / model.scales)[:, None]
    found = np.divide(_stretched(model), lengths, out=np.zeros_like(model.axes), where=lengths > 0)
    return found.clip(-1, 1)


def contributions(model: Model) -> Array:
    """Each feature's share of each component, in percent."""
    return 100 * model.axes**2


def varimax(model: Model) -> tuple[Array, Array]:
    """Loadings × sdev after a Kaiser-normalised varimax rotation, and the rotation of the whitened scores.

    Rotated components are ordered by the variance that they explain, with their largest loading positive.
    """
    loadings, rotation = _stretched(model), np.eye(model.components)
    rank = np.count_nonzero(model.variances[: model.components])
    lengths = np.linalg.norm(loadings, axis=1)
    if rank > 1:
        rotation[:rank, :rank] = _simplest(loadings[lengths > 0, :rank] / lengths[lengths > 0, None])
    rotation = rotation[:, np.argsort(-((loadings @ rotation) ** 2).sum(axis=0), kind="stable")]
    rotated = loadings @ rotation
    signs = np.where((oriented(rotated) * rotated).sum(axis=0) < 0, -1, 1)
    return rotated * signs, rotation * signs


def _stretched(model: Model) -> Array:
    return model.axes * np.sqrt(model.variances[: model.components])


def _simplest(loadings: Array) -> Array:
    """Kaiser's planar rotations, on disjoint pairs at once. Unlike a gradient step, they leave a saddle."""
    width = loadings.shape[1]
    columns = np.hstack([loadings.T, np.eye(width)])
    length, seats = len(loadings), np.arange(width + width % 2)
    for _ in range(MOST_SWEEPS):
        largest = 0.0
        for _ in range(len(seats) - 1):
            pairs = np.stack([seats[: len(seats) // 2], seats[::-1][: len(seats) // 2]])
            first, second = pairs[:, pairs.max(axis=0) < width]
            squares = (columns[first, :length] + 1j * columns[second, :length]) ** 2
            pull = (squares**2).sum(axis=1) - squares.sum(axis=1) ** 2 / length
            angles = np.where(np.abs(pull) > 1e-12 * length, np.angle(pull) / 4, 0)
            turned = (columns[first] + 1j * columns[second]) * np.exp(-1j * angles)[:, None]
            columns[first], columns[second] = turned.real, turned.imag
            largest = max(largest, np.abs(angles).max())
            seats[1:] = np.roll(seats[1:], 1)
        if largest < 1e-10:
            break
    return columns[:, length:].T
