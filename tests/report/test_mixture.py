"""Two Gaussians, and when they are called two groups."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from streampca.report.mixture import Mixture


@pytest.mark.parametrize(("share", "distance", "spread"), [(0.5, 5, 1), (0.05, 7, 0.5), (0.8, 9, 2)])
def test_two_groups_are_found_as_scikit_learn_finds_them(share, distance, spread):
    random = np.random.default_rng(0)
    scores = random.standard_normal(10_000)
    scores = np.where(random.random(10_000) < share, distance + spread * scores, scores)
    expected = GaussianMixture(2, tol=1e-9, means_init=[[0], [distance]], random_state=0).fit(scores[:, None])
    found = Mixture.of(scores)
    assert found.is_split
    np.testing.assert_allclose(found.shares, expected.weights_, atol=2e-3)
    np.testing.assert_allclose(found.means, expected.means_.ravel(), atol=1e-2)
    np.testing.assert_allclose(found.sdevs**2, expected.covariances_.ravel(), rtol=2e-2)


@pytest.mark.parametrize("size", [30, 300, 10_000])
@pytest.mark.parametrize("heap", ["normal", "exponential", "lognormal", "laplace", "uniform"])
def test_one_heap_of_any_shape_is_not_called_two_groups(heap, size):
    for seed in range(3):
        assert not Mixture.of(getattr(np.random.default_rng(seed), heap)(size=size)).is_split
