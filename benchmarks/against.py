"""This checkout beside an earlier commit, in turn: BENCH_AGAINST=COMMIT make bench SUITES=against."""

import json
import os
import shutil
import statistics
import subprocess

from benchmarks.harness import HERE, ROUNDS, STORE, WORK, Case, clear, copying, dataset, environment

MODEL = "{model}"  # stands for a store of the data, which each side makes for itself
FIT = ["-o", STORE, "--no-scores"]


def sides():
    return {"now": environment("streampca"), "before": environment("earlier")}


def commands():
    """By title: the arguments; and the data of the store that it starts from, if any."""
    tall = dataset(files=8, rows=500_000, columns=100).path
    month = dataset(files=31, rows=30_000, columns=100, hive=True).path
    partitions = dataset(files=3_000, rows=500, columns=20, hive=True).path
    small, late = HERE.parent / "pipelines/data/usarrests.parquet", dataset(files=1, rows=500_000, columns=100, seed=1)
    fits = {
        "embeddings": {"files": 10, "rows": 50_000, "columns": 768, "dtype": "float32", "vector": True},
        "wide": {"files": 10, "rows": 2_000, "columns": 20_000, "dtype": "float32", "vector": True, "rank": 30},
        "5,000 small files": {"files": 5_000, "rows": 200, "columns": 20},
        "3,000 columns": {"files": 4, "rows": 10_000, "columns": 3_000},
    }
    return {
        "`--help`": (["--help"], None),
        "`init`": (["init", STORE], None),
        "`fit` of 50 rows, with scores": (["fit", small, "-o", STORE], None),
        "`transform` of 50 rows": (["transform", MODEL, small, "-o", STORE], [small]),
        "`show`": (["show", MODEL], [small]),
        "`report`": (["report", MODEL, "-o", STORE / "report.html"], [small]),
        "`fit` of tall": (["fit", tall, *FIT], None),
        "`fit` of tall, with scores": (["fit", tall, "-o", STORE], None),
        "`transform` of tall": (["transform", MODEL, tall, "-o", STORE], [tall]),
        "`update` of tall with a file": (["update", STORE, late.path], [tall]),
        **{f"`fit` of {name}": (["fit", dataset(**spec).path, *FIT], None) for name, spec in fits.items()},
        "`fit` of 3,000 partitions": (["fit", partitions, *FIT], None),
        "nothing to do, 3,000 partitions": (["fit", partitions, *FIT], [partitions]),
        "add a day to 30": (["fit", month, *FIT], [month, "--set", "input.filter=[day, <, 30]"]),
    }


def case(side, programs, arguments, start):
    model = WORK / f"model-{side}"
    if start:
        shutil.rmtree(model, ignore_errors=True)
        subprocess.run(
            [programs / "streampca", "fit", *start, "-o", model, "--no-scores"], check=True, capture_output=True
        )
    command = [programs / "streampca", *(model if each == MODEL else each for each in arguments)]
    return Case(side, command, before=copying(model) if start and MODEL not in arguments else clear)


def row(title, now, before):
    print(f"| {title} | {now * 1e3:,.3f} ms | {before * 1e3:,.3f} ms | {now / before:.2f} |", flush=True)


def against():
    """Commands are medians. Python calls are the best of all rounds, since a shared machine only ever adds time."""
    print(f"\n### Against {os.environ['BENCH_AGAINST']}\n\n| | now | before | ratio |\n| --- | --: | --: | --: |")
    for title, (arguments, start) in commands().items():
        cases = [case(side, programs, arguments, start) for side, programs in sides().items()]
        for turn in range(ROUNDS + 1):
            for each in cases[:: (-1) ** turn]:
                each.run()
        row(title, *(statistics.median(seconds for seconds, *_ in each.runs[1:]) for each in cases))
    for rows, columns in ((150, 4), (1_000_000, 100)):
        runs = {side: [] for side in sides()}
        for _ in range(ROUNDS):
            for side, programs in sides().items():
                clear()
                STORE.mkdir()
                command = [programs / "python", HERE / "every_call.py", str(rows), str(columns), STORE]
                runs[side].append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
        for name in runs["now"][0]:
            row(f"{name}, {rows:,} × {columns}", *(min(run[name][0] for run in each) for each in runs.values()))
