"""What `init` writes: a commented pipeline, and made-up sensor readings for it to run on."""

import os
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from streampca import columnar
from streampca.errors import StoreError
from streampca.fs.system import explained

ROWS = 500
# Each sensor's level, its response to the machine's load and to the weather, and its own noise.
SENSORS = {
    "power_kw": (40, 8, 0, 1.5),
    "rpm": (1500, 120, 0, 40),
    "vibration": (2, 0.4, 0, 0.2),
    "bearing_temp": (60, 4, 3, 1),
    "air_temp": (15, 0, 5, 1),
    "humidity": (55, 0, -9, 5),
}


def write_sample(folder: str) -> str:
    """Returns the pipeline's path."""
    pipeline, data = Path(folder, "pipeline.yaml").expanduser(), Path(folder, "data").expanduser()
    for path in (pipeline, data):
        if os.path.lexists(path):
            raise StoreError(f"{path} already exists, and `init` overwrites nothing. Name another folder.")
    random = np.random.default_rng(0)
    with explained(StoreError, f"write to {folder}"):
        for day in ("2026-01-01", "2026-01-02", "2026-01-03"):
            load, weather = random.standard_normal((2, ROWS))
            readings = {
                name: level + by_load * load + by_weather * weather + noise * random.standard_normal(ROWS)
                for name, (level, by_load, by_weather, noise) in SENSORS.items()
            }
            machines = [f"pump-{number % 5 + 1}" for number in range(ROWS)]
            (partition := data / f"day={day}").mkdir(parents=True)
            pq.write_table(columnar.table({"machine": machines, **readings}), partition / "readings.parquet")
        pipeline.write_bytes(files(__package__).joinpath("sample.yaml").read_bytes())
    return str(pipeline)
