"""The numbers in from_r.json are R's: prcomp, FactoMineR and varimax, and two published tutorials."""

import json
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from tests.support import ROOT, components, external, sets, succeed

R = json.loads(Path(__file__).with_name("from_r.json").read_text())
FILTERS = {
    "galton_sons_centred": [["gender", "==", "male"]],
    "galton_first_sons_centred": [["gender", "==", "male"], ["childNum", "==", 1]],
}


def fit(name, *flags):
    case = R["prcomp"][name]
    path = ROOT / "pipelines/data" / case["file"] if "usarrests" in name else external(f"reference/{case['file']}")
    settings = sets(input__columns=case["columns"], input__filter=FILTERS.get(name, []), model__scale=case["scaled"])
    return succeed("fit", path, "-o", "store", "-k", "all", *settings, *flags)


def signed_like(ours, theirs):
    return ours * np.sign((ours * theirs).sum(axis=0))


@pytest.mark.parametrize("name", R["prcomp"])
def test_prcomp(name):
    case, outcome = R["prcomp"][name], fit(name)
    signs = np.sign((outcome.axes * case["rotation"]).sum(axis=0))
    assert outcome["rows"] == case["n"]
    assert_allclose(outcome.table("variance")["sdev"], case["sdev"], rtol=1e-10)
    assert_allclose(outcome.table("features")["mean"], case["center"], rtol=1e-13)
    if case["scaled"]:
        assert_allclose(outcome.table("features")["sdev"], case["scale"], rtol=1e-13)
    assert_allclose(outcome.axes * signs, case["rotation"], atol=1e-8)
    assert_allclose(
        outcome.scores[:20] * signs / case["sdev"], np.divide(case["scores_first20"], case["sdev"]), atol=1e-7
    )


@pytest.mark.parametrize("name", ["beans_unscaled", "beans_scaled"])
def test_every_variance_of_an_ill_conditioned_table(name):
    assert_allclose(fit(name).variances, np.square(R["high_precision"][name]["sdev"]), rtol=1e-9)


def assert_prints_as(values, printed):
    for value, figure in zip(np.ravel(values), chain.from_iterable(printed), strict=True):
        assert round(float(value), len(repr(figure).partition(".")[2])) == figure


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("usarrests_crimes_scaled", "usarrests_crimes_scaled_sd_variance_percent"),
        ("wine13_scaled", "wine13_scaled_sd_variance_percent_cumulative"),
    ],
)
def test_published_variance_tables(name, table):
    printed, found = R["published"][table], fit(name).table("variance").to_pandas()
    ours = np.column_stack([found.sdev, found.variance, 100 * found.ratio, 100 * found.cumulative])
    assert_prints_as(ours[:, : len(printed[0])], printed)


def test_published_scores():
    printed = R["published"]["usarrests_scaled_first20_scores"]
    assert_prints_as(signed_like(fit("usarrests_scaled").scores[:20, :2], printed), printed)


def test_factominer():
    theirs, table = R["factominer_usarrests_scaled"], fit("usarrests_scaled").table("contributions").to_pandas()

    def ours(name):
        return table.pivot(index="feature", columns="component", values=name).loc[theirs["columns"]].to_numpy()

    assert_allclose(signed_like(ours("correlation"), theirs["var_coord"]), theirs["var_coord"], atol=1e-12)
    assert_allclose(ours("cos2"), theirs["var_cos2"], atol=1e-12)
    assert_allclose(ours("contribution"), theirs["var_contrib"], atol=1e-10)


@pytest.mark.parametrize("whiten", [False, True])
def test_varimax(whiten):
    outcome = fit("usarrests_scaled", "-k", 2, *sets(model__varimax=True, model__whiten=whiten))
    theirs = np.array(R["varimax_usarrests_scaled"]["converged"]["loadings"])
    loadings = components(outcome.table("rotated"), "RC")
    assert_allclose(signed_like(loadings, theirs), theirs, atol=2e-7)

    scores = components(outcome.table("scores"), "RC")
    rows = pq.read_table(ROOT / "pipelines/data/usarrests.parquet").to_pandas().iloc[:, 1:]
    assert_allclose(np.cov(scores.T), np.eye(2), atol=1e-12)
    assert_allclose(np.corrcoef(rows.T, scores.T)[:4, 4:], loadings, atol=1e-12)
