import numpy as np
import pytest

import streampca
from streampca import PCA
from tests.oracle import assert_exact, awkward, pca, with_spectrum


def assert_is_pca_of(fitted, rows, tolerance=1e-9):
    assert_exact(fitted.explained_variance_, fitted.components_.T.astype(float), pca(rows), tolerance)


def test_a_gram_matrix_that_is_too_rough_gives_way_to_a_factor():
    x = with_spectrum(np.random.default_rng(0), 600, [1e14, *np.arange(1, 200) ** -1.0])
    assert_is_pca_of(PCA(5).fit(x), x)


def test_more_rows_can_follow_but_not_more_precision():
    x = awkward(np.random.default_rng(0), 900, 200, condition=1e6)
    fitted = PCA(5).fit(x[:600]).partial_fit(x[600:800])
    assert_is_pca_of(fitted, x[:800])
    with pytest.raises(streampca.DataError, match="method='tsqr'"):
        fitted.set_params(n_components=200).partial_fit(x[800:]).components_  # noqa: B018
    assert_is_pca_of(PCA(5, method="tsqr").fit(x[:800]).set_params(n_components=200).partial_fit(x[800:]), x)


def test_float32_rows_can_follow_float32_products(monkeypatch):
    monkeypatch.setattr("streampca.engine.shape.SINGLE_WORK", 0)
    x = with_spectrum(np.random.default_rng(0), 3000, np.arange(1, 201) ** -1.0).astype("f4")
    fitted = PCA(5).fit(x[:2000]).partial_fit(x[2000:2001]).partial_fit(x[2001:])
    np.testing.assert_allclose(fitted.explained_variance_, pca(x).variances[:5], rtol=1e-6)
