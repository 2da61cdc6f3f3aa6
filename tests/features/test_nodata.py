"""Numbers that stand for a missing value."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streampca import PCA, load
from streampca.errors import GuardError
from tests.oracle import pca
from tests.support import refuse, sets, succeed, vectors, write

FIT = ("fit", "data", "-o", "model")


def readings(seed=0, marker=None, dtype=np.float64):
    """With the marker in 2% of `y`."""
    rows = (np.random.default_rng(seed).standard_normal((1000, 3)) * [3, 5, 1] + 20).astype(dtype)
    if marker is not None:
        rows[::50, 1] = marker
    return rows


@pytest.mark.parametrize("marker", [-9999, -999, -999.9, 9999, -32768, 65535, 1e20, 9.96921e36, -3.4028235e38])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_marker_stops_the_run_until_it_is_named(marker, dtype):
    write("data/a.parquet", readings(0, marker, dtype))
    message = refuse(*FIT, status=3)
    assert "in 20 rows of 'y'" in message
    assert not Path("model/latest").exists()
    advice = advice_in(message)[0]
    result = succeed(*FIT, "--missing", "mean", *sets(input__nodata=advice))
    result.assert_is_pca_of(readings(0, np.nan, dtype), 1e-6 if dtype is np.float32 else 1e-9)


@pytest.mark.parametrize("flags", [["--scale"], ["--accept"], ["--missing=drop"], ["--method=krylov", "-k1"]])
def test_no_other_setting_lets_it_through(flags):
    write("data/a.parquet", readings(0, -9999))
    assert "nodata" in refuse(*FIT, *flags, status=3)


def test_a_marker_stops_a_refit_an_update_and_a_transform():
    write("data/a.parquet", readings())
    succeed(*FIT)
    write("new/b.parquet", readings(1, -9999))
    assert "-9999 in 20 rows" in refuse("transform", "model", "new", "-o", "scores", status=3)
    assert not list(Path("scores").glob("*.parquet"))
    assert "-9999 in 20 rows" in refuse("update", "model", "new", status=3)
    Path("new/b.parquet").rename("data/b.parquet")
    assert "-9999 in 20 rows" in refuse(*FIT, status=3)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_the_estimator_agrees(convert):
    with pytest.raises(GuardError, match="-9999 in 20 rows of 'x1'"):
        PCA(2).fit(convert(readings(0, -9999)))
    fitted = PCA(2, nodata=[-9999], missing="mean").fit(convert(readings(0, -9999)))
    np.testing.assert_allclose(fitted.explained_variance_, pca(readings(0, np.nan)).variances[:2], 1e-9)


def test_a_marker_within_a_vector():
    write("data/a.parquet", vectors(readings(0, -9999)))
    assert "'emb[1]'" in refuse(*FIT, status=3)
    succeed(*FIT, "--nodata=-9999", "--missing=drop").assert_is_pca_of(np.delete(readings(), np.s_[::50], 0))


def advice_in(message):
    """For a marker, and for a measurement."""
    return [each.partition("`")[0] for each in message.split("`nodata: ")[1:]]


def test_the_advice_keeps_listed_markers_and_spares_other_columns():
    rows = readings(0, 999)
    rows[1::50, 0], rows[:, 2] = -99, np.round(rows[:, 2] + 980)
    write("data/a.parquet", rows)
    marker, _ = advice_in(refuse(*FIT, "--nodata=-99", "--missing=drop", status=3))
    result = succeed(*FIT, "--missing=drop", *sets(input__nodata=marker))
    result.assert_is_pca_of(rows[(rows[:, 0] != -99) & (rows[:, 1] != 999)])


def test_an_empty_list_exempts_its_column_from_other_patterns():
    write("data/a.parquet", rows := readings(0, 999))
    succeed(*FIT, *sets(input__nodata={"*": [999], "y": []})).assert_is_pca_of(rows)


@pytest.mark.parametrize("step", ["log", "log1p"])
def test_a_logarithm_does_not_hide_a_marker(step):
    write("data/a.parquet", np.abs(readings()) + 10)
    succeed(*FIT, f"--set=input.{step}=y")
    write("data/b.parquet", np.abs(readings(1, 1e20)) + 10)
    assert "1e+20 in 20 rows of 'y'" in refuse(*FIT, f"--set=input.{step}=y", status=3)
    assert "1e+20 in 20 rows of 'y'" in refuse("transform", "model", "data", "-o", "scores", status=3)


def test_markers_reach_weights_and_categories():
    rows, codes, weights = readings(), np.arange(1000) % 3, np.ones(1000)
    codes[::50], weights[1::50] = 9999, 9999
    write("data/a.parquet", {"x": rows[:, 0], "code": codes, "w": weights})
    flags = sets(input__one_hot={"code": [1]}, input__weights="w")
    result = succeed(*FIT, "--nodata=9999", "--missing=drop", *flags)
    result.assert_is_pca_of(np.column_stack([rows[:, 0], codes == 1])[(codes < 3) & (weights == 1)])


def test_markers_follow_features_that_are_named_later():
    rows = readings(0, -99)
    fitted = PCA(nodata={"x1": [-99]}, missing="mean").fit(rows)
    fitted.save("model", features=["x", "y", "z"])
    write("data/a.parquet", rows)
    np.testing.assert_allclose(succeed("transform", "model", "data", "-o", "scores").scores, fitted.transform(rows))
    np.testing.assert_allclose(fitted.transform(pd.read_parquet("data")), fitted.transform(rows))
    succeed("update", "model", "data").assert_is_pca_of(np.tile(readings(0, np.nan), (2, 1)))


@pytest.mark.parametrize("give", [np.asarray, da.from_array])
def test_a_batch_with_markers_is_turned_away_and_the_model_kept(give):
    fitted = PCA().partial_fit(readings())
    with pytest.raises(GuardError):
        fitted.partial_fit(give(readings(1, -9999)))
    np.testing.assert_allclose(fitted.explained_variance_, pca(readings()).variances, 1e-9)


def test_transform_takes_what_the_fit_took_and_stops_a_single_new_marker():
    rows = np.tile(readings(), (500, 1))
    rows[0, 1] = -999
    fitted = PCA().fit(rows)
    assert np.isfinite(fitted.transform(rows)).all()
    with pytest.raises(GuardError, match="9999 in 1 row"):
        fitted.transform([[20, 20, 9999]])


def test_an_empty_list_takes_every_value_as_it_is():
    write("data/a.parquet", rows := readings(0, -9999))
    succeed(*FIT, *sets(input__nodata=[])).assert_is_pca_of(rows)


def test_markers_by_pattern_reach_only_their_columns_and_are_replayed():
    rows = readings(0, np.inf)
    rows[7, 0] = rows[7, 2] = 0
    write("data/a.parquet", rows)
    result = succeed(*FIT, "--missing=mean", *sets(input__nodata="{'*': [.inf], x: [0]}"))
    rows[::50, 1] = rows[7, 0] = np.nan
    result.assert_is_pca_of(rows)
    np.testing.assert_allclose(succeed("transform", "model", "data", "-o", "scores").scores, result.scores)
    np.testing.assert_allclose(load("model").transform("data").compute().to_numpy(), result.scores)


def test_a_pattern_that_reaches_no_feature_is_refused():
    write("data/a.parquet", readings())
    assert "`nodata` names 'w'" in refuse(*FIT, *sets(input__nodata={"w": [0]}), status=2)


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_and_prices_do_not_stop_it(seed):
    rng = np.random.default_rng(seed)
    prices = rng.choice([19, 49, 99, 199, 499, 999], 5000, p=[0.4, 0.3, 0.2, 0.05, 0.04, 0.01])
    balances, once = np.round(rng.standard_cauchy(5000) * 100), rng.poisson(3, 5000)
    balances[:3], once[0] = -999, 999
    grants = np.append(np.round(rng.pareto(1, 4999)), 1e8)
    write("data/a.parquet", rows := np.column_stack([prices, balances, once, grants]))
    succeed(*FIT).assert_is_pca_of(rows)
