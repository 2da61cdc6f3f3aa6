"""Aids to interpreting components: correlations with the features, contributions, and the varimax rotation."""

from dataclasses import replace

import numpy as np

from streampca.core.factors import Array
from streampca.core.model.model import Model, oriented

MAX_SWEEPS = 500  # bounds the time where the criterion is nearly flat, and so converges slowly


def correlations(model: Model) -> Array:
    """The (d, k) correlations of features with scores, or cosines if the model is not centred.

    Their squares are FactoMineR's cos².
    """
    lengths = (model.spread / model.scales)[:, None]
    found = np.divide(_scaled_loadings(model), lengths, out=np.zeros_like(model.axes), where=lengths > 0)
    return found.clip(-1, 1)


def contributions(model: Model) -> Array:
    """Each feature's share of each component in percent, (d, k). Columns sum to 100."""
    return 100 * model.axes**2


def varimax(model: Model) -> tuple[Array, Array]:
    """Varimax with Kaiser normalisation (Kaiser, 1958).

    Returns the (d, k) rotated loadings, scaled by the components' standard deviations, and the (k, k) rotation to apply
    to whitened scores. Rotated components are ordered by the variance that they explain, and the largest loading of
    each is positive.
    """
    if model.rotation is not None:
        return _scaled_loadings(model) @ model.rotation, model.rotation
    loadings, rotation = _scaled_loadings(model), np.eye(model.components)
    rank = np.count_nonzero(model.variances[: model.components])
    lengths = np.linalg.norm(loadings, axis=1)
    if rank > 1:
        rotation[:rank, :rank] = _varimax_rotation(loadings[lengths > 0, :rank] / lengths[lengths > 0, None])
    rotation = rotation[:, np.argsort(-((loadings @ rotation) ** 2).sum(axis=0), kind="stable")]
    rotated = loadings @ rotation
    signs = np.where((oriented(rotated) * rotated).sum(axis=0) < 0, -1, 1)
    return rotated * signs, rotation * signs


def with_varimax(model: Model) -> Model:
    """Its signs must be final."""
    return replace(model, rotation=varimax(model)[1])


def _scaled_loadings(model: Model) -> Array:
    """The (d, k) axes, each times its component's standard deviation."""
    return model.axes * np.sqrt(model.variances[: model.components])


def _varimax_rotation(loadings: Array) -> Array:
    """The (k, k) rotation that maximises the varimax criterion of `loadings` (d, k).

    It sweeps over pairs of columns with Kaiser's planar rotations, which escape the saddle points where a gradient step
    stalls. A round-robin schedule rotates disjoint pairs at once, each pair as one complex column.
    """
    width = loadings.shape[1]
    columns = np.hstack([loadings.T, np.eye(width)])
    length, schedule = len(loadings), np.arange(width + width % 2)
    for _ in range(MAX_SWEEPS):
        largest = 0.0
        for _ in range(len(schedule) - 1):
            pairs = np.stack([schedule[: len(schedule) // 2], schedule[::-1][: len(schedule) // 2]])
            first, second = pairs[:, pairs.max(axis=0) < width]
            squares = (columns[first, :length] + 1j * columns[second, :length]) ** 2
            criterion = (squares**2).sum(axis=1) - squares.sum(axis=1) ** 2 / length
            angles = np.where(np.abs(criterion) > 1e-12 * length, np.angle(criterion) / 4, 0)
            rotated = (columns[first] + 1j * columns[second]) * np.exp(-1j * angles)[:, None]
            columns[first], columns[second] = rotated.real, rotated.imag
            largest = max(largest, np.abs(angles).max())
            schedule[1:] = np.roll(schedule[1:], 1)
        if largest < 1e-10:
            break
    return columns[:, length:].T
