"""Several writers at once, with no locks."""

import os

import pyarrow.parquet as pq
import pytest

from tests.lake import STORE, Lake, assert_scores, assert_whole, counts, entries
from tests.support import refuse, succeed

PRUNE = ["prune", STORE, "--keep-versions", "1"]


@pytest.mark.parametrize("keep", [None, 1])
def test_eight_runs_at_once_publish_once(forker, keep):
    lake = Lake(output__scores=True, output__keep_versions=keep)
    for version in (1, 2):
        lake.put_days(1, version + 1, version + 3)
        outcomes = forker.run(*[lake.command()] * 8)
        assert [each.status for each in outcomes] == [0] * 8, [each.stderr for each in outcomes]
        assert sorted(each["status"] for each in outcomes) == ["published", *["unchanged"] * 7]
        assert {(each["version"], each["rows"]) for each in outcomes} == {(version, len(lake.rows()))}
        assert_whole(succeed("show", STORE), lake.rows())
        assert len(os.listdir(f"{STORE}/versions")) == (keep or version)


def test_eight_updates_beside_prunes_all_count_once(lake, forker):
    first = lake.put("a")
    lake.run(output__keep_versions=1)
    updates = [["update", STORE, str(lake.put(f"../extra{number}/b"))] for number in range(8)]
    outcomes = forker.run(*updates, PRUNE, PRUNE)
    assert [each.status for each in outcomes] == [0] * 10, [each.stderr for each in outcomes]
    shown = succeed("show", STORE)
    assert_whole(shown, lake.rows())
    assert shown["version"] == 9
    assert os.path.samefile(f"{STORE}/latest/loadings.parquet", shown["paths"]["loadings"])
    lake.delete("a")
    assert_whole(succeed("forget", STORE, first), lake.rows())  # from every batch's own summary


def test_the_loser_of_a_race_builds_on_the_winner_without_reading_again(lake, meanwhile, opened):
    lake.put("a")
    lake.run()
    lake.put("b")
    meanwhile("create", "/log/", lambda: succeed("update", STORE, lake.put("../extra/c")))
    outcome = lake.run()
    assert_whole(outcome, lake.rows())
    assert (outcome["version"], counts(outcome)) == (3, {"added": 1})
    assert opened.count("a") == 1
    assert len(os.listdir(f"{STORE}/versions")) == 3


@pytest.mark.parametrize("keep", [1, 5])
@pytest.mark.parametrize(
    ("method", "part"),
    [
        ("read", "ledger.parquet"),
        ("open", "day=3"),
        ("writing", "/scores/"),
        ("writing", "state.json"),
        ("create", "/log/"),
    ],
)
def test_a_prune_in_the_middle_of_a_run(meanwhile, method, part, keep):
    lake = Lake(output__scores=True)
    for _ in range(2):
        lake.put_days(1, 2)
        lake.run()
    lake.put_days(3)
    waiting = meanwhile(method, part, lambda: succeed("prune", STORE, "--keep-versions", keep))
    assert_whole(lake.run(), lake.rows())
    assert not waiting
    assert_whole(succeed("forget", STORE, "data/day=1"), lake.days(2, 3))


@pytest.mark.parametrize(("method", "part"), [("walk", f"/{STORE}"), ("create", "/log/")])
def test_a_run_in_the_middle_of_a_prune(lake, meanwhile, method, part):
    for _ in range(2):
        lake.put_days(1, 2)
        lake.run()
    lake.put_days(3)
    waiting = meanwhile(method, part, lake.run)
    succeed(*PRUNE)
    assert not waiting
    assert_whole(succeed("show", STORE), lake.rows())
    assert_whole(succeed("forget", STORE, "data/day=1"), lake.days(2, 3))


def test_a_rollback_cannot_restore_what_a_prune_is_deleting(lake, meanwhile):
    for _ in range(2):
        lake.put("a")
        lake.run()
    meanwhile("create", "/log/", lambda: succeed(*PRUNE))
    assert "was pruned" in refuse("rollback", STORE, 1, status=2)
    assert len(entries()) == 3


def test_a_prune_spares_what_a_rollback_has_just_restored(lake, meanwhile):
    lake.put("a")
    lake.run()
    rows = lake.rows()
    lake.put("a")
    lake.run()
    meanwhile("create", "/log/", lambda: succeed("rollback", STORE, 1))
    succeed(*PRUNE)
    assert_whole(succeed("show", STORE), rows)


def test_two_transforms_into_one_folder_never_call_a_mixture_complete(lake, meanwhile):
    for day in (1, 2):
        lake.put_days(day)
        lake.run()
    command = ["transform", STORE, "data", "-o", "scores"]
    meanwhile("read", "day=1", lambda: succeed(*command, "--version", 1))
    assert "at the same time" in refuse(*command)
    assert not os.path.exists("scores/_SUCCESS")
    succeed(*command)
    assert len(pq.read_table("scores")) == 20


def test_two_like_transforms_that_overlap_both_succeed(lake, meanwhile):
    lake.put_days(1, 2)
    fitted = lake.run()
    command = ["transform", STORE, "data", "-o", "scores"]
    waiting = meanwhile("move", "/scores/", lambda: succeed(*command))
    assert_scores(succeed(*command).scores, lake.rows(), fitted.axes, lake.rows())
    assert not waiting
    assert succeed(*command)["status"] == "unchanged"
