"""However files are compacted, moved, copied or linked, a model and a folder of scores hold each row once.

Every row has an `id`, its place in ROWS. The usual lake is four files of 100 rows: data/0.parquet to data/3.parquet.
"""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import streampca
from streampca.fs.disk import Disk
from tests.lake import LONG_AGO, assert_scores, counts
from tests.oracle import awkward
from tests.support import call, components, contents, refuse, sets, succeed, write

ROWS = awkward(np.random.default_rng(0), 20_000, 4, offset=100)
FEATURES = ["a", "b", "c", "d"]
LAKE, LATE = range(400), range(400, 500)
WITHOUT_FILE_1 = [*range(100), *range(200, 400)]
CLOCK = count(LONG_AGO)


class Stopped(Exception):
    def __init__(self, guards, message):
        super().__init__(message)
        self.guards = set(guards)


class Commands:
    def run(self, path="data", **settings):
        return self.call("fit", path, "-o", "m", *sets(**{"output__scores": False} | settings))

    def update(self, *paths, rewrites=None):
        self.call("update", "m", *paths, *(sets(refit__rewrites=rewrites) if rewrites else ()))

    @staticmethod
    def call(*arguments):
        outcome = call(*arguments, "--json")
        if outcome.status == 3:
            raise Stopped(outcome["guards"], outcome["error"])
        assert outcome.status == 0, outcome.stdout
        return outcome["files"]


class Python:
    def run(self, path="data", **settings):
        overrides = {key.replace("__", "."): value for key, value in settings.items()}
        try:
            return streampca.run({"input": {"path": path}, "output": {"path": "m", "scores": False}}, overrides).files
        except streampca.GuardError as error:
            raise Stopped(error.guards, str(error)) from error

    def update(self, *paths, rewrites=None):
        try:
            streampca.load("m").partial_fit(list(paths), rewrites=rewrites).save("m")
        except streampca.GuardError as error:
            raise Stopped(error.guards, str(error)) from error


@pytest.fixture(params=[Commands, Python])
def front(request):
    return request.param()


@pytest.fixture(params=["mirror", "append"])
def mode(request):
    return request.param


@pytest.fixture
def data():
    for index, ids in enumerate(np.split(np.array(LAKE), 4)):
        put(f"data/{index}.parquet", ids)


@pytest.fixture
def project(data):
    """The lake is in project/, which is the current folder. Calling this moves it all, and follows it."""
    os.mkdir("project")
    os.rename("data", "project/data")
    os.chdir("project")

    def move(how=os.rename):
        os.chdir("..")
        how("project", "elsewhere")
        os.chdir("elsewhere")

    return move


@pytest.fixture
def touched(monkeypatch):
    """The files in data/ of which any byte was read."""
    paths = set()

    def recording(method):
        def record(self, path, *arguments):
            if (relative := os.path.relpath(path)).startswith("data/"):
                paths.add(relative)
            return method(self, path, *arguments)

        return record

    for name in ("open", "read"):
        monkeypatch.setattr(Disk, name, recording(getattr(Disk, name)))
    return paths


def table(ids, rows=None):
    ids = np.array(ids)
    return pa.table({"id": ids} | dict(zip(FEATURES, (ROWS[ids] if rows is None else rows).T, strict=True)))


def put(path, ids, rows=None, **options):
    """Each write gets a time of its own, however coarse the file system's clock."""
    os.utime(write(path, table(ids, rows), **options), (moment := next(CLOCK), moment))


def delete(folder):
    for path in Path(folder).rglob("*.parquet"):
        path.unlink()


def compact(folder="data", into=(LAKE,), **options):
    delete(folder)
    for index, ids in enumerate(into):
        put(f"{folder}/compacted-{index}.parquet", ids, **options)


def copy_and_delete(old, new):
    """A move between disks, which keeps each file's time but not its inode."""
    shutil.copytree(old, new, symlinks=True)
    shutil.rmtree(old)


def download(old, new):
    """A copy that keeps neither."""
    shutil.copytree(old, new, copy_function=shutil.copyfile)


def assert_holds(*ids):
    succeed("show", "m").assert_is_pca_of(ROWS[np.concatenate(ids)])


def stops(action, *arguments, at="rewrites", **options):
    """Returns the message, having checked that the store is as it was."""
    before = contents("m/log"), contents("m/versions")
    with pytest.raises(Stopped) as stop:
        action(*arguments, **options)
    assert stop.value.guards == {at}
    assert (contents("m/log"), contents("m/versions")) == before
    return str(stop.value)


def update_once(front, *paths):
    """For files that repeat rows. It may stop, if its remedy works."""
    version = succeed("show", "m")["version"]
    try:
        front.update(*paths)
    except Stopped as stop:
        assert_offers_replace(stop, version)
        front.update(*paths, rewrites="replace")


def run_once(front, *path, **settings):
    version = succeed("show", "m")["version"]
    try:
        front.run(*path, **settings)
    except Stopped as stop:
        assert_offers_replace(stop, version)
        front.run(*path, **settings, refit__rewrites="replace")


def assert_offers_replace(stop, version):
    assert stop.guards == {"rewrites"}
    assert "refit.rewrites=replace" in str(stop)
    assert succeed("show", "m")["version"] == version


# Compactions

COMPACTIONS = {
    "joined": [LAKE],
    "sorted": [np.argsort(ROWS[:400, 0])],
    "split": np.array_split(np.array(LAKE), 7),
    "sorted and split": np.array_split(np.argsort(ROWS[:400, 1]), 3),
    "dealt": [range(start, 400, 4) for start in range(4)],
    "mixed with new rows": [np.random.default_rng(1).permutation(500)],
    "mixed and split": np.array_split(np.random.default_rng(2).permutation(530), 5),
}
compactions = pytest.mark.parametrize("into", COMPACTIONS.values(), ids=COMPACTIONS)


@compactions
def test_update_after_a_compaction_counts_each_row_once(data, front, into):
    front.run()
    compact(into=into)
    update_once(front, "data")
    assert_holds(*into)
    front.run()
    assert_holds(*into)


@compactions
def test_a_compaction_in_append_mode_counts_each_row_once(data, into):
    (front := Commands()).run(refit__mode="append")
    compact(into=into, compression="zstd", row_group_size=37)
    run_once(front, refit__mode="append")
    assert_holds(*into)
    delete("data")
    put("data/next.parquet", range(600, 700))
    front.run(refit__mode="append")
    assert_holds(*into, range(600, 700))


@compactions
def test_a_compaction_in_mirror_mode_needs_no_answer(data, into):
    Commands().run()
    compact(into=into)
    Commands().run()
    assert_holds(*into)


def test_a_compaction_into_another_folder_counts_each_row_once(data, front):
    front.run(refit__mode="append")
    delete("data")
    put("data/archive/all.parquet", COMPACTIONS["mixed with new rows"][0])
    run_once(front, refit__mode="append")
    assert_holds(LAKE, LATE)


def test_replace_keeps_the_rows_of_a_vanished_file_that_the_compaction_did_not_take(data, front):
    front.run(refit__mode="append")
    compact(into=[range(100, 400)])
    run_once(front, refit__mode="append")
    assert_holds(LAKE)


def test_rows_that_come_back_long_after_their_files_went_count_once(data, front):
    front.run(refit__mode="append")
    delete("data")
    put("data/late.parquet", LATE)
    front.run(refit__mode="append")
    put("data/restored.parquet", LAKE)
    run_once(front, refit__mode="append")
    assert_holds(LAKE, LATE)


@pytest.mark.parametrize("into", COMPACTIONS.values(), ids=COMPACTIONS)
def test_a_run_in_the_middle_of_a_compaction_does_not_count_rows_twice_for_good(data, into):
    (front := Commands()).run(refit__mode="append")
    for index, ids in enumerate(into):
        put(f"data/compacted-{index}.parquet", ids)
    run_once(front, refit__mode="append")
    for index in range(4):
        os.remove(f"data/{index}.parquet")
    run_once(front, refit__mode="append")
    assert_holds(*into)


def test_a_compaction_that_reorders_the_columns_counts_each_row_once(data, front):
    front.run()
    delete("data")
    write("data/all.parquet", table(LAKE).select(["d", "c", "id", "b", "a"]))
    update_once(front, "data")
    assert_holds(LAKE)


def test_a_compaction_of_added_files_stops_python_as_it_does_the_command(data, front):
    front.run()
    put("landing/a.parquet", LATE)
    put("landing/b.parquet", range(500, 600))
    Commands().update("landing/a.parquet", "landing/b.parquet")
    compact("landing", [range(400, 600)])
    assert "landing/compacted-0.parquet" in stops(front.update, "landing")
    front.update("landing", rewrites="replace")
    assert_holds(range(600))
    delete("landing")
    front.run()
    assert_holds(range(600))


@pytest.mark.parametrize("optimize", ["compact", "z_order"])
@pytest.mark.parametrize("vacuum", [False, True], ids=["old files stay", "vacuumed"])
def test_update_after_deltas_optimize_counts_each_row_once(front, optimize, vacuum):
    for ids in np.split(np.array(LAKE), 4):
        write_deltalake("data", table(ids), mode="append")
    front.run()
    getattr(DeltaTable("data").optimize, optimize)(*[["a", "b"]] * (optimize == "z_order"))
    if vacuum:
        DeltaTable("data").vacuum(0, dry_run=False, enforce_retention_duration=False)
    write_deltalake("data", table(LATE), mode="append")
    update_once(front, "data")
    assert_holds(LAKE, LATE)
    front.run()
    assert_holds(LAKE, LATE)


def test_a_run_after_deltas_optimize_counts_each_row_once(mode):
    for ids in np.split(np.array(LAKE), 4):
        write_deltalake("data", table(ids), mode="append")
    (front := Commands()).run(refit__mode=mode)
    DeltaTable("data").optimize.compact()
    run_once(front, refit__mode=mode)
    assert_holds(LAKE)


# Moves and renames

MOVES = pytest.mark.parametrize("how", [os.rename, copy_and_delete, shutil.copytree, download])


def test_update_after_a_rename_reads_no_rows(data, front, opened):
    front.run(model__method="tsqr")
    os.rename("data/1.parquet", "data/renamed.parquet")
    opened.clear()
    front.update("data")
    assert opened == []
    assert_holds(LAKE)


@MOVES
def test_update_after_the_project_moves_reads_no_rows(project, front, opened, how):
    front.run(model__method="tsqr")
    project(how)
    opened.clear()
    front.update("data")
    assert opened == []
    assert_holds(LAKE)


@pytest.mark.parametrize("name", ["renamed", "below/1"])
@pytest.mark.parametrize("size", [100, 4000], ids=["small", "large"])
def test_a_run_after_a_rename_reads_no_rows(data, front, mode, opened, name, size):
    put("data/1.parquet", ids := range(1000, 1000 + size))
    front.run(refit__mode=mode)
    os.renames("data/1.parquet", f"data/{name}.parquet")
    opened.clear()
    files = front.run(refit__mode=mode)
    assert (files["moved"], files["added"], files["removed"], files["read"], opened) == (1, 0, 0, 0, [])
    assert_holds(WITHOUT_FILE_1, ids)


def test_two_files_that_swap_names_are_not_read(data, mode):
    Commands().run(refit__mode=mode)
    for old, new in ("0x", "10", "x1"):
        os.rename(f"data/{old}.parquet", f"data/{new}.parquet")
    assert Commands().run(refit__mode=mode)["read"] == 0
    succeed("forget", "m", "data/0.parquet")
    assert_holds(WITHOUT_FILE_1)


def test_a_new_file_under_the_name_of_a_renamed_one_is_added(data, front, mode):
    front.run(refit__mode=mode)
    os.rename("data/3.parquet", "data/rotated.parquet")
    put("data/3.parquet", LATE)
    assert front.run(refit__mode=mode)["read"] == 1
    assert_holds(LAKE, LATE)


@MOVES
def test_a_run_after_the_project_moves_reads_only_the_new_file(project, front, mode, opened, how):
    front.run(refit__mode=mode)
    project(how)
    assert front.run(refit__mode=mode)["read"] == 0
    put("data/late.parquet", LATE)
    opened.clear()
    assert front.run(refit__mode=mode)["read"] == 1
    assert set(opened) == {"late"}
    assert_holds(LAKE, LATE)


@MOVES
def test_a_lake_copied_to_a_new_place_in_append_mode_counts_once(data, front, how):
    front.run(refit__mode="append")
    os.remove("data/0.parquet")
    how("data", "copy")
    put("copy/late.parquet", LATE)
    assert front.run("copy", refit__mode="append")["read"] == 1
    assert_holds(LAKE, LATE)


@pytest.mark.parametrize("how", [shutil.copytree, download])
def test_a_lake_of_large_files_copied_to_a_new_place_in_append_mode_counts_once(front, how):
    for index, ids in enumerate(np.split(np.arange(12_000), 3)):
        put(f"data/{index}.parquet", ids)
    front.run(refit__mode="append")
    how("data", "copy")
    run_once(front, "copy", refit__mode="append")
    assert_holds(range(12_000))


def test_a_pinned_file_stays_once_when_the_project_moves(project, front):
    front.run()
    put("landing/late.parquet", LATE)
    front.update("landing/late.parquet")
    project()
    assert front.run()["read"] == 0
    front.update("landing")
    assert_holds(LAKE, LATE)


# Copies and links


@pytest.mark.parametrize("name", ["late", "other"])
@pytest.mark.parametrize("copy", [shutil.copyfile, shutil.copy2])
@pytest.mark.parametrize("size", [100, 4000], ids=["small", "large"])
def test_an_added_file_that_is_copied_into_the_input_counts_once(data, mode, name, copy, size):
    (front := Commands()).run(refit__mode=mode)
    put("landing/late.parquet", ids := range(400, 400 + size))
    front.update("landing/late.parquet")
    copy("landing/late.parquet", f"data/{name}.parquet")
    run_once(front, refit__mode=mode)
    assert_holds(LAKE, ids)
    os.remove("landing/late.parquet")
    run_once(front, refit__mode=mode)
    assert_holds(LAKE, ids)


@pytest.mark.parametrize("name", ["late", "other"])
@pytest.mark.parametrize("link", [os.link, os.symlink, os.rename])
def test_an_added_file_that_is_linked_or_moved_into_the_input_counts_once(data, front, name, link):
    front.run()
    put("landing/late.parquet", LATE)
    front.update("landing/late.parquet")
    link(os.path.abspath("landing/late.parquet"), f"data/{name}.parquet")
    assert front.run()["read"] == 0
    assert_holds(LAKE, LATE)
    os.remove(f"data/{name}.parquet")
    front.run()
    assert_holds(LAKE, LATE)


@pytest.mark.parametrize("duplicate", [os.link, os.symlink, shutil.copyfile, shutil.copy2])
@pytest.mark.parametrize("name", ["1", "other"])
def test_update_with_a_link_to_or_a_copy_of_a_fitted_file_counts_it_once(data, front, duplicate, name):
    front.run()
    os.mkdir("landing")
    duplicate(os.path.abspath("data/1.parquet"), f"landing/{name}.parquet")
    update_once(front, "landing")
    assert_holds(LAKE)
    run_once(front)
    assert_holds(LAKE)


# Files that only look alike


def put_twins(first, second, size, change):
    """Two files of different rows, with equal sizes and equal footers. Returns the rows of each."""
    rows, others = ROWS[1000 : 1000 + size], ROWS[1000 : 1000 + size].copy()
    if change == "every row":
        others[:, 0], others[:, 1] = np.roll(rows[:, 0], 1), np.roll(rows[:, 1], 2)
    else:
        others[[size // 3, size // 3 + 1], 0] = rows[[size // 3 + 1, size // 3], 0]
    for path, each in ((first, rows), (second, others)):
        put(path, range(size), each, compression="none", use_dictionary=False)
    one, other = Path(first).read_bytes(), Path(second).read_bytes()
    footer = int.from_bytes(one[-8:-4], "little") + 8
    assert (len(one), one[-footer:]) == (len(other), other[-footer:])
    return rows, others


sizes = pytest.mark.parametrize("size", [100, 8000], ids=["small", "large"])


@sizes
@pytest.mark.parametrize("name", ["twin", "other", "below/twin"])
@pytest.mark.parametrize("change", ["every row", "two values"])
def test_a_file_with_the_footer_and_size_of_the_one_it_replaces_is_read(data, size, name, change):
    _, others = put_twins("data/twin.parquet", "waiting.parquet", size, change)
    Commands().run()
    os.remove("data/twin.parquet")
    os.renames("waiting.parquet", f"data/{name}.parquet")
    assert Commands().run()["read"] == 1
    succeed("show", "m").assert_is_pca_of(np.vstack([ROWS[:400], others]))


@sizes
@pytest.mark.parametrize("vanishes", [False, True], ids=["beside it", "after it"])
def test_a_file_with_the_footer_size_name_and_time_of_another_is_added(data, front, size, vanishes):
    rows, others = put_twins("data/twin.parquet", "waiting.parquet", size, "every row")
    shutil.copystat("data/twin.parquet", "waiting.parquet")
    front.run(refit__mode="append")
    if vanishes:
        os.remove("data/twin.parquet")
    os.renames("waiting.parquet", "data/below/twin.parquet")
    assert front.run(refit__mode="append")["read"] == 1
    succeed("show", "m").assert_is_pca_of(np.vstack([ROWS[:400], rows, others]))


@sizes
def test_update_adds_a_file_with_the_footer_and_size_of_a_fitted_one(data, front, size):
    rows, others = put_twins("data/twin.parquet", "landing/twin.parquet", size, "every row")
    front.run()
    front.update("landing")
    succeed("show", "m").assert_is_pca_of(np.vstack([ROWS[:400], rows, others]))


@sizes
def test_forgetting_a_file_does_not_keep_out_one_with_its_footer_and_size(data, size):
    _, others = put_twins("data/twin.parquet", "waiting.parquet", size, "every row")
    Commands().run()
    succeed("forget", "m", "data/twin.parquet")
    os.remove("data/twin.parquet")
    os.rename("waiting.parquet", "data/other.parquet")
    Commands().run()
    succeed("show", "m").assert_is_pca_of(np.vstack([ROWS[:400], others]))


def test_a_landing_folder_takes_new_files_of_the_same_size_without_a_question(front):
    for day, ids in enumerate(np.split(np.arange(600), 6)):
        delete("data")
        put(f"data/{day}.parquet", ids, compression="none", use_dictionary=False)
        front.run(refit__mode="append")
    assert_holds(range(600))


def test_one_new_file_with_as_many_rows_as_those_that_went_is_added_without_a_question(data, front):
    front.run(refit__mode="append")
    compact(into=[range(400, 800)])
    front.run(refit__mode="append")
    assert_holds(range(800))


# Unchanged files


def test_unchanged_files_are_never_opened(data, front, mode, touched):
    front.run(refit__mode=mode, model__method="tsqr")
    touched.clear()
    front.run(refit__mode=mode, model__method="tsqr")
    assert touched == set()

    put("data/late.parquet", LATE)
    front.run(refit__mode=mode, model__method="tsqr")
    put("data/later.parquet", range(500, 600))
    front.update("data")
    succeed("forget", "m", "data/late.parquet")
    os.rename("data/later.parquet", "data/renamed.parquet")
    front.run(refit__mode=mode, model__method="tsqr")
    assert touched <= {"data/late.parquet", "data/later.parquet", "data/renamed.parquet"}
    assert_holds(LAKE, range(500, 600))


def test_moved_and_forgotten_files_are_not_opened_by_later_runs(project, front, mode, touched):
    front.run(refit__mode=mode)
    succeed("forget", "m", "data/1.parquet")
    project(download)
    front.run(refit__mode=mode)
    touched.clear()
    front.run(refit__mode=mode)
    assert touched == set()


# Forgotten rows


@MOVES
def test_a_forgotten_file_stays_out_when_the_project_moves(project, front, mode, how):
    front.run(refit__mode=mode)
    succeed("forget", "m", "data/1.parquet")
    project(how)
    assert front.run(refit__mode=mode)["read"] == 0
    assert_holds(WITHOUT_FILE_1)
    front.update("data/1.parquet")
    assert_holds(LAKE)


@pytest.mark.parametrize("how", [os.rename, os.link, shutil.copyfile])
def test_a_forgotten_file_stays_out_under_another_name(data, front, mode, how):
    front.run(refit__mode=mode)
    succeed("forget", "m", "data/1.parquet")
    how("data/1.parquet", "data/renamed.parquet")
    front.run(refit__mode=mode)
    assert_holds(WITHOUT_FILE_1)
    front.update("data")
    assert_holds(WITHOUT_FILE_1)


def test_a_forgotten_file_stays_out_when_its_input_is_renamed(data, front, mode):
    front.run(refit__mode=mode)
    succeed("forget", "m", "data/1.parquet")
    os.rename("data", "lake")
    assert front.run("lake", refit__mode=mode)["read"] == 0
    assert_holds(WITHOUT_FILE_1)


@compactions
def test_a_compaction_that_would_bring_forgotten_rows_back_stops_and_says_so(data, front, into):
    front.run()
    succeed("forget", "m", "data/1.parquet")
    compact(into=into)
    message = stops(front.run, at="forgotten")
    assert "data/1.parquet" in message
    assert "`forget`" in message
    for answer in ("add", "replace"):
        stops(front.run, at="forgotten", refit__rewrites=answer)
        stops(front.update, "data", at="forgotten", rewrites=answer)
    refuse("fit", "data", "-o", "m", "--accept", status=3)
    refuse("fit", "data", "-o", "m", "--full-refresh", status=3)


@pytest.fixture
def returning(data, mode):
    """A compaction has taken in the rows of a forgotten file."""
    Commands().run(refit__mode=mode)
    succeed("forget", "m", "data/1.parquet")
    compact()
    with pytest.raises(Stopped, match=r"without those rows, or `forget` them too.*forgotten path to `update`"):
        Commands().run(refit__mode=mode)


def test_writing_the_compaction_again_without_the_forgotten_rows_lets_the_run_go_on(returning, mode):
    compact(into=[WITHOUT_FILE_1])
    run_once(Commands(), refit__mode=mode)
    assert_holds(WITHOUT_FILE_1)


def test_forgetting_the_compaction_too_lets_the_run_go_on(returning, mode):
    put("data/late.parquet", LATE)
    succeed("forget", "m", "data/compacted-0.parquet")
    succeed("fit", "data", "-o", "m", "--accept", *sets(refit__mode=mode))
    assert_holds(LATE, *[WITHOUT_FILE_1] * (mode == "append"))


def test_taking_the_forgotten_rows_back_lets_the_run_go_on(returning, front, mode):
    front.update("data/1.parquet")
    run_once(front, refit__mode=mode)
    assert_holds(LAKE)


# Python and the commands


def test_a_dead_feature_stops_python_as_it_does_the_command(data, front):
    front.run(input__missing="mean")
    write("landing/late.parquet", table(LATE).set_column(2, "b", pa.nulls(100, pa.float64())))
    assert "'b' (100%, up from 0%)" in stops(front.update, "landing/late.parquet", at="max_missing")


def test_a_model_saved_from_python_drops_a_file_without_reading_the_others(opened):
    for index, ids in enumerate(np.split(np.arange(800), 8)):
        put(f"data/{index}.parquet", ids)
    streampca.PCA().fit("data").save("m")
    succeed("fit", "data", "-o", "twin", "--no-scores")
    os.remove("data/7.parquet")
    opened.clear()
    for store in ("m", "twin"):
        outcome = succeed("fit", "data", "-o", store, "--no-scores")
        assert (counts(outcome), opened) == ({"removed": 1}, [])
        outcome.assert_is_pca_of(ROWS[:700])


@pytest.mark.parametrize("source", ["array", "files"])
def test_too_little_memory_is_refused_for_an_array_as_for_files(source):
    rows = awkward(np.random.default_rng(0), 400, 20)
    given = rows if source == "array" else write("data/0.parquet", rows).parent
    with pytest.raises(streampca.ResourceError, match="memory"):
        streampca.PCA(config={"memory": "1MB"}).fit(given)
    with pytest.raises(streampca.ResourceError, match="memory"):
        streampca.PCA(config={"memory": "1MB"}).partial_fit(given)


def test_an_estimator_that_was_never_saved_counts_each_row_once(data):
    pca = streampca.PCA().fit("data")
    os.rename("data/1.parquet", "data/renamed.parquet")
    assert pca.partial_fit("data").n_samples_ == 400
    compact()
    with pytest.raises(streampca.GuardError, match="rewrites"):
        pca.partial_fit("data")
    assert pca.n_samples_ == 400
    pca.partial_fit("data", rewrites="replace").save("m")
    assert_holds(LAKE)


# Folders of scores


@pytest.fixture
def fitted(data):
    return succeed("fit", "data", "-o", "m", "--no-scores")


def transform(*arguments):
    return "transform", "m", *arguments, "-o", "scores"


def transform_once(*inputs):
    """For files that repeat rows. It may stop, if its remedy works."""
    before, outcome = contents("scores"), call(*transform(*inputs), "--json")
    if outcome.status:
        assert (outcome.status, contents("scores")) == (3, before), outcome.stdout
        assert "--vanished delete" in outcome["error"]
        succeed(*transform(*inputs, "--vanished", "delete"))


def assert_scored(fitted, *ids):
    scores, ids = pq.read_table("scores").sort_by("id"), np.sort(np.concatenate(ids))
    assert scores["id"].to_pylist() == ids.tolist()
    assert_scores(components(scores), ROWS[ids], fitted.axes, ROWS[:400])


@MOVES
def test_transform_of_a_moved_input_scores_only_the_new_file(fitted, how):
    succeed(*transform("data"))
    how("data", "lake")
    assert succeed(*transform("lake"))["rows"] == 0
    assert_scored(fitted, LAKE)
    put("lake/late.parquet", LATE)
    assert succeed(*transform("lake"))["rows"] == 100
    assert_scored(fitted, LAKE, LATE)


@MOVES
def test_transform_after_the_project_moves_scores_only_the_new_file(project, how):
    fitted = succeed("fit", "data", "-o", "m", "--no-scores")
    succeed(*transform("data"))
    project(how)
    put("data/late.parquet", LATE)
    assert succeed(*transform("data"))["rows"] == 100
    assert_scored(succeed("show", "m", "--version", fitted["version"]), LAKE, LATE)


def test_transform_tells_a_renamed_file_from_a_new_one_under_its_name(fitted):
    succeed(*transform("data"))
    os.rename("data/3.parquet", "data/rotated.parquet")
    put("data/3.parquet", LATE)
    assert succeed(*transform("data"))["rows"] == 100
    assert_scored(fitted, LAKE, LATE)


@compactions
def test_transform_of_a_compacted_folder_scores_each_row_once(fitted, into):
    succeed(*transform("data"))
    compact(into=into)
    transform_once("data")
    assert_scored(fitted, *into)


@compactions
@pytest.mark.parametrize("together", [True, False], ids=["together", "in turn"])
def test_transform_of_files_named_one_by_one_scores_each_row_once_across_a_compaction(fitted, into, together):
    for index in range(4):
        succeed(*transform(f"data/{index}.parquet"))
    assert_scored(fitted, LAKE)
    compact(into=into)
    files = sorted(Path("data").iterdir())
    for named in [files] if together else [[file] for file in files]:
        transform_once(*named)
    assert_scored(fitted, *into)


def test_transform_of_new_files_named_one_by_one_keeps_the_scores_of_those_that_went(fitted):
    for day, ids in enumerate(np.split(np.arange(400), 4)):
        delete("landing")
        put(f"landing/{day}.parquet", ids)
        succeed(*transform(f"landing/{day}.parquet"))
    assert_scored(fitted, LAKE)


@sizes
def test_transform_scores_a_file_with_the_footer_and_size_of_a_scored_one(fitted, size):
    put_twins("one/twin.parquet", "other/twin.parquet", size, "every row")
    shutil.copystat("one/twin.parquet", "other/twin.parquet")
    succeed(*transform("one"))
    shutil.rmtree("one")
    assert succeed(*transform("other"))["rows"] == size
    assert pq.read_table("scores").num_rows == 2 * size


def test_transform_never_opens_an_unchanged_file(fitted, touched):
    succeed(*transform("data"))
    put("data/late.parquet", LATE)
    touched.clear()
    succeed(*transform("data"))
    assert touched == {"data/late.parquet"}


# Rows that are harder to recognise


def test_a_compaction_that_rounds_to_float32_is_recognised(data, front):
    front.run(refit__mode="append")
    delete("data")
    write("data/other/all.parquet", table(LAKE, ROWS[:400].astype(np.float32)))
    stops(front.run, refit__mode="append")


def test_a_partition_that_is_folded_into_another_counts_once(front):
    put("data/day=1/a.parquet", range(200))
    put("data/day=2/a.parquet", range(200, 400))
    front.run(refit__mode="append")
    delete("data")
    put("data/day=2/both.parquet", LAKE)
    run_once(front, refit__mode="append")
    assert_holds(LAKE)


@pytest.mark.parametrize("is_finished", [False, True], ids=["under way", "finished"])
@pytest.mark.parametrize("why", ["never read", "other features", "rows repeat"])
def test_forgotten_rows_that_no_fit_can_vouch_for_do_not_return_in_a_compaction(why, is_finished):
    rows = np.random.default_rng(0).integers(0, 2, (400, 4)) if why == "rows repeat" else ROWS[:400]
    settings = {"input__exclude": ["a"]} if why == "other features" else {}
    for index in (0, 1, 2, 3):
        if index == 3 and why == "never read":
            Commands().run()
        put(f"data/{index}.parquet", range(100), rows[100 * index : 100 * index + 100])
    if why != "never read":
        Commands().run()
    succeed("forget", "m", "data/3.parquet")
    Commands().run(**settings)
    if is_finished:
        delete("data")
    put("data/compacted/all.parquet", LAKE, rows)
    stops(Commands().run, at="forgotten", **settings)


def test_a_model_is_not_merged_with_one_of_its_compaction(data):
    put("compacted/all.parquet", COMPACTIONS["sorted"][0])
    put("other/late.parquet", LATE)
    whole, pieces = streampca.PCA().fit("compacted"), streampca.PCA().fit("data")
    for one, other in (whole, pieces), (pieces, whole):
        with pytest.raises(streampca.DataError, match="twice"):
            one.merge(other)
    assert pieces.merge(streampca.PCA().fit("other")).n_samples_ == 500
