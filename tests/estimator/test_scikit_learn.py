"""It stands in for scikit-learn's PCA."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import multivariate_normal
from sklearn import config_context, decomposition
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from streampca import PCA, DataError
from tests.estimator.checks import assert_close, assert_is_pca_of, some_rows
from tests.oracle import B_AXES, B_SCORES, B
from tests.support import external

ATTRIBUTES = ["explained_variance_", "explained_variance_ratio_", "singular_values_", "mean_", "noise_variance_"]
COUNTS = ["n_components_", "n_samples_", "n_features_in_"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [PCA(), PCA(scale=True, whiten=True, missing="mean")], ids=repr)
def test_it_passes_every_estimator_check(estimator):
    assert len(estimator_checks.check_estimator(estimator)) > 40


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_it_passes_the_checks_of_names_and_outputs(check):
    check("PCA", PCA())


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("components", [None, 2, 0.95, "mle"])
@pytest.mark.parametrize("name", ["usarrests", "wine", "beans", "galton"])
def test_results_equal_those_of_a_full_svd(name, components, whiten):
    table = pd.read_parquet(external(f"reference/{name}.parquet")).select_dtypes("number")
    if name == "galton":  # made of two other columns; scikit-learn's last variance would be rounding noise
        table = table.drop(columns="midparentHeight")
    if name == "beans":  # unscaled, its smallest variances are beyond scikit-learn's digits
        table = table / table.std()
    ours = PCA(components, whiten=whiten).fit(table)
    theirs = decomposition.PCA(components, whiten=whiten, svd_solver="full").fit(table)

    assert [getattr(ours, each) for each in COUNTS] == [getattr(theirs, each) for each in COUNTS]
    for each in ATTRIBUTES:
        np.testing.assert_allclose(getattr(ours, each), getattr(theirs, each), rtol=1e-9, err_msg=each)
    assert list(ours.feature_names_in_) == list(theirs.feature_names_in_)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    scores = theirs.transform(table)
    assert_close(ours.components_, theirs.components_)
    assert_close(ours.transform(table), scores)
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    theirs.whiten = False  # or it would multiply each variance in twice
    assert_close(ours.get_covariance(), theirs.get_covariance())
    if np.linalg.cond(theirs.get_covariance()) < 1e9:  # else scikit-learn's inverse has too few digits to compare
        assert_close(ours.get_precision(), theirs.get_precision(), 1e-7)
        assert_close(ours.score_samples(table), theirs.score_samples(table), 1e-7)
        assert ours.score(table) == pytest.approx(theirs.score(table), rel=1e-7)


def test_with_fewer_rows_than_features_it_keeps_as_many_components():
    rows = some_rows(5, 9)
    ours, theirs = PCA(3).fit(rows), decomposition.PCA(3, svd_solver="full").fit(rows)
    assert PCA().fit(rows).n_components_ == 5
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_)
    assert_close(ours.score_samples(rows), theirs.score_samples(rows))


def test_a_grid_search_chooses_as_it_does_with_scikit_learn():
    x, y = load_iris(return_X_y=True, as_frame=True)

    def search(pca):
        steps = make_pipeline(StandardScaler(), pca, LogisticRegression()).set_output(transform="pandas")
        return GridSearchCV(steps, {"pca__n_components": [1, 3]}, cv=3, error_score="raise").fit(x, y)

    ours, theirs = search(PCA()), search(decomposition.PCA())
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert list(ours.best_estimator_[:-1].get_feature_names_out()) == ["pca0", "pca1", "pca2"]
    assert GridSearchCV(PCA(), {"n_components": [1, 2, 3]}).fit(x).best_params_ == {"n_components": 3}


def test_a_scaled_model_has_its_likelihood_in_the_features_own_units():
    rows = some_rows(scales=3, offset=10)
    assert_close(PCA(scale=True).fit(rows).get_covariance(), np.cov(rows.T))
    pca = PCA(2, scale=True).fit(rows)
    assert_close(pca.score_samples(rows), multivariate_normal(rows.mean(axis=0), pca.get_covariance()).logpdf(rows))
    assert_close(pca.get_precision() @ pca.get_covariance(), np.eye(4))


def test_a_row_off_a_singular_model_has_no_likelihood():
    rows = np.column_stack([B, B.sum(axis=1)])
    pca, truth = PCA().fit(rows), multivariate_normal(np.zeros(3), np.cov(rows.T), allow_singular=True)
    assert_close(pca.score_samples(rows), truth.logpdf(rows))
    assert pca.score_samples([[1, 1, 3]]) == [-np.inf]


@pytest.mark.parametrize("settings", [{"scale": True}, {"center": False}, {"center": False, "scale": True}])
def test_scaling_and_centring(settings):
    rows = some_rows(offset=5, scales=2)
    pca = PCA(**settings).fit(rows)
    assert_is_pca_of(pca, rows, **settings)
    assert_close(pca.transform(rows), (rows - pca.mean_) / pca.scale_ @ pca.components_.T)
    assert_close(pca.inverse_transform(pca.transform(rows)), rows)


def test_a_pickle_and_a_clone():
    pca = PCA(2, random_state=0, svd_solver="full").set_output(transform="polars").partial_fit(B[:3])
    restored = pickle.loads(pickle.dumps(pca)).partial_fit(B[3:])
    assert_close(restored.components_, B_AXES)
    assert isinstance(restored.transform(B), pl.DataFrame)
    assert pca.n_samples_ == 3
    with pytest.raises(NotFittedError):
        clone(pca).transform(B)
    with config_context(transform_output="pandas"):
        assert isinstance(clone(pca).fit_transform(B), pl.DataFrame)


def test_new_parameters_and_a_failed_fit_leave_the_model_as_it_was():
    pca = PCA(2).fit(B).set_params(n_components=3, scale=True)
    with pytest.raises(DataError, match="n_components=3 must be between 1 and n_features=2"):
        pca.fit(B)
    with pytest.raises(ValueError, match="read-only"):
        pca.components_[0] *= -1
    assert_close(pca.transform(B), B_SCORES)


@pytest.mark.parametrize("wrong", [{"n_components": 0}, {"n_components": 1.5}, {"missing": "skip"}, {"method": "qr"}])
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        PCA(**wrong).fit(B)
