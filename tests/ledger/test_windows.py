"""Windows, half-lives and filters over partitions."""

import pytest

from streampca.fit import batches
from tests.lake import STORE, Lake, assert_weighted, assert_whole, counts
from tests.support import succeed

LAST_TWO = {"by": "day", "last": 2}


@pytest.mark.parametrize("mode", ["mirror", "append"])
def test_sliding_the_window_reads_only_the_new_day(mode, opened):
    lake = Lake(refit__window=LAST_TWO, refit__mode=mode)
    lake.put_days(7, 8, 9)
    assert_whole(lake.run(), lake.days(8, 9))
    lake.put_days(10)
    outcome = lake.run()
    assert_whole(outcome, lake.days(9, 10))
    assert counts(outcome) == {"added": 1, "removed": 1, "read": 1}
    assert opened == ["day=8/a", "day=9/a", "day=10/a"]
    assert outcome["skipped"] == {str(lake.path(f"day={day}/a")): "it is older than the window" for day in (7, 8)}


def test_what_happens_outside_the_window_is_no_change(lake):
    lake.put_days(1, 2, 3, 4)
    lake.run(refit__window=LAST_TWO)
    lake.delete("day=1/a")
    lake.path("day=2/a").write_bytes(b"PAR1 half")
    assert lake.run(refit__window=LAST_TWO)["status"] == "unchanged"


def test_in_append_mode_a_wider_window_brings_back_vanished_days(opened):
    lake = Lake(refit__mode="append")
    lake.put_days(1, 2, 3)
    rows = lake.rows()
    lake.run()
    lake.run(refit__window=LAST_TWO)
    lake.delete("day=1/a")
    opened.clear()
    assert_whole(lake.run(), rows)
    assert not opened


def test_a_summary_that_loses_a_file_outside_the_window_does_not_come_back(lake, monkeypatch):
    monkeypatch.setattr(batches, "FEW_FILES", 0)
    for name in ("day=1/a", "day=1/b", "day=2/a", "day=3/a"):
        lake.put(name)
    lake.run()
    lake.run(refit__mode="append", refit__window=LAST_TWO)
    succeed("forget", STORE, lake.path("day=1/b"))
    assert_whole(lake.run(refit__mode="append"), lake.days(1, 2, 3))


@pytest.mark.parametrize(
    ("by", "partitions", "ages"),
    [
        ("day", ["day=2", "day=9", "day=10"], [8, 1, 0]),
        ("day", ["day=2026-12-25", "day=2026-12-31", "day=2027-01-02"], [8, 2, 0]),
        ("day", ["day=20261225", "day=20261231", "day=20270102"], [8, 2, 0]),
        ("month", ["month=2026-09", "month=2026-12", "month=2027-01"], [4, 1, 0]),
        (["year", "month"], ["year=2026/month=9", "year=2026/month=12", "year=2027/month=1"], [4, 1, 0]),
    ],
)
def test_partitions_are_ordered_and_aged_in_their_own_units(lake, opened, by, partitions, ages):
    names, half_life = [f"{partition}/a" for partition in partitions], {"by": by, "after": 3}
    for name in names:
        lake.put(name)
        outcome = lake.run(refit__half_life=half_life)
    assert_weighted(outcome, [lake.files[name] for name in names], [0.5 ** (age / 3) for age in ages])
    assert_whole(lake.run(refit__window={"by": by, "last": 2}), lake.rows(*names[1:]))
    assert opened == names


def test_weights_that_underflowed_come_back_when_a_misdated_partition_goes(lake):
    half_life = {"by": "day", "after": 1}
    lake.put_days(1, 2)
    lake.run(refit__half_life=half_life)
    lake.put_days(99_999)
    assert_weighted(lake.run(refit__half_life=half_life), [lake.days(1, 2), lake.days(99_999)], [0, 1])
    outcome = succeed("forget", STORE, "data/day=99999")
    assert_weighted(outcome, [lake.days(1), lake.days(2)], [0.5, 1])


def test_a_moving_filter_on_a_key_only_picks_files(lake, opened):
    lake.put_days(1, 2, 3)
    lake.run(input__filter=[["day", "<=", 2]])
    opened.clear()
    assert_whole(lake.run(input__filter=[["day", "<=", 3]]), lake.rows())
    assert opened == ["day=3/a"]


def test_the_window_applies_to_updated_files_that_have_its_key(lake):
    lake.put_days(1, 2)
    lake.run(refit__window=LAST_TWO)
    succeed("update", STORE, lake.put("../extra/day=0/a"), lake.put("../extra/loose"))
    assert_whole(lake.run(refit__window=LAST_TWO), lake.rows("day=1/a", "day=2/a", "../extra/loose"))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("day=3/a", {"refit__window": {"by": "dya", "last": 2}}, "Did you mean 'day'"),
        ("loose", {"refit__window": LAST_TWO}, "not a partition key of"),
        ("day=latest/a", {"refit__window": LAST_TWO}, "'latest' does not fit"),
        ("day=latest/a", {"refit__half_life": {"by": "day", "after": 2}}, "cannot tell the age"),
    ],
)
def test_partitions_that_cannot_be_ordered_are_refused(lake, name, settings, expected):
    lake.put_days(1, 2)
    lake.put(name)
    assert expected in lake.refused(status=2, **settings)
