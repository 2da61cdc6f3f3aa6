"""A cluster changes where the work is done, and nothing else."""

import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from streampca.engine.memory_estimate import Demand
from streampca.engine.runner import Pass
from streampca.engine.running import running
from streampca.errors import DataError
from streampca.settings.config import Config
from tests.servers import Cluster, until
from tests.support import call, components, contents, refuse, succeed, write

TINY = Demand(tasks=8, values=1, ideal_rows=16, per_row=8, per_task=1)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours.variances, theirs.variances, rtol=1e-12)
    np.testing.assert_allclose(ours.axes, theirs.axes, atol=1e-12)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-12)
    assert ours.table("scores")["id"] == theirs.table("scores")["id"]


def tasks_run(cluster):
    return cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_run_update_and_transform_agree_with_local_ones(cluster, rows):
    Path("pipeline.yaml").write_text("input: {path: data}\noutput: {path: local}")
    write("later.parquet", {"id": [800, 801], "x": [90.0, 95], "y": [60.0, 70], "z": [80.0, 81]})
    before = sum(tasks_run(cluster).values())

    there = succeed("run", "pipeline.yaml", "--set", "output.path=remote", cluster.flag)
    there.assert_is_pca_of(rows)
    assert_same(there, succeed("run", "pipeline.yaml"))
    assert sum(tasks_run(cluster).values()) > before + 8
    assert "fitting: 800 of 800 rows" in there.stderr
    assert "scoring: 800 of 800 rows" in there.stderr

    assert_same(succeed("update", "remote", "later.parquet", cluster.flag), succeed("update", "local", "later.parquet"))
    succeed("transform", "remote", "data", "-o", "there", cluster.flag)
    succeed("transform", "local", "data", "-o", "here")
    np.testing.assert_allclose(components(pq.read_table("there")), components(pq.read_table("here")), atol=1e-12)
    assert not [*Path("remote").rglob(".*"), *Path("there").rglob(".*")]
    assert succeed("run", "pipeline.yaml", cluster.flag)["status"] == "unchanged"


def test_the_environment_can_name_the_scheduler(cluster, rows, monkeypatch):
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.address)
    before = tasks_run(cluster)
    succeed("fit", "data", "-o", "store", "--no-scores")
    assert tasks_run(cluster) != before


def test_a_data_error_reads_as_it_does_locally_and_is_not_retried(cluster):
    write("bad.parquet", [[1, 2], [3, np.nan], [4, 7]])
    failures = cluster.log.count("Compute Failed")
    assert refuse("fit", "bad.parquet", "-o", "a", cluster.flag) == refuse("fit", "bad.parquet", "-o", "b")
    assert cluster.log.count("Compute Failed") == failures + 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs by process")
@pytest.mark.parametrize(
    ("unseen", "data", "store"), [("input", "/proc/self/cwd/", ""), ("output", "", "/proc/self/cwd/")]
)
def test_workers_that_cannot_see_a_path_say_so(cluster, rows, unseen, data, store):
    message = refuse("fit", f"{data}data", "-o", f"{store}store", cluster.flag)
    assert f"cannot see the {unseen} /proc/self/cwd/" in message
    assert not (cluster.folder / "store").exists()


def test_a_worker_with_another_version_is_named(cluster, rows):
    def set_version(version):
        import streampca

        streampca.__version__, old = version, streampca.__version__
        return old

    worker = min(tasks_run(cluster))
    old = cluster.client.run(set_version, "0.0.1", workers=[worker])[worker]
    try:
        assert f"{worker} has streampca 0.0.1" in refuse("fit", "data", "-o", "store", cluster.flag)
    finally:
        cluster.client.run(set_version, old, workers=[worker])
    assert not Path("store").exists()


def test_a_worker_without_streampca_is_named(cluster, rows):
    Path("shadow").mkdir()
    Path("shadow/streampca.py").write_text("raise ModuleNotFoundError(\"No module named 'streampca'\")")
    worker = cluster.add_worker(PYTHONPATH=os.path.abspath("shadow"))
    try:
        cluster.client.wait_for_workers(3, timeout=120)
        assert "cannot import streampca" in refuse("fit", "data", "-o", "store", cluster.flag)
    finally:
        worker.terminate()
        worker.wait()


def test_memory_is_each_workers_own(cluster, rows):
    assert "the limit is 50.0 MB" in refuse("fit", "data", "-o", "store", cluster.flag, "--memory", "50MB")


def test_a_sticky_pass_finds_what_the_last_one_kept(cluster, request):
    def visit(item, how, advance):
        import builtins

        kept = vars(builtins).setdefault("kept", set())
        found = item in kept
        kept.add(item)
        return np.array([1, found])

    def forget():
        import builtins

        vars(builtins).pop("kept", None)

    async def set_stealing(state, dask_scheduler):  # it may move a task, rightly, to an idle worker
        await getattr(dask_scheduler.extensions["stealing"], state)()

    task, add = Pass("visiting", visit, range(8), 0, TINY, sticky=True), partial(np.sum, axis=0)
    cluster.client.run_on_scheduler(set_stealing, "stop")
    request.addfinalizer(lambda: cluster.client.run_on_scheduler(set_stealing, "start"))
    with running(Config(scheduler=cluster.address)) as runner:
        totals = [runner.fold(task, add).tolist() for _ in range(3)]
        runner.everywhere(forget)
        assert [*totals, runner.fold(task, add).tolist()] == [[8, 0], [8, 8], [8, 8], [8, 0]]
        runner.everywhere(forget)


def test_a_worker_runs_no_more_tasks_at_once_than_its_memory_allows():
    from distributed import Client

    def alone(item, how, advance):
        os.mkdir(lock)  # fails if another task is here
        time.sleep(0.02)
        os.rmdir(lock)
        return item

    lock, hungry = os.path.abspath("lock"), TINY._replace(per_task=60 * 10**9)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(processes=False, n_workers=1, threads_per_worker=4, **loopback),
        running(Config(memory="100GB"), use_active_client=True) as runner,
    ):
        assert runner.map(Pass("waiting", alone, range(8), 0, hungry)) == list(range(8))


def test_a_failure_stops_the_tasks_that_are_running(cluster):
    def work(item, how, advance):
        if item == "fail":
            while not started.exists():
                time.sleep(0.01)
            raise DataError("no")
        started.touch()
        try:
            while True:
                advance(0)
                time.sleep(0.01)
        finally:
            started.unlink()

    started = Path("started").absolute()
    with running(Config(scheduler=cluster.address)) as runner, pytest.raises(DataError):
        runner.map(Pass("working", work, ["go on", "fail"], 0, TINY))
    until(lambda: not started.exists())


def test_the_callers_client_is_used_and_left_open(cluster):
    task = Pass("asking", lambda item, how, advance: os.getpid(), range(4), 0, TINY)
    with cluster.client.as_current(), running(Config(), use_active_client=True) as runner:
        assert set(runner.map(task)) <= {worker.pid for worker in cluster.workers}
    assert cluster.client.status == "running"


def test_a_local_run_never_imports_distributed(rows):
    as_if_long = "import streampca.cli, streampca.engine.runner as r; r.SHORT_VALUES = 0; streampca.cli.main()"
    command = [sys.executable, "-Ximporttime", "-c", as_if_long, "fit", "data", "-o", "store", "--workers", "2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "dask" in imported
    assert "distributed" not in imported


def test_tls(rows, tmp_path):
    from distributed import Security

    made = Security.temporary()
    for name, text in {"ca": made.tls_ca_file, "cert": made.tls_client_cert, "key": made.tls_client_key}.items():
        (tmp_path / name).write_text(text)
    flags = ["--tls-ca-file", tmp_path / "ca", "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key"]
    with closing(Cluster(tmp_path, "--protocol", "tls", *flags)) as cluster:
        cluster.add_worker()
        assert cluster.address.startswith("tls://")
        Path("tls.yaml").write_text(f"tls: {{ca_file: {tmp_path}/ca, cert: {tmp_path}/cert, key: {tmp_path}/key}}")
        assert "`tls`" in refuse("fit", "data", "-o", "store", "--scheduler", cluster.address)
        succeed("fit", "data", "-o", "store", "-c", "tls.yaml", "--scheduler", cluster.address).assert_is_pca_of(rows)


def test_nothing_to_do_and_a_dry_run_need_no_cluster(rows):
    succeed("fit", "data", "-o", "store")
    before = contents("store")
    Path("config.yaml").write_text("cluster: {class: distributed.LocalCluster, options: {threads_per_worker: many}}")
    assert succeed("fit", "data", "-o", "store", "-c", "config.yaml")["status"] == "unchanged"
    assert succeed("fit", "data", "-o", "store", "-k", 1, "-c", "config.yaml", "--dry-run")["status"] == "planned"
    assert "Could not start LocalCluster" in call("fit", "data", "-o", "store", "-k", 1, "-c", "config.yaml").stderr
    assert contents("store") == before
