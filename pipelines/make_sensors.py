"""Makes up sensor readings for nightly.yaml: 45 days at first, and one more day each time after that."""

import argparse
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parent / "data" / "sensors"
FIRST_DAY, FIRST_DAYS = date(2026, 1, 1), 45
MACHINES, MINUTES = 8, np.arange(0, 24 * 60, 5)
# Each sensor's usual level, its response to load, weather and wear, and its noise.
SENSORS = {
    "power_kw": (220, 40, 0, 2, 8),
    "speed_rpm": (1480, 90, 0, 0, 25),
    "flow_m3h": (95, 15, -1, -3, 4),
    "pressure_bar": (6.2, 0.5, 0, -0.2, 0.15),
    "inlet_c": (14, 0, 4, 0, 0.8),
    "bearing_c": (58, 2, 3, 2, 1),
    "humidity_pct": (60, 0, -9, 0, 4),
    "vibration_mms": (2.8, 0.1, 0, 0.6, 0.15),
    "noise_db": (78, 0.8, 0, 2, 0.7),
}


def readings(day: date) -> pa.Table:
    rng = np.random.default_rng(day.toordinal())
    machine, minute = np.repeat(np.arange(MACHINES), len(MINUTES)), np.tile(MINUTES, MACHINES)
    load = rng.standard_normal(len(minute))
    weather = np.sin(2 * np.pi * (minute / 1440 - 0.35)) + 0.5 * rng.standard_normal()
    wear = np.linspace(-1.5, 1.5, MACHINES)[machine]
    columns = {"time": np.datetime64(day, "ms") + minute.astype("m8[m]"), "machine_id": machine + 1}
    for name, (level, *response, noise) in SENSORS.items():
        values = level + np.dot(response, [load, weather, wear]) + noise * rng.standard_normal(len(minute))
        columns[name] = pa.array(values, mask=rng.random(len(minute)) < 0.001)  # a reading is lost now and then
    return pa.table(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, help="how many days to add")
    written = [date.fromisoformat(file.parent.name.removeprefix("day=")) for file in FOLDER.glob("day=*/*.parquet")]
    start = max(written) + timedelta(1) if written else FIRST_DAY
    days = parser.parse_args().days or (1 if written else FIRST_DAYS)
    for day in (start + timedelta(number) for number in range(days)):
        (folder := FOLDER / f"day={day}").mkdir(parents=True, exist_ok=True)
        pq.write_table(readings(day), folder / ".writing")  # under a hidden name, until it is whole
        (folder / ".writing").replace(folder / "part-0.parquet")
        print(folder)


if __name__ == "__main__":
    main()
