"""Every kind of input that is read in this process gives the same model and scores."""

import json
import tracemalloc
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from streampca import PCA, DataError, ResourceError, SettingsError
from streampca.engine import chunks, shape
from streampca.sources.parquet import decoding
from tests.estimator.checks import assert_close, assert_is_pca_of, some_rows
from tests.oracle import B_AXES, B_SCORES, B_VARIANCES, B
from tests.support import external, write

ROWS = B + 100
TABLE = pa.table({"id": [7, 8, 9, 10], "x": ROWS[:, 0], "name": list("abcd"), "y": ROWS[:, 1].astype(int)})


def memory_map():
    np.save("rows.npy", ROWS)
    return np.load("rows.npy", mmap_mode="r")


INPUTS = {
    "list": ROWS.tolist,
    "int8": lambda: ROWS.astype(np.int8),
    "objects": lambda: ROWS.astype(object),
    "strided": lambda: np.asfortranarray(ROWS.repeat(2, axis=0))[::2],
    "memory map": memory_map,
    "sparse": lambda: sparse.coo_array(ROWS),
    "pandas": TABLE.to_pandas,
    "pandas without names": lambda: pd.DataFrame(ROWS),
    "pandas nullable": lambda: TABLE.to_pandas().convert_dtypes(),
    "pandas on Arrow": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas decimals": lambda: pd.DataFrame(
        {"odd": [1, "a", None, 2.5], "x": map(Decimal, ROWS[:, 0]), "y": ROWS[:, 1]}
    ),
    "pandas vectors": lambda: pd.DataFrame({"emb": list(ROWS), "kind": pd.Categorical(list("aabb"))}),
    "pandas sparse": lambda: pd.DataFrame(ROWS, columns=["x", "y"]).astype(pd.SparseDtype(float, 0)),
    "pandas categories": lambda: TABLE.to_pandas().assign(day=pd.Categorical([1, 1, 2, 3])),
    "Polars": lambda: pl.from_arrow(TABLE),
    "Polars vectors": lambda: pl.DataFrame({"emb": ROWS}),
    "Polars lazy": lambda: pl.from_arrow(TABLE).lazy(),
    "Arrow": lambda: pa.concat_tables([TABLE[:1], TABLE[1:]]),
    "Arrow batch": lambda: TABLE.to_batches()[0],
    "Arrow struct": lambda: pa.table({"point": TABLE.to_struct_array()}),
    "pandas struct with a dot": lambda: pa.table({"at.home": TABLE.select(["x", "y"]).to_struct_array()}).to_pandas(),
    "batch reader": lambda: TABLE.to_reader(1),
    "DuckDB": lambda: duckdb.connect().from_arrow(TABLE),
}


@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
def test_every_input(make):
    for pca in PCA().fit(make()), PCA().partial_fit(make()):
        assert_close(pca.explained_variance_, B_VARIANCES)
        assert_close(pca.components_, B_AXES)
        assert_close(pca.transform(make()), B_SCORES)
        assert_close(pca.transform(ROWS), B_SCORES)
    assert_close(PCA().fit(ROWS).transform(make()), B_SCORES)


def test_every_writer_gives_the_same_variances():
    folder = external("writers")
    expected = json.loads((folder / "expected.json").read_text())["variance"]
    for path in folder.iterdir():
        if path.suffix != ".json":
            pca = PCA().fit(path)
            assert_close(pca.explained_variance_, expected)
            assert_close(pca.transform(path).compute().filter(like="pca").var(), expected)


def test_columns_are_chosen_and_matched_by_name():
    pca = PCA().fit(TABLE.to_pandas().assign(blob=[b"a"] * 4))
    assert list(pca.feature_names_in_) == ["x", "y"]
    assert pca.left_out_.keys() == {"id", "name", "blob"}
    assert_close(pca.transform(TABLE.select(["y", "x"]).to_pandas()), B_SCORES)
    assert list(PCA(columns=["y", "id"]).fit(TABLE).feature_names_in_) == ["y", "id"]
    assert list(PCA(exclude="y").fit(TABLE).feature_names_in_) == ["x"]
    with pytest.raises(DataError, match="no column 'y'"):
        pca.transform(TABLE.select(["x"]).to_pandas())
    with pytest.raises(DataError, match="numbers stored as text"):
        pca.transform(TABLE.to_pandas().astype(str))
    with pytest.raises(DataError, match="two columns named 'x'"):
        PCA().fit(pd.DataFrame(B, columns=["x", "x"]))
    with pytest.raises(SettingsError, match="no column names"):
        PCA(columns=["x"]).fit(B)


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        lambda rows: np.ma.array(np.nan_to_num(rows), mask=np.isnan(rows)),
        lambda rows: pl.DataFrame(rows).fill_nan(None),
    ],
)
def test_missing_values(wrap):
    rows = wrap(np.vstack([B, [np.nan, 0]]) + 1e10)
    with pytest.raises(DataError, match=r"missing value .* row 5"):
        PCA().fit(rows)
    filled, dropped = PCA(missing="mean").fit(rows), PCA(missing="drop").fit(rows)
    assert_close(filled.explained_variance_, [112.5, 12.5])
    assert_close(filled.transform(rows), np.vstack([B_SCORES, [0, 0]]))
    assert (dropped.n_samples_, dropped.n_samples_dropped_) == (4, 1)
    assert_close(dropped.transform(rows), np.vstack([B_SCORES, [np.nan] * 2]))
    assert dropped.score(rows) == pytest.approx(PCA().fit(B).score(B))
    assert np.isnan(dropped.inverse_transform(dropped.transform(rows))[4]).all()


def test_float32_is_summed_in_float64_and_scored_in_float32():
    rows = np.tile(B + 100_001, (25_000, 1)).astype(np.float32)
    pca = PCA().fit(rows)
    assert list(pca.mean_) == [100_001] * 2
    assert_close(pca.explained_variance_, np.array([112.5, 12.5]) * 100_000 / 99_999)
    for same in rows[:4], pd.DataFrame(rows[:4]).add_prefix("x"), pl.DataFrame(rows[:4]):
        assert pca.transform(same).dtype == np.float32
        assert_close(pca.transform(same), B_SCORES, 1e-6)


@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda rows: pd.DataFrame(rows, copy=False).add_prefix("f"), pl.DataFrame]
)
def test_many_rows_are_shared_among_threads_without_a_copy(wrap, monkeypatch):
    monkeypatch.setattr(chunks, "THREAD_VALUES", 1000)
    monkeypatch.setattr(shape, "BLOCK_BYTES", 8000)
    rows, pca = some_rows(200_000, 8, offset=1e6), PCA(2, config={"workers": 3})
    data = wrap(rows)
    pca.fit(data[:9000])
    tracemalloc.start()
    try:
        pca.fit(data)
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 3
    finally:
        tracemalloc.stop()
    assert_is_pca_of(pca, rows)
    assert_close(pca.transform(data), (rows - rows.mean(axis=0)) @ pca.components_.T, 1e-8)
    rows[150_000, 2] = np.inf
    with pytest.raises(DataError, match="infinite value in row 150,001"):
        pca.fit(wrap(rows))


def test_what_is_not_rows_is_named():
    with pytest.raises(DataError, match="X is a list_iterator"):
        PCA().fit(iter([B, B]))
    with pytest.raises(DataError, match="X is empty"):
        PCA().fit(TABLE[:0])


def test_a_reader_is_read_once():
    reader = TABLE.to_reader()
    with pytest.raises(DataError, match="only once"):
        PCA().fit_transform(reader)
    pca = PCA().fit(reader)
    with pytest.raises(DataError, match="only once"):
        pca.transform(reader)


def test_a_path_transforms_lazily_with_its_labels():
    for day in range(4):
        write(f"data/day={day}/part.parquet", TABLE[day : day + 1].append_column("tags", [[["t"]]]))
    write("data/day=4/empty.parquet", TABLE[:0])
    pca = PCA().fit("data/*")
    lazy = pca.transform("data")
    scores = lazy.compute()
    assert list(lazy.dtypes) == list(scores.dtypes)
    assert scores[["id", "name", "day"]].values.tolist() == [[7 + day, "abcd"[day], str(day)] for day in range(4)]
    assert list(scores.index) == [0, 1, 2, 3]
    assert_close(scores[["pca0", "pca1"]], B_SCORES)
    assert_close(pca.inverse_transform(lazy).compute()[["x", "y"]], ROWS)
    assert_close(pca.score_samples("data").compute(), pca.score_samples(ROWS))
    assert pca.score("data") == pytest.approx(pca.score(ROWS))
    assert pca.transform("data/day=4").compute().empty
    with pytest.raises(DataError, match="does not exist"):
        pca.transform(["data", "absent"])


def test_a_path_is_transformed_by_panels_within_the_memory_allowed(monkeypatch):
    rows, groups, by_panels = some_rows(30_000, 60), [], decoding.by_panels
    path, pca = write("data.parquet", rows), PCA(2).fit(rows)
    monkeypatch.setattr(decoding, "by_panels", lambda *arguments: groups.append(1) or by_panels(*arguments))
    assert_close(pca.transform(path).compute(scheduler="sync"), (rows - rows.mean(axis=0)) @ pca.components_.T)
    assert len(groups) == 1
    with pytest.raises(ResourceError, match="needs about"):
        pca.set_params(config={"memory": "20MB"}).transform(path)
