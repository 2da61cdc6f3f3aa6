"""Which files an input names."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.oracle import B_SCORES, B
from tests.support import refuse, succeed, write

FIT = ("fit", "data", "-o", "model")
WRONG = B * 1000


def put(path, content=b""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def skipped(result):
    return {os.path.relpath(path): why for path, why in result["skipped"].items()}


@pytest.mark.parametrize("source", ["data", "data/*", "data/**"])
def test_markers_are_ignored_and_whatever_may_hold_rows_is_named(source):
    for row, name in enumerate(["000000_0", "a.parq", "b.PQ", "sub/c.snappy.parquet"]):
        write(f"data/{name}", B[[row]])
    for name in ["_SUCCESS", ".a.parq.crc", "._b.parquet", ".DS_Store"]:
        put(f"data/{name}", b"marker")
    for name in ["_metadata", "_old/a.parquet", ".draft.parquet", "_copy.PQ", "a.parq.bak", "d.parquet.tmp"]:
        write(f"data/{name}", WRONG)
    put("data/notes.txt", b"hello")
    put("data/zero.parquet")
    result = succeed("fit", source, "-o", "model")
    result.assert_is_pca_of(B)
    named = {"data/_old", "data/_copy.PQ", "data/a.parq.bak", "data/d.parquet.tmp", "data/notes.txt"}
    assert skipped(result).keys() - {"data/.draft.parquet"} == named | {"data/zero.parquet"}
    assert "data/.draft.parquet" in skipped(result) or source != "data"  # no `*` matches a leading dot


def test_a_file_named_outright_is_read_whatever_its_name():
    succeed("fit", write("_sample.bak", B), "-o", "model").assert_is_pca_of(B)


@pytest.mark.parametrize("abandoned", ["_temporary", ".spark-staging-1"])
def test_an_abandoned_write_does_not_hide_one_in_progress(abandoned):
    write("data/a.parquet", B)
    succeed(*FIT)
    write("data/b.parquet", WRONG)
    os.mkdir("data/_temporary")
    os.mkdir("data/.spark-staging-1")
    os.utime(f"data/{abandoned}", (0, 0))
    succeed(*FIT).assert_is_pca_of(B)


def test_empty_files_and_row_groups():
    table = pa.table({"x": B[:, 0], "y": B[:, 1]})
    write("data/a.parquet", table[:0])
    pq.ParquetWriter("data/b.parquet", table.schema).close()
    with pq.ParquetWriter("data/c.parquet", table.schema) as writer:
        for part in (table[:0], table[:1], table[:0], table[1:], table[:0]):
            writer.write_table(part)
    np.testing.assert_allclose(succeed(*FIT).scores, B_SCORES, atol=1e-9)


def test_escaped_and_null_hive_values_come_back_from_the_scores():
    values = {"a%2Fb": "a/b", "s%C3%BCd": "süd", "New York": "New York", "__HIVE_DEFAULT_PARTITION__": None}
    for row, spelled in enumerate(values):
        write(f"data/_site={spelled}/part.parquet", {"id": [row], "x": B[[row], 0], "y": B[[row], 1]})
    scores = succeed(*FIT)["paths"]["scores"]
    found = pq.read_table(scores, ignore_prefixes=["."], partitioning=pa.dataset.partitioning(flavor="hive"))
    assert found.sort_by("id")["_site"].to_pylist() == list(values.values())


def test_a_key_wins_over_a_column_of_its_name_and_is_kept_when_one_partition_is_named():
    write("data/day=1/a.parquet", {"x": B[:, 0], "y": B[:, 1], "day": [5, 6, 7, 8]})
    result = succeed("fit", "data/day=1/a.parquet", "-o", "model")
    result.assert_is_pca_of(B)
    assert result.table("scores")["day"].to_pylist() == [1] * 4


def test_a_key_may_be_named_as_a_feature():
    for row, (x, y) in enumerate(B):
        write(f"data/y={y:g}/{row}.parquet", {"x": [x]})
    succeed(*FIT, "--columns", "x,y").assert_is_pca_of(B)
    write("data/y=high/a.parquet", {"x": [0.0]})
    assert "partition key 'y'" in refuse(*FIT, "--columns", "x,y")


@pytest.mark.parametrize("name", ["run [1]", "what?", "a*b", "Données été", "100% #1", "{a,b}", "it's", "a:b"])
def test_odd_characters_in_real_names(name):
    write(Path(name, f"{name}.parquet").absolute(), B)
    for decoy in ("run 1", "whats", "a-b"):
        write(f"{decoy}/{decoy}.parquet", WRONG)
    for number, source in enumerate([name, f"{name}/{name}.parquet", f"{name}/*.parquet"]):
        result = succeed("fit", source, "-o", f"models/{name}{number}")
        np.testing.assert_allclose(result.scores, B_SCORES, atol=1e-9)


def test_a_name_that_is_not_utf8_is_refused_by_name():
    write("data/a.parquet", B)
    os.rename("data/a.parquet", b"data/caf\xe9.parquet")
    assert "is not UTF-8" in refuse(*FIT)


def test_a_file_counts_once_however_it_is_reached():
    write("data/day=1/a.parquet", B)
    os.symlink("day=1", "data/current")
    os.symlink("..", "data/day=1/up")
    os.symlink("nowhere", "data/broken.parquet")
    os.link("data/day=1/a.parquet", "data/day=1/hard.parquet")
    os.symlink("data", "mount")
    result = succeed("fit", "mount", "data/", "./data/day=1", "data/*/*.parquet", "data/day=1/a.parquet", "-o", "model")
    result.assert_is_pca_of(B)
    assert result.table("scores")["day"].to_pylist() == [1] * 4
    assert skipped(result)["mount/broken.parquet"] == "it is a broken link"
    assert skipped(result)["mount/day=1/hard.parquet"].startswith("it is the same file as")


def test_a_copy_is_another_file():
    shutil.copy(write("data/a.parquet", B), "data/b.parquet")
    assert succeed(*FIT)["rows"] == 8


@pytest.mark.parametrize("source", ["data", "data/**/*.parquet", "data/*"])
def test_no_store_inside_the_input_is_read(source):
    write("data/a.parquet", B)
    succeed("fit", "data/a.parquet", "-o", "data/other")
    succeed("fit", source, "-o", "data/model")
    result = succeed("fit", source, "-o", "data/model")
    result.assert_is_pca_of(B)
    assert (result["status"], skipped(result)) == ("unchanged", {"data/other": "it is a streampca store"})


@pytest.mark.parametrize(
    "source", ["lake", "lake/t", "lake/t/data", "lake/t/data/day=1/a.parquet", "lake/**/*.parquet"]
)
@pytest.mark.parametrize(("kind", "mark"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/properties")])
def test_iceberg_and_hudi_tables_are_refused_by_name(source, kind, mark):
    write("lake/t/data/day=1/a.parquet", B)
    put(f"lake/t/{mark}", b"{}")
    assert f"lake/t is an Apache {kind} table" in refuse("fit", source, "-o", "model")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-20], "is truncated or still being written"),
        (lambda content: b"x,y\n1,2\n", "is not a Parquet file"),
        (lambda content: content[:-4] + b"PARE", "is encrypted"),
        (lambda content: content[:-200] + b"\xff" * 192 + content[-8:], "could not be read"),
        (lambda content: content.replace(np.float64(9).tobytes(), np.float64(8).tobytes()), "checksum"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(damage, cause):
    path = write("data/a.parquet", B, compression="none", write_page_checksum=True)
    put("data/b.parquet", damage(path.read_bytes()))
    message = refuse(*FIT)
    assert "b.parquet" in message
    assert cause in message


def test_an_input_with_nothing_in_it_says_what_it_has():
    assert "does not exist" in refuse(*FIT)
    put("data/table.csv", b"x,y\n")
    assert "It has only table.csv (it is not Parquet)" in refuse(*FIT)
    assert "no Parquet files at" in refuse("fit", "data/*.parquet", "-o", "model")


@pytest.mark.parametrize("url", ["s3://key:hunter2@bucket/data", "https://localhost/a.parquet?token=hunter2"])
def test_a_url_with_credentials_is_refused_without_repeating_them(url):
    message = refuse("fit", url, "-o", "model", status=2)
    assert "storage_options" in message
    assert "hunter2" not in message
