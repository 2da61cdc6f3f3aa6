"""History, rollback and pruning."""

import os
import uuid
from pathlib import Path

import fsspec
import pytest

from tests.lake import LONG_AGO, STORE, Lake, assert_whole, counts
from tests.support import call, contents, refuse, succeed


@pytest.fixture
def three():
    """Version n holds days 1 to n."""
    lake = Lake(output__scores=True)
    for day in (1, 2, 3):
        lake.put_days(day)
        lake.run()
    return lake


def size_on_disk():
    return sum(path.stat().st_size for path in Path(STORE).rglob("*") if path.is_file())


def test_history_lists_every_version(three):
    succeed("forget", STORE, "data/day=1")
    succeed("prune", STORE, "--keep-versions", 3)
    succeed("rollback", STORE, 2)
    versions = succeed("history", STORE)["versions"]
    assert [(each["version"], each["action"], each["rows"], each["pruned"]) for each in versions] == [
        (1, "run", 10, True),
        (2, "run", 20, False),
        (3, "run", 30, False),
        (4, "forget", 20, False),
        (5, "rollback", 20, False),
    ]
    assert [each["current"] for each in versions] == [False] * 4 + [True]
    assert [bool(each["drift"]) for each in versions] == [False] + [True] * 4
    assert "rollback to 2" in call("history", STORE).stdout
    assert_whole(succeed("show", STORE, "--version", 4), three.days(2, 3))


def test_published_files_never_change_and_the_size_is_reported(three):
    before = contents(STORE)
    three.put_days(1)
    outcome = three.run()
    assert before.items() <= contents(STORE).items()
    assert outcome["store_bytes"] == pytest.approx(size_on_disk(), rel=0.05)


def test_a_rollback_is_a_new_version_that_outlives_the_old_one(three):
    outcome = succeed("rollback", STORE, 1)
    assert (outcome["version"], counts(outcome)) == (4, {"removed": 2})
    assert Path(STORE, "latest/loadings.parquet").samefile(outcome["paths"]["loadings"])
    assert succeed("rollback", STORE, 1)["status"] == "unchanged"
    assert succeed("prune", STORE, "--keep-versions", 1)["versions"] == [1, 2, 3]
    assert_whole(succeed("show", STORE), three.days(1))
    assert_whole(three.run("--accept"), three.rows())


@pytest.mark.parametrize(("number", "expected"), [(1, "was pruned"), (4, "does not exist"), (0, "does not exist")])
def test_a_version_that_is_not_there_is_refused(three, number, expected):
    succeed("prune", STORE, "--keep-versions", 2)
    for command in (["rollback", STORE, number], ["show", STORE, "--version", number]):
        assert f"{expected}: {Path(STORE).absolute()} holds versions 2 to 3" in refuse(*command, status=2)


def test_a_prune_deletes_what_its_dry_run_said(three):
    Path(STORE, "versions/notes.txt").write_text("mine")
    before, size = contents(STORE), size_on_disk()
    planned = succeed("prune", STORE, "--keep-versions", 1, "--dry-run")
    assert contents(STORE) == before
    done = succeed("prune", STORE, "--keep-versions", 1)
    deleted = before.keys() - contents(STORE).keys()
    assert done["bytes"] == planned["bytes"] == sum(len(before[path]) for path in deleted) > size / 2
    assert Path(STORE, "versions/notes.txt").exists()
    assert succeed("prune", STORE, "--keep-versions", 1)["status"] == "unchanged"
    assert_whole(succeed("forget", STORE, "data/day=3"), three.days(1, 2))


def test_with_keep_versions_a_window_keeps_the_store_from_growing():
    lake = Lake(refit__window={"by": "day", "last": 2}, output__keep_versions=2)
    for day in range(6):
        lake.put_days(day)
        lake.run()
    assert [len(os.listdir(f"{STORE}/{folder}")) for folder in ("versions", "summaries")] == [2, 3]
    assert lake.run(output__keep_versions=1)["status"] == "unchanged"
    assert [len(os.listdir(f"{STORE}/{folder}")) for folder in ("versions", "summaries")] == [1, 2]


def test_what_killed_runs_left_goes_once_it_cannot_be_wanted(three):
    old, recent = (Path(STORE, "log", f".{digit * 32}.tmp") for digit in "01")
    dead, pending = (Path(STORE, f"versions/{entry:06d}-{'a' * 12}/loadings.parquet") for entry in (3, 4))
    for path in (old, recent, dead, pending):
        path.parent.mkdir(exist_ok=True)
        path.write_text("left")
    os.utime(old, (LONG_AGO, LONG_AGO))
    succeed("prune", STORE, "--keep-versions", 5)
    assert [path.exists() for path in (old, recent, dead, pending)] == [False, True, False, True]


def test_a_store_and_scores_at_a_url_are_kept_and_pruned_alike(lake):
    url, memory = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    for days in ((1, 2), (2, 3)):
        lake.put_days(*days)
        outcome = succeed("fit", "data", "-o", f"{url}/store", "--set", "output.keep_versions=1")
        scored = succeed("transform", f"{url}/store", "data", "-o", f"{url}/scores")
    assert (outcome["rows"], counts(outcome), scored["rows"]) == (30, {"added": 1, "changed": 1, "read": 2}, 30)
    assert len(memory.glob(f"{url}/store/versions/*/loadings.parquet")) == 1
    assert len(memory.find(f"{url}/store/summaries")) == 2
    assert len(memory.find(f"{url}/scores")) == 3 + len(["_SUCCESS"])


def test_every_writing_command_repairs_latest(three):
    latest = Path(STORE, "latest")
    current = latest.resolve()
    for command in (three.command(), ["prune", STORE, "--keep-versions", 5], ["rollback", STORE, 3]):
        latest.unlink()
        succeed(*command)
        assert latest.resolve() == current
