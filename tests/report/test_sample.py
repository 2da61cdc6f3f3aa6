"""The rows behind the figures: which are drawn, and what is worked out from them."""

import os

import numpy as np
import pytest
from scipy import stats

from streampca.engine import chunks
from tests.report.support import columns, correlated, findings, fit, report, words
from tests.support import components, sets, succeed, write


def write_numbered(rows, cuts, **options):
    for part, numbers in enumerate(np.split(np.arange(len(rows)), cuts)):
        write(f"data/{part}.parquet", columns(rows[numbers]) | {"id": numbers}, **options)


def sampled_ids(**options):
    return findings(label="id", **options).sample.labels["id"].to_numpy()


def test_sample_is_uniform_whatever_the_sizes_of_the_files():
    write_numbered(correlated(100_000, 3), [10, 500, 70_000])
    fit()
    ids = sampled_ids()
    assert len(ids) == len(set(ids)) == 10_000
    assert stats.kstest(ids / 100_000, "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(ids % 24)).pvalue > 0.01  # no step that hourly rows would fall in with


def test_sample_is_the_same_for_any_workers_and_chunks(monkeypatch):
    write_numbered(correlated(40_000, 3), [15_000], row_group_size=3_000)
    fit()
    alone = sampled_ids(workers=1)
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 9_000)
    assert np.array_equal(alone, sampled_ids(workers=3))


def test_rows_left_out_of_the_fit_are_not_sampled_and_the_sample_is_still_full():
    rows = correlated(90_000, 3)
    rows[::3, 1] = np.nan
    write_numbered(rows, [50_000], row_group_size=10_000)
    fit("--missing", "drop", *sets(input__filter=[["id", ">=", 65_000]]))
    ids = sampled_ids()
    assert len(ids) == 10_000
    assert ids.min() >= 65_000
    assert (ids % 3).all()
    outcome, page = report()
    assert "uniform sample of 10,000 of 16,667 rows" in page
    assert outcome["notes"][:2] == [
        "The filter left out 65,000 rows.",
        "Missing values kept 8,333 rows out of the fit.",
    ]


@pytest.mark.parametrize("flags", [[], ["--scale", "--whiten"], sets(model__center=False)])
def test_sampled_rows_have_their_own_values_and_stored_scores(flags):
    rows = correlated(12_000, 4) + 100
    rows[5::7, 2] = np.nan
    write_numbered(rows, [4_000])
    stored = succeed("fit", "data", "-o", "store", "--missing", "mean", *flags).table("scores")
    sample = findings(label="id").sample
    ids = sample.labels["id"].to_numpy()
    np.testing.assert_allclose(sample.scores, components(stored)[ids], atol=1e-9)
    np.testing.assert_array_equal(sample.values, rows[ids][:, sample.features])


def test_worst_rows_are_the_worst_of_all_even_if_not_sampled():
    rows = correlated(50_000, 2) @ np.ones((2, 6)) + correlated(50_000, 6, seed=1) / 100
    rows += np.random.default_rng(2).standard_normal(rows.shape)
    faults = [31_000, 7, 49_999, 20_000, 12_345]
    rows[faults, 4] += [50, 45, 40, 35, 30]
    write_numbered(rows, [20_000])
    fit("-k", 1, "--outliers")
    found = findings(label="id")
    worst = found.flagged.worst[:5]
    assert not set(faults) <= set(found.sample.labels["id"].to_pylist())
    assert [int(row.labels["id"]) for row in worst] == faults
    assert [(row.file, row.number) for row in worst[:2]] == [("1.parquet", 11_001), ("0.parquet", 8)]
    assert {row.blame[0] for row in worst} == {4}

    centred = rows - rows.mean(axis=0)
    axis = np.linalg.svd(centred, full_matrices=False)[2][0]
    t2, q = (centred @ axis) ** 2 / (centred @ axis).var(ddof=1), (centred**2).sum(axis=1) - (centred @ axis) ** 2
    assert found.flagged.rows == ((t2 > found.outliers.t2_limit) | (q > found.outliers.q_limit)).sum()
    assert "The oddest is row 11,001 of 1.parquet, with x4 most to blame." in words(report()[1])


def test_changed_and_vanished_files_are_not_drawn():
    write_numbered(correlated(300, 3), [100, 200])
    fit()
    os.remove("data/0.parquet")
    write("data/1.parquet", columns(correlated(100, 3, seed=5)) | {"id": np.arange(100)})
    assert sorted(sampled_ids()) == list(range(200, 300))
    assert report()[0]["notes"] == [
        "2 input files can no longer be read as fitted, so figures of rows draw on 100 of the 300 rows."
    ]


def test_report_without_its_input_has_every_figure_that_needs_no_rows():
    write("data/a.parquet", correlated(100, 4))
    fit("--outliers")
    os.rename("data", "elsewhere")
    outcome, page = report("--color", "x0")
    assert (outcome["rows_sampled"], outcome["embedded"]) == (0, [])
    assert "there are no figures of rows" in words(page, 'id="notes"')
    drawn = [part.partition('"')[0] for part in page.split('data-chart="')[1:]]
    assert drawn == ["scree", "loadings", "circle", "loadings_map", "correlations"]


def test_partitions_outside_the_window_are_not_sampled():
    for day in range(3):
        write(f"data/day={day}/a.parquet", correlated(20, 3, seed=day))
    fit(*sets(refit__window={"by": "day", "last": 2}))
    assert sorted(findings().sample.labels["day"].to_pylist()) == ["1"] * 20 + ["2"] * 20


@pytest.mark.parametrize("sparse", [False, True])
def test_krylov_model_takes_its_correlations_from_the_sample(sparse):
    rows = np.maximum(correlated(200, 50) - 8, 0)
    spark = [{"type": 0, "size": 50, "indices": np.flatnonzero(row), "values": row[row > 0]} for row in rows]
    write("data/a.parquet", {"counts": spark if sparse else rows.tolist()})
    fit("--method", "krylov", "-k", 3, "--outliers")
    found = findings()
    np.testing.assert_allclose(found.correlations, np.corrcoef(rows[:, found.shown].T), atol=1e-12)
    _, page = report()
    variances = np.linalg.eigvalsh(np.cov(rows.T))
    assert f"The first 3 components hold {variances[-3:].sum() / variances.sum():.1%} of the variance" in words(page)
    assert "Correlations are estimated from the sample." in page
    os.rename("data", "elsewhere")
    assert 'data-chart="correlations"' not in report()[1]
