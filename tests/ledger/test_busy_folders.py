"""Other programs write to the lake while runs come and go."""

import os
import time

import pytest

from tests.lake import LONG_AGO, STORE, Lake, assert_whole, entries
from tests.support import succeed, write


def make_young(path):
    os.utime(path, (time.time(), time.time()))


@pytest.fixture
def patient():
    lake = Lake(input__min_age="1h")
    lake.put_days(1, 2, 3)
    lake.run()
    return lake


def test_a_folder_with_a_young_file_stays_as_it_was(patient):
    merged = patient.put("day=1/merged", patient.days(1))
    make_young(merged)
    patient.put_days(4)
    outcome = patient.run()
    assert_whole(outcome, patient.days(1, 2, 3, 4))
    assert "min_age" in outcome["skipped"][str(merged)]
    patient.delete("day=1/a")
    assert patient.run()["status"] == "unchanged"
    os.utime(merged, (LONG_AGO, LONG_AGO))
    assert_whole(patient.run(), patient.rows())


@pytest.mark.parametrize("content", [b"", b"PAR1 half"])
@pytest.mark.parametrize("name", ["day=1/a", "day=1/b"])
def test_min_age_waits_for_a_half_written_file(patient, name, content):
    patient.delete("day=1/a")
    patient.path(name).write_bytes(content)
    assert patient.run()["status"] == "unchanged"


def test_a_young_day_does_not_move_the_window(patient):
    make_young(patient.put("day=4/a"))
    assert_whole(patient.run(refit__window={"by": "day", "last": 2}), patient.days(2, 3))


def test_a_file_named_to_update_does_not_wait(patient):
    make_young(landed := patient.put("../landing/a"))
    assert succeed("update", STORE, "landing")["status"] == "unchanged"
    assert_whole(succeed("update", STORE, landed), patient.rows())


def test_a_first_fit_of_only_young_files_says_why_it_has_none(lake):
    make_young(lake.put("a"))
    assert "younger than `min_age`" in lake.refused(input__min_age="1h")


def test_an_overwrite_in_progress_holds_its_folder_until_it_is_abandoned(lake):
    lake.put_days(1, 2, 3)
    lake.run()
    attempt = write("data/_temporary/0/part.parquet", lake.draw())
    for day in (1, 2, 3):  # Spark deletes first
        lake.delete(f"day={day}/a")
        outcome = lake.run()
        assert outcome["status"] == "unchanged"
    assert any("write is in progress" in note for note in outcome["notes"])
    lake.put("day=4/a", 30)
    assert lake.run()["status"] == "unchanged"
    for path in (attempt, attempt.parent, attempt.parent.parent):
        os.utime(path, (LONG_AGO, LONG_AGO))
    assert_whole(lake.run(), lake.rows())


@pytest.mark.parametrize(
    ("name", "share", "expected"), [("b", 0.5, "being written"), ("a", 0.5, "being written"), ("a", 0, "now empty")]
)
def test_a_half_written_file_publishes_nothing(lake, name, share, expected):
    whole = lake.put("a").read_bytes()
    lake.put("c", 100)
    lake.run()
    lake.path(name).write_bytes(whole[: int(share * len(whole))])
    assert expected in lake.refused("--accept")


@pytest.mark.parametrize("method", ["read", "open"])
@pytest.mark.parametrize("change", ["rewritten", "grown", "deleted"])
def test_a_file_that_changes_after_it_was_listed_publishes_nothing(lake, meanwhile, method, change):
    lake.put("a")
    lake.run()
    lake.put("b")
    changes = {
        "rewritten": lambda: lake.put("b"),
        "grown": lambda: lake.put("b", 50),
        "deleted": lambda: lake.delete("b"),
    }
    meanwhile(method, "b.parquet", changes[change])
    assert "while it was being read" in lake.refused()
    assert_whole(lake.run(), lake.rows())


def test_a_file_that_changes_between_fitting_and_scoring_publishes_nothing(meanwhile):
    lake = Lake(output__scores=True)
    lake.put_days(1, 2)
    meanwhile("writing", "/scores/day=1", lambda: lake.put_days(2))
    assert "changed while it was being read" in lake.refused()
    assert not entries()
    assert not os.listdir(f"{STORE}/versions")
    assert_whole(lake.run(), lake.rows())


def test_a_file_that_changes_after_it_was_read_is_caught_by_the_next_run(lake, meanwhile):
    lake.put("a")
    before = lake.rows()
    meanwhile("create", "/log/", lambda: lake.put("a"))
    assert_whole(lake.run(), before)
    assert_whole(lake.run(), lake.rows())
