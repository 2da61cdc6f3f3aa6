"""Makes a project in kept/, with whichever streampca the interpreter has: `python tests/store/keeping.py`.

Every release that reads a format must open its project. Once a format is released, leave its project as it is:
commit 3072ac5 wrote format-1/. format-1-in-memory/ is a pruned store of a lake that was at memory://lake.

A store records absolute paths, so the project is made at HOME, which names no machine, and then moved. This file
imports nothing from the tests, so that an earlier release can run it.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streampca

KEPT = Path(__file__).absolute().parent / "kept"
HOME = Path("/srv/example")
FILES = {
    "vanished": "data/day=1/vanished.parquet",
    "first": "data/day=1/first.parquet",
    "forgotten": "data/day=2/forgotten.parquet",
    "second": "data/day=3/second.parquet",
    "pinned": "landing/pinned.parquet",
    "pinned and vanished": "landing/gone.parquet",
    "rolled back": "data/day=4/bad.parquet",
    "new": "data/day=5/new.parquet",  # left for the tests to write
}
NAMES = [*FILES, "python"]
FIT = ["fit", "data", "-o", "store", "--set=refit.mode=append"]
FIT_MIRROR = ["fit", "data", "-o", "mirror", "--no-scores"]
TRANSFORM = ["transform", "store", "data", "-o", "scores", "--version", "7"]

# The rows that each version of store/ holds, and those of them that had no file when it was scored.
CURRENT = ["vanished", "first", "second", "pinned", "pinned and vanished", "python"]
VERSIONS = {
    1: (["vanished", "first", "forgotten"], []),
    2: (["vanished", "first", "forgotten", "second"], ["vanished"]),
    3: (["vanished", "first", "forgotten", "second", "pinned", "pinned and vanished"], ["vanished"]),
    4: (["vanished", "first", "second", "pinned", "pinned and vanished"], ["vanished", "pinned and vanished"]),
    5: (CURRENT, ["vanished", "pinned and vanished", "python"]),
    6: ([*CURRENT, "rolled back"], ["vanished", "pinned and vanished", "python"]),
    7: (CURRENT, ["vanished", "pinned and vanished", "python"]),
}
IN_THE_LAKE = ["first", "forgotten", "second"]  # mirror/ is of these, and scores/ holds their scores


def ids_of(*names):
    return np.concatenate([100 * NAMES.index(name) + np.arange(12) for name in names])


def rows_at(ids):
    """From integers alone, so that no later NumPy can change them."""
    mixed = np.array([[pow(int(each) + 2, power, 1009) for power in (5, 11, 17)] for each in ids])
    return mixed @ np.array([[9, 3, 0], [0, 5, 2], [1, 0, 2]]) / 1024 + 100


def rows_of(*names):
    return rows_at(ids_of(*names))


def table_of(*names):
    return pa.table({"id": ids_of(*names)} | dict(zip("xyz", rows_of(*names).T, strict=True)))


def put(*names):
    for name in names:
        Path(FILES[name]).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table_of(name), FILES[name])
    set_times()


def set_times():
    """A store records each file's time in nanoseconds, and git keeps none."""
    for index, path in enumerate(FILES.values()):
        if os.path.exists(path):
            os.utime(path, ns=(moment := (1_600_000_000 + index) * 10**9 + 123_456_700, moment))


def command(*arguments):
    subprocess.run([sys.executable, "-m", "streampca", *arguments], check=True, stdout=subprocess.DEVNULL)


def make():
    put("vanished", "first", "forgotten")
    command(*FIT)
    os.remove(FILES["vanished"])
    put("second")
    command(*FIT)
    put("pinned", "pinned and vanished")
    command("update", "store", FILES["pinned"], FILES["pinned and vanished"])
    os.remove(FILES["pinned and vanished"])
    command("forget", "store", FILES["forgotten"])
    streampca.load("store").partial_fit(table_of("python")).save("store")
    put("rolled back")
    command(*FIT)
    command("rollback", "store", "5")
    shutil.rmtree(Path(FILES["rolled back"]).parent)
    command(*TRANSFORM)
    command(*FIT_MIRROR)


def main():
    HOME.mkdir(parents=True)
    try:
        os.chdir(HOME)
        make()
        kept = KEPT / f"format-{json.loads(max(Path('store/log').iterdir()).read_bytes())['format']}"
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(HOME, kept, symlinks=True)
    finally:
        shutil.rmtree(HOME)


if __name__ == "__main__":
    main()
