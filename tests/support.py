"""Writing real Parquet, and calling the command as a user would."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from streampca.cli.commands import cli
from tests.oracle import assert_exact, pca

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "streampca"]
# Other people's files, which are not part of this project.
EXTERNAL = Path(os.environ.get("STREAMPCA_TEST_DATA", ROOT.parent / "shared" / "data"))


def external(name):
    if not (EXTERNAL / name).exists():
        pytest.skip(f"{name} is third-party data; set STREAMPCA_TEST_DATA to the folder that holds it")
    return EXTERNAL / name


def write(path, data, names=None, **options):
    """A table, a dict of columns, or rows of numbers, whose columns are x, y, z or else x0, x1, …"""
    if not isinstance(data, pa.Table | dict):
        rows = np.asarray(data)
        names = names or ("xyz" if rows.shape[1] <= 3 else [f"x{index}" for index in range(rows.shape[1])])
        data = dict(zip(names, rows.T, strict=False))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(data), path, **options)
    return Path(path)


def vectors(rows):
    """A table of one list column."""
    return pa.table({"emb": pa.FixedSizeListArray.from_arrays(np.ravel(rows), rows.shape[1])})


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def __getitem__(self, key):
        return json.loads(self.stdout)[key]

    def table(self, name):
        return pq.read_table(self["paths"][name])

    @property
    def variances(self):
        return self.table("variance")["variance"].to_numpy()

    @property
    def axes(self):
        return components(self.table("loadings"))

    @property
    def scores(self):
        return components(self.table("scores"))

    def assert_is_pca_of(self, rows, tolerance=1e-9, **settings):
        assert self["rows"] == len(rows)
        assert_exact(self.variances, self.axes, pca(rows, **settings), tolerance)


def components(table, prefix="PC"):
    return np.column_stack([table[name].to_numpy() for name in table.column_names if name.startswith(prefix)])


def call(*arguments):
    """In this process, which is quick."""
    result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
    return Outcome(result.exit_code, result.stdout, result.stderr)


def spawn(*arguments, **options):
    """As a process of its own."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def succeed(*arguments):
    outcome = call(*arguments, "--json", "--debug")
    assert outcome.status == 0, outcome.stderr
    return outcome


def refuse(*arguments, status=1):
    """Returns the message, having checked that it is one paragraph and was foreseen."""
    outcome = call(*arguments, "--json")
    assert outcome.status == status, outcome.stdout + outcome.stderr
    assert outcome["status"] == ("stopped" if status == 3 else "failed")
    assert "\n" not in outcome["error"]
    assert not outcome["error"].startswith("Unexpected"), outcome["error"]
    return outcome["error"]


def sets(**settings):
    """`--set` flags: sets(input__missing="drop"). Values other than text are passed as JSON, which is YAML."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    return [f"--set={key.replace('__', '.')}={text}" for key, text in texts.items()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
