"""All or nothing: a failure at any write, a kill at any moment, and the run that comes after."""

import os
import random
import signal
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from streampca.engine.chunks import MOST_TASK_ITEMS
from streampca.fs.disk import Disk
from tests.faults import KINDS, call_failing
from tests.lake import STORE, Lake, assert_whole, counts, restore
from tests.support import refuse, succeed

KILLS = 30


def assert_latest_is(outcome):
    assert Path(STORE, "latest/loadings.parquet").samefile(outcome["paths"]["loadings"])


def every_failure(command, kind, folder=STORE):
    """Yields after the command has failed at its first write, at its second, and so on, each time from the start."""
    restore("before", folder)
    for write in count():
        restore(folder, "before")
        if not call_failing(command, kind, write):
            return
        yield


@pytest.mark.parametrize("kind", KINDS)
def test_a_commit_that_fails_at_any_write(kind):
    lake = Lake(output__scores=True)
    lake.put("a")
    lake.run()
    lake.put("b")
    rows, seen = {1: lake.rows("a"), 2: lake.rows()}, set()
    for _ in every_failure(lake.command(), kind):
        shown = succeed("show", STORE)
        assert_whole(shown, rows[shown["version"]])
        seen.add(shown["version"])
        if kind != "crash":
            assert len(os.listdir(f"{STORE}/versions")) == shown["version"]
        outcome = lake.run()
        outcome.assert_is_pca_of(rows[2])
        assert outcome["version"] == 2
        assert_latest_is(outcome)
    assert seen == {1, 2}


def test_a_first_fit_that_crashes_at_any_write(lake):
    lake.put("a")
    seen = set()
    for _ in every_failure(lake.command(), "crash"):
        outcome = lake.run()
        outcome.assert_is_pca_of(lake.rows())
        seen.add((outcome["status"], outcome["version"]))
    assert seen == {("published", 1), ("unchanged", 1)}


@pytest.mark.parametrize("kind", KINDS)
def test_a_prune_that_fails_at_any_write(lake, kind):
    for _ in range(2):
        lake.put_days(1, 2)
        lake.run()
    command, seen = ["prune", STORE, "--keep-versions", 1], set()
    for _ in every_failure(command, kind):
        oldest = next(each["version"] for each in succeed("history", STORE)["versions"] if not each["pruned"])
        seen.add(oldest)
        if kind == "full disk" and oldest == 1:  # it has freed what it could, and still had no room to say so
            assert "has lost files" in refuse("show", STORE, "--version", oldest)
        else:
            assert succeed("show", STORE, "--version", oldest).table("loadings")
        succeed(*command)
        assert len(os.listdir(f"{STORE}/versions")) == 1
        assert len(list(Path(STORE).glob("summaries/*/*"))) == 1
        assert_whole(succeed("forget", STORE, "data/day=1"), lake.days(2))
    assert seen == {1, 2}


@pytest.mark.parametrize("kind", KINDS)
def test_a_transform_that_fails_at_any_write(lake, kind):
    lake.put_days(1, 2, 3)
    lake.run()
    command = ["transform", STORE, "data", "--vanished", "delete", "-o"]
    succeed(*command, "scores")
    old = pq.read_table("scores")
    lake.delete("day=1/a")
    lake.put_days(3, 4)
    succeed(*command, "fresh")
    new, failures = pq.read_table("fresh"), 0
    for _ in every_failure([*command, "scores"], kind, "scores"):
        failures += 1
        if os.path.exists("scores/_SUCCESS"):
            assert pq.read_table("scores") in (old, new)
        succeed(*command, "scores")
        assert pq.read_table("scores") == new
        assert sorted(path.name for path in Path("scores").rglob("[._]*")) == ["_SUCCESS"]
    assert failures > 10


def test_kills_at_random_moments(forker):
    lake, rng = Lake(output__scores=True, output__keep_versions=1), random.Random(0)
    lake.put_days(1, 2)
    version, rows = lake.run()["version"], lake.rows()
    reach, survivors = 0.02, []
    while len(survivors) < KILLS:
        lake.put_days(rng.randint(1, 2))
        [ended] = forker.run(lake.command(), kill_after=reach * rng.random())
        assert ended.status in (0, -signal.SIGKILL), ended.stderr
        reach *= 1.1 if ended.status else 0.6  # settles a little past the length of a run, on any machine
        shown = succeed("show", STORE)
        assert_whole(shown, {version: rows, version + 1: lake.rows()}[shown["version"]])
        survivors += [shown["version"] - version] * bool(ended.status)
        outcome = lake.run()
        version, rows = version + 1, lake.rows()
        outcome.assert_is_pca_of(rows)
        assert outcome["version"] == version
        assert_latest_is(outcome)
    assert 0 in survivors


@pytest.mark.parametrize("workers", [[], ["--workers", "2"]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_run_and_takes_its_draft_away(forker, number, workers):
    lake = Lake(output__scores=True)
    lake.put_days(1)
    lake.run()
    lake.put_days(2, 3)
    [ended] = forker.run(lake.command(*workers), signal_at=(number, "/scores/", 2))
    assert (ended.status, ended["status"]) == (130, "failed")
    assert "Traceback" not in ended.stderr
    assert len(os.listdir(f"{STORE}/versions")) == 1
    assert not list(Path(STORE).rglob("*.tmp"))
    outcome = lake.run()
    assert_whole(outcome, lake.rows())
    assert counts(outcome) == {"added": 2}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_next_run_resumes_from_the_stored_batches(lake, forker, opened, number):
    lake.put_days(*range(100, 100 + 2 * MOST_TASK_ITEMS + 2))
    [ended] = forker.run(lake.command(), signal_at=(number, "/summaries/", 3))
    assert ended.status in (130, -signal.SIGKILL)
    lake.put_days(100)
    assert_whole(lake.run(), lake.rows())
    assert [name for name in opened if name.startswith("day")] == [
        "day=100/a",
        *(f"day={100 + 2 * MOST_TASK_ITEMS + last}/a" for last in (0, 1)),
    ]


def test_a_run_resumes_across_a_prune_and_past_a_damaged_batch(lake, forker, opened):
    for day in (1, 2):
        lake.put_days(day)
        lake.run()
    for day in (3, 4, 5):  # each attempt leaves a pack
        lake.put_days(day)
        forker.run(lake.command(), signal_at=(signal.SIGKILL, "/versions/", 1))
    succeed("prune", STORE, "--keep-versions", 1)
    next(Path(STORE).glob("summaries/*3/*")).write_bytes(b"damaged")
    opened.clear()
    assert_whole(lake.run(), lake.rows())
    assert sum(name.startswith("day") for name in opened) == 1


def test_all_of_a_version_is_flushed_before_its_entry_is_made(meanwhile, monkeypatch):
    flushed, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda handle: (flushed.add(os.fstat(handle).st_ino), fsync(handle)))

    def check():
        assert [path for path in Path(STORE).rglob("*") if path.stat().st_ino not in flushed] == []

    lake = Lake(output__scores=True)
    lake.put_days(1, 2)
    waiting = meanwhile("create", "/log/", check)
    lake.run()
    assert not waiting
    assert Path(STORE, "log").stat().st_ino in flushed


def test_a_commit_whose_reply_is_lost_has_happened(lake, monkeypatch):
    create = Disk.create

    def timing_out(self, path, content):
        create(self, path, content)
        if "/log/" in path:
            raise TimeoutError

    monkeypatch.setattr(Disk, "create", timing_out)
    lake.put("a")
    outcome = lake.run()
    assert (outcome["status"], outcome["version"]) == ("published", 1)


def test_a_commit_that_reaches_a_server_after_an_interrupt_finds_its_files(lake, monkeypatch):
    in_flight, create = [], Disk.create

    def interrupted(self, path, content):
        if "/log/" not in path:
            return create(self, path, content)
        in_flight.append((self, path, content))
        raise KeyboardInterrupt

    lake.put("a")
    lake.run()
    lake.put("b")
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "is_local", False)
        patch.setattr(Disk, "create", interrupted)
        lake.refused(status=130)
    create(*in_flight[0])
    assert_whole(succeed("show", STORE), lake.rows())
