"""A Delta table gives the PCA of its current rows, whatever else lies in its folder."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.fs.test_s3 import S3, assert_is_pca_of
from tests.oracle import B
from tests.support import refuse, sets, succeed, write

FIT = ("fit", "table", "-o", "store", "--accept")


def table(seed, day=1):
    x, y = np.random.default_rng(seed).standard_normal((2, 20)) * [[3], [1]]
    return pa.table({"x": x + day, "y": y, "day": [date(2027, 1, day)] * 20})


def current_rows(path="table"):
    found = pa.table(DeltaTable(path).scan().read_all())
    return np.column_stack([found["x"], found["y"]])


def commit(*actions, path="table"):
    """By hand, for what only other engines write."""
    number = len(list(Path(path, "_delta_log").glob("*.json")))
    Path(path, "_delta_log", f"{number:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def first_action(kind):
    actions = map(json.loads, Path("table/_delta_log", f"{0:020d}.json").read_text().splitlines())
    return next(action[kind] for action in actions if kind in action)


def features(*names):
    return {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": names, "writerFeatures": names}
    }


@pytest.mark.parametrize("keys", [None, ["day"]])
def test_refits_follow_every_kind_of_change(keys):
    def put(seed, day, mode="append"):
        write_deltalake("table", table(seed, day), mode=mode, partition_by=keys)

    for change, read in [
        (lambda: put(0, 1), 1),
        (lambda: put(1, 2), 1),
        (lambda: put(2, 3, "overwrite"), 1),
        (lambda: (put(3, 3), put(4, 4)), 2),
        (lambda: DeltaTable("table").delete("y > 1"), 3),
        (lambda: (put(5, 4), DeltaTable("table").optimize.compact()), None),
        (lambda: DeltaTable("table").restore(1), 2),
    ]:
        change()
        done = succeed(*FIT)
        done.assert_is_pca_of(current_rows())
        assert len(done.scores) == done["rows"]
        assert read is None or 0 < done["files"]["read"] <= read
    DeltaTable("table").create_checkpoint()
    DeltaTable("table").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert succeed(*FIT)["status"] == "unchanged"


def test_partition_values_come_from_the_log():
    names = ["a b/c%20=é", "NULL", None, "plain"]
    write_deltalake("table", pa.table({"x": B[:, 0], "y": B[:, 1], "site": names}), partition_by=["site"])
    add = first_action("add")
    Path("table/Zq").mkdir()  # as with random prefixes, the folder says nothing
    write("table/Zq/part.parquet", [[1.0, 2]])
    size = Path("table/Zq/part.parquet").stat().st_size
    commit(
        {"add": add | {"path": "Zq/part.parquet", "size": size, "partitionValues": {"site": "plain"}, "stats": None}}
    )

    scores = succeed(*FIT).table("scores")
    assert sorted(scores["site"].to_pylist(), key=str) == sorted([*names, "plain"], key=str)
    picked = succeed("fit", "table", "-o", "picked", *sets(input__filter=[["site", "in", ["plain", names[0]]]]))
    picked.assert_is_pca_of([B[0], B[3], [1, 2]])


def test_a_folder_or_pattern_inside_a_table_holds_only_current_rows():
    write_deltalake("table", table(0), partition_by=["day"])
    write_deltalake("table", table(1), partition_by=["day"], mode="overwrite")
    for index, source in enumerate(["table/day=2027-01-01", "table/*/*.parquet"]):
        succeed("fit", source, "-o", f"store{index}").assert_is_pca_of(current_rows())


def test_a_remote_table_is_read_from_its_last_checkpoint(s3, bucket):
    write_deltalake("table", table(0), partition_by=["day"])
    write_deltalake("table", table(1), mode="overwrite")
    DeltaTable("table").create_checkpoint()
    write_deltalake("table", table(2, day=2), mode="append")
    bucket.upload("table")
    done = succeed("fit", f"{bucket.url}/table", "-o", f"{bucket.url}/store", "--no-scores", *S3)
    assert_is_pca_of(bucket, done, current_rows())
    assert not [request for request in s3.requests if request.path.endswith(f"{0:020d}.json")]


def test_deletion_vectors_are_refused_once_they_are_used():
    write_deltalake("table", table(0), configuration={"delta.enableDeletionVectors": "true"})
    succeed(*FIT).assert_is_pca_of(current_rows())
    add = first_action("add")
    vector = {
        "storageType": "u",
        "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^",
        "offset": 1,
        "sizeInBytes": 36,
        "cardinality": 2,
    }
    commit({"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}})
    assert "uses deletionVectors" in refuse(*FIT)


@pytest.mark.parametrize("feature", ["catalogManaged", "fromTheFuture"])
def test_other_features_are_refused_by_name(feature):
    write_deltalake("table", table(0))
    commit(features(feature))
    assert feature.lower() in refuse(*FIT).replace("-", "").lower()


def test_column_mapping_is_refused_by_name():
    write_deltalake("table", table(0))
    metadata = first_action("metaData")
    schema = json.loads(metadata["schemaString"])
    for index, field in enumerate(schema["fields"], 1):
        field["metadata"] = {"delta.columnMapping.id": index, "delta.columnMapping.physicalName": field["name"]}
    mapped = {"schemaString": json.dumps(schema), "configuration": {"delta.columnMapping.mode": "name"}}
    commit(features("columnMapping"), {"metaData": metadata | mapped})
    assert "uses columnMapping" in refuse(*FIT)


def test_a_shallow_clone_and_a_damaged_log_are_refused():
    write_deltalake("table", table(0))
    shutil.copytree("table", "clone")
    add = first_action("add")
    commit({"add": add | {"path": Path("table", add["path"]).absolute().as_uri()}}, path="clone")
    assert "shallow clone" in refuse("fit", "clone", "-o", "store")
    Path("table/_delta_log", f"{1:020d}.json").write_text('{"add": {"pa')
    assert "log of the Delta table" in refuse(*FIT)
