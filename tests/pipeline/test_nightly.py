"""The shipped pipeline, night after night."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tests.lake import counts
from tests.support import ROOT, succeed


def test_the_nightly_pipeline_follows_its_lake(monkeypatch):
    Path("pipelines").mkdir()
    pipeline, script = (
        shutil.copy(ROOT / "pipelines" / name, "pipelines") for name in ("nightly.yaml", "make_sensors.py")
    )
    monkeypatch.setattr(sys, "argv", [script])
    for expected in ({"added": 30, "read": 30}, {"added": 1, "removed": 1, "read": 1}):
        runpy.run_path(script, run_name="__main__")
        outcome = succeed("run", pipeline)
        assert counts(outcome) == expected
    table = pq.read_table(sorted(map(str, Path("pipelines/data/sensors").glob("*/*.parquet")))[-30:])
    rows = np.column_stack([table[name].to_numpy() for name in outcome["columns"]["features"]])
    assert rows.shape[1] == 9
    outcome.assert_is_pca_of(rows, scale=True)
    assert succeed("run", pipeline)["status"] == "unchanged"
