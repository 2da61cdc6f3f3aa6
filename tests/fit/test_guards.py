"""What stops an unattended run, and what does not."""

import shutil

import numpy as np
import pytest

from tests.lake import STORE, Lake, assert_whole
from tests.support import call, refuse, succeed


@pytest.fixture
def ten_days(lake):
    lake.put_days(*range(10))
    lake.run()
    return lake


def test_a_half_deleted_lake_stops_until_accepted(ten_days):
    ten_days.delete(*(f"day={day}/a" for day in range(5)))
    assert "50 fewer rows than the model's 100" in ten_days.stopped()
    assert list(call(*ten_days.command("--json"))["guards"]) == ["max_shrink"]
    assert list(ten_days.run("--dry-run")["plan"]["guards"]) == ["max_shrink"]
    assert_whole(ten_days.run("--accept"), ten_days.rows())


def test_a_fall_of_just_max_shrink_passes(ten_days):
    ten_days.delete("day=0/a", "day=1/a")
    assert "max_shrink" in ten_days.stopped(refit__max_shrink=0.19)
    assert ten_days.run()["rows"] == 80


def test_files_that_shrink_count_too(ten_days):
    for day in range(3):
        ten_days.put(f"day={day}/a", 2)
    assert "24 fewer rows" in ten_days.stopped()


def test_compaction_and_expiry_beside_new_days_are_no_loss(ten_days):
    ten_days.compact([f"day={day}/a" for day in range(5)], into="day=0/merged")
    ten_days.delete("day=5/a", "day=6/a", "day=7/a")
    ten_days.put_days(10, 11, 12)
    assert_whole(ten_days.run(), ten_days.rows())


def test_asking_for_fewer_rows_is_no_loss(ten_days):
    ten_days.put_days(8, 9)
    assert ten_days.run(refit__window={"by": "day", "last": 4})["rows"] == 40
    assert succeed("fit", "data/day=9", "-o", STORE)["rows"] == 10


def test_a_new_day_does_not_hide_a_loss_inside_the_window():
    lake = Lake(refit__window={"by": "day", "last": 3})
    lake.put_days(1, 2, 3)
    lake.run()
    lake.put("day=3/a", 1)
    lake.put_days(4)
    assert "9 fewer rows" in lake.stopped()


@pytest.mark.parametrize("mount_point_remains", [False, True])
def test_an_unmounted_input_is_an_error_even_if_accepted(ten_days, mount_point_remains):
    shutil.move("data", "elsewhere")
    if mount_point_remains:
        ten_days.path("a").parent.mkdir()
    assert "mounted" in ten_days.refused("--accept")


@pytest.mark.parametrize("rest_was_updated", [False, True])
def test_a_small_input_that_is_unmounted_beside_the_rest_stops(lake, rest_was_updated):
    lake.put("a", 3)
    lake.put("../rest/b", 100)
    inputs = [] if rest_was_updated else ["rest"]
    lake.run(*inputs)
    if rest_was_updated:
        succeed("update", STORE, "rest")
    lake.delete("a")
    assert "Every file of the input" in lake.stopped(*inputs)
    assert lake.run(*inputs, "--accept")["rows"] == 100
    assert lake.run(*inputs)["status"] == "unchanged"


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_a_feature_that_goes_missing_stops(lake, opened, missing):
    lake.put("a", 100)
    lake.run("--missing", missing)
    rows = lake.draw(10)
    rows[:3, 1] = np.nan
    lake.put("b", rows)
    assert "'y' (30%, up from 0%)" in lake.stopped("--missing", missing)
    assert lake.run("--missing", missing, "--accept")["version"] == 2
    assert opened == ["a", "b"]


def test_drift_stops_above_its_limit(ten_days):
    ten_days.put("day=10/a", ten_days.draw() + 100)
    assert "max_drift" in ten_days.stopped(refit__max_drift=0.5)
    assert "max_drift" in refuse("update", STORE, "data/day=10", "--set", "refit.max_drift=0.5", status=3)
    assert ten_days.run("--accept", refit__max_drift=0.5)["drift"]["distance"] > 0.5


def test_a_schedule_does_not_undo_a_rollback(ten_days):
    ten_days.put_days(10)
    ten_days.run()
    succeed("rollback", STORE, 1)
    assert "rollback to version 1" in ten_days.stopped()
    assert_whole(ten_days.run("--accept"), ten_days.rows())
    ten_days.put_days(11)
    assert ten_days.run()["version"] == 5


def test_forgetting_the_cause_of_a_rollback_frees_the_schedule(ten_days):
    ten_days.put("bad", ten_days.draw() + 100)
    ten_days.run()
    succeed("rollback", STORE, 1)
    succeed("forget", STORE, ten_days.path("bad"))
    ten_days.put_days(10)
    assert_whole(ten_days.run(), ten_days.days(*range(11)))
