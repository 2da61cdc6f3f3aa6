"""PCA done the slow, plain way, to hold streampca against. It shares no code with the product."""

from dataclasses import dataclass

import numpy as np

B = np.array([[9.0, 12], [-9, -12], [4, -3], [-4, 3]])
B_VARIANCES = [150, 50 / 3]
B_AXES = np.array([[0.6, 0.8], [0.8, -0.6]])
B_SCORES = np.array([[15.0, 0], [-15, 0], [0, 5], [0, -5]])


@dataclass
class Truth:
    variances: np.ndarray
    axes: np.ndarray
    prepared: np.ndarray  # centred, filled and scaled rows


def pca(rows, *, center=True, scale=False, weights=None, counts=False):
    """An SVD of the data centred twice. A NaN is filled with its column's mean."""
    x = np.array(rows, dtype=np.float64)
    w = np.ones(len(x)) if weights is None else np.asarray(weights, dtype=np.float64)
    seen = ~np.isnan(x)

    def mean():
        return np.nansum(x * w[:, None], axis=0) / (seen * w[:, None]).sum(axis=0)

    if center:
        x -= mean()
        x -= mean()
        x[:, np.nanmin(x, axis=0) == np.nanmax(x, axis=0)] = 0
    x = np.where(seen, x, mean())
    divisor = w.sum() - (1 if counts else (w**2).sum() / w.sum())
    if scale:
        spread = np.sqrt(w @ x**2 / divisor)
        if center:  # what varies only by rounding is a constant
            last_place = np.spacing(np.abs(np.nanmean(rows, axis=0)).astype(np.result_type(np.asarray(rows), "f4")))
            x[:, spread <= 4 * last_place] = 0
        x /= np.where(spread > 0, spread, 1)
    _, roots, axes = np.linalg.svd(np.linalg.qr(x * np.sqrt(w)[:, None], mode="r"), full_matrices=False)
    return Truth(roots**2 / divisor, axes.T, x)


def assert_exact(variances, axes, truth, tolerance=1e-9):
    """The accuracy promise: within the tolerance, or as near as the oracle's own SVD can be."""
    kept = axes.shape[1]
    every = truth.variances
    svd_noise = 1e-13 * np.sqrt(every[0])
    allowed = tolerance * every + 2 * svd_noise * np.sqrt(every) + svd_noise**2
    assert (np.abs(np.asarray(variances)[:kept] - every[:kept]) <= allowed[:kept]).all(), (variances, every)
    np.testing.assert_allclose(axes.T @ axes, np.eye(kept), atol=1e-10)
    for index in range(kept):
        gap = np.abs(np.append(np.delete(every, index), 0) - every[index]).min()
        if gap > 1e3 * allowed[index]:
            ours, theirs = axes[:, index], truth.axes[:, index]
            distance = min(np.linalg.norm(ours - theirs), np.linalg.norm(ours + theirs))
            assert distance <= 100 * allowed[index] / gap


def awkward(rng, rows, columns, *, offset=0.0, scales=0.0, condition=1.0):
    """Correlated rows with a chosen offset, orders of magnitude between columns, and condition number."""
    rotation, _ = np.linalg.qr(rng.standard_normal((columns, columns)))
    x = rng.standard_normal((rows, columns)) * np.geomspace(3, 1 / condition, columns) @ rotation
    return x * 10 ** rng.uniform(-scales / 2, scales / 2, columns) + offset * rng.uniform(0.5, 1, columns)


def with_spectrum(rng, rows, variances):
    """Centred rows whose principal variances are exactly these, along random axes."""
    columns = len(variances)
    sides = rng.standard_normal((rows, columns))
    sides, axes = np.linalg.qr(sides - sides.mean(axis=0))[0], np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    return sides * np.sqrt(np.multiply(variances, rows - 1)) @ axes
