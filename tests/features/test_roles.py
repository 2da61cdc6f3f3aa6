"""Numbers that are no measurements are labels, by one rule for files and frames."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from streampca import PCA
from tests.features.test_spark_vectors import SPARK, dense
from tests.support import refuse, succeed, vectors, write

FIT = ("fit", "data", "-o", "model")
N = 50
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, N)) * [[3], [1]]
SECONDS = 1_780_000_000 + np.sort(RNG.integers(0, 10**7, N))
COUNTER = np.arange(N)

LABELS = {
    "ts": SECONDS * 1000,
    "updated": SECONDS * 1000,
    "seen": SECONDS * 10**6,
    "t": SECONDS * 10**9,
    "time": SECONDS,
    "eventTime": SECONDS + 0.25,
    "created_at": np.where(COUNTER == 3, 0, SECONDS),
    "date": 20260101 + COUNTER % 28,
    "postcode": pd.Categorical(RNG.choice([10115, 80331, 20095], N)),
    "id": COUNTER * 7.0,
    **dict.fromkeys(["row_number", "row_nr", "rowid", "idx", "level_0", "USERID", "...1", "Unnamed: 0.1"], COUNTER),
    "X": COUNTER + 1,
    "SEQN": COUNTER + 80_000,
    "timestamp": SECONDS // 2,
    "last_login": SECONDS,
    "TIMESTAMP_START": 202601010000 + COUNTER,
}
MEASUREMENTS = {
    "time": RNG.integers(1, 5000, N),
    "time_ms": RNG.exponential(1e4, N),
    "revenue": SECONDS,
    "response_time_ns": SECONDS,
    "disk_used": SECONDS * 1000,
    "market_cap": SECONDS * 1000,
    "population": SECONDS,
    "holdings": (RNG.lognormal(28, 2, N)).astype(np.int64),
    "X": RNG.permutation(N),
    "id": X * Y,
    "acid": COUNTER,
}


def features_by_front(name, values):
    frame = pd.DataFrame({"x": X, name: values, "y": Y})
    Path("data").mkdir()
    frame.to_parquet("data/a.parquet")
    frame.to_feather("a.arrow")
    fronts = [frame, pa.table(frame), pl.from_pandas(frame), dd.from_pandas(frame, 2), "data", "a.arrow"]
    return [succeed(*FIT)["columns"]["features"], *(list(PCA().fit(each).feature_names_in_) for each in fronts)]


@pytest.mark.parametrize("name", LABELS)
def test_clocks_counters_and_codes_are_labels(name):
    fronts = features_by_front(name, LABELS[name])
    if name == "postcode":
        del fronts[3]  # Polars has no categories of integers
    assert fronts == [["x", "y"]] * len(fronts)
    assert pq.read_table("model/latest/scores")[name].to_pylist() == list(LABELS[name])


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurements_that_look_like_them_are_features(name):
    assert features_by_front(name, MEASUREMENTS[name]) == [["x", name, "y"]] * 7


def test_a_column_is_judged_by_its_first_values_that_are_not_null():
    late = np.arange(5000) >= 3000
    columns = {"x": np.resize(X, 5000), "user_id": np.where(late, 7.0, np.nan)}
    table = pa.table(columns | {"closed": pa.array(np.resize(SECONDS * 1000, 5000), mask=~late)})
    for data in (table, write("data/a.parquet", table)):
        assert list(PCA().fit(data).feature_names_in_) == ["x"]


def test_a_list_of_identifiers_is_no_embedding():
    write("data/a.parquet", {"x": X, "y": Y, "item_ids": np.arange(5 * N).reshape(N, 5).tolist()})
    assert succeed(*FIT)["columns"]["left_out"] == {"item_ids": "lists of identifiers"}


def test_a_clock_is_fitted_when_it_is_named_and_a_store_keeps_it():
    write("data/a.parquet", {"x": X, "ts": SECONDS * 1000})
    assert "ts (a time since 1970)" in succeed(*FIT)["notes"][0]
    result = succeed("fit", "data", "-o", "named", "--columns", "x,ts")
    result.assert_is_pca_of(np.column_stack([X, SECONDS * 1000]))


def test_only_the_columns_of_a_delta_tables_schema_are_read():
    write_deltalake("data", pa.table({"x": X, "y": Y}))
    (file,) = DeltaTable("data").file_uris()
    hidden = {"_row-id-col-1f": COUNTER * 100, "_row-commit-version-col-2e": COUNTER % 2, "dropped": X * 1e3}
    write(file, {"x": X, "y": Y} | hidden)
    log = Path(f"data/_delta_log/{0:020d}.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    next(each for each in actions if "add" in each)["add"]["size"] = Path(file).stat().st_size
    log.write_text("\n".join(map(json.dumps, actions)))
    result = succeed(*FIT)
    result.assert_is_pca_of(np.column_stack([X, Y]))
    assert result.table("scores").column_names == ["PC1", "PC2"]


def test_a_geometry_reaches_the_scores_and_its_bounding_box_is_left_out():
    corners = ["xmin", "ymin", "xmax", "ymax"]
    geo = {"columns": {"geometry": {"encoding": "WKB", "covering": {"bbox": {c: ["bbox", c] for c in corners}}}}}
    points = [b"\x01\x01\0\0\0" + np.array([x, y]).tobytes() for x, y in zip(X * 50, Y * 50, strict=True)]
    table = pa.table({"x": X, "y": Y, "geometry": points, "bbox": [dict.fromkeys(corners, 50 * x) for x in X]})
    write("data/a.parquet", table.replace_schema_metadata({"geo": json.dumps(geo)}))
    result = succeed(*FIT)
    result.assert_is_pca_of(np.column_stack([X, Y]))
    assert result.table("scores")["geometry"].to_pylist() == points
    assert list(result["columns"]["left_out"]) == [f"bbox.{corner}" for corner in corners]


def test_a_spark_vector_is_the_features_beside_the_columns_that_it_was_assembled_from():
    assembled = pa.array(map(dense, zip(X, Y, strict=True)), SPARK)
    write("data/a.parquet", {"x": X, "y": Y, "label": X > 0 * 1.0, "features": assembled})
    result = succeed(*FIT)
    result.assert_is_pca_of(np.column_stack([X, Y]))
    assert result["columns"]["labels"] == ["x", "y", "label"]


def test_text_that_was_written_as_bytes_reaches_the_scores_unchanged():
    names = [f"Zürich {number}".encode() for number in range(N)]
    write("data/a.parquet", {"x": X, "y": Y, "town": names, "picture": [b"\x89PNG"] * N})
    result = succeed(*FIT)
    assert result.table("scores")["town"].to_pylist() == names
    assert list(result["columns"]["left_out"]) == ["picture"]


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda row: [row],
        lambda row: {"list": [{"element": each} for each in row]},
        lambda row: [{"element": each} for each in row],
    ],
)
def test_an_embedding_is_found_within_its_wrapping(wrapped):
    rows = np.random.default_rng(0).standard_normal((N, 8))
    write("data/a.parquet", {"x": X, "y": Y, "emb": [wrapped(row) for row in rows.tolist()]})
    succeed(*FIT).assert_is_pca_of(rows)


@pytest.mark.parametrize("when", ["a fit", "a refit", "a transform"])
def test_a_vector_that_is_quantised_in_one_file_is_refused(when):
    rows = np.random.default_rng(0).normal(0, 0.1, (2, N, 8))
    write("data/floats.parquet", vectors(rows[0].astype(np.float32)))
    if when != "a fit":
        succeed(*FIT)
    write("data/bytes.parquet", vectors((rows[1] * 300).astype(np.int8)))
    message = refuse(*(("transform", "model", "data/bytes.parquet", "-o", "s") if when == "a transform" else FIT))
    assert "bytes.parquet" in message
    assert ("the fitted rows" if when == "a transform" else "floats.parquet") in message


def test_counts_may_be_integers_in_one_file_and_floats_in_another():
    rows = np.random.default_rng(0).poisson(5, (2 * N, 8))
    write("data/a.parquet", vectors(rows[:N]))
    write("data/b.parquet", vectors(rows[N:].astype(float)))
    succeed(*FIT).assert_is_pca_of(rows)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sum_of_shares_is_a_constant_though_rounding_makes_it_vary(dtype):
    shares = np.random.default_rng(0).dirichlet(np.ones(5), 200).astype(dtype)
    rows = np.column_stack([shares[:, :2], shares.sum(axis=1)])
    assert np.ptp(rows[:, 2]) > 0
    write("data/a.parquet", rows)
    result = succeed(*FIT, "--scale", "-k", "2")
    np.testing.assert_allclose(result.variances[:2], np.linalg.eigvalsh(np.corrcoef(rows[:, :2].T))[::-1], 1e-6)
    write("new/a.parquet", np.array([[0.2, 0.2, 1.0000001]], dtype))
    assert np.abs(succeed("transform", "model", "new", "-o", "scores").scores).max() < 1


def test_a_small_spread_at_a_large_offset_is_still_a_feature():
    write("data/a.parquet", rows := np.column_stack([X, 1e9 + Y * 1e-3]))
    succeed(*FIT, "--scale").assert_is_pca_of(rows, scale=True)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers_that_float64_cannot_tell_apart_are_refused(dtype):
    frame = pd.DataFrame({"x": X, "count": (2**62 + COUNTER * 7).astype(dtype)})
    write("data/a.parquet", pa.table(frame))
    assert "'count' holds integers near 4.61e+18" in refuse(*FIT)
    with pytest.raises(ValueError, match="differ too little for float64"):
        PCA().fit(frame[["count", "count"]].to_numpy())


@pytest.mark.parametrize("large", [["a"], ["a", "b"]])
def test_features_that_hold_all_the_variance_are_named(large):
    columns = dict(zip("abcd", np.random.default_rng(0).standard_normal((4, N)), strict=True))
    write("data/a.parquet", {name: values * (1e4 if name in large else 1) for name, values in columns.items()})
    (note,) = succeed(*FIT)["notes"]
    assert sorted(note.partition(" alone")[0].split(" and ")) == large
    assert "--scale" in note
    assert "--exclude" in note


def test_a_kept_number_is_said_to_be_still_a_feature():
    write("data/a.parquet", {"x": X, "y": Y * 3, "quality": COUNTER % 9})
    assert "still features: quality" in succeed(*FIT, "--keep", "quality")["notes"][0]
