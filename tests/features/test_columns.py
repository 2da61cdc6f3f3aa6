"""Which columns become features and labels."""

import numpy as np
import pyarrow as pa
import pytest

from tests.oracle import B
from tests.support import refuse, sets, succeed, write

X, Y = B.T
WHOLE = [3, 1, 4, 1]


def columns(data, *flags):
    return succeed("fit", write("data.parquet", data), "-o", "model", *flags)["columns"]


def test_integers_named_like_identifiers_are_labels():
    labels = ["id", "ID", "index", "user_id", "userId", "userID", "Order ID", "id_user", "Unnamed: 0"]
    features = ["paid", "grid", "idle", "humid", "COVID", "price_index"]
    found = columns(dict.fromkeys(labels + features, WHOLE) | {"lipid_id": X / 7})
    assert (found["features"], found["labels"]) == ([*features, "lipid_id"], labels)


def test_a_vector_longer_than_the_count_of_scalars_alone_gives_the_features():
    wide = np.column_stack([B, X * Y]).tolist()
    assert columns({"emb": wide, "x": X, "y": Y}) == {"features": ["emb[0..2]"], "labels": ["x", "y"], "left_out": {}}


def test_short_and_uneven_lists_are_left_out_and_named():
    found = columns({"x": X, "y": Y, "pair": B.tolist(), "visits": [[1, 2, 3], [1], [], [1, 2, 3, 4]]})
    assert found["features"] == ["x", "y"]
    assert list(found["left_out"]) == ["pair", "visits"]


def test_two_vectors_must_be_chosen_between_and_may_be_joined():
    write("data.parquet", {"a": B.tolist(), "b": (B**2).tolist(), "z": WHOLE})
    assert "'a', 'b'. Name the ones to use under `columns`" in refuse("fit", "data.parquet", "-o", "model")
    result = succeed("fit", "data.parquet", "-o", "model", "--columns", "b, z, a")
    result.assert_is_pca_of(np.column_stack([B**2, WHOLE, B]))


@pytest.mark.parametrize(
    ("flags", "features"),
    [
        (["--columns", "t[1]"], ["t[1]"]),
        (["--columns", "t[1,2]"], ["t1", "t2"]),
        (["--columns", "t*"], ["t1", "t2", "t[1]"]),
        (["--columns", "a,b"], ["a,b"]),
        (["--columns", "t2,t?", "--columns", "t_id"], ["t2", "t1", "t_id"]),
        (["--columns", "at"], ["at.u", "at.v"]),
        (["--exclude", "t*", "--exclude", "at", "--exclude", "none_*"], ["a,b"]),
    ],
)
def test_names_and_patterns(flags, features):
    table = {"t1": X, "t2": Y, "t[1]": X * Y, "t_id": WHOLE, "text": list("abcd"), "a,b": X**2}
    assert columns(table | {"at": [{"u": x, "v": y} for x, y in B]}, *flags)["features"] == features


def test_every_column_is_a_feature_a_label_or_named_with_its_reason():
    table = {"Sepal": X, "Sepal.Width": Y, "raw": X, "name": list("abcd"), "note": list("abcd"), "w": WHOLE}
    flags = ["--columns", "Sepal", "--exclude", "raw", "--keep", "name", *sets(input__weights="w")]
    assert columns(table | {"blob": [b"\xff"] * 4}, *flags)["left_out"] == {
        "Sepal.Width": "not in `columns`",
        "raw": "excluded",
        "note": "not in `keep`",
        "w": "the weights",
        "blob": "of type binary",
    }


def test_a_feature_or_an_excluded_column_may_be_kept():
    found = columns({"x": X, "y": Y, "z": WHOLE}, "--exclude", "z", "--keep", "z", "--keep", "x")
    assert (found["features"], found["labels"]) == (["x", "y"], ["z", "x"])


@pytest.mark.parametrize("setting", ["columns", "exclude", "keep", "log", "weights"])
def test_a_misspelt_column_gets_the_nearest_name(setting):
    write("data.parquet", {"Height": X, "y": Y})
    message = refuse("fit", "data.parquet", "-o", "model", f"--set=input.{setting}=heigth", status=2)
    assert f"`{setting}` names 'heigth'" in message
    assert "Did you mean 'Height'?" in message


@pytest.mark.parametrize("flag", ["--columns", "--exclude"])
def test_an_element_of_a_vector_cannot_be_singled_out(flag):
    write("data.parquet", {"emb": B.tolist()})
    assert "a vector goes whole" in refuse("fit", "data.parquet", "-o", "model", flag, "emb[0]", status=2)


def test_each_of_many_lists_is_judged_by_its_own_first_values():
    write(
        "data/a.parquet", {f"hits{at}": [[1], [1, 2]] for at in range(40)} | {"emb": pa.nulls(2, pa.list_(pa.int8()))}
    )
    write("data/b.parquet", {"emb": [None] * 2000 + B.tolist()})
    succeed("fit", "data", "-o", "model", "--missing", "drop").assert_is_pca_of(B)


def test_numbers_stored_as_text_are_called_that():
    table = {"price": ["1,200.5", "NA", " 3", None], "user_id": list("1234"), "name": list("abcd")}
    result = succeed("fit", write("some.parquet", table | {"x": X}), "-o", "model")
    assert "numbers stored as text, so they are labels, not features: price." in " ".join(result["notes"])
    assert "holds numbers stored as text" in refuse("fit", "some.parquet", "-o", "named", "--columns", "price")
    assert "'price' (numbers stored as text)" in refuse("fit", write("none.parquet", table), "-o", "none")


def test_two_columns_of_one_name_are_refused_unless_excluded():
    write("data.parquet", pa.table([X, Y, X, Y], names=["x", "y", "z", "z"]))
    assert "two columns named 'z'" in refuse("fit", "data.parquet", "-o", "model")
    succeed("fit", "data.parquet", "-o", "model", "--exclude", "z").assert_is_pca_of(B)


def test_two_labels_of_one_name_are_refused():
    write("data.parquet", pa.table([X, Y, list("abcd"), list("efgh")], names=["x", "y", "z", "z"]))
    assert "two columns named 'z'" in refuse("fit", "data.parquet", "-o", "model")
