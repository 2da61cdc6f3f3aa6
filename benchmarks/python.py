"""The estimator beside those that it replaces. Each call is timed inside its process, with the data at hand."""

import json
import statistics
import subprocess

from benchmarks.harness import HERE, ROUNDS, STORE, clear, environment

# The name to print, and the environment. scikit-learn shares streampca's, so that both have one NumPy and BLAS.
LIBRARIES = {
    "streampca": ("streampca", "streampca"),
    "sklearn": ("scikit-learn `PCA`", "streampca"),
    "arpack": ("scikit-learn `PCA`, arpack", "streampca"),
    "incremental": ("scikit-learn `IncrementalPCA`", "streampca"),
    "dask-ml": ("dask-ml `PCA`, full", "dask-ml"),
}


def measured(task, library, rows):
    command = [environment(LIBRARIES[library][1]) / "python", HERE / "python_calls.py", task, library, str(rows)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def spelled(seconds):
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1e3:.2g} ms"


def against(peer, task, rows, title):
    rounds = [[measured(task, library, rows) for library in ("streampca", peer)] for _ in range(ROUNDS)]
    print(f"\n### {title}\n\n| | time | × first | allocated | error |\n| --- | --: | --: | --: | --: |")
    first, truth = None, rounds[0][0]["truth"] or rounds[0][1]["variances"]  # with no oracle, the peer's stand in
    for library, runs in zip(("streampca", peer), zip(*rounds, strict=True), strict=True):
        seconds = statistics.median(run["seconds"] for run in runs)
        first = first or seconds
        time = spelled(seconds)
        allocated = max(run["allocated"] for run in runs)
        error = max(abs(found / true - 1) for run in runs for found, true in zip(run["variances"], truth, strict=False))
        cells = LIBRARIES[library][0], time, f"{seconds / first:.2f}", f"{allocated / 1e6:,.0f} MB", f"{error:.0e}"
        print(f"| {' | '.join(cells)} |", flush=True)


def python(rows=1_000_000):
    against("dask-ml", "dask_array", rows, f"A Dask array of {rows:,} × 100, in 20 chunks")
    against("incremental", "in_batches", rows, f"`partial_fit` of {rows:,} × 100, in batches of 1,000 rows")
    against("sklearn", "in_memory", rows, f"A NumPy array of {rows:,} × 100")


def calls():
    def timed(*shape):
        clear()
        STORE.mkdir()
        command = [environment("streampca") / "python", HERE / "every_call.py", *map(str, shape), STORE]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    small, large = timed(150, 4), timed(1_000_000, 100)
    print("\n### Every call\n\n| | 150 × 4 | scikit-learn | 1M × 100 | scikit-learn |\n| --- | --: | --: | --: | --: |")
    for name in small:
        print(f"| {name} | {' | '.join(map(spelled, small[name] + large[name]))} |")


def sparse(rows=200_000):
    against(
        "arpack",
        "sparse_fit",
        rows,
        f"Sparse: {rows:,} × {rows * 3 // 20:,} at 1%, 50 components; error against arpack",
    )
