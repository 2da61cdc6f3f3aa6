"""Stores and folders of scores that were written earlier, in each format, open whole and go on from where they were.

`keeping` made them and tells their history. Each test has a copy, so the project has also moved since.
"""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import streampca
from tests.faults import call_failing
from tests.lake import assert_scores, counts, restore
from tests.oracle import B, assert_exact, pca
from tests.store.keeping import (
    CURRENT,
    FILES,
    FIT,
    FIT_MIRROR,
    IN_THE_LAKE,
    KEPT,
    TRANSFORM,
    VERSIONS,
    ids_of,
    put,
    rows_at,
    rows_of,
    set_times,
    table_of,
)
from tests.support import call, components, contents, refuse, succeed, write

REFIT = [*FIT, "--accept"]  # the current version is a rollback
NEW = "day=5/new"  # as `opened` names it


@pytest.fixture(params=["format-1", "format-2"])
def kept(request):
    shutil.copytree(KEPT / request.param, ".", symlinks=True, dirs_exist_ok=True)
    set_times()
    return KEPT / request.param


def without(names, *gone):
    return [name for name in names if name not in gone]


def inputs_among(opened):
    return {name for name in opened if not name.startswith(("../store/", "../mirror/", "../scores/"))}


def assert_holds(*names, store="store"):
    succeed("show", store).assert_is_pca_of(rows_of(*names))


def assert_scored(table, names, version):
    """Each row of these files once, by that version of the kept store."""
    scores, ids = table.sort_by("id"), np.sort(ids_of(*names))
    assert scores["id"].to_pylist() == ids.tolist()
    assert_scores(components(scores), rows_at(ids), version.axes, rows_of(*VERSIONS[version["version"]][0]))


def assert_opens_whole(numbers=VERSIONS):
    for number in numbers:
        (names, unscored), version = VERSIONS[number], succeed("show", "store", "--version", number)
        version.assert_is_pca_of(rows_of(*names))
        assert all(version.table(name) for name, path in version["paths"].items() if path)
        if number in (5, 7):  # Python saves no scores
            assert version["paths"]["scores"] is None
        else:
            assert_scored(version.table("scores"), without(names, *unscored), version)


def assert_folder_scores(*names):
    assert_scored(pq.read_table("scores"), names, succeed("show", "store", "--version", 7))


# Reading


def test_every_version_opens_with_its_scores(kept):
    assert_opens_whole()
    history = succeed("history", "store")["versions"]
    assert [each["action"] for each in history] == ["run", "run", "update", "forget", "save", "run", "rollback"]
    assert_holds(*CURRENT)
    assert_holds(*IN_THE_LAKE, store="mirror")
    assert_folder_scores(*IN_THE_LAKE)


def test_python_loads_every_version(kept):
    for number, (names, _) in VERSIONS.items():
        model = streampca.load("store", number)
        assert model.n_samples_ == len(rows_of(*names))
        assert_exact(model.explained_variance_, model.components_.T, pca(rows_of(*names)))


def test_reading_leaves_a_store_byte_for_byte_as_it_was(kept):
    put("new")
    before = contents("store"), contents("scores"), os.readlink("store/latest")
    assert_opens_whole()
    succeed("history", "store")
    succeed("report", "store", "-o", "report.html")
    succeed("transform", "store", "data", "-o", "other")
    succeed("reconstruct", "store", "scores", "-o", "rows")
    for command in (REFIT, TRANSFORM, ["update", "store", FILES["new"]], ["forget", "store", FILES["first"]]):
        succeed(*command, "--dry-run")
    succeed("prune", "store", "--keep-versions", 1, "--dry-run")
    streampca.load("store").partial_fit(FILES["new"]).transform(table_of("new"))
    assert (contents("store"), contents("scores"), os.readlink("store/latest")) == before


def test_the_kept_scores_map_back_to_their_rows(kept):
    succeed("reconstruct", "store", "scores", "-o", "rows")
    rows = pq.read_table("rows").sort_by("id")
    np.testing.assert_allclose(np.column_stack([rows[name] for name in "xyz"]), rows_of(*IN_THE_LAKE))


def test_nothing_that_is_kept_names_the_machine_that_made_it(kept):
    for path, content in contents(kept).items():
        if path.suffix == ".parquet":
            table = pq.ParquetFile(path).read()
            content += repr((table.to_pydict(), table.schema.metadata)).encode()
        assert not any(folder in content for folder in (b"/home/", b"/Users/", b"/root/", b"/tmp/", b"/work/")), path


# Refits


def test_a_refit_reads_only_the_new_file(kept, opened):
    put("new")
    outcome = succeed(*REFIT, "--no-scores")
    assert (outcome["version"], counts(outcome), inputs_among(opened)) == (8, {"added": 1, "read": 1}, {NEW})
    outcome.assert_is_pca_of(rows_of(*CURRENT, "new"))
    assert_opens_whole()


def test_a_refit_scores_every_file_that_is_still_there(kept):
    put("new")
    outcome = succeed(*REFIT)
    assert sorted(outcome.table("scores")["id"].to_pylist()) == ids_of("first", "second", "pinned", "new").tolist()
    assert outcome["rows_unscored"] == len(ids_of("vanished", "pinned and vanished", "python"))


def test_python_adds_a_file_without_reading_the_others(kept, opened):
    put("new")
    assert streampca.load("store").partial_fit("data").save("store", accept=True) == 8
    assert inputs_among(opened) == {NEW}
    assert_holds(*CURRENT, "new")
    assert succeed(*FIT)["files"]["read"] == 0
    assert_holds(*CURRENT, "new")


def test_a_mirror_follows_its_lake_and_reads_only_the_new_file(kept, opened):
    assert succeed(*FIT_MIRROR)["status"] == "unchanged"
    put("new")
    os.remove(FILES["first"])
    outcome = succeed(*FIT_MIRROR)
    assert (counts(outcome), inputs_among(opened)) == ({"added": 1, "removed": 1, "read": 1}, {NEW})
    outcome.assert_is_pca_of(rows_of("forgotten", "second", "new"))


def test_a_kept_rollback_still_stops_a_refit(kept):
    put("rolled back")
    before = contents("store/log")
    assert "rollback to version 5" in refuse(*FIT, status=3)
    assert contents("store/log") == before


def test_pinned_rows_outlast_a_change_to_mirror_mode_and_vanished_ones_do_not(kept):
    os.remove(FILES["pinned"])
    outcome = succeed("fit", "data", "-o", "store", "--accept")
    outcome.assert_is_pca_of(rows_of(*without(CURRENT, "vanished")))


@pytest.mark.parametrize("name", ["vanished", "first", "pinned", "pinned and vanished", "python"])
def test_any_kept_rows_can_be_forgotten_without_reading_the_rest(kept, name):
    outcome = succeed("forget", "store", FILES.get(name, "store/python"))
    assert counts(outcome) == {"removed": 1}
    outcome.assert_is_pca_of(rows_of(*without(CURRENT, name)))
    succeed(*FIT).assert_is_pca_of(rows_of(*without(CURRENT, name)))


@pytest.mark.parametrize("number", [1, 3, 4, 6])
def test_a_refit_goes_on_from_any_kept_version(kept, number):
    succeed("rollback", "store", number)
    put("new")
    names = {*VERSIONS[number][0], "second", "new"}
    outcome = succeed(*REFIT)
    assert outcome["files"]["read"] == len(names) - len(VERSIONS[number][0])
    outcome.assert_is_pca_of(rows_of(*sorted(names)))


@pytest.mark.parametrize("refits_first", [False, True], ids=["at once", "after a refit"])
def test_a_prune_keeps_the_rows_whose_files_have_gone(kept, refits_first):
    if refits_first:
        succeed(*REFIT)
    succeed("prune", "store", "--keep-versions", 1)
    put("new")
    succeed(*REFIT)
    succeed("forget", "store", FILES["first"]).assert_is_pca_of(rows_of(*without(CURRENT, "first"), "new"))


def test_a_refit_after_the_input_is_renamed_reads_only_the_new_file(kept):
    put("new")
    os.rename("data", "lake")
    outcome = succeed("fit", "lake", *REFIT[2:])
    assert counts(outcome) == {"added": 1, "read": 1}
    outcome.assert_is_pca_of(rows_of(*CURRENT, "new"))


# Rows that might count twice, or come back


def rename(name):
    os.rename(FILES[name], Path(FILES[name]).with_stem("renamed"))


def compact(name):
    """With new rows, in another order."""
    os.remove(FILES[name])
    write(Path(FILES[name]).with_stem("compacted"), table_of(name, "new").sort_by("x"))


def touch(name):
    os.utime(FILES[name])


def succeed_once_answered(*command, answer):
    """It may stop, if it changes nothing and the answer is one that it offers."""
    before = contents("store/log"), contents("scores")
    if (outcome := call(*command, "--json")).status:
        assert (outcome.status, contents("store/log"), contents("scores")) == (3, *before), outcome.stdout
        assert answer in outcome["error"]
        succeed(*command, *answer.split())


migrated_or_not = pytest.mark.parametrize("refits_first", [False, True], ids=["at once", "after a refit"])


@migrated_or_not
@pytest.mark.parametrize("change", [rename, compact, touch])
@pytest.mark.parametrize("command", [REFIT, ["update", "store", "data", "--accept"]], ids=["fit", "update"])
def test_a_kept_file_counts_once_whatever_becomes_of_it(kept, refits_first, change, command):
    if refits_first:
        succeed(*REFIT)
    change("second")
    succeed_once_answered(*command, answer="--set refit.rewrites=replace")
    assert_holds(*CURRENT, *["new"] * (change is compact))


def test_a_new_file_with_as_many_rows_as_those_that_went_long_ago_needs_no_answer(kept):
    succeed(*REFIT)
    write(FILES["new"], table_of("new", "rolled back"))
    succeed(*REFIT).assert_is_pca_of(rows_of(*CURRENT, "new", "rolled back"))


def test_a_forgotten_file_stays_out_until_update_names_it(kept):
    succeed(*REFIT).assert_is_pca_of(rows_of(*CURRENT))
    succeed("update", "store", "data").assert_is_pca_of(rows_of(*CURRENT))
    succeed("update", "store", FILES["forgotten"]).assert_is_pca_of(rows_of(*CURRENT, "forgotten"))


@migrated_or_not
@pytest.mark.parametrize("change", [rename, compact, touch])
def test_forgotten_rows_stay_out_whatever_becomes_of_their_file(kept, refits_first, change):
    if refits_first:
        succeed(*REFIT)
    change("forgotten")
    outcome = call(*REFIT, "--json")
    assert outcome.status == 0 or (outcome.status == 3 and "forgotten" in outcome["guards"]), outcome.stdout
    assert_holds(*CURRENT)


# Folders of scores


@pytest.mark.parametrize("folder", ["data", "lake"], ids=["in place", "renamed"])
def test_a_folder_of_scores_takes_only_the_new_file(kept, opened, folder):
    put("new")
    os.rename("data", folder)
    command = [folder if each == "data" else each for each in TRANSFORM]
    assert succeed(*command)["rows"] == len(ids_of("new"))
    assert inputs_among(opened) == {NEW if folder == "data" else f"../lake/{NEW}"}
    assert_folder_scores(*IN_THE_LAKE, "new")
    assert succeed(*command)["rows"] == 0
    assert_folder_scores(*IN_THE_LAKE, "new")


@pytest.mark.parametrize("change", [rename, compact, touch])
@pytest.mark.parametrize("transforms_first", [False, True], ids=["at once", "after a transform"])
def test_a_folder_of_scores_holds_a_kept_file_once_whatever_becomes_of_it(kept, change, transforms_first):
    if transforms_first:
        succeed(*TRANSFORM)
    change("second")
    succeed_once_answered(*TRANSFORM, answer="--vanished delete")
    assert_folder_scores(*IN_THE_LAKE, *["new"] * (change is compact))


# Kills


def each_kill(command, folder):
    """Yields after the command was killed at each of its writes in turn, and at last after it was not."""
    shutil.copytree(folder, "pristine", symlinks=True)
    for at in count():
        restore(folder, "pristine")
        was_killed = call_failing(command, "crash", at)
        yield
        if not was_killed:
            assert at > 3
            return


FIRST_WRITES = {
    "refit": ([*REFIT, "--no-scores"], [*CURRENT, "new"]),
    "forget": (["forget", "store", FILES["vanished"]], without(CURRENT, "vanished")),
    "rollback": (["rollback", "store", 4], VERSIONS[4][0]),
}


@pytest.mark.parametrize("kept", ["format-1"], indirect=True)
@pytest.mark.parametrize(("command", "after"), FIRST_WRITES.values(), ids=FIRST_WRITES)
def test_a_kill_at_any_write_of_the_migration_leaves_a_store_that_opens_whole_and_refits(kept, command, after):
    put("new")
    outcomes = set()
    for _ in each_kill(command, "store"):
        assert_opens_whole()
        outcomes.add(number := succeed("show", "store")["version"])
        assert_holds(*(names := {7: CURRENT, 8: after}[number]))
        outcome = succeed(*REFIT, "--no-scores")
        assert outcome["files"]["read"] <= ("new" not in names)
        outcome.assert_is_pca_of(rows_of(*sorted({*names, "new"})))
    assert outcomes == {7, 8}


@pytest.mark.parametrize("kept", ["format-1"], indirect=True)
def test_a_kill_at_any_write_of_a_run_that_only_migrates_costs_nothing(kept):
    for _ in each_kill(FIT_MIRROR, "mirror"):
        assert_holds(*IN_THE_LAKE, store="mirror")
        outcome = succeed(*FIT_MIRROR)
        assert (outcome["status"], outcome["version"], counts(outcome)) == ("unchanged", 1, {})
        put("new")
        outcome = succeed(*FIT_MIRROR)
        assert counts(outcome) == {"added": 1, "read": 1}
        outcome.assert_is_pca_of(rows_of(*IN_THE_LAKE, "new"))
        os.remove(FILES["new"])


def test_a_kill_at_any_write_to_a_folder_of_scores_is_mended_by_the_next_transform(kept):
    put("new")
    for _ in each_kill(TRANSFORM, "scores"):
        assert succeed(*TRANSFORM)["rows"] <= len(ids_of("new"))
        assert_folder_scores(*IN_THE_LAKE, "new")


def test_a_pruned_store_of_a_remote_lake_that_has_gone_opens_and_updates():
    days = [B + 100, np.array([[101, np.nan], [103, 90], [95, 97]]), B[:, ::-1] + 102]
    shutil.copytree(KEPT / "format-1-in-memory", "store")
    assert [each["pruned"] for each in succeed("history", "store")["versions"]] == [True, False, False]
    succeed("show", "store").assert_is_pca_of(np.vstack(days))

    outcome = succeed("update", "store", write("new.parquet", B + 99))
    assert (outcome["version"], counts(outcome)) == (4, {"added": 1, "read": 1})
    outcome.assert_is_pca_of(np.vstack([*days, B + 99]))
    succeed("forget", "store", "memory://lake/day=1").assert_is_pca_of(np.vstack([*days[1:], B + 99]))
    assert succeed("transform", "store", "new.parquet", "-o", "scores")["rows"] == 4
