import json
import os
import pty
import re
import resource
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from tests.oracle import B
from tests.support import COMMAND, ROOT, call, contents, refuse, spawn, succeed, write


def test_init_writes_a_pipeline_that_runs_and_then_has_nothing_to_do():
    assert spawn("init", "demo").status == 0
    first, second = (spawn("run", "demo/pipeline.yaml", "--json") for _ in range(2))
    assert (first["status"], first["rows"], first["files"]["read"]) == ("published", 1500, 3)
    assert (second["status"], second["version"], second["files"]["read"]) == ("unchanged", 1, 0)
    assert pq.read_table("demo/out/latest/scores").column_names == ["machine", "PC1", "PC2", "PC3", "day"]
    assert "already exists" in refuse("init", "demo")


def test_every_commented_setting_of_the_sample_works():
    succeed("init", "demo")
    path = Path("demo/pipeline.yaml")
    path.write_text(re.sub(r"(?m)^  # ", "  ", path.read_text()))
    assert succeed("run", path)["columns"]["features"] == ["rpm", "bearing_temp", "air_temp"]


def test_the_summary_shows_what_a_person_needs():
    write("b.parquet", {"name": list("abcd"), "x": B[:, 0], "y": B[:, 1], "raw": [b"\xff"] * 4})
    fitted = call("fit", "b.parquet", "-o", "store").stdout
    assert re.search(r"PC1 +12.247 +150.00 +90.00% +90.00% +y \+0.80, x \+0.60", fitted)
    for line in ("Features +x, y", "Labels +name", r"Left out +raw \(of type binary\)", "Outputs .*/store/"):
        assert re.search(line, fitted)
    assert call("show", "store").stdout == fitted


def test_a_name_cannot_steer_the_terminal():
    write("b.parquet", B, names=["\x1b]0;x\x07", "[bold]y"])
    printed = call("fit", "b.parquet", "-o", "store").stdout
    assert r"\x1b]0;x\x07, [bold]y" in printed


def test_a_dry_run_writes_nothing():
    planned = succeed("fit", write("b.parquet", B), "-o", "store", "--dry-run")
    assert (planned["status"], planned["plan"]["read"]) == ("planned", [os.path.abspath("b.parquet")])
    assert "would publish" in call("fit", "b.parquet", "-o", "store", "--dry-run").stdout
    assert not Path("store").exists()


def test_flags_beat_files():
    write("b.parquet", B)
    Path("p.yaml").write_text("input: {path: b.parquet}\nmodel: {components: 2}\noutput: {path: store}")
    Path("c.yaml").write_text("memory: 1MB")
    assert "--memory" in refuse("run", "p.yaml", "-c", "c.yaml")
    assert succeed("run", "p.yaml", "-c", "c.yaml", "--memory=20GB", "--set=model.components=1")["components"] == 1


def test_the_schema_accepts_the_shipped_pipelines_and_not_a_misspelt_key():
    schema = json.loads(call("schema").stdout)
    for path in (ROOT / "pipelines").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError, match="scael"):
        jsonschema.validate({"input": {"path": "a"}, "model": {"scael": True}, "output": {"path": "b"}}, schema)


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert "transform" in done.stdout
    assert not re.search(r"\| +(numpy|pyarrow|dask|pydantic)$", done.stderr, re.MULTILINE)


def test_a_terminal_gets_a_bar_with_the_rate_and_time_left():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "fit", write("b.parquet", B), "-o", "store", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    assert re.search(r"4 of 4 rows, [\d,]+ rows/s, 0:00:00 left", os.read(ours, 2**16).decode())
    assert json.loads(done.stdout)["status"] == "published"
    os.close(ours)
    os.close(theirs)


def test_bad_usage_is_json_too():
    outcome = spawn("fit", "--json")
    assert (outcome.status, outcome["status"]) == (2, "failed")


@pytest.fixture
def existing():
    """A store that the test must leave as it was."""
    succeed("fit", write("data/b.parquet", B), "-o", "store")
    before = contents("store")
    yield
    assert contents("store") == before


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["empty"], 1, "no Parquet files at .*/empty"),
        (["nowhere"], 1, "/nowhere does not exist"),
        (["data", "cut.parquet"], 1, "cut.parquet is truncated"),
        (["data", "text.parquet"], 1, "text.parquet is not a Parquet file"),
        (["data", "--columns", "xx"], 2, "'xx'.*Did you mean 'x'"),
        (["data", "--set", "model.scael=true"], 2, "model.scael.*Did you mean 'scale'"),
        (["one.parquet"], 1, "at least 2 rows, and the input has 1 row"),
        (["data", "gap.parquet"], 1, "'y' has a missing value .* row 2 of .*gap.parquet"),
        (["data", "inf.parquet"], 1, "'x' has an infinite value in row 1 of .*inf.parquet"),
    ],
)
def test_bad_input_names_its_cause(existing, arguments, status, cause):
    Path("empty").mkdir()
    Path("cut.parquet").write_bytes(Path("data/b.parquet").read_bytes()[:-20])
    Path("text.parquet").write_text("x,y\n1,2\n")
    write("one.parquet", B[:1])
    write("gap.parquet", {"x": [1.0, 2], "y": [1.0, None]})
    write("inf.parquet", [[np.inf, 0]])
    assert re.search(cause, refuse("fit", *arguments, "-o", "store", status=status))


def test_an_output_folder_that_holds_other_things_is_left_alone():
    write("mine/precious.parquet", B)
    assert "holds other things: precious.parquet" in refuse("fit", write("b.parquet", B), "-o", "mine")
    assert os.listdir("mine") == ["precious.parquet"]


def test_a_disk_that_fills_up_publishes_nothing():
    succeed("fit", write("data/b.parquet", B), "-o", "store")
    before = contents("store")
    write("data/more.parquet", np.random.default_rng(0).random((20_000, 2)))
    outcome = spawn(
        "fit", "data", "-o", "store", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5,) * 2)
    )
    assert outcome.status == 1
    assert re.search(r"^Error: Could not write .*/scores/.*: File too large\.$", outcome.stderr, re.MULTILINE)
    assert {
        path: data for path, data in contents("store").items() if "summaries" not in path.parts or path in before
    } == before
    assert succeed("fit", "data", "-o", "store")["rows"] == 20_004
