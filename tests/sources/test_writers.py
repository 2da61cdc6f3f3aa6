"""One synthetic table as five tools write it, and the files of the Parquet project's own test suite."""

import json
from datetime import datetime
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

from tests.oracle import pca
from tests.support import call, external, succeed

WRITERS = Path(__file__).parent / "writers"
ENTRIES = sorted(path.name for path in WRITERS.iterdir() if path.suffix != ".json")
COMPONENTS = ["PC1", "PC2", "PC3", "PC4"]


def in_duckdb(folder):
    return duckdb.execute("from read_parquet(?)", [f"{folder}/**/*.parquet"]).df()


READERS = {
    "pandas": pd.read_parquet,
    "polars": lambda path: pl.read_parquet(path).to_pandas(),
    "duckdb": lambda path: in_duckdb(path),
    "dask": lambda path: dd.read_parquet(path).compute(scheduler="sync"),
}


@pytest.fixture(scope="module")
def table():
    return in_duckdb(WRITERS / "duckdb_hive").set_index("id").sort_index()


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_writer_gives_the_same_model_and_scores_that_every_reader_opens(entry, table):
    result = succeed("fit", WRITERS / entry, "-o", "model")
    expected = json.loads((WRITERS / "expected.json").read_text())
    assert result["rows"] == expected["rows"]
    np.testing.assert_allclose(result.variances, expected["variance"], rtol=1e-9)

    truth = pca(table[["a", "b", "c", "d"]])
    scores = truth.prepared @ (truth.axes * np.sign((truth.axes * result.axes).sum(axis=0)))
    for reader, read in READERS.items():
        found = read(result["paths"]["scores"]).reset_index(drop=True)
        assert set(found.columns) == {*result["columns"]["labels"], *COMPONENTS}, reader
        if entry == "pandas_index.parquet":
            index = pd.read_parquet(WRITERS / entry).index
            assert found["__index_level_0__"].tolist() == index.tolist(), reader
        else:
            found = found.sort_values("id")
            assert found["id"].tolist() == table.index.tolist(), reader
        np.testing.assert_allclose(found[COMPONENTS], scores, atol=1e-9, err_msg=reader)
        for label in {"site", "year"} & set(found.columns):
            assert found[label].astype(str).tolist() == table[label].astype(str).tolist(), reader


def test_int96_times_beyond_the_nanosecond_range_survive():
    scores = succeed("fit", WRITERS / "spark_hive", "-o", "model")["paths"]["scores"]
    query = "select id, time from read_parquet(?) order by id"
    given, written = (
        duckdb.execute(query, [f"{at}/*/*.parquet"]).fetchall() for at in (WRITERS / "spark_hive", scores)
    )
    assert written == given
    assert max(time for _, time in written) > datetime(2263, 1, 1)


CAUSES = {
    "at least 2 rows": "column_chunk_key_value_metadata datapage_v2_empty_datapage.snappy nested_structs.rust "
    "nonnullable.impala old_list_structure single_nan",
    "no numeric column": "geography-lines geography-points geography-polygons list_columns "
    "repeated_no_annotation repeated_primitive_no_list",
    "constant": "float16_zeros_and_nans nan_in_stats nested_lists.snappy nested_maps.snappy "
    "plain-dict-uncompressed-checksum rle-dict-snappy-checksum",
    "missing": "nulls.snappy page_v2_empty_compressed",
    "several vector columns": "map_no_value",
}


def test_the_parquet_projects_files_fit_with_the_right_means_or_get_the_true_cause():
    folder = external("parquet-testing")
    causes = {f"{name}.parquet": cause for cause, names in CAUSES.items() for name in names.split()}
    for entry in json.loads((folder / "manifest.json").read_text())["files"]:
        name = entry["file"]
        result = call("fit", folder / name, "-o", name, "--missing", "mean", "--json")
        if name in causes:
            assert result.status == 1, name
            assert causes[name] in result["error"], name
            continue
        assert result.status == 0, result.stderr
        assert pq.read_table(result["paths"]["scores"]).num_rows == result["rows"] == entry["rows_read"], name
        features = {row["feature"]: row for row in result.table("features").to_pylist()}
        for column in (column for column in entry["numeric_columns"] if column["name"] != "id"):
            found, extent = features[column["name"]], max(abs(column["min"]), abs(column["max"]))
            assert found["mean"] == pytest.approx(column["mean"], abs=1e-12 * extent), (name, column["name"])
            assert found["missing"] == column["nulls"] + column["nans"], (name, column["name"])
