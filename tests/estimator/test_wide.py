"""Wide and sparse input: Krylov's passes, and the choice between them and a summary."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import decomposition

import streampca
from streampca import PCA, DataError, ResourceError, SettingsError
from streampca.fit import costs
from tests.estimator.checks import assert_close, assert_is_pca_of, some_rows
from tests.oracle import assert_exact, pca
from tests.support import refuse, sets, succeed, write

ROWS = some_rows(300, 60, offset=1e8, condition=100)


def counts_of_words(rows, columns, density):
    """Some columns are much heavier than others, and the first is full, with a large mean."""
    random = np.random.default_rng(0)
    matrix = sparse.random_array((rows, columns - 1), density=density, format="csr", random_state=random)
    heavy = matrix @ sparse.diags_array(100 / np.arange(1, columns))
    return sparse.hstack([random.standard_normal((rows, 1)) + 1e4, heavy], "csr")


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        sparse.csc_matrix,
        lambda rows: pd.DataFrame(rows).add_prefix("x"),
        lambda rows: da.from_array(rows, (70, 40)),
        lambda rows: da.from_array(rows, (70, -1)).map_blocks(sparse.csr_matrix),
        lambda rows: dd.from_pandas(pd.DataFrame(rows).add_prefix("x"), 3),
        lambda rows: write("data.parquet", rows),
    ],
)
@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_krylov_on_every_input(wrap, missing):
    rows = ROWS.copy()
    rows[[3, 100, 100], [5, 5, 9]] = np.nan
    fitted = PCA(3, method="krylov", scale=True, missing=missing).fit(wrap(rows))
    assert_is_pca_of(fitted, rows if missing == "mean" else np.delete(rows, [3, 100], axis=0), scale=True)
    scores = fitted.transform(wrap(rows))
    assert_close(scores.compute() if hasattr(scores, "dask") else scores, fitted.transform(rows))
    with pytest.raises(DataError, match=r"'x5' has a missing value .* row 4"):
        PCA(3, method="krylov").fit(wrap(rows[:60]))


def test_krylov_with_weights_and_in_float32():
    weights, rows = np.arange(300) % 3, some_rows(300, 60, condition=100).astype(np.float32)
    for data in rows, sparse.csr_array(rows), da.from_array(rows, (100, -1)):
        fitted = PCA(3, method="krylov").fit(data, sample_weight=weights)
        truth = pca(rows, weights=weights, counts=True)
        assert_exact(fitted.explained_variance_, fitted.components_.T, truth, 1e-6)
        assert fitted.noise_variance_ == pytest.approx(truth.variances[3:].mean(), rel=1e-5)


def test_a_large_sparse_matrix_stays_sparse_and_matches_arpack():
    matrix = counts_of_words(12_000, 10_000, 0.001)
    theirs = decomposition.PCA(4, svd_solver="arpack", random_state=0).fit(matrix)
    tracemalloc.start()
    try:
        scores = (ours := PCA(4)).fit_transform(matrix)
        assert tracemalloc.get_traced_memory()[1] < 200e6  # dense, it is 960 MB
    finally:
        tracemalloc.stop()
    for name in ["explained_variance_", "explained_variance_ratio_", "noise_variance_", "components_"]:
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-7)
    assert_close(scores, theirs.transform(matrix), 1e-7)


def test_repeated_entries_of_a_sparse_matrix_add_up_and_are_left_as_they_were():
    whole = sparse.csr_array(ROWS - 1e8)
    halves = sparse.csr_array((whole.data.repeat(2) / 2, whole.indices.repeat(2), 2 * whole.indptr), whole.shape)
    assert_is_pca_of(PCA(3, method="krylov").fit(halves), whole.toarray())
    assert halves.nnz == 2 * whole.nnz


def test_few_rows_of_many_columns_can_take_more():
    rows = np.random.default_rng(0).standard_normal((20, 60_000))
    fitted = PCA(2).fit(rows[:18]).partial_fit(rows[18:])
    assert_is_pca_of(fitted, rows)
    array = da.from_array(rows, (10, -1))
    assert_is_pca_of(PCA(config={"memory": "8GB"}).fit(array[array[:, 0] < 99]), rows)


def test_auto_falls_back_on_a_summary_if_krylov_is_slow(monkeypatch):
    monkeypatch.setattr(costs, "compare", lambda *_, **__: costs.Recommendation(True, "", most_passes=1))
    rows = np.random.default_rng(0).standard_normal((600, 500))
    assert_is_pca_of(PCA(2).fit(rows[:-1]).partial_fit(rows[-1:]), rows)


def test_what_cannot_be_done_is_refused_by_name():
    with pytest.raises(ResourceError, match="of memory"):
        PCA(config={"memory": "8GB"}).fit(sparse.eye_array(50_000))
    for components, data in [(0.9, ROWS), (2, pa.table({"x": ROWS[:, 0], "y": ROWS[:, 1]}).to_reader())]:
        with pytest.raises(SettingsError, match="krylov"):
            PCA(components, method="krylov").fit(data)
    fitted = PCA(2, method="krylov").fit(ROWS)
    for more in lambda: fitted.partial_fit(ROWS), lambda: PCA(2).fit(ROWS).merge(fitted):
        with pytest.raises(DataError, match="method='tsqr'"):
            more()

    fitted.save("model")
    assert_close(succeed("transform", "model", write("new.parquet", ROWS), "-o", "out").scores, fitted.transform(ROWS))
    assert "model/python" in refuse("update", "model", "new.parquet")


def test_a_krylov_model_of_files_takes_more_files_here_and_in_the_commands():
    first, second, third = (write(f"{index}.parquet", part) for index, part in enumerate(np.split(ROWS, 3)))
    succeed("fit", first, "-o", "model", "-k", 2, *sets(model__method="krylov"))
    loaded = streampca.load("model")
    assert loaded.score(ROWS) == pytest.approx(PCA(2).fit(ROWS[:100]).score(ROWS))
    assert_is_pca_of(loaded.partial_fit([first, second]), ROWS[:200])
    loaded.save("model")
    succeed("update", "model", third).assert_is_pca_of(ROWS)
    second.unlink()
    assert_is_pca_of(loaded.partial_fit(third), ROWS)


def test_a_krylov_model_needs_its_files_to_take_more_rows():
    first, second = (write(f"{index}.parquet", part) for index, part in enumerate(np.split(ROWS[:200], 2)))
    one, other = (PCA(2, method="krylov").fit(path) for path in (first, second))
    assert_is_pca_of(one.merge(other).partial_fit(ROWS[200:]), ROWS)
    first.unlink()
    with pytest.raises(DataError, match="no summary"):
        one.partial_fit(second)
