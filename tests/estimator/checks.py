import numpy as np

from tests.oracle import assert_exact, awkward, pca


def some_rows(rows=60, columns=4, seed=0, **traits):
    return awkward(np.random.default_rng(seed), rows, columns, **traits)


def assert_is_pca_of(estimator, rows, **settings):
    assert_exact(estimator.explained_variance_, estimator.components_.T, pca(rows, **settings))
    assert estimator.n_samples_ == (len(rows) if "weights" not in settings else sum(settings["weights"]))


def assert_close(found, expected, tolerance=1e-9):
    """Relative to the largest value expected."""
    expected = np.asarray(expected, dtype=float)
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))
