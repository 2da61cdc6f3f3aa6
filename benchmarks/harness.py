"""Environments, data sets and timing. It needs only the standard library."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
WORK = Path(os.environ.get("BENCH_DIR", HERE / ".work")).absolute()
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
PEERS_PYTHON = os.environ.get("BENCH_PEERS_PYTHON", "python3.14")  # oneDAL has no build for a later one
STORE = WORK / "store"
PACKAGES = {
    "streampca": [str(HERE.parent)],
    "peers": ["polars", "pyarrow", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "duckdb"],
    "data": ["duckdb", "polars", "pyarrow", "scipy"],
    "spy": ["py-spy"],
    "embed": ["sentence-transformers", "pyarrow"],
    "dask-ml": ["dask-ml", str(HERE.parent)],  # apart, as its dependencies slow Dask's import
    "earlier": [f"git+file://{HERE.parent}@{os.environ.get('BENCH_AGAINST')}"],
}


@cache
def environment(name):
    """The folder of programs of a virtual environment. pip compiles what it installs, so imports are fair."""
    programs = WORK / "environments" / name / "bin"
    is_new = not (programs / "ready").exists()
    if is_new:
        subprocess.run([PEERS_PYTHON if name == "peers" else sys.executable, "-m", "venv", programs.parent], check=True)
    if is_new or str(HERE.parent) in PACKAGES[name][-1]:
        packages = PACKAGES[name] if is_new else ["--force-reinstall", "--no-deps", PACKAGES[name][-1]]
        subprocess.run([programs / "pip", "install", "-qq", *packages], check=True)
        (programs / "ready").touch()
    return programs


@dataclass
class Dataset:
    path: Path
    truth: dict


def dataset(**spec):
    folder = WORK / "data" / "-".join(f"{key}_{Path(str(spec[key])).name}" for key in spec if key != "writing")
    if not (folder / "truth.json").exists():
        python = environment("data") / "python"
        subprocess.run([python, HERE / "datasets.py", folder, json.dumps(spec)], check=True)
        os.sync()
    return Dataset(folder / "data", json.loads((folder / "truth.json").read_text()))


def embedded(model, **spec):
    """A large set with the traits of a real model's embeddings. A sample that is there already is used as it is."""
    if not (sample := WORK / f"{model}.parquet").exists():
        subprocess.run([environment("embed") / "python", HERE / "embed.py", model, sample], check=True)
    return dataset(sample=str(sample), vector=True, **spec)


def clear():
    shutil.rmtree(STORE, ignore_errors=True)


def copying(template):
    """Puts a store in place before each run. Its files never change, so links serve."""
    return lambda: (clear(), shutil.copytree(template, STORE, symlinks=True, copy_function=os.link))


@dataclass
class Case:
    name: str
    command: list
    truth: list | None = None
    before: Callable[[], None] = clear
    runs: list = field(default_factory=list)

    def run(self):
        self.before()
        started = time.perf_counter()
        with open(WORK / "stderr", "w+") as errors:
            process = subprocess.Popen(map(str, self.command), stdout=subprocess.PIPE, stderr=errors)
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, status
            if status:
                errors.seek(0)
                sys.exit(f"{self.name} failed:\n{errors.read()}")
        self.runs.append((seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), self.error(output)))

    def error(self, output):
        """The largest relative error of a retained variance."""
        if not self.truth:
            return None
        printed = json.loads(output)
        found = [row["variance"] for row in printed["variance"]] if isinstance(printed, dict) else printed
        return max(abs(value / true - 1) for value, true in zip(found, self.truth, strict=False))


def streampca(*arguments):
    return [environment("streampca") / "streampca", *arguments]


def fit(name, data, *flags, truth="drop", **options):
    return Case(name, streampca("fit", data.path, "-o", STORE, "--json", *flags), data.truth.get(truth), **options)


def peer(name, function, data, *rest, components=10, within="peers"):
    command = [environment(within) / "python", HERE / "peers.py", function, data.path, components, *rest]
    return Case(name, command, data.truth.get("drop"))


def compare(title, *cases, rounds=ROUNDS):
    """Runs the cases in turn, after one round to warm the page cache, and prints the medians."""
    for _ in range(rounds + 1):
        for case in cases:
            case.run()
    print(f"\n### {title}\n\n| | time | × first | peak memory | error |\n| --- | --: | --: | --: | --: |")
    first = None
    for case in cases:
        times, peaks, errors = zip(*case.runs[1:], strict=True)
        seconds = statistics.median(times)
        first = first or seconds
        error = "" if errors[0] is None else f"{max(errors):.0e}"
        print(
            f"| {case.name} | {seconds:.2f} s | {seconds / first:.2f} | {max(peaks) / 1e6:,.0f} MB | {error} |",
            flush=True,
        )
