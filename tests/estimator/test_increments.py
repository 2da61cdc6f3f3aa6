"""`partial_fit`, `merge` and `sample_weight` all equal one plain fit."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca
from streampca import PCA, DataError, GuardError, SettingsError
from streampca.fit import fitting
from streampca.held import pooling
from tests.estimator.checks import assert_close, assert_is_pca_of, some_rows
from tests.oracle import B_VARIANCES, B
from tests.support import write


@settings(max_examples=40)
@given(
    cuts=st.lists(st.integers(0, 40), max_size=6),
    offset=st.sampled_from([0, 1e10]),
    condition=st.sampled_from([1, 1e6]),
    gaps=st.booleans(),
    merging=st.booleans(),
)
def test_any_split_equals_one_fit(cuts, offset, condition, gaps, merging):
    rows = some_rows(40, 5, offset=offset, condition=condition)
    if gaps:
        rows[np.random.default_rng(1).random(rows.shape) < 0.1] = np.nan
    first, *parts = (rows[start:stop] for start, stop in pairwise([0, *sorted(cuts), 40]))
    pca = PCA(missing="mean").partial_fit(first)
    for part in parts:
        pca = pca.merge(PCA(missing="mean").partial_fit(part)) if merging else pca.partial_fit(part)
    assert_is_pca_of(pca, rows)
    assert_close(pca.components_, PCA(missing="mean").fit(rows).components_, 1e-7)


def test_single_rows_from_one_buffer_are_solved_once_and_not_kept(monkeypatch):
    solves, solve = [], fitting.solve
    monkeypatch.setattr(fitting, "solve", lambda *arguments: solves.append(1) or solve(*arguments))
    rows, buffer, pca = some_rows(600, offset=1e9), np.empty((1, 4)), PCA(2)
    for buffer[0] in rows:
        pca.partial_fit(buffer)
    assert_is_pca_of(pca, rows)
    assert len(solves) == 1
    assert rows[-1].tobytes() not in pickle.dumps(pca)


def test_single_rows_with_a_save_and_a_load_between_each():
    rows = some_rows(6, 3, offset=1e9)
    PCA(2).partial_fit(rows[:1]).save("model")
    for row in rows[1:]:
        streampca.load("model").partial_fit([row]).save("model")
    assert_is_pca_of(streampca.load("model"), rows)
    assert streampca.load("model").n_components_ == 2


def test_one_row_waits_for_more():
    pca = PCA().partial_fit(B[:1])
    assert not hasattr(pca, "components_")
    with pytest.raises(DataError, match="at least 2 rows"):
        pca.transform(B)
    assert_close(pca.partial_fit(B[1:]).explained_variance_, B_VARIANCES)


def test_a_fit_keeps_the_digits_that_later_components_need():
    rows = some_rows(30_000, 6, condition=1e7)
    pca = PCA(1).fit(rows[:-1]).set_params(n_components=6).partial_fit(rows[-1:])
    assert_is_pca_of(pca, rows)


def test_a_bad_batch_changes_nothing():
    pca = PCA().partial_fit(B)
    for batch, cause in [([[1, 2], [3, np.nan]], "'x1' has a missing value .* row 2"), ([[1, 2, 3]], "3 features")]:
        with pytest.raises(DataError, match=cause):
            pca.partial_fit(batch)
    with pytest.raises(SettingsError, match="cannot change"):
        pca.set_params(missing="drop").partial_fit(B)
    assert_is_pca_of(pca, B)


def test_weights_are_counts():
    counts = np.array([1, 1, 10, 10])
    table = pd.DataFrame({"x": B[:, 0], "y": B[:, 1], "n": counts})
    for pca in [
        PCA().fit(B, sample_weight=counts),
        PCA().fit(table, sample_weight="n"),
        PCA().fit(write("counted.parquet", table.to_dict("list")), sample_weight="n"),
        PCA().partial_fit(B[:2]).partial_fit(B[2:], sample_weight=10),
    ]:
        assert_is_pca_of(pca, B, weights=counts, counts=True)
        assert_close(pca.singular_values_, np.linalg.svd(B.repeat(counts, axis=0), compute_uv=False))
    assert PCA().fit(some_rows(4, 9), sample_weight=[3, 0, 0, 2]).n_components_ == 5


@pytest.mark.parametrize(
    ("weights", "cause"),
    [([1, 2], "shape"), ([1, -1, 1, 1], "at least 0"), ([1, np.nan, 1, 1], "finite"), ([0.25] * 4, "more than 1")],
)
def test_bad_weights_are_refused(weights, cause):
    with pytest.raises(DataError, match=cause):
        PCA().fit(B, sample_weight=weights)


def test_a_merge_matches_columns_by_name_and_changes_neither():
    rows = some_rows(offset=1e8)
    rows[[3, 40, 45], [0, 3, 1]] = np.nan
    table = pd.DataFrame(rows, columns=list("abcd"))
    one, other = PCA(missing="mean").fit(table[:30]), PCA(missing="mean").fit(table[30:][list("dabc")])
    assert_is_pca_of(one.merge(other), rows)
    assert_is_pca_of(one, rows[:30])
    assert list(PCA(missing="mean").fit(rows).merge(one).feature_names_in_) == list("abcd")
    with pytest.raises(DataError, match="only one has d"):
        one.merge(PCA(missing="mean").fit(table[list("abc")]))
    with pytest.raises(DataError, match="differently"):
        one.merge(PCA(missing="drop").fit(table))


def test_no_file_counts_twice(monkeypatch):
    monkeypatch.setattr(pooling, "HELD_BYTES", 0)
    rows = some_rows()
    first = write("data/0.parquet", rows[:20])
    pca = PCA().fit(first)
    assert_is_pca_of(pca.merge(pca), rows[:20])
    for start in range(20, 60, 10):
        write(f"data/{start}.parquet", rows[start : start + 10])
        pca.partial_fit("data")
    assert_is_pca_of(pca.partial_fit("data"), rows)
    assert pca.left_out_[str(first.absolute())] == "the model holds it already"
    assert_is_pca_of(pca.merge(PCA().fit("data")), rows)
    with pytest.raises(DataError, match="twice"):
        PCA().fit(first).merge(pca)


def test_a_file_that_changed_or_moved_is_not_taken_for_new_rows():
    pca = PCA().fit(path := write("a.parquet", B))
    assert_is_pca_of(pca.partial_fit(path.rename("b.parquet")), B)
    with pytest.raises(GuardError, match="has changed"):
        pca.partial_fit(write("b.parquet", B[:3]))
    assert_is_pca_of(pca, B)
    assert_is_pca_of(copy.copy(pca).partial_fit("b.parquet", rewrites="replace"), B[:3])
    assert_is_pca_of(pca.partial_fit("b.parquet", rewrites="add"), np.vstack([B, B[:3]]))
