"""Objects and parameters with which an estimator could give an exact answer to the wrong question."""

import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from streampca import PCA, load
from tests.oracle import awkward, pca

ROWS = awkward(np.random.default_rng(0), 120, 5) * 10
SECRET = "correct-horse-battery"


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_data_array_is_its_matrix(is_lazy):
    array = xr.DataArray(ROWS, dims=["time", "x"], coords={"time": np.arange(120)}, name="t")
    array = array.chunk(time=50) if is_lazy else array
    fitted = PCA().fit(array)
    np.testing.assert_allclose(fitted.explained_variance_, pca(ROWS).variances, 1e-9)
    assert isinstance(fitted.transform(array), da.Array) == is_lazy


def test_other_shapes_of_xarray_are_refused():
    field = xr.DataArray(ROWS.reshape(20, 6, 5), dims=["time", "lat", "lon"], name="t")
    with pytest.raises(ValueError, match="time, lat"):
        PCA().fit(field)
    with pytest.raises(ValueError, match="several xarray variables"):
        PCA().fit(field.to_dataset())


def test_an_anndata_object_is_its_matrix():
    """A stand-in, since anndata needs h5py, which has no build for this Python."""
    cells = type("AnnData", (), {"__module__": "anndata._core.anndata", "X": ROWS, "isbacked": False})()
    np.testing.assert_allclose(PCA().fit(cells).explained_variance_, pca(ROWS).variances, 1e-9)
    cells.isbacked = True
    with pytest.raises(ValueError, match="no matrix in memory"):
        PCA().fit(cells)


@pytest.mark.parametrize("columns", [[400, 410, 420, 430, 440], [0, 1, 2, 3, 4], [4, 3, 2, 1, 0]])
def test_integer_column_names_are_names(columns):
    frame = pd.DataFrame(ROWS, columns=columns)
    fitted, shuffled = PCA().fit(frame), frame.iloc[:, [2, 0, 1, 4, 3]]
    np.testing.assert_allclose(fitted.transform(shuffled), fitted.transform(frame))
    np.testing.assert_allclose(fitted.transform(frame[sorted(columns)]), fitted.transform(frame))
    fitted.partial_fit(shuffled[:60] + 1)
    np.testing.assert_allclose(fitted.explained_variance_, pca(np.vstack([ROWS, ROWS[:60] + 1])).variances, 1e-9)


def test_other_integer_names_are_an_error():
    frame = pd.DataFrame(ROWS, columns=[400, 410, 420, 430, 440])
    with pytest.raises(ValueError, match="400"):
        PCA().fit(frame).transform(frame.rename(columns=lambda name: name + 5))


def test_whitening_leaves_the_covariance_and_the_likelihood_alone():
    fitted = PCA(whiten=True).fit(ROWS)
    np.testing.assert_allclose(fitted.get_covariance(), np.cov(ROWS.T), 1e-9)
    np.testing.assert_allclose(fitted.get_precision(), np.linalg.inv(np.cov(ROWS.T)), 1e-9)
    expected = multivariate_normal(ROWS.mean(axis=0), np.cov(ROWS.T)).logpdf(ROWS).mean()
    assert fitted.score(ROWS) == pytest.approx(expected, 1e-9)


def test_whitening_may_be_set_after_the_fit():
    fitted = PCA().fit(ROWS).set_params(whiten=True)
    np.testing.assert_allclose((scores := fitted.transform(ROWS)).std(axis=0, ddof=1), 1)
    np.testing.assert_allclose(fitted.inverse_transform(scores), ROWS)
    fitted.save("model")
    np.testing.assert_allclose(load("model").transform(ROWS), scores)


@pytest.mark.parametrize(
    "options",
    [
        {"s3": {"secret": SECRET}},
        {"s3": {"client_kwargs": {"aws_session_token": SECRET}}},
        {"az": {"sas_token": SECRET}},
    ],
)
def test_a_secret_is_never_shown_or_pickled(options):
    config = {"storage_options": options}
    for estimator in (PCA(config=config), PCA().set_params(config=config).fit(ROWS), clone(PCA(config=config))):
        shown = repr(estimator) + estimator._repr_html_() + repr(estimator.get_params())
        assert SECRET not in shown
        assert SECRET.encode() not in pickle.dumps(estimator)
        assert copy.deepcopy(estimator).config == clone(estimator).config == config


def test_a_parallel_search_works_with_a_secret():
    search = GridSearchCV(
        PCA(config={"storage_options": {"s3": {"secret": SECRET}}}), {"n_components": [1, 4]}, n_jobs=2
    )
    assert search.fit(ROWS).best_params_ == {"n_components": 4}
    assert SECRET.encode() not in pickle.dumps(search)
