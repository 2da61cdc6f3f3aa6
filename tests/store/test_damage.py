"""Stores that are damaged, newer than this release, or not stores at all."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.lake import STORE, assert_whole, entries
from tests.support import contents, refuse, succeed


def flip_a_bit(path):
    """In the values, which come first, or in a digit of a JSON document."""
    content = bytearray(path.read_bytes())
    content[content.rindex(b"0") if path.suffix == ".json" else 60] ^= 1
    path.write_bytes(content)


HARMS = [flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:50]), lambda path: path.write_bytes(b"")]


@pytest.fixture
def two(lake):
    for days in ((1, 2, 3, 4, 5), (6,)):
        lake.put_days(*days)
        lake.run()
    return lake


def test_a_newer_format_is_refused_by_every_command_and_left_alone(two):
    newest = entries()[-1]
    newest.write_text(json.dumps({"format": 3, "anything": "else"}))
    before = contents(STORE)
    others = [["show"], ["history"], ["rollback", 1], ["prune", "--keep-versions", 1], ["update", "data"]]
    for command in [two.command(), *([name, STORE, *rest] for name, *rest in others)]:
        assert "upgrade streampca" in refuse(*command)
    assert contents(STORE) == before


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_entry_is_named_and_its_remedy_works(two, harm):
    harm(newest := entries()[-1])
    assert f"{newest.absolute()} is damaged" in two.refused()
    newest.unlink()
    assert_whole(two.run(), two.rows())


@pytest.mark.parametrize("keeps_links", [True, False])
def test_a_store_that_lost_its_log_is_not_started_again(two, keeps_links):
    shutil.rmtree(f"{STORE}/log")
    if not keeps_links:
        os.unlink(f"{STORE}/latest")
    assert "no log" in two.refused()


def test_a_lost_old_entry_harms_only_the_history(two):
    entries()[0].unlink()
    assert "lost the log entry" in refuse("history", STORE)
    two.put_days(7)
    assert two.run()["version"] == 3


@pytest.mark.parametrize("harm", [*HARMS, Path.unlink])
@pytest.mark.parametrize("pattern", ["summaries/*2/*", "latest/state/total.parquet"])
def test_a_damaged_summary_is_named_and_a_full_refresh_mends_it(two, harm, pattern):
    harm(summary := next(Path(STORE).glob(pattern)).resolve())
    if "total" in pattern:
        two.put_days(7)
    else:
        two.delete("day=1/a")
    message = two.refused()
    assert str(summary) in message
    assert "--full-refresh" in message
    assert_whole(two.run("--full-refresh"), two.rows())


@pytest.mark.parametrize("harm", [flip_a_bit, Path.unlink])
@pytest.mark.parametrize("name", ["state.json", "ledger.parquet", "model.parquet"])
def test_a_damaged_version_is_named_and_a_rollback_mends_it(two, harm, name):
    harm(path := Path(STORE, "latest/state", name).resolve())
    message = two.refused()
    assert str(path) in message
    assert "rollback" in message
    succeed("rollback", STORE, 1)
    assert_whole(two.run("--accept"), two.rows())
    assert str(path) in refuse("rollback", STORE, 2)


def test_a_folder_of_other_things_is_never_written_to(lake):
    lake.put("a")
    os.mkdir(STORE)
    Path(STORE, "thesis.tex").write_text("mine")
    assert "not a streampca store" in lake.refused()
    assert os.listdir(STORE) == ["thesis.tex"]
