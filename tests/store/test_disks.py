"""Disks that are full or have no links, and back ends that cannot keep writers apart."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from streampca.fs import gate
from streampca.fs.disk import Disk
from tests.faults import call_failing, failing
from tests.lake import STORE, Lake, assert_whole, entries, restore
from tests.support import call, contents, refuse, succeed

PRUNE = ["prune", STORE, "--keep-versions", 1]


def raising(number):
    def refusing(*_, **__):
        raise OSError(number, os.strerror(number))

    return refusing


@pytest.fixture
def three():
    lake = Lake(output__scores=True)
    for _ in range(3):
        lake.put_days(1, 2)
        lake.run()
    return lake


def fill_the_disk(patch, until, number=errno.ENOSPC):
    """Nothing can be written until the condition holds. Returns the files that there were at the first write."""
    at_first_write = []

    def limited(write):
        def writing(*arguments, **options):
            if not until():
                raising(number)()
            at_first_write[:] = at_first_write or contents(STORE)
            return write(*arguments, **options)

        return writing

    for name in ("fsync", "symlink"):
        patch.setattr(os, name, limited(getattr(os, name)))
    return at_first_write


def held(pattern):
    return len(list(Path(STORE).glob(pattern)))


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize(
    ("must_go", "left", "spared"),
    [
        ("versions/*/draft", 0, "loadings.parquet"),
        ("versions/*/scores", 1, "model.parquet"),
        ("summaries/*/*", 1, None),
    ],
)
def test_a_prune_on_a_full_disk_deletes_no_more_than_it_must_before_it_commits(
    three, monkeypatch, must_go, left, spared, number
):
    (draft := Path(STORE, f"versions/000002-{'a' * 12}/draft")).parent.mkdir()
    draft.write_text("left by a kill")
    Path(STORE, "latest").unlink()
    planned = succeed(*PRUNE, "--dry-run")
    with monkeypatch.context() as patch:
        at_commit = fill_the_disk(patch, lambda: held(must_go) == left, number)
        done = succeed(*PRUNE)
    assert (done["versions"], done["bytes"]) == ([1, 2], planned["bytes"])
    assert [path.name for path in at_commit].count(spared or "model.parquet") == (3 if spared else 1)
    assert (held("versions/*"), held("summaries/*/*"), held("latest/loadings.parquet")) == (1, 1, 1)
    assert "was pruned" in refuse("rollback", STORE, 2, status=2)
    assert_whole(succeed("forget", STORE, "data/day=1"), three.days(2))


def test_a_prune_with_nothing_to_commit_frees_space_before_it_repairs_latest(three, monkeypatch):
    (draft := Path(STORE, f"versions/000002-{'a' * 12}")).mkdir()
    Path(STORE, "latest").unlink()
    fill_the_disk(monkeypatch, lambda: not draft.exists())
    succeed("prune", STORE, "--keep-versions", 3)
    assert (held("versions/*"), held("latest/loadings.parquet")) == (3, 1)


def test_a_kill_while_a_prune_makes_room_offers_no_version_that_is_not_whole():
    lake, rows, seen = Lake(output__scores=True), [], set()
    for _ in range(2):
        lake.put("a")
        lake.run()
        rows.append(lake.rows())
    restore("before", STORE)
    for write in count():
        restore(STORE, "before")
        with failing("crash", write) as fault, pytest.MonkeyPatch.context() as patch:
            fill_the_disk(patch, lambda: held("summaries/*/*") == 1)
            call(*PRUNE)
        if not fault.happened:
            break
        assert_whole(succeed("show", STORE), rows[1])
        seen.add((outcome := call("rollback", STORE, 1, "--json")).status)
        if outcome.status:
            assert ("has lost files", "was pruned")[outcome.status - 1] in outcome["error"]
        else:
            assert_whole(outcome, rows[0])
        succeed(*PRUNE)
        assert (held("versions/*"), held("summaries/*/*")) == (1, 1)
    assert seen == {0, 1, 2}


@pytest.fixture
def _without_links(monkeypatch):
    for name in ("link", "symlink"):
        monkeypatch.setattr(os, name, raising(errno.EPERM))
    monkeypatch.setattr(gate, "PATIENCE", 0)
    mount_as(monkeypatch, "exfat")


def mount_as(patch, kind):
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4"), SimpleNamespace(mountpoint=os.getcwd(), fstype=kind)]
    patch.setattr(psutil, "disk_partitions", lambda all: mounts)


@pytest.mark.usefixtures("_without_links")
@pytest.mark.parametrize("number", [errno.EPERM, errno.ENOTSUP, errno.EINVAL, errno.EACCES])
def test_a_disk_without_links_holds_a_store(monkeypatch, number):
    for name in ("link", "symlink"):
        monkeypatch.setattr(os, name, raising(number))
    lake = Lake(output__scores=True)
    for day in (1, 2):
        lake.put_days(day)
        assert_whole(lake.run(), lake.rows())
    assert lake.run()["status"] == "unchanged"
    assert_whole(succeed("rollback", STORE, 1), lake.days(1))
    assert succeed(*PRUNE)["versions"] == [1, 2]
    assert sorted(os.listdir(STORE)) == ["_streampca", "log", "summaries", "versions"]
    assert len(os.listdir(f"{STORE}/log")) == len(entries()) == 4


@pytest.mark.parametrize("as_link", [True, False])
def test_a_latest_that_cannot_be_moved_is_removed(three, monkeypatch, as_link):
    shutil.move(STORE, "original")
    shutil.copytree("original", STORE, symlinks=as_link)
    monkeypatch.setattr(os, "symlink", raising(errno.EPERM))
    three.put_days(3)
    assert_whole(three.run(), three.rows())
    assert not os.path.lexists(f"{STORE}/latest")


@pytest.mark.usefixtures("_without_links")
def test_without_links_just_one_of_many_writers_creates_each_name(monkeypatch):
    monkeypatch.setattr(gate, "PATIENCE", 0.0005)  # so that writers are evicted while they live

    def create(path, content):
        try:
            Disk().create(path, content)
        except FileExistsError:
            return None
        return content

    with ThreadPoolExecutor(8) as pool:
        for number in range(100):
            path = os.path.abspath(f"log/{number}")
            winners = filter(None, pool.map(create, [path] * 8, [b"%d" % writer for writer in range(8)]))
            assert list(winners) == [Path(path).read_bytes()]
    assert len(os.listdir("log")) == 100


@pytest.mark.usefixtures("_without_links")
def test_without_links_a_writer_that_stalls_at_its_last_step_overwrites_nothing(monkeypatch):
    path, replace = os.path.abspath("log/entry"), os.replace

    def overtaken(source, target):
        monkeypatch.setattr(os, "replace", replace)
        Disk().create(path, b"quick")
        replace(source, target)

    monkeypatch.setattr(os, "replace", overtaken)
    with pytest.raises(FileExistsError):
        Disk().create(path, b"slow")
    assert contents("log") == {Path("log/entry"): b"quick"}


@pytest.mark.usefixtures("_without_links")
def test_without_links_a_crash_at_any_write_of_a_commit_blocks_no_later_one(lake):
    for _ in range(2):
        lake.put("a")
        lake.run()
    restore("before", STORE)
    seen = set()
    for write in count():
        restore(STORE, "before")
        if not call_failing(["rollback", STORE, 1], "crash", write):
            break
        seen.add((succeed("show", STORE)["version"], os.path.exists(gate.gate_of(f"{STORE}/log/0000000003.json"))))
        assert succeed("rollback", STORE, 1)["version"] == 3
    assert {(2, False), (2, True), (3, True)} <= seen


@pytest.mark.usefixtures("_without_links")
def test_a_mounted_bucket_is_refused_before_any_reading(lake, opened, monkeypatch):
    mount_as(monkeypatch, "fuse.gcsfuse")
    lake.put("a")
    assert "(fuse.gcsfuse) has no hard links" in lake.refused()
    assert not opened


def test_a_back_end_with_no_conditional_write_is_read_but_holds_no_new_commit(three):
    """fsspec's own local:// checks and then writes, as SFTP does."""
    here = f"local://{os.getcwd()}"
    assert "local:// has no conditional write" in refuse("fit", "data", "-o", f"{here}/new")
    assert not os.path.exists("new")
    succeed("fit", f"{here}/data", "-o", "new").assert_is_pca_of(three.rows())

    store, before = f"{here}/{STORE}", contents(STORE)
    extra = three.put("../extra/a")
    for command in (["update", store, extra], ["rollback", store, 1], ["prune", store, "--keep-versions", 1]):
        assert "local:// has no conditional write" in refuse(*command)
    assert contents(STORE) == before
    assert succeed("show", store)["version"] == 3
