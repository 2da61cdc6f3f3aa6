"""Every type that can be a feature, and the labels that ride along."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import uuid4

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.oracle import B_SCORES, B_VARIANCES, B
from tests.support import refuse, sets, spawn, succeed, write

X, Y = B.T
NUMBERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
NUMBERS += [pa.float16(), pa.float32(), pa.float64()]
NUMBERS += [pa.decimal32(7, 2), pa.decimal64(12, 3), pa.decimal128(38, 18), pa.decimal256(50, 4)]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view, lambda type: pa.list_(type, 2)]


def fit(data, *flags):
    return succeed("fit", write("data.parquet", data), "-o", "model", *flags)


@pytest.mark.parametrize("type", NUMBERS, ids=str)
def test_every_numeric_type_is_a_feature_with_nulls_or_without(type):
    x, y = (pa.array([*(column + 100), None]).cast(type) for column in B.T)
    write("data/full.parquet", {"x": x[:4], "y": y[:4]})
    write("data/gap.parquet", {"x": x, "y": y})
    result = succeed("fit", "data", "-o", "model", "--missing", "drop")
    result.assert_is_pca_of(np.vstack([B, B]))
    np.testing.assert_allclose(result.scores, np.vstack([B_SCORES] * 2), atol=1e-5)
    assert result.scores.dtype == (np.float32 if type in (pa.float16(), pa.float32()) else np.float64)


@pytest.mark.parametrize("beside", [pa.float64(), pa.float32(), pa.int8(), pa.bool_()], ids=str)
def test_columns_of_different_types_lose_nothing_side_by_side(beside):
    rows = np.column_stack([2.0**63 + 2.0**42 * X, Y - 2**40, X * Y + 2**30, [1, 0, 0, 0]])
    types = [pa.uint64(), pa.int64(), pa.int32(), beside]
    columns = {f"x{at}": pa.array(rows[:, at]).cast(type, safe=False) for at, type in enumerate(types)}
    fit(columns).assert_is_pca_of(rows)


def test_booleans_count_as_0_and_1():
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 7, 1, 0], pa.int8()))
    result = fit({"x": X, "plain": [True, False, False, False], "byte": flags})
    result.assert_is_pca_of(np.column_stack([X, [1, 0, 0, 0], [0, 1, 1, 0]]))


def test_a_dictionary_is_a_feature_when_it_is_named_and_a_column_of_nulls_is_named():
    result = fit({"x": pa.array(X).dictionary_encode(), "y": Y, "nothing": pa.nulls(4)}, "--columns", "x,y")
    result.assert_is_pca_of(B)
    assert result["columns"]["left_out"] == {"nothing": "only nulls"}


@pytest.mark.parametrize("offset", [0, 100_001, 10**7])
def test_float32_sums_keep_their_digits(offset):
    result = fit(np.tile(B + offset, (25_000, 1)).astype(np.float32), "--no-scores", "--method", "gram")
    assert result.table("features")["mean"].to_pylist() == [offset, offset]
    np.testing.assert_allclose(result.variances, np.array([112.5, 12.5]) * 100_000 / 99_999, rtol=1e-9)


@pytest.mark.parametrize(("type", "offset"), [(np.int8, 0), (np.int8, 107), (np.int32, 2**31 - 30), (np.int64, 2**52)])
def test_integers_do_not_overflow(type, offset):
    rows = np.vstack([np.tile(B, (12_500, 1)), np.tile(B + np.array([6, 8]), (12_500, 1))]) + offset
    result = fit(rows.astype(type), "--no-scores")
    np.testing.assert_allclose(result.variances, np.array([137.5, 12.5]) * 100_000 / 99_999, rtol=1e-9)


@pytest.mark.parametrize("list_of", LISTS)
def test_every_kind_of_list_is_a_vector_whose_gaps_are_missing(list_of):
    rows = [None, *B[:2].tolist(), [None, 0], *B[2:].tolist()]
    table = {"emb": pa.array(rows, list_of(pa.float64())), "size": range(6)}
    result = fit(table, "--missing", "mean", *sets(input__filter="[size, '!=', 99]"))
    result.assert_is_pca_of([[np.nan] * 2 if row is None else row for row in rows])
    assert result.table("loadings")["feature"].to_pylist() == ["emb[0]", "emb[1]"]
    assert result["columns"]["labels"] == ["size"]


def test_a_tensor_is_flattened_and_a_null_row_of_it_is_missing():
    rows = [[[1, 2], [3, 5]], [None, [4, 4]], None, [[0, 7], [2, 1]], [[3, 3], [9, 0]]]
    pl.DataFrame({"image": pl.Series(rows, dtype=pl.Array(pl.Int32, (2, 2)))}).write_parquet("data.parquet")
    result = succeed("fit", "data.parquet", "-o", "model", "--missing", "mean")
    result.assert_is_pca_of([[1, 2, 3, 5], [None, None, 4, 4], [None] * 4, [0, 7, 2, 1], [3, 3, 9, 0]])


def test_one_odd_row_in_an_embedding_is_reported_wherever_it_is():
    for row in (0, 1500):
        write("data.parquet", {"emb": [[1.0, 2][: 1 if at == row else 2] for at in range(2000)], "price": range(2000)})
        message = refuse("fit", "data.parquet", "-o", "model")
        assert f"'emb' has 1 number in row {row + 1:,} of" in message


def test_fields_of_structs_go_by_dotted_name_and_are_missing_where_their_struct_is():
    rows = [{"x": x, "inner": {"y": y, "unit": "m"}} for x, y in B]
    result = fit({"at": [*rows, None]}, "--missing", "drop")
    result.assert_is_pca_of(B)
    assert result["columns"] == {"features": ["at.x", "at.inner.y"], "labels": ["at.inner.unit"], "left_out": {}}


LABELS = {
    "text": pa.array(["a", None, "süd", ""]),
    "category": pa.array(["a", "b", None, "a"]).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())),
    "view": pa.array(["a", None, "b", "c"], pa.string_view()),
    "views": pa.array([["a"], None, [], ["c"]], pa.list_(pa.string_view())),
    "json": pa.array(["1", None, "[]", "{}"], pa.string_view()).cast(pa.json_(pa.string_view())),
    "bytes": pa.array([b"\xff", None, b"", b"a"]),
    "uuid": pa.array([uuid4().bytes for _ in range(4)], pa.uuid()),
    "huge": pa.array([2**64 - 1, 0, None, 2**53 + 1], pa.uint64()),
    "money": pa.array([Decimal("0.10")] * 4),
    "day": pa.array([date(1, 1, 1), date(9999, 12, 31), None, date(2026, 1, 31)]),
    "zoned": pa.array([1, None, 2, 1_700_000_000_123_456_789], pa.timestamp("ns", "Asia/Tokyo")),
    "clock": pa.array([time(8, 30)] * 4),
    "span": pa.array([timedelta(days=1)] * 4),
    "tags": pa.array([["a"], [], None, ["b", None]]),
    "pairs": pa.array([[("k", 1)], None, [], [("j", None)]], pa.map_(pa.string(), pa.int32())),
    "record": pa.array([{"n": 1, "s": "a"}, None, {"n": None, "s": "b"}, {"n": 3, "s": None}]),
    "nothing": pa.nulls(4),
}


def test_labels_of_any_type_reach_the_scores_unchanged():
    flags = ["--columns", "x,y", *(f"--keep={name}" for name in LABELS), *sets(input__filter="[x, '!=', 4]")]
    scores = fit({"x": X, "y": Y} | LABELS, *flags).table("scores")
    for name, given in LABELS.items():
        assert scores[name].to_pylist() == [given.to_pylist()[row] for row in (0, 1, 3)], name
        assert scores[name].type == given.type or name in ("category", "view", "views", "json"), name


def test_what_pandas_writes_keeps_its_index_periods_and_zones():
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2026-01", periods=4, freq="M"),
            "band": pd.interval_range(0, 4),
            "when": pd.date_range("2026-03-28", periods=4, tz="Europe/Paris"),
            "x": pd.array(X, dtype="Int16"),
            "y": pd.array(Y, dtype="Float64"),
        },
        index=pd.RangeIndex(10, 18, 2, name="sample"),
    )
    frame.to_parquet("data.parquet", row_group_size=3)
    result = spawn("fit", "data.parquet", "-o", "model", "--json")  # where pandas has registered no types yet
    result.assert_is_pca_of(B)
    labels = ["month", "band", "when", "sample"]
    pd.testing.assert_frame_equal(pd.read_parquet(result["paths"]["scores"])[labels], frame.reset_index()[labels])


def test_a_pandas_index_of_numbers_is_no_feature_even_after_another_tool_rewrites_it():
    frame = pd.DataFrame(B, index=pd.MultiIndex.from_arrays([[0.5, 1.5, 2.5, 9], [7, 3, 9, 1]], names=["depth", None]))
    frame.to_parquet("data.parquet")
    result = succeed("fit", "data.parquet", "-o", "model")
    assert (result["columns"]["features"], result["columns"]["labels"]) == (["0", "1"], ["depth", "__index_level_1__"])
    pl.read_parquet("data.parquet").drop("depth").write_parquet("again.parquet")
    succeed("fit", "again.parquet", "-o", "other").assert_is_pca_of(B)


@pytest.mark.parametrize("metadata", [b"null", b"\xff", b'{"index_columns": [{"name": "i"}]}'])
def test_pandas_metadata_that_makes_no_sense_is_ignored(metadata):
    fit(pa.table({"x": X, "y": Y}, metadata={"pandas": metadata})).assert_is_pca_of(B)


def test_text_in_another_encoding_is_copied_as_it_is():
    names = pa.array(["süd".encode("cp1252")] * 4)
    scores = fit({"x": X, "site": names.view(pa.string())}).table("scores")
    assert scores["site"].combine_chunks().view(pa.binary()) == names


def test_what_duckdb_writes():
    duckdb.sql(
        """copy (select x::hugeint x, y::decimal(4, 1) y, uuid() "key", 'a'::enum('a', 'b') kind, '{}'::json extra,
                        timestamptz '2026-01-31 08:00:00+01' seen, interval 1 day gap, null nothing
                 from (values (9, 12), (-9, -12), (4, -3), (-4, 3)) rows(x, y)) to 'data.parquet'"""
    )
    result = succeed("fit", "data.parquet", "-o", "model")
    np.testing.assert_allclose(result.variances, B_VARIANCES)
    assert result["columns"]["labels"] == ["key", "kind", "extra", "seen"]
    assert result.table("scores")["key"] == pq.read_table("data.parquet")["key"]
    assert result.table("scores")["seen"][0].as_py() == datetime(2026, 1, 31, 7, tzinfo=UTC)


def test_what_polars_writes():
    kinds = pl.Series(["a", "b", "a", None], dtype=pl.Enum(["b", "a"]))
    frame = pl.DataFrame({"x": X, "y": Y, "kind": kinds, "tag": kinds.cast(pl.String).cast(pl.Categorical)})
    frame.with_row_index().with_columns(pl.col("y").cast(pl.Decimal(9, 2))).write_parquet("data", partition_by="kind")
    result = succeed("fit", "data", "-o", "model")
    result.assert_is_pca_of(B)
    scores = pl.read_parquet(result["paths"]["scores"]).sort("index")
    assert scores["kind"].to_list() == scores["tag"].to_list() == kinds.to_list()


def test_a_type_that_pyarrow_cannot_read_is_not_called_damage():
    pl.DataFrame({"x": pl.Series([1, 2], dtype=pl.Int128)}).write_parquet("data.parquet")
    message = refuse("fit", "data.parquet", "-o", "model")
    assert "more than 64 bits" in message
    assert "damaged" not in message
