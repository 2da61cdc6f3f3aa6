"""`transform` on a schedule: one folder of scores, on fixed axes, that follows a lake."""

import os
import shutil
import signal
from itertools import count
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streampca.engine import chunks
from streampca.fs.disk import Disk
from tests.lake import STORE, assert_scores, counts
from tests.support import components, contents, refuse, succeed, write


def transform(*arguments, inputs=("data",)):
    return ["transform", STORE, *inputs, "-o", "scores", *arguments]


@pytest.fixture
def scored(lake, opened):
    lake.put_days(1, 2)
    first, fitted = lake.run(), lake.rows()
    succeed(*transform())
    opened.clear()

    def assert_holds(rows, version=first, fitted=fitted):
        assert_scores(components(pq.read_table("scores")), rows, version.axes, fitted)
        assert Path("scores/_SUCCESS").exists()

    lake.assert_holds = assert_holds
    return lake


def test_again_it_does_nothing(scored, opened):
    before = contents("scores")
    assert succeed(*transform())["status"] == "unchanged"
    assert (contents("scores"), opened) == (before, [])


def test_it_scores_only_new_and_changed_files_on_fixed_axes(scored, opened):
    scored.put_days(2, 3)
    scored.run()
    opened.clear()
    before = contents("scores")
    assert counts(succeed(*transform("--version", 1, "--dry-run"))) == {"added": 1, "changed": 1, "read": 2}
    assert contents("scores") == before
    assert counts(succeed(*transform("--version", 1))) == {"added": 1, "changed": 1, "read": 2}
    assert opened == ["day=2/a", "day=3/a"]
    scored.assert_holds(scored.rows())
    assert len(polars.read_parquet("scores")) == len(duckdb.sql("from 'scores/*/*.parquet'").fetchall()) == 30


def test_it_leaves_the_scores_of_files_that_are_not_named(scored):
    rows = scored.rows()
    scored.put_days(1, 3)
    scored.delete("day=2/a")
    assert counts(succeed(*transform(inputs=["data/day=3"]))) == {"added": 1, "read": 1}
    scored.assert_holds(np.vstack([rows, scored.days(3)]))


def test_another_version_scores_the_whole_folder_again(scored):
    scored.put_days(3)
    second = scored.run()
    assert succeed(*transform(inputs=["data/day=3"]))["rows"] == 30
    scored.assert_holds(scored.rows(), second, scored.rows())


def test_a_rollback_to_its_version_needs_no_scoring(scored):
    scored.run("-k", 1)
    succeed("rollback", STORE, 1)
    assert succeed(*transform())["status"] == "unchanged"


def test_a_vanished_file_stops_it_until_told_what_to_do(scored):
    rows = scored.rows()
    scored.delete("day=1/a")
    assert "day=1/a.parquet has vanished" in refuse(*transform(), status=3)
    assert succeed(*transform("--vanished", "keep"))["status"] == "unchanged"
    scored.assert_holds(rows)
    assert counts(succeed(*transform("--vanished", "delete"))) == {"removed": 1}
    scored.assert_holds(scored.rows())
    assert sorted(os.listdir("scores")) == ["_SUCCESS", "day=2"]


def test_another_version_stops_if_a_scored_file_is_gone(scored):
    rows = scored.rows()
    scored.run("-k", 1)
    scored.delete("day=1/a")
    for command in (transform(), transform("--vanished", "keep"), transform(inputs=["data/day=2"])):
        assert "must be made again" in refuse(*command, status=3)
    scored.assert_holds(rows)


def test_an_unmounted_input_never_costs_its_scores(scored):
    shutil.rmtree("data")
    assert "mounted" in refuse(*transform("--vanished", "delete"))
    os.mkdir("data")
    assert "mounted" in refuse(*transform("--vanished", "delete"))
    assert succeed(*transform("--vanished", "keep"))["status"] == "unchanged"
    scored.assert_holds(scored.rows())


def test_a_bad_file_leaves_the_folder_as_it_was(scored):
    before = contents("scores")
    scored.put_days(1)
    scored.put("day=3/a", [[1, 2, float("inf")]])
    assert "day=3/a.parquet" in refuse(*transform())
    assert contents("scores") == before


def cut_short(forker, number, files_done, *arguments):
    [ended] = forker.run(transform(*arguments), signal_at=(number, "/scores/", files_done + 1))
    assert ended.status in (130, -signal.SIGKILL)


def hidden():
    return sorted(Path("scores").glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_it_resumes_after_a_kill_and_still_counts_every_null_row(lake, forker, opened, number):
    lake.put_days(1, 2, 3, 4, 5)
    lake.put("day=2/a", [[1e6, 1e6, 1e6], [1e6, np.nan, 1e6]])
    lake.run(input__missing="drop")
    cut_short(forker, number, 3)
    lake.put_days(0, 1)
    opened.clear()
    resumed = succeed(*transform())
    assert opened == ["day=0/a", "day=1/a", "day=4/a", "day=5/a"]
    assert (resumed["rows"], resumed["rows_unscored"], resumed["files"]["read"]) == (52, 1, 4)
    fresh = succeed("transform", STORE, "data", "-o", "fresh")
    assert resumed["notes"] == [*fresh["notes"], "An earlier call, which was cut short, had already done 12 rows."]
    assert resumed.table("scores") == fresh.table("scores")
    assert not hidden()


def test_it_resumes_within_a_file_and_past_a_damaged_piece(lake, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1)
    lake.put("a", 40, row_group_size=10)
    fitted = lake.run()
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "writing", interrupting(Disk.writing, after=3))
        refuse(*transform(), status=130)
    hidden()[0].write_bytes(b"damaged")
    resumed = succeed(*transform())
    assert "already done 20 rows" in resumed["notes"][0]
    assert_scores(resumed.scores, lake.rows(), fitted.axes, lake.rows())


def interrupting(function, after):
    calls = count()

    def interrupted(*arguments, **options):
        if next(calls) == after:
            raise KeyboardInterrupt
        return function(*arguments, **options)

    return interrupted


def test_what_a_killed_call_scored_with_another_version_is_not_taken_over(scored, forker):
    scored.put_days(3, 4)
    cut_short(forker, signal.SIGKILL, 1)
    assert hidden()
    second = scored.run()
    assert succeed(*transform())["files"]["read"] == 4
    scored.assert_holds(scored.rows(), second, scored.rows())
    assert not hidden()


def test_an_interrupt_leaves_a_complete_folder_as_it_was(scored, forker):
    before = contents("scores")
    scored.put_days(3, 4)
    cut_short(forker, signal.SIGTERM, 1)
    assert contents("scores") == before


def test_a_deleted_score_file_is_made_again(scored):
    next(Path("scores/day=1").iterdir()).unlink()
    assert succeed(*transform())["rows"] == 10
    scored.assert_holds(scored.rows())


def test_it_ignores_the_window_and_the_filter_of_the_fit(lake):
    lake.put_days(1, 2, 3)
    lake.run(refit__window={"by": "day", "last": 1}, input__filter=[["x", ">", 1e6 - 1]])
    assert succeed(*transform())["rows"] == 30


def test_a_label_that_widens_keeps_the_folder_one_dataset(lake):
    for name, ids in {"a": pa.array([1, 2], pa.int8()), "b": pa.array([2**40, 4])}.items():
        write(lake.path(name), {"id": ids, "x": [1.0, 4], "y": [2.0, 1]})
        if name == "a":
            lake.run()
        succeed(*transform())
    assert polars.read_parquet("scores")["id"].to_list() == [1, 2, 2**40, 4]


@pytest.mark.parametrize("name", ["notes.txt", "day=1/part-0.parquet", "000009-a.0123456789ab.000.parquet"])
def test_it_refuses_a_folder_with_files_that_it_did_not_write(scored, name):
    write(f"scores/{name}", scored.draw())
    before = contents("scores")
    scored.put_days(1)
    assert name in refuse(*transform())
    assert contents("scores") == before


def test_it_refuses_to_write_into_the_store(scored):
    assert "inside the store" in refuse("transform", STORE, "data", "-o", f"{STORE}/latest/scores")
