"""What is timed. Each suite prints one or more tables."""

import shutil
import subprocess

from benchmarks.harness import HERE, STORE, WORK, Case, compare, dataset, fit, peer, streampca

TALL = {"files": 8, "rows": 500_000, "columns": 100}
SKLEARN = "Polars + scikit-learn"


def against_peers(title, data, scores=True):
    ours = fit("streampca", data, "--no-scores")
    compare(f"{title}, fit", ours, peer(SKLEARN, "sklearn", data), peer("oneDAL", "onedal", data))
    if scores:
        peers = [
            peer(name, function, data, WORK / "scores.parquet")
            for name, function in [(SKLEARN, "sklearn"), ("oneDAL", "onedal")]
        ]
        compare(f"{title}, fit and scores", fit("streampca", data), *peers)


def tall():
    against_peers("Tall: 4M × 100 float64", dataset(**TALL))


def embeddings():
    against_peers(
        "Embeddings: 500k × 768 float32",
        dataset(files=10, rows=50_000, columns=768, dtype="float32", vector=True),
    )


def start():
    usarrests = streampca("run", HERE.parent / "pipelines/usarrests.yaml", "--set", f"output.path={STORE}")
    compare("Start-up", Case("`--help`", streampca("--help")), Case("USArrests", usarrests), rounds=7)


def memory():
    sets = {
        "0.4 GB in 1 file": dataset(files=1, rows=500_000, columns=100, truth=False),
        "4 GB in 10 files": dataset(files=10, rows=500_000, columns=100, truth=False),
        "0.4 GB in 10 files": dataset(files=10, rows=50_000, columns=100, truth=False),
        "4 GB in 100 files": dataset(files=100, rows=50_000, columns=100, truth=False),
        "1.6 GB in one row group": dataset(
            files=1, rows=2_000_000, columns=100, truth=False, writing={"row_group_size": 2_000_000}
        ),
    }
    compare(
        "Fit and scores with `--memory 1GB`",
        *(fit(name, data, "--memory", "1GB") for name, data in sets.items()),
        rounds=1,
    )


def refit():
    def prepared(name, data, *flags):
        """A store of the files that the flags pick, copied into place before each run."""
        template = WORK / name
        shutil.rmtree(template, ignore_errors=True)
        subprocess.run(
            streampca("fit", data.path, "-o", template, "--no-scores", *flags),
            check=True,
            capture_output=True,
        )
        stored, read = (sum(file.stat().st_size for file in path.rglob("*.parquet")) for path in (template, data.path))
        print(f"\n{name}: a store of {stored / 1e6:.1f} MB, beside {read / 1e6:,.0f} MB of data")
        return lambda: (
            shutil.rmtree(STORE, ignore_errors=True),
            shutil.copytree(template, STORE, symlinks=True),
        )

    year = dataset(files=366, rows=30_000, columns=100, hive=True)
    month = dataset(files=31, rows=30_000, columns=100, hive=True)
    many = dataset(files=10_000, rows=100, columns=20, hive=True)
    compare(
        "Refits of 30,000 × 100 rows a day, without scores",
        fit(
            "add a day to 365",
            year,
            "--no-scores",
            before=prepared("year", year, "--set", "input.filter=[day, <, 365]"),
        ),
        fit(
            "add a day to 30",
            month,
            "--no-scores",
            before=prepared("month", month, "--set", "input.filter=[day, <, 30]"),
        ),
        fit("nothing to do, 10,000 files", many, "--no-scores", before=prepared("many", many)),
        fit("366 days from scratch", year, "--no-scores"),
        peer("oneDAL, 366 days from scratch", "onedal", year),
    )


def untidy():
    clean, gappy = dataset(**TALL), dataset(**TALL, missing=0.01)
    compare(
        "Tall, with 1% of the values missing",
        fit("none missing", clean, "--no-scores"),
        fit("`missing: drop`", gappy, "--no-scores", "--missing", "drop"),
        fit("`missing: mean`", gappy, "--no-scores", "--missing", "mean", truth="mean"),
    )
    for title, spec in {
        "5,000 files of 200 × 20": {"files": 5_000, "rows": 200, "columns": 20},
        "40,000 × 3,000 float64 columns": {"files": 4, "rows": 10_000, "columns": 3_000},
    }.items():
        data = dataset(**spec)
        compare(title, fit("streampca", data, "--no-scores"), peer(SKLEARN, "sklearn", data))


def growth():
    sets = {f"{files:,} files of 200 × 20": dataset(files=files, rows=200, columns=20) for files in (5_000, 50_000)}
    compare("Ten times the files", *(fit(name, data, "--no-scores") for name, data in sets.items()), rounds=1)
    sets = {f"{rows * 4:,} × 1,000": dataset(files=4, rows=rows, columns=1_000) for rows in (10_000, 100_000)}
    compare("Ten times the rows", *(fit(name, data, "--no-scores") for name, data in sets.items()), rounds=1)


SUITES = {suite.__name__: suite for suite in (tall, embeddings, start, memory, refit, untidy, growth)}
