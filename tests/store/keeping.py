"""Makes the store in kept/, which every release that reads its format must open: `python -m tests.store.keeping`.

Once a format is released, leave its store as it is. The lake and the store are made in memory, so that the store
names no machine's paths.
"""

import shutil
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.oracle import B
from tests.support import sets, succeed

KEPT = Path(__file__).parent / "kept" / "format-1-in-memory"
DAYS = {1: B + 100, 2: np.array([[101, np.nan], [103, 90], [95, 97]]), 3: B[:, ::-1] + 102}


def main():
    memory = fsspec.filesystem("memory")
    settings = sets(refit__mode="append", output__keep_versions=2)
    for day, rows in DAYS.items():
        with memory.open(f"/lake/day={day}/part.parquet", "wb") as file:
            pq.write_table(pa.table({"x": rows[:, 0], "y": rows[:, 1]}), file)
        succeed(
            "fit", "memory://lake", "-o", "memory://kept", "--missing", "mean", "--accept", "--no-scores", *settings
        )
    shutil.rmtree(KEPT, ignore_errors=True)
    memory.get("/kept", str(KEPT), recursive=True)


if __name__ == "__main__":
    main()
