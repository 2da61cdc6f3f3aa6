"""Arrow IPC files, as their own writers save them, keep every promise that Parquet does."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pyarrow import feather

from streampca import PCA
from streampca.engine import chunks
from tests.estimator.checks import assert_is_pca_of
from tests.oracle import awkward, pca
from tests.support import components, refuse, sets, succeed, vectors, write

ROWS = awkward(np.random.default_rng(0), 300, 3, offset=1e6)


def table_of(rows, first=0):
    numbers = range(first, first + len(rows))
    return pa.table({"id": numbers, "site": [f"s{n % 3}" for n in numbers], **dict(zip("xyz", rows.T, strict=True))})


def save(path, table, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    feather.write_feather(table, path, **options)
    return Path(path)


def save_stream(path, table):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=70)


WRITERS = {
    "plain.arrow": lambda path, table: save(path, table, compression="uncompressed", chunksize=70),
    "zstd.feather": lambda path, table: save(path, table, compression="zstd", chunksize=7),
    "pandas.feather": lambda path, table: table.to_pandas().astype({"site": "category"}).to_feather(path),
    "polars.IPC": lambda path, table: pl.from_arrow(table).write_ipc(path),
    "categories.arrow": lambda path, table: pl.from_arrow(table).cast({"site": pl.Categorical}).write_ipc(path),
    "stream.arrows": save_stream,
    "polars.arrows": lambda path, table: pl.from_arrow(table).write_ipc_stream(path),
    "no-extension": save,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_writer_gives_the_same_model_scores_and_labels(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 60)
    WRITERS[name](name, table_of(ROWS))
    outcome = succeed("fit", name, "-o", "store")
    outcome.assert_is_pca_of(ROWS)
    assert_allclose(outcome.scores, pca(ROWS).prepared @ outcome.axes, atol=1e-8)
    assert outcome.table("scores").select(["id", "site"]).to_pydict() == table_of(ROWS).select([0, 1]).to_pydict()
    fitted = PCA().fit(name)
    assert_is_pca_of(fitted, ROWS)
    assert_allclose(fitted.transform(name).compute().filter(like="pca"), outcome.scores, atol=1e-8)


def test_a_refit_reads_only_the_new_file_and_follows_a_rename():
    for day in (1, 2):
        save(f"data/day={day}/part.arrow", table_of(ROWS[100 * day - 100 : 100 * day], 100 * day))
    succeed("fit", "data", "-o", "store")
    save("data/day=3/part.arrow", table_of(ROWS[200:], 300))
    Path("data/day=1/part.arrow").rename("data/day=1/first.arrow")
    outcome = succeed("fit", "data", "-o", "store")
    outcome.assert_is_pca_of(ROWS)
    assert (outcome["files"]["read"], outcome["files"]["moved"]) == (1, 1)
    succeed("fit", "data", "-o", "recent", *sets(input__filter=[["day", ">", 1]])).assert_is_pca_of(ROWS[100:])


def test_rows_are_recognised_after_a_change_of_format():
    succeed("fit", save("landing/a.arrow", table_of(ROWS)), "-o", "store")
    Path("landing/a.arrow").unlink()
    assert "holds rows of" in refuse("update", "store", write("lake/a.parquet", table_of(ROWS)), status=3)


def test_a_folder_of_two_formats_is_parquet_unless_the_setting_says_otherwise():
    write("data/a.parquet", table_of(ROWS[:100]))
    arrow = save("data/b.arrow", table_of(ROWS[100:]))
    outcome = succeed("fit", "data", "-o", "store")
    outcome.assert_is_pca_of(ROWS[:100])
    assert list(outcome["skipped"]) == [str(arrow.absolute())]
    succeed("fit", "data", "-o", "other", *sets(input__format="arrow")).assert_is_pca_of(ROWS[100:])
    succeed("fit", "data/a.parquet", arrow, "-o", "both").assert_is_pca_of(ROWS)


def test_transform_lists_a_folder_as_the_fit_did():
    write("data/a.parquet", table_of(ROWS[:100]))
    save("data/b.arrow", table_of(ROWS[100:]))
    fitted = succeed("fit", "data", "-o", "store", *sets(input__format="arrow"))
    succeed("transform", "store", "data", "-o", "scores")
    assert_allclose(components(pq.read_table("scores")), fitted.scores)
    assert succeed("transform", "store", "data/a.parquet", "-o", "more")["rows"] == 100
    assert succeed("update", "store", "data/a.parquet")["rows"] == 300


def test_vectors_nulls_filters_and_an_index_are_read_as_in_parquet():
    rows = ROWS.astype(np.float32) - np.float32(1e6)
    assert succeed("fit", save("emb.arrow", vectors(rows)), "-o", "emb").scores.dtype == np.float32
    frame = pd.DataFrame(ROWS, columns=list("xyz"), index=pd.Index(np.arange(300) * 0.5, name="depth"))
    frame.iloc[::9, 0] = np.nan
    path = save("frame.arrow", pa.table(frame))
    outcome = succeed("fit", path, "-o", "store", "--missing", "drop", *sets(input__filter=[["depth", "<", 100]]))
    outcome.assert_is_pca_of(frame.query("depth < 100").dropna().to_numpy())
    assert outcome["columns"]["labels"] == ["depth"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[: len(content) // 2], "truncated or still being written"),
        (lambda content: b"x,y\n1,2\n", "is not an Arrow file"),
        (lambda content: b"FEA1" + content[4:], "Feather version 1"),
        (lambda content: content[:8] + bytes(len(content) - 14) + content[-6:], "could not be read"),
    ],
)
def test_a_damaged_file_is_named(damage, cause):
    path = save("data/a.arrow", table_of(ROWS))
    path.write_bytes(damage(path.read_bytes()))
    message = refuse("fit", "data", "-o", "store")
    assert "a.arrow" in message
    assert cause in message


def test_a_cluster_reads_it(cluster):
    for index in range(3):
        save(f"data/{index}.arrow", table_of(ROWS[100 * index : 100 * index + 100], 100 * index))
    succeed("fit", "data", "-o", "store", cluster.flag).assert_is_pca_of(ROWS)


def test_it_is_read_from_an_object_store(bucket):
    bucket.put("data/a.arrow", save("a.arrow", table_of(ROWS), chunksize=70).read_bytes())
    succeed("fit", f"{bucket.url}/data", "-o", "store", "-c", "s3.yaml").assert_is_pca_of(ROWS)
