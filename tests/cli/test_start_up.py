"""A small run imports none of the libraries that take longer to load than it takes to finish."""

import os

from tests.support import spawn

COMMANDS = [
    ["init", "."],
    ["fit", "data", "-o", "store", "--missing", "mean", "--set", "input.filter=[[machine, in, [pump-1, pump-2]]]"],
    ["transform", "store", "data", "-o", "scores", "--outliers"],
    ["reconstruct", "store", "scores", "-o", "rows"],
    ["forget", "store", "data/day=2026-01-01"],
    ["report", "store", "-o", "report.html"],
]


def test_small_runs_need_neither_pandas_nor_dask():
    for command in COMMANDS:
        done = spawn(*command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert (done.status, imported & {"numpy", "pandas", "dask", "sklearn"}) == (0, {"numpy"}), command
