"""A folder gives the rows that its own reader would return, whatever else its writer left in it."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from streampca import PCA
from tests.support import refuse, succeed, write

FIT = ("fit", "data", "-o", "model")
UUID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"


def part(name, seed):
    rows = np.random.default_rng(seed).standard_normal((100, 2)) * [3, 1] + seed / 100
    write(f"data/{name}", rows)
    return rows


def of_job(job, number=0):
    return f"part-{number:05d}-tid-{job}-{UUID}-1-1-c000.snappy.parquet"


def run_job(job, *, commits=True, removes=()):
    rows = part(of_job(job), job)
    Path(f"data/_started_{job}").touch()
    if commits:
        changes = {"added": [of_job(job)], "removed": [of_job(each) for each in removes]}
        Path(f"data/_committed_{job}").write_text(json.dumps(changes))
    return rows


def log_batch(name, *files):
    actions = [json.dumps({"path": f"s3a://elsewhere/sink/{file}", "action": "add"}) for file in files]
    Path("data/_spark_metadata").mkdir(exist_ok=True)
    Path("data/_spark_metadata", name).write_text("\n".join(["v1", *actions]))


@pytest.mark.parametrize("source", ["data", "data/*.parquet"])
def test_a_failed_databricks_job_is_left_out_and_named(source):
    run_job(111, commits=False)
    rows = run_job(222)
    result = succeed("fit", source, "-o", "model")
    result.assert_is_pca_of(rows)
    assert of_job(111) in result.stdout
    assert PCA().fit(source).n_samples_ == 100
    assert succeed("transform", "model", source, "-o", "scores")["rows"] == 100


def test_a_retried_task_of_a_committed_job_is_left_out():
    rows = run_job(222)
    part(of_job(222, 1), 5)
    succeed(*FIT).assert_is_pca_of(rows)


def test_a_databricks_overwrite_replaces_rows_that_are_still_on_the_disk():
    run_job(111)
    succeed(*FIT)
    rows = run_job(222, removes=[111])
    succeed(*FIT, "--accept").assert_is_pca_of(rows)


@pytest.mark.parametrize("command", [(*FIT, "--set=refit.mode=append"), ("update", "model", "data")])
@pytest.mark.parametrize("writer", ["Databricks", "Delta"])
def test_an_overwrite_never_counts_beside_the_rows_that_it_replaced(command, writer):
    def overwrite(job):
        if writer == "Databricks":
            return run_job(job, removes=[job - 1])
        rows = np.random.default_rng(job).standard_normal((100, 2))
        write_deltalake("data", pa.table(list(rows.T), ["x", "y"]), mode="overwrite")
        return rows

    overwrite(1)
    succeed(*(command if "fit" in command else FIT))
    rows = overwrite(2)
    assert "rewrites" in refuse(*command, status=3)
    succeed(*command, "--set=refit.rewrites=replace").assert_is_pca_of(rows)


def test_a_job_counts_once_it_commits_and_after_its_markers_are_vacuumed():
    first, second = run_job(111), run_job(222, commits=False)
    succeed(*FIT).assert_is_pca_of(first)
    Path("data/_committed_222").write_text(json.dumps({"added": [of_job(222)], "removed": []}))
    succeed(*FIT).assert_is_pca_of(np.vstack([first, second]))
    for marker in Path("data").glob("_*"):
        marker.unlink()
    assert succeed(*FIT)["status"] == "unchanged"


@pytest.mark.parametrize("source", ["data", "data/day=1", "data/*/*.parquet"])
def test_a_file_that_the_streaming_log_does_not_list_is_left_out_and_named(source):
    rows = part("day=1/a b.parquet", 1)
    part("day=1/orphan.parquet", 2)
    log_batch("0", "day=1/a%20b.parquet")
    result = succeed("fit", source, "-o", "model")
    result.assert_is_pca_of(rows)
    assert "orphan.parquet" in result.stdout


def test_a_compacted_batch_stands_for_those_before_it():
    rows = [part(f"{name}.parquet", seed) for seed, name in enumerate("abcd")]
    log_batch("8", "d.parquet")  # retention has dropped it from the compacted batch
    log_batch("9.compact", "a.parquet", "b.parquet")
    log_batch("10", "c.parquet")
    succeed(*FIT).assert_is_pca_of(np.vstack(rows[:3]))


def test_records_that_are_lost_or_damaged_are_refused():
    part("a.parquet", 1)
    log_batch("1", "a.parquet")
    assert "has lost batch 0" in refuse(*FIT)
    Path("data/_spark_metadata/0").write_text("v1\n{")
    assert "_spark_metadata/0 is no record that Spark writes" in refuse(*FIT)


@pytest.mark.parametrize("links_to", ["the partition", "each file"])
def test_links_into_a_delta_table_give_its_current_rows(links_to):
    x, y = np.random.default_rng(0).standard_normal((2, 400))
    write_deltalake("table", pa.table({"id": range(400), "x": x, "y": y, "day": ["a"] * 400}), partition_by=["day"])
    DeltaTable("table").delete("id < 100")
    Path("data").mkdir()
    for target in [Path("table/day=a")] if links_to == "the partition" else Path("table/day=a").iterdir():
        os.symlink(target.resolve(), f"data/{target.name}")
    succeed(*FIT).assert_is_pca_of(np.column_stack([x, y])[100:])
    assert succeed(*FIT)["status"] == "unchanged"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("DuckLake", f"ducklake-{UUID}.parquet"),
        ("Paimon", f"day=1/bucket-0/data-{UUID}-0.parquet"),
        ("transactional Hive", "delta_0000002_0000002_0000/000000_0.parquet"),
        ("Hudi", f"{UUID}-0_1-2-3_20260101120000000.parquet"),
    ],
)
def test_tables_that_are_not_read_are_refused_by_name(kind, name):
    part(name, 1)
    assert kind in refuse(*FIT)


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_a_list_of_deleted_rows_is_refused_by_name(missing):
    part("a.parquet", 1)
    write("data/a-delete.parquet", {"file_path": ["a.parquet"] * 3, "pos": [1, 2, 3]})
    message = refuse(*FIT, "--missing", missing)
    assert "a-delete.parquet lists the deleted rows of a DuckLake or Iceberg table" in message
    assert "`missing" not in message


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
@pytest.mark.parametrize("arrives", ["first", "before a refit", "before a transform"])
@pytest.mark.parametrize("name", ["0.parquet", "z.parquet"])
def test_a_stray_file_is_named(missing, arrives, name):
    part("a.parquet", 1)
    part("b.parquet", 2)
    command = (*FIT, "--missing", missing)
    if arrives != "first":
        succeed(*command)
    write(f"data/{name}", {"price": np.arange(500.0), "stock": np.arange(500.0) ** 2})
    message = refuse(*(("transform", "model", "data", "-o", "scores") if "transform" in arrives else command))
    assert message.split()[0].endswith(name)
    assert "`missing" not in message
