"""Rows that count after their file has gone: append mode, `update`, `forget` and `rewrites`."""

import shutil

import numpy as np
import pytest

from tests.lake import STORE, Lake, assert_whole, counts
from tests.oracle import B_VARIANCES, B
from tests.support import refuse, succeed


@pytest.fixture
def appending():
    lake = Lake(refit__mode="append")
    for name, rows in {"a": B[:1], "b": B[1:2], "c": B[2:]}.items():
        lake.put(name, rows)
    lake.run()
    return lake


def test_no_file_counts_twice(lake):
    lake.put("a", B[:2])
    lake.run()
    extra = lake.put("../extra/b", B[2:])
    for command in (["update", STORE, extra, extra], ["update", STORE, "extra", "data"], lake.command()):
        assert_whole(succeed(*command), B)
    assert succeed("update", STORE, extra)["status"] == "unchanged"


def test_vanished_files_count_but_have_no_scores(appending):
    appending.delete("a", "b")
    assert appending.run()["status"] == "unchanged"
    outcome = appending.run(output__scores=True)
    outcome.assert_is_pca_of(B)
    assert (outcome["rows_unscored"], len(outcome.scores)) == (2, 2)


def test_an_emptied_landing_folder_is_nothing_to_do(appending):
    appending.delete("a", "b", "c")
    assert appending.run()["status"] == "unchanged"
    assert succeed("update", STORE, "data")["status"] == "unchanged"
    appending.run("-k", 1, output__scores=True).assert_is_pca_of(B)


def test_a_compaction_stops_until_it_is_called_a_rewrite(appending):
    appending.compact(["a", "b"], into="ab")
    message = appending.stopped("--accept")
    assert all(word in message for word in ("a.parquet and 1 other file", "ab.parquet", "rewrites=replace"))
    outcome = appending.run(refit__rewrites="replace")
    np.testing.assert_allclose(outcome.variances, B_VARIANCES, rtol=1e-12)
    assert counts(outcome) == {"added": 1, "removed": 2, "read": 1}
    assert appending.run()["status"] == "unchanged"


def test_a_compaction_that_straddles_a_run_is_noticed(appending):
    appending.put("ab", B[:2])
    appending.run()
    appending.delete("a", "b")
    assert "ab.parquet, which came later, has as many rows" in appending.stopped()
    assert_whole(appending.run(refit__rewrites="replace"), B)


def test_new_rows_under_an_old_name_are_asked_about_once(appending):
    appending.put("a", B + 1)
    assert "a.parquet has changed" in appending.stopped()
    assert_whole(appending.run(refit__rewrites="add"), np.vstack([B, B + 1]))
    appending.put("d", B + 2)
    assert_whole(appending.run(), np.vstack([B, B + 1, B + 2]))


def test_a_file_that_moved_is_recognised(appending):
    appending.path("archive/c").parent.mkdir()
    shutil.move(appending.path("c"), appending.path("archive/c"))
    assert_whole(outcome := appending.run(), B)
    assert (outcome["status"], outcome["files"]["moved"], outcome["files"]["read"]) == ("unchanged", 1, 0)


def test_a_replacement_with_far_fewer_rows_meets_the_shrink_guard(appending):
    appending.delete("a", "b", "c")
    appending.put("d", B[:2])
    assert "max_shrink" in appending.stopped(refit__rewrites="replace")


def test_mirror_mode_lets_go_of_what_append_mode_kept(appending):
    appending.put("a", B + 1)
    appending.run(refit__rewrites="add")
    appending.delete("b")
    assert_whole(appending.run("--accept", refit__mode="mirror"), appending.rows())


@pytest.mark.parametrize("flags", [["--full-refresh"], ["--missing", "drop"]])
def test_a_vanished_file_that_must_be_read_is_named_with_the_remedy(appending, flags):
    gone = appending.path("a")
    appending.delete("a")
    message = appending.refused(*flags)
    assert str(gone) in message
    assert "streampca forget" in message
    succeed("forget", STORE, gone)
    assert_whole(appending.run(*flags), B[1:])


def test_krylov_is_refused_in_append_mode(appending):
    assert "cannot go with `mode: append`" in appending.refused("--method", "krylov", status=2)


def test_updated_files_outlast_runs_and_their_own_deletion(lake):
    lake.put("a")
    lake.run()
    succeed("update", STORE, lake.put("../extra/b"))
    rows = lake.rows()
    lake.delete("../extra/b")
    assert_whole(lake.run("-k", 2), rows)


def test_the_answer_to_an_update_is_not_stored(lake):
    lake.put("a")
    lake.run()
    succeed("update", STORE, lake.put("../landing/today"))
    refuse("update", STORE, lake.put("../landing/today"), status=3)
    assert succeed("update", STORE, "landing", "--set", "refit.rewrites=add")["rows"] == 30
    refuse("update", STORE, lake.put("../landing/today"), status=3)


def test_the_file_that_replaces_an_updated_one_stays_as_it_would_have(lake):
    lake.put("old/a")
    lake.run()
    succeed("update", STORE, lake.put("new/b"), lake.put("new/c"))
    lake.compact(["new/b", "new/c"], into="new/d")
    rows = lake.rows()
    lake.run(refit__rewrites="replace")
    lake.delete("new/d")
    assert_whole(lake.run(), rows)


def test_forgetting_a_huge_batch_leaves_no_trace(lake, opened):
    huge = lake.put("huge", B * 1e9 + 1e12)
    lake.run()
    lake.put("b", B)
    lake.run()
    opened.clear()
    np.testing.assert_allclose(succeed("forget", STORE, huge).variances, B_VARIANCES, rtol=1e-12)
    assert not opened


@pytest.mark.parametrize("place", ["data/day=2", "data/day=2/", "data/day=[2]/*.parquet"])
def test_a_forgotten_place_stays_out_until_update_names_it(lake, place):
    lake.put_days(1, 2)
    lake.run()
    assert_whole(succeed("forget", STORE, place), lake.days(1))
    lake.put("day=2/later")
    for command in (lake.command("--full-refresh"), ["update", STORE, "data"]):
        outcome = succeed(*command)
        assert_whole(outcome, lake.days(1))
        assert list(outcome["skipped"].values()) == ["it was forgotten"] * 2
    succeed("update", STORE, lake.path("day=2/a"))
    assert_whole(lake.run(), lake.days(1, 2))
    succeed("update", STORE, place)
    assert_whole(lake.run(), lake.rows())


def test_a_broken_file_can_be_forgotten_before_it_is_ever_read(lake):
    lake.put("a")
    lake.run()
    lake.path("broken").write_bytes(b"PAR1 half")
    lake.refused()
    succeed("forget", STORE, lake.path("broken"))
    assert_whole(lake.run(), lake.rows())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["forget", STORE, "data/typo"], "nothing to forget"),
        (["forget", STORE, "data"], "No file would be left"),
        (["update", STORE, "typo"], "does not exist"),
        (["update", "nowhere", "data"], "There is no model"),
    ],
)
def test_mistakes_change_nothing(appending, command, expected):
    assert expected in refuse(*command)
    assert succeed("show", STORE)["version"] == 1
