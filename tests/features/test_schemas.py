"""Files that were written years apart, and do not agree on their columns."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.oracle import B_SCORES, B_VARIANCES, B
from tests.support import refuse, sets, succeed, write

X, Y = B.T
FIT = ("fit", "data", "-o", "model")
TWICE = np.vstack([B, B])


@pytest.mark.parametrize("offset", [0, 2 * 10**9])
def test_order_width_and_nullability_do_not_matter(offset):
    required = pa.schema([pa.field(name, pa.int32(), nullable=False) for name in "xy"])
    write("data/a.parquet", pa.table(list((B[:2] + offset).T), names=["x", "y"]).cast(required))
    write("data/b.parquet", {"y": Y[2:] + offset, "x": X[2:] + offset})
    write("data/c.parquet", {"x": [1.0, 2, 3], "y": pa.nulls(3)})
    result = succeed(*FIT, "--missing", "drop")
    np.testing.assert_allclose(result.variances, B_VARIANCES, rtol=1e-12)
    np.testing.assert_allclose(result.scores, B_SCORES, atol=1e-9)
    assert result["rows_dropped"] == 3


def test_a_narrow_first_file_does_not_narrow_the_others():
    write("data/a.parquet", B.astype(np.float32))
    write("data/b.parquet", B + 1e-9)
    write("data/c.parquet", B.astype(np.int8))
    result = succeed(*FIT)
    result.assert_is_pca_of(np.vstack([B, B + 1e-9, B]))
    assert result.scores.dtype == np.float64


def test_a_column_that_a_file_lacks_is_missing_there():
    write("data/a.parquet", B)
    write("data/b.parquet", {"x": X, "other": list("abcd")})
    assert "b.parquet has no column 'y'" in refuse(*FIT)
    rows = np.vstack([B, np.column_stack([X, [np.nan] * 4])])
    result = succeed(*FIT, "--missing", "mean")
    result.assert_is_pca_of(rows)
    assert result.table("scores")["other"].to_pylist() == [None] * 4 + list("abcd")


@pytest.mark.parametrize("before", [{}, {"z": pa.nulls(4)}], ids=["absent", "null"])
def test_a_new_column_is_named_until_a_full_refresh_adopts_it(before):
    write("data/a.parquet", {"x": X, "y": Y} | before)
    succeed(*FIT, "--missing", "mean")
    write("data/b.parquet", {"x": X, "y": Y, "z": X * Y})
    result = succeed(*FIT, "--missing", "mean")
    result.assert_is_pca_of(TWICE)
    assert "--full-refresh adopts it" in result["columns"]["left_out"]["z"]
    result = succeed(*FIT, "--missing", "mean", "--full-refresh")
    result.assert_is_pca_of(np.column_stack([TWICE, [np.nan] * 4 + list(X * Y)]))


@pytest.mark.parametrize("name", ["Wind Speed", "wind speed ", "wind_speed", "\ufeffwind speed", "wind\u00a0speed"])
@pytest.mark.parametrize("is_refit", [False, True])
def test_names_that_differ_in_case_or_spacing_are_never_taken_for_gaps(name, is_refit):
    write("data/a.parquet", B, names=["x", "wind speed"])
    if is_refit:
        succeed(*FIT, "--missing", "mean")
    write("data/b.parquet", B, names=["x", name])
    assert "differ only in case or spacing" in refuse(*FIT, "--missing", "mean")


def test_names_that_one_file_has_both_of_are_different_columns():
    write("data/a.parquet", B, names=["t", "T"])
    write("data/b.parquet", {"t": X})
    succeed(*FIT, "--missing", "drop").assert_is_pca_of(B)


def test_labels_that_differ_in_case_are_pointed_out():
    write("data/a.parquet", {"x": X, "site": list("abcd")})
    write("data/b.parquet", {"x": X, "Site": list("abcd")})
    assert "'site' and 'Site'" in " ".join(succeed(*FIT)["notes"])


@pytest.mark.parametrize(
    ("values", "found"), [(["1", "2.5"], "numbers stored as text"), (["a", "b"], "text"), ([[1], [2]], "lists")]
)
def test_a_feature_of_another_kind_in_one_file_names_that_file(values, found):
    write("data/a.parquet", {"x": [1, 2], "y": pa.nulls(2, pa.array(values).type)})
    write("data/b.parquet", {"x": [1, 2], "y": values})
    write("data/c.parquet", B)
    message = refuse(*FIT, "--missing", "drop")
    assert message.startswith("Column 'y' of")
    assert f"b.parquet holds {found}" in message


@pytest.mark.parametrize("type", [pa.string(), pa.timestamp("us"), pa.list_(pa.int8())], ids=str)
def test_an_empty_feature_is_missing_whatever_type_its_writer_guessed(type):
    write("data/a.parquet", B)
    write("data/b.parquet", {"x": [1], "y": pa.nulls(1, type)})
    succeed(*FIT, "--missing", "drop").assert_is_pca_of(B)
    write("data/c.parquet", {"x": [1], "y": pa.nulls(1, type)})
    assert succeed(*FIT, "--missing", "drop", "--accept")["rows_dropped"] == 2


def test_an_empty_label_that_pandas_wrote_as_numbers_is_still_a_label():
    moment = datetime(2026, 1, 31)
    write("data/b.parquet", {"x": X, "y": Y, "note": list("abcd"), "seen": [moment] * 4})
    pd.DataFrame({"x": X, "y": Y, "note": np.nan, "seen": np.nan}).to_parquet("data/a.parquet")
    result = succeed(*FIT, *sets(input__filter=[["seen", "not in", ["2020-01-01"]]]), "--dry-run")
    assert result["columns"]["labels"] == ["note", "seen"]
    result = succeed(*FIT)
    result.assert_is_pca_of(TWICE)
    assert result.table("scores")["seen"].to_pylist() == [None] * 4 + [moment] * 4


def test_an_empty_files_schema_does_not_count():
    write("data/a.parquet", pa.table({"x": pa.array([], pa.string()), "gone": pa.array([], pa.int8())}))
    write("data/b.parquet", B)
    succeed(*FIT).assert_is_pca_of(B)


def test_vectors_may_change_their_container_but_not_their_length():
    write("data/a.parquet", {"emb": pa.array(B.tolist(), pa.list_(pa.float32(), 2))})
    write("data/b.parquet", {"emb": pa.array(B.tolist(), pa.large_list(pa.int16()))})
    write("data/c.parquet", {"emb": [[], None]})
    succeed(*FIT, "--missing", "drop").assert_is_pca_of(TWICE)
    write("data/d.parquet", {"emb": [[1.0, 2, 3]]})
    assert "'emb' has 3 numbers in row 1 of" in refuse(*FIT, "--missing", "drop")


MOMENT = datetime(2026, 1, 31, 8, tzinfo=UTC)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([1], pa.int8()), pa.array([2**62]), [1, 2**62]),
        (pa.array([1]), pa.array(["x"]), ["1", "x"]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), ["a", "b"]),
        (pa.array(["a"], pa.string_view()), pa.nulls(1), ["a", None]),
        (pa.array([MOMENT], pa.timestamp("ms", "Asia/Tokyo")), pa.array([MOMENT]), [MOMENT] * 2),
    ],
)
def test_a_label_takes_a_type_that_holds_every_files_values(first, second, expected):
    write("data/a.parquet", {"x": [1.0], "id": first})
    write("data/b.parquet", {"x": [2.0], "id": second})
    assert succeed(*FIT).table("scores")["id"].to_pylist() == expected


def test_new_data_is_matched_by_name_too():
    write("data/a.parquet", B)
    succeed(*FIT)
    write("new.parquet", {"extra": X**2, "y": Y.astype(np.int8), "x": X})
    np.testing.assert_allclose(succeed("transform", "model", "new.parquet", "-o", "out").scores, B_SCORES, atol=1e-9)
    write("short.parquet", {"x": X})
    assert "has no column 'y'" in refuse("transform", "model", "short.parquet", "-o", "other")
