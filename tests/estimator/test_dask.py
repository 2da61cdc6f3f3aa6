"""Dask input is computed once, where the user's scheduler is, and is transformed lazily."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca
from streampca import PCA, DataError
from tests.estimator.checks import assert_close, assert_is_pca_of, some_rows
from tests.oracle import B_SCORES, B_VARIANCES, B
from tests.support import write


def counted(block, calls):
    calls(len(block))
    return block


@settings(max_examples=20)
@given(height=st.integers(3, 40), width=st.integers(1, 5), unknown=st.booleans(), weighted=st.booleans())
def test_any_chunking_of_an_array(height, width, unknown, weighted):
    rows, weights = some_rows(40, 5, offset=1e10, condition=1e3), np.arange(40) % 3
    array, lazy_weights = da.from_array(rows, (height, width)), da.from_array(weights, height if unknown else 7)
    if unknown:
        kept = np.arange(40) >= 8
        mask = da.from_array(kept, height)
        array, lazy_weights, rows, weights = array[mask], lazy_weights[mask], rows[kept], weights[kept]
    pca = PCA(3).fit(array, sample_weight=lazy_weights if weighted else None)
    assert_is_pca_of(pca, rows, **({"weights": weights, "counts": True} if weighted else {}))
    assert_close(pca.transform(array).compute(), pca.transform(rows))


def test_unknown_widths():
    array = da.from_array(np.column_stack([B, np.ones(4)]), 2)
    assert_is_pca_of(PCA().fit(array[:, array.std(axis=0) > 0]), B)


@pytest.mark.parametrize("as_frame", [False, True])
def test_it_is_computed_once_even_if_ill_conditioned(as_frame):
    rows, calls = some_rows(3000, 6, condition=1e7), []
    parts = [dask.delayed(counted)(part, lambda size: calls.append(size)) for part in np.split(rows, 3)]
    data = da.concatenate([da.from_delayed(part, (1000, 6), float) for part in parts])
    data = dd.from_dask_array(data, list("abcdef")) if as_frame else data
    pca = PCA()
    scores = pca.fit_transform(data)
    back, likelihood = pca.inverse_transform(scores), pca.score_samples(data)
    assert calls == [1000] * 3
    assert_is_pca_of(pca, rows)
    assert_close(back.compute(), rows)
    assert_close(likelihood.compute().mean(), pca.score(data))


def test_a_filtered_frame_keeps_its_index():
    table = pd.DataFrame(np.vstack([np.full((2, 2), 1e3), B]), list("uvwxyz"), ["x", "y"]).assign(name="n", id=1)
    frame = dd.from_pandas(table, 3)
    frame = frame[frame.x < 100]
    pca = PCA().fit(frame)
    scores = pca.transform(frame)
    assert_close(pca.explained_variance_, B_VARIANCES)
    assert scores.divisions == frame.divisions
    pd.testing.assert_frame_equal(scores.compute(), pd.DataFrame(B_SCORES, frame.index.compute(), ["pca0", "pca1"]))
    weighted = PCA().fit(frame, sample_weight=frame.x.abs())
    assert_is_pca_of(weighted, B, weights=np.abs(B[:, 0]), counts=True)
    with pytest.raises(DataError, match="no column 'y'"):
        pca.transform(frame[["x"]])
    with pytest.raises(DataError, match="Dask series"):
        pca.fit(frame, sample_weight=[1, 2, 3, 4])


def test_a_frame_of_vectors_and_one_without_names():
    with dask.config.set({"dataframe.convert-string": False}):
        vectors = dd.from_pandas(pd.DataFrame({"emb": list(B)}), 2)
    for frame in vectors, dd.from_pandas(pd.DataFrame(B), 2):
        assert_close(PCA().fit_transform(frame).compute(), B_SCORES)


def test_pandas_output_stays_lazy():
    scores = PCA().set_output(transform="pandas").fit_transform(da.from_array(B.astype(np.float32), 2))
    assert isinstance(scores, dd.DataFrame)
    assert_close(scores.compute()[["pca0", "pca1"]], B_SCORES, 1e-6)


def test_the_active_client_does_the_work():
    rows, here = some_rows(), os.getpid()
    for index, part in enumerate(np.split(rows, 3)):
        write(f"data/{index}.parquet", part)

    def elsewhere(block):
        assert os.getpid() != here
        return block

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=2, **loopback) as client:
        array = da.from_array(rows, (25, 3)).map_blocks(elsewhere, meta=rows[:0])
        for data in array, dd.read_parquet("data"), "data":
            with get_task_stream(client) as stream:
                pca = PCA(2).fit(data)
            assert stream.data
            assert_is_pca_of(pca, rows)
            assert_close(pca.transform(data).compute(), pca.transform(rows))
        with pytest.raises(DataError, match="missing value"):
            PCA().fit(array * np.nan)
        with get_task_stream(client) as stream:
            assert streampca.run({"input": {"path": "data"}, "output": {"path": "model"}}).rows == 60
        assert stream.data
