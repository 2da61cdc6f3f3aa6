"""A long local pass is a Dask graph, and a short one is not. Both give the same."""

import pytest
from dask.callbacks import Callback

from streampca.engine import chunks, runner
from tests.support import refuse, succeed, write

FIT = ("fit", "data", "-o", "model", "--workers=2")


@pytest.mark.parametrize("is_long", [False, True])
def test_a_pass_gives_the_right_rows_or_the_cause_of_its_failure(rows, is_long, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1)
    monkeypatch.setattr(runner, "SHORT_VALUES", 0 if is_long else runner.SHORT_VALUES)
    keys = []
    with Callback(pretask=lambda key, *_: keys.append(key)):
        result = succeed(*FIT)
    result.assert_is_pca_of(rows)
    assert result.table("scores")["id"].to_pylist() == list(range(len(rows)))
    assert any("merge" in str(key) for key in keys) == is_long
    write("data/8.parquet", [[1, 2, float("inf")]])
    assert "an infinite value in row 1 of" in refuse(*FIT, "--full-refresh")
