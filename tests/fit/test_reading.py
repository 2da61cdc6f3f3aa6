"""A refit reads what changed, and no more."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from streampca.fit import batches
from tests.lake import STORE, assert_whole, counts
from tests.oracle import awkward
from tests.support import contents, succeed, write


@pytest.fixture
def week(lake, opened):
    lake.put_days(*range(1, 8))
    lake.run()
    opened.clear()
    return lake


def test_with_nothing_to_do_nothing_is_read_or_written(week, opened):
    before = contents(STORE)
    outcome = week.run()
    assert (outcome["status"], outcome["version"], counts(outcome), opened) == ("unchanged", 1, {}, [])
    assert contents(STORE) == before


def test_adding_a_day_reads_that_day_and_no_old_summary(week, opened):
    shutil.rmtree(f"{STORE}/summaries")  # the total is enough
    week.put_days(8)
    outcome = week.run()
    assert (counts(outcome), opened) == ({"added": 1, "read": 1}, ["day=8/a"])
    assert_whole(outcome, week.rows())


def test_dropping_a_day_reads_nothing(week, opened):
    week.delete("day=3/a")
    outcome = week.run()
    assert (counts(outcome), opened) == ({"removed": 1}, [])
    assert_whole(outcome, week.rows())


def test_a_backfill_reads_the_rewritten_day(week, opened):
    week.put("day=3/a")
    outcome = week.run()
    assert (counts(outcome), opened) == ({"changed": 1, "read": 1}, ["day=3/a"])
    assert_whole(outcome, week.rows())


def test_model_settings_need_no_rows(week, opened):
    outcome = week.run("-k", 2, "--scale", "--whiten")
    assert (outcome["version"], outcome["components"], counts(outcome), opened) == (2, 2, {}, [])
    outcome.assert_is_pca_of(week.rows(), scale=True)


@pytest.mark.parametrize("flags", [["--full-refresh"], ["--set", "input.log=[x]"], ["--exclude", "z"]])
def test_a_full_refresh_and_other_features_read_everything(week, opened, flags):
    assert counts(week.run(*flags)) == {"read": 7}
    assert sorted(opened) == sorted(week.files)


def test_guards_and_the_config_publish_nothing(week):
    assert week.run("--workers", 2, "--memory", "8GB", refit__max_drift=0.5)["status"] == "unchanged"


def test_more_components_read_again_only_for_precision_and_say_so(opened):
    rows = awkward(np.random.default_rng(1), 400, 4, condition=1e7)
    write("data/a.parquet", rows)
    succeed("fit", "data", "-o", STORE, "-k", 1, "--method", "gram", "--no-scores")
    opened.clear()
    assert counts(succeed("fit", "data", "-o", STORE, "-k", 1, "--no-scores")) == {}
    assert not opened
    outcome = succeed("fit", "data", "-o", STORE, "-k", 4, "--no-scores")
    assert (counts(outcome), outcome["method"]) == ({"read": 1}, "tsqr")
    assert any("precision" in note for note in outcome["notes"])
    outcome.assert_is_pca_of(rows)


def test_a_small_file_costs_its_batch_and_no_other_folder(lake, opened, monkeypatch):
    monkeypatch.setattr(batches, "FEW_FILES", 0)
    for name in ("day=1/a", "day=1/b", "day=1/c", "day=2/a", "day=2/b"):
        lake.put(name)
    lake.run()
    opened.clear()
    lake.delete("day=1/b")
    lake.put("day=2/c")
    assert_whole(lake.run(), lake.rows())
    assert sorted(opened) == ["day=1/a", "day=1/c", "day=2/c"]


def test_a_dry_run_names_what_the_run_then_does(week, opened):
    week.put_days(2, 8)
    week.delete("day=5/a")
    before = contents(STORE)
    planned = week.run("--dry-run")
    assert (planned["status"], opened, contents(STORE)) == ("planned", [], before)
    for kind, days in {"added": [8], "changed": [2], "removed": [5], "read": [2, 8]}.items():
        assert sorted(planned["plan"][kind]) == [str(week.path(f"day={day}/a")) for day in days]
    assert planned["plan"]["batches_kept"] == 5
    done = week.run()
    assert (done["files"], done["rows"]) == (planned["files"], planned["rows"])
    assert sorted(opened) == ["day=2/a", "day=8/a"]


def test_a_dry_run_makes_no_store(lake):
    lake.put("a")
    lake.run("--dry-run")
    assert not Path(STORE).exists()


def test_a_file_with_no_rows_is_remembered(week):
    week.put("day=1/none", 0)
    assert_whole(week.run(), week.rows())
    assert week.run()["status"] == "unchanged"


def test_another_way_to_the_same_files_reads_nothing(week, opened):
    os.symlink("data", "alias")
    outcome = succeed("fit", "alias", "data/day=1", "-o", STORE, "--no-scores")
    assert (outcome["rows"], opened) == (70, [])


def test_a_store_can_be_moved(week, opened):
    shutil.copytree(STORE, "moved")  # `latest` becomes a folder
    shutil.rmtree(STORE)
    week.put_days(8)
    assert_whole(succeed("update", "moved", week.path("day=8/a")), week.rows())
    assert set(opened) == {"day=8/a"}
    assert Path("moved/latest").is_symlink()


def test_hundreds_of_small_partitions_keep_a_summary_each():
    x = np.random.default_rng(0).standard_normal((450, 3, 4))
    for day, rows in enumerate(x):
        write(f"many/day={day}/part.parquet", rows)
    succeed("fit", "many", "-o", "many.store", "--no-scores").assert_is_pca_of(np.vstack(x))
    x[7] += 5
    write("many/day=7/part.parquet", x[7])
    again = succeed("fit", "many", "-o", "many.store", "--no-scores", "--workers", 2)
    again.assert_is_pca_of(np.vstack(x))
    assert again["files"]["read"] == 1
