"""A lost worker costs only time. A lost cluster costs the run, and never the store."""

import errno
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from streampca.engine import runner as runner_module
from streampca.engine.runner import Pass
from streampca.engine.running import running
from streampca.errors import DataError, StoreError
from streampca.fs.storage import Storage
from streampca.fs.system import explained
from streampca.fs.worker_writes import scratch_space
from streampca.settings.config import Config
from tests.engine.test_cluster import TINY
from tests.oracle import pca
from tests.servers import Cluster, until
from tests.support import contents, refuse, spawn, succeed, write


def set_trap(client, stage, victim=None, after=0):
    """The worker that gets furthest in a stage kills the victim, or itself, in the middle of a task. Only once."""

    def arm(sprung):
        import os
        import signal
        import time

        from streampca.engine.cluster.job import _Report

        advance, blocks = _Report.advance, []

        def advancing(report, rows):
            if rows and report.key[0].startswith(stage) and not os.path.exists(sprung):
                blocks.append(rows)
                if len(blocks) > after:
                    try:
                        os.mkdir(sprung)
                    except FileExistsError:
                        return
                    os.kill(victim or os.getpid(), signal.SIGKILL)
                    time.sleep(600)
            advance(report, rows)

        _Report.advance = advancing

    sprung = Path(f"sprung-{stage}").absolute()
    client.run(arm, str(sprung))
    return sprung


@pytest.mark.parametrize("stage", ["fitting", "scoring"])
def test_a_killed_worker_costs_only_time(cluster, rows, stage):
    sprung = set_trap(cluster.client, stage, after=2)
    done = succeed("fit", "data", "-o", "store", cluster.flag)
    assert sprung.exists()
    until(lambda: any(worker.poll() for worker in cluster.workers))
    done.assert_is_pca_of(rows)
    assert done.table("scores")["id"].to_pylist() == list(range(800))
    np.testing.assert_allclose(done.scores, pca(rows).prepared @ done.axes, atol=1e-10)
    assert not list(Path("store").rglob(".*"))


def test_krylov_outlasts_a_worker_and_frees_what_it_kept(cluster):
    def shelves():
        from streampca.engine.products import _CACHES

        return len(_CACHES)

    rows = np.random.default_rng(2).standard_normal((600, 200)) * 0.9 ** np.arange(200) + 50
    for index, part in enumerate(np.split(rows, 6)):
        write(f"wide/day={index}/a.parquet", {"emb": list(part)})
    sprung = set_trap(cluster.client, "pass 2")
    done = succeed("fit", "wide", "-o", "store", "-k", 3, "--method", "krylov", cluster.flag)
    assert sprung.exists()
    until(lambda: any(worker.poll() for worker in cluster.workers))
    assert done["method"] == "krylov"
    done.assert_is_pca_of(rows)
    assert set(cluster.client.run(shelves).values()) == {0}


def test_without_workers_or_scheduler_a_run_fails_and_the_next_resumes(rows, tmp_path):
    from distributed import Client

    succeed("fit", "data/[01].parquet", "-o", "store")
    before = contents("store")
    Path("hasty.yaml").write_text("worker_timeout: 2s")
    with closing(Cluster(tmp_path)) as cluster:
        command = ["fit", "data", "-o", "store", "--scheduler", cluster.address]
        assert "no worker for 2 s" in refuse(*command, "-c", "hasty.yaml")
        assert contents("store") == before

        cluster.add_worker()
        with Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=120)
            set_trap(client, "fitting", cluster.scheduler.pid, after=4)
        lost = spawn(*command)
        assert lost.status == 1
        assert "connection to the Dask scheduler was lost" in lost.stderr
        assert "Traceback" not in lost.stderr
        assert "Could not connect" in refuse(*command, "-c", "hasty.yaml")

    assert {path: data for path, data in contents("store").items() if path in before} == before
    assert succeed("show", "store")["version"] == 1
    resumed = succeed("fit", "data", "-o", "store")
    resumed.assert_is_pca_of(rows)
    assert resumed["files"]["read"] == 2


def test_a_task_that_outlives_its_pass_can_write_nothing():
    folder = str(Path("version").absolute())
    with scratch_space(Storage(), folder) as (storage, _):
        system = storage.at(folder)
        with system.writing(f"{folder}/scores/a") as file:
            file.write(b"in time")
        late = system.writing(f"{folder}/scores/a")
        late.__enter__().write(b"late")
        assert [path.name for path in Path("version/scores").iterdir()] == ["a"]
    with pytest.raises(FileNotFoundError):
        late.__exit__(None, None, None)
    with pytest.raises(FileNotFoundError), system.writing(f"{folder}/scores/day=1/b"):
        pass
    assert sorted(map(str, Path("version").rglob("*"))) == ["version/scores", "version/scores/a"]
    assert Path("version/scores/a").read_bytes() == b"in time"


@pytest.mark.parametrize(
    ("cause", "retries", "attempts"),
    [
        (OSError(errno.EIO, "busy"), 2, 3),
        (OSError(errno.EIO, "busy"), 0, 1),
        (OSError("Corrupt page"), 2, 1),
        (None, 2, 1),
    ],
)
def test_only_a_failure_that_may_pass_is_retried(cause, retries, attempts, monkeypatch):
    monkeypatch.setattr(runner_module, "FIRST_PAUSE", 0)
    tried = []

    def fail(item, how, advance):
        tried.append(item)
        raise DataError("no") from cause

    with running(Config(retries=retries)) as runner, pytest.raises(DataError):
        runner.map(Pass("trying", fail, [0], 0, TINY))
    assert len(tried) == attempts


def test_a_retried_task_counts_its_rows_once(monkeypatch):
    monkeypatch.setattr(runner_module, "FIRST_PAUSE", 0)
    errors, shown = [OSError(errno.ESTALE, "Stale file handle")], []

    def work(item, how, advance):
        advance(10)
        with explained(StoreError, "write"):
            if errors:
                raise errors.pop()

    with running(Config(), lambda stage, done, total: shown.append(done)) as runner:
        runner.map(Pass("trying", work, [0], 100, TINY))
    assert shown[-1] == 10
