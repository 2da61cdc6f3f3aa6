"""What is timed. Each suite prints one or more tables."""

import json
import os
import random
import shutil
import subprocess

from benchmarks.against import against
from benchmarks.clusters import clusters
from benchmarks.gil import shares
from benchmarks.harness import (
    HERE,
    STORE,
    WORK,
    Case,
    Dataset,
    compare,
    copying,
    dataset,
    embedded,
    fit,
    peer,
    streampca,
)
from benchmarks.python import calls, python, sparse

TALL = {"files": 8, "rows": 500_000, "columns": 100}
EMBEDDINGS = {"model": "all-MiniLM-L6-v2", "files": 16, "rows": 100_000, "columns": 384}
VECTORS = {"dtype": "float32", "vector": True, "offset": 0.1}
WIDE = {"files": 10, "rows": 2_000, "columns": 20_000, "dtype": "float32", "vector": True}
SKLEARN = "Polars + scikit-learn"
PEERS = {SKLEARN: "sklearn", "oneDAL": "onedal", "faiss": "faiss"}


def floor(data):
    return peer("the floor", "floor", Dataset(data.path, {}))


def against_peers(title, data):
    peers = [peer(*each, data) for each in PEERS.items()]
    compare(f"{title}, fit", fit("streampca", data, "--no-scores"), *peers, floor(data))
    scoring = [peer(name, PEERS[name], data, WORK / "scores.parquet") for name in (SKLEARN, "oneDAL")]
    compare(f"{title}, fit and scores", fit("streampca", data), *scoring)


def tall():
    against_peers("Tall: 4M × 100 float64", dataset(**TALL))


def embeddings():
    data = embedded(**EMBEDDINGS)
    against_peers("Real embeddings: 1.6M × 384 float32", data)
    for kept in (128, 256):
        peers = (peer(name, PEERS[name], data, components=kept) for name in (SKLEARN, "oneDAL"))
        compare(f"The same, {kept} components", fit("streampca", data, "--no-scores", "-k", kept), *peers)


def other_embeddings():
    for title, data in {
        "all-mpnet-base-v2: 800k × 768": embedded("all-mpnet-base-v2", files=16, rows=50_000, columns=768),
        "Made up: 960k × 512": dataset(files=16, rows=60_000, columns=512, **VECTORS),
        "Made up: 240k × 1,536": dataset(files=16, rows=15_000, columns=1_536, **VECTORS),
    }.items():
        peers = (peer(name, PEERS[name], data) for name in (SKLEARN, "oneDAL", "faiss"))
        compare(title, fit("streampca", data, "--no-scores"), *peers)


def cores():
    shares({"Tall": dataset(**TALL), "Real embeddings": embedded(**EMBEDDINGS)})


def wide():
    for title, spectrum in {"rank 30 plus noise": {"rank": 30}, "slow decay": {"rank": 2000, "decay": 0.25}}.items():
        data = dataset(**WIDE, **spectrum)
        ours = fit("streampca", data, "--no-scores"), fit("with `--memory 1GB`", data, "--no-scores", "--memory=1GB")
        compare(f"Wide: 20k × 20k float32, {title}", *ours, peer(SKLEARN, "sklearn", data))


def few_rows():
    data = dataset(files=2, rows=250, columns=200_000, vector=True, rank=30)
    flags = ["--no-scores", "--memory=4GB"]
    compare("500 × 200,000 float64", fit("with `--memory 4GB`", data, *flags), peer(SKLEARN, "sklearn", data))


def ill_conditioned():
    """The variances span 12 orders of magnitude, and every component is asked for."""
    longer = {"files": 4, "rows": 100_000, "columns": 1_000, "vector": True}
    for spec in (TALL | {"decay": 3}, longer | {"decay": 2}):
        data, columns = dataset(**spec), spec["columns"]
        compare(
            f"Ill-conditioned: {spec['files'] * spec['rows']:,} × {columns:,}",
            fit("`auto`, which takes TSQR", data, "--no-scores", "-k", columns),
            fit("`--method gram`", data, "--no-scores", "-k", columns, "--method=gram"),
            peer("scikit-learn, `full`", "sklearn_full", data, components=columns),
            rounds=1,
        )


def methods():
    """Whether `auto` picks well. A method is left out where it would need a d × d matrix of gigabytes."""
    for columns in (10, 100, 1_000, 2_000, 5_000, 50_000):
        data = dataset(files=4, rows=25_000_000 // columns, columns=columns, vector=columns > 100)
        names = ["auto", "tsqr", "krylov", *["gram"] * (columns <= 5_000)]
        cases = (fit(name, data, "--no-scores", "--method", name) for name in names)
        compare(f"{100_000_000 // columns:,} × {columns:,} float64", *cases, rounds=1)


def drawn():
    """Inputs drawn at random: set BENCH_SEED for others."""
    first = int(os.environ.get("BENCH_SEED", 700))
    for seed in range(first, first + 10):
        draw = random.Random(seed)
        columns, files = round(8 * 375 ** draw.random()), draw.choice([1, 3, 12, 60, 600])
        rows = max(draw.choice([30, 100, 200]) * 10**6 // columns // files, 100)
        dtype = draw.choice(["float64", "float32", "int8", "int16", "int64"])
        writing = {
            "writer": draw.choice(["pyarrow", "polars", "duckdb"]),
            "compression": draw.choice(["snappy", "zstd", "gzip", "lz4"]),
            "row_group_size": draw.choice([10_000, 120_000, 1_000_000]),
        }
        vector = columns > 100 and draw.random() < 0.5
        data = dataset(files=files, rows=rows, columns=columns, dtype=dtype, vector=vector, seed=seed, writing=writing)
        shape = f"{files} × {rows:,} × {columns:,} {dtype}{' list' * vector}"
        peers = (peer(name, PEERS[name], data, components=8) for name in (SKLEARN, "oneDAL"))
        title = f"{shape}, {', '.join(map(str, writing.values()))}"
        compare(title, fit("streampca", data, "--no-scores", "-k", 8), *peers, rounds=1)
        shutil.rmtree(data.path.parent)


def beyond_memory():
    """Copies of the tall set, a fifth more than the machine's memory, so that the page cache cannot hold them."""
    tall, folder = dataset(**TALL), WORK / "beyond"
    size = sum(path.stat().st_size for path in tall.path.iterdir())
    copies = int(1.2 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / size) + 1
    for copy in range(copies):
        shutil.copytree(tall.path, folder / str(copy), dirs_exist_ok=True)
    os.sync()
    rows, flags = TALL["files"] * TALL["rows"], ["--no-scores", "--memory=1GB"]
    truth = [value * copies * (rows - 1) / (copies * rows - 1) for value in tall.truth["drop"]]
    compare(
        f"{copies} copies of the tall set: {copies * size / 1e9:.0f} GB on disk",
        fit("streampca with `--memory 1GB`", Dataset(folder, {"drop": truth}), *flags),
        Case("reading the files with `cat`", ["sh", "-c", 'cat "$0"/*/* > /dev/null', folder]),
        rounds=1,
    )
    cached = fit("with `--memory 1GB`", tall, *flags), fit("with the default budget", tall, "--no-scores")
    compare("One copy, from the page cache", *cached)
    shutil.rmtree(folder)


def commands():
    small, model, out = WORK / "small", WORK / "model", ["-o", STORE]
    shutil.rmtree(small, ignore_errors=True)
    small.mkdir()
    for name in ("a", "b"):
        shutil.copy(HERE.parent / "pipelines/data/usarrests.parquet", small / f"{name}.parquet")
    for title, data in {"USArrests, twice": small, "the tall set": dataset(**TALL).path}.items():
        first, *_, last = sorted(data.iterdir())
        shutil.rmtree(model, ignore_errors=True)
        for call in (["fit", first, "-o", model], ["fit", data, "-o", model]):
            subprocess.run(streampca(*call), check=True, capture_output=True)
        pipeline = WORK / "pipeline.yaml"
        pipeline.write_text(json.dumps({"input": {"path": str(data)}, "output": {"path": str(STORE)}}))
        reading = {
            "run": ["run", pipeline],
            "run --dry-run": ["run", pipeline, "--dry-run"],
            "fit, with nothing to do": ["fit", data, "-o", model],
            "transform": ["transform", model, data, *out],
            "transform --outliers": ["transform", model, data, *out, "--outliers"],
            "report": ["report", model, "-o", STORE / "report.html"],
            "reconstruct": ["reconstruct", model, model / "latest/scores", *out],
            "show": ["show", model],
            "history": ["history", model],
        }
        changing = {
            "update": ["update", STORE, shutil.copy(last, WORK / "more.parquet")],
            "forget": ["forget", STORE, last],
            "rollback": ["rollback", STORE, 1],
            "prune": ["prune", STORE, "--keep-versions", 1],
        }
        compare(
            f"Commands on {title}",
            *(Case(f"`{name}`", streampca(*call)) for name, call in reading.items()),
            *(Case(f"`{name}`", streampca(*call), before=copying(model)) for name, call in changing.items()),
        )


def start():
    calls = {"--help": ["--help"], "init": ["init", STORE], "schema": ["schema"]}
    compare("Start-up", *(Case(f"`{name}`", streampca(*call)) for name, call in calls.items()), rounds=5)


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


def prepared(name, data, *flags):
    """A store of the files that the flags pick, copied into place before each run."""
    template = WORK / name
    shutil.rmtree(template, ignore_errors=True)
    subprocess.run(streampca("fit", data.path, "-o", template, "--no-scores", *flags), check=True, capture_output=True)
    print(f"\n{name}: a store of {megabytes(template):.1f} MB, beside {megabytes(data.path):,.0f} MB of data")
    return copying(template)


def megabytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.parquet")) / 1e6


def wide_refit():
    for rows, columns in ((8_000, 2_560), (5_000, 3_072)):
        data = dataset(files=21, rows=rows, columns=columns, hive=True, truth=False, **VECTORS)
        before = prepared("shards", data, "--set", "input.filter=[day, <, 20]")
        cases = fit("from scratch", data, "--no-scores"), peer(f"{SKLEARN}, from scratch", "sklearn", data)
        compare(f"21 shards of {rows:,} × {columns:,}", *cases, fit("adding one", data, "--no-scores", before=before))
        print(f"\nThe store is then {megabytes(STORE):.1f} MB.")


def refit():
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


def fragments():
    """Inputs whose cost is in their number of files or columns, not in their values."""
    for title, spec in {
        "5,000 files of 200 × 20": {"files": 5_000, "rows": 200, "columns": 20},
        "3,000 partitions of 500 × 20": {"files": 3_000, "rows": 500, "columns": 20, "hive": True},
        "40,000 × 3,000 float64 columns": {"files": 4, "rows": 10_000, "columns": 3_000},
    }.items():
        data = dataset(**spec)
        floors = [floor(data)] * (spec["files"] > 4)
        compare(title, fit("streampca", data, "--no-scores"), peer(SKLEARN, "sklearn", data), *floors)


def growth():
    sets = {f"{files:,} files of 200 × 20": dataset(files=files, rows=200, columns=20) for files in (5_000, 50_000)}
    compare("Ten times the files", *(fit(name, data, "--no-scores") for name, data in sets.items()), rounds=1)
    sets = {f"{rows * 4:,} × 1,000": dataset(files=4, rows=rows, columns=1_000) for rows in (10_000, 100_000)}
    compare("Ten times the rows", *(fit(name, data, "--no-scores") for name, data in sets.items()), rounds=1)


SUITES = {
    suite.__name__: suite
    for group in [
        (tall, embeddings, other_embeddings, wide, few_rows, ill_conditioned, methods, drawn, beyond_memory),
        (start, commands, memory, refit, wide_refit, untidy, fragments, growth, cores, python, calls, sparse, clusters),
        (against,) if "BENCH_AGAINST" in os.environ else (),
    ]
    for suite in group
}
