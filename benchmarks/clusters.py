"""A real scheduler and workers on loopback: overhead, scaling, dask-ml, traffic, and planning many files."""

import json
import shlex
import statistics
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import HERE, WORK, Case, compare, dataset, environment, fit

SCRIPTS = HERE / "cluster_scripts.py"
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]

TALL = {"files": 8, "rows": 500_000, "columns": 100}
LONG = {"files": 32, "rows": 50_000, "columns": 768, "dtype": "float32", "vector": True}
LONG_SECONDS = 30
MANY_FILES = 100_000


def script(within, *arguments):
    return [environment(within) / "python", SCRIPTS, *arguments]


def ask(within, *arguments):
    return subprocess.run(list(map(str, script(within, *arguments))), check=True, stdout=subprocess.PIPE).stdout


@contextmanager
def cluster(workers, within="streampca"):
    """The address of a scheduler with that many one-thread workers."""
    processes = []
    with TemporaryDirectory() as folder, open(WORK / "cluster.log", "a") as log:

        def start(*arguments):
            command = [environment(within) / "dask", *arguments, *LOOPBACK]
            processes.append(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))

        try:
            start("scheduler", "--port", "0", "--scheduler-file", file := Path(folder, "scheduler.json"))
            while not (file.exists() and file.read_text().rstrip().endswith("\n}")):
                assert processes[0].poll() is None, f"The scheduler did not start: see {log.name}"
                time.sleep(0.1)
            address = json.loads(file.read_text())["address"]
            for _ in range(workers):
                start("worker", address, "--nthreads", "1", "--local-directory", folder)
            ask(within, "wait", address, workers)
            yield address
        finally:
            for process in reversed(processes):
                process.terminate()
                process.wait()


def scaling():
    data, flags = dataset(**LONG), ("--no-scores", "--method", "tsqr")
    with cluster(1) as one, cluster(2) as two:
        compare(
            "1.6M × 768 float32 by TSQR; the memory is the client's",
            local := fit("one local thread", data, *flags, "--workers", 1),
            fit("one worker", data, *flags, "--scheduler", one),
            fit("two workers", data, *flags, "--scheduler", two),
            rounds=1,
        )
    if statistics.median(seconds for seconds, *_ in local.runs) < LONG_SECONDS:
        print(f"\nThe local fit took under {LONG_SECONDS} s, so fixed costs weigh more here than this suite intends.")


def dask_ml():
    """Each side has a cluster of the same shape, from its own environment."""
    data = dataset(**TALL)
    with cluster(2) as ours, cluster(2, "dask-ml") as theirs:
        compare(
            "Tall, on two one-thread workers; the memory is the client's",
            fit("streampca", data, "--no-scores", "--scheduler", ours),
            Case("dask-ml, full", script("dask-ml", "dask_ml", theirs, data.path, 10), data.truth.get("drop")),
        )


def traffic():
    """Counts every byte on the loopback interface, so it needs Linux and an otherwise quiet machine."""

    def counters(address):
        return int(ask("streampca", "tasks", address)), int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())

    data = dataset(**TALL)
    size = sum(file.stat().st_size for file in data.path.iterdir())
    print(f"\n### Traffic for tall, {size / 1e9:.2f} GB\n\n| | tasks | bytes moved |\n| --- | --: | --: |")
    with cluster(2) as address:
        for name, flags in {"fit": ["--no-scores"], "fit and scores": []}.items():
            before = counters(address)
            fit(name, data, *flags, "--scheduler", address).run()
            tasks, moved = (now - was for now, was in zip(counters(address), before, strict=True))
            print(f"| {name} | {tasks} | {moved / 1e6:.1f} MB |", flush=True)


def planning():
    """The files have real footers and hollow bodies, so a run ends when its first task does."""
    folder = WORK / "data" / f"hollow_{MANY_FILES}"
    if not (folder / "_done").exists():
        ask("streampca", "hollow", folder, MANY_FILES)
    command = [environment("streampca") / "streampca", "fit", folder, "-o", WORK / "store", "--no-scores"]
    with cluster(1) as address:
        run = shlex.join(map(str, [*command, "--scheduler", address]))
        compare(
            f"{MANY_FILES:,} files of 200,000 × 20, one task each; the memory is the client's",
            Case("plan (`--dry-run`)", [*command, "--dry-run"]),
            Case("plan, graph and first task", ["sh", "-c", f"{run} 2>&1 | grep 'could not be read'"]),
            rounds=1,
        )


def clusters():
    for suite in (scaling, dask_ml, traffic, planning):
        suite()
