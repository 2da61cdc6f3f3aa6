"""No command destroys or mixes another's files, or passes on what the user did not ask to share."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from streampca.core.model import diagnostics
from tests.support import call, contents, refuse, succeed, write

FIT = ("fit", "data", "-o", "model")
TRANSFORM = ("transform", "model", "data", "-o", "scores")


def test_rows_are_never_decoded_again_by_another_version(rows):
    first = succeed(*FIT)
    succeed("reconstruct", "model", first["paths"]["scores"], "-o", "rebuilt")
    write("data/new.parquet", rows * [1, -1, 5])
    second, before = succeed(*FIT, "--accept"), contents("rebuilt")
    assert "Name another folder" in refuse("reconstruct", "model", second["paths"]["scores"], "-o", "rebuilt")
    assert contents("rebuilt") == before


@pytest.mark.parametrize(
    "command",
    [
        ("reconstruct", "model", "model/latest/scores", "-o", "scores"),
        ("transform", "model", "data", "-o", "rebuilt"),
        ("transform", "model", "data", "-o", "scores/more"),
        ("fit", "data", "-o", "scores/model"),
        ("fit", "data", "-o", "model/versions/other"),
    ],
)
def test_no_command_writes_among_the_files_of_another(rows, command):
    succeed(*FIT)
    succeed(*TRANSFORM)
    succeed("reconstruct", "model", "scores", "-o", "rebuilt")
    before = contents(".")
    assert "Name a" in refuse(*command)
    assert contents(".") == before


def test_a_scan_of_latest_that_spans_a_run_fails_rather_than_mix_versions(rows):
    succeed(*FIT)
    scan = ds.dataset("model/latest/scores")
    write("data/new.parquet", rows)
    succeed(*FIT)
    with pytest.raises(FileNotFoundError):
        scan.to_table()


def test_an_excluded_partition_key_is_in_no_name_or_footer_of_the_scores():
    for seed, email in enumerate(["ann@example.org", "bob@example.org"]):
        write(f"data/day=1/email={email}/a.parquet", np.random.default_rng(seed).standard_normal((20, 2)))
    result = succeed(*FIT, "--exclude", "email", "--report")
    assert succeed(*TRANSFORM)["rows"] == result.table("scores").num_rows == 40
    for path, content in (contents("scores") | contents(result["paths"]["scores"])).items():
        assert "example" not in str(path)
        assert b"example" not in content
    assert b"example.org" not in Path(result["paths"]["report"]).read_bytes()
    assert pq.read_table("scores")["day"].to_pylist() == [1] * 40


def test_what_is_passed_on_holds_no_absolute_path(rows):
    result = succeed(*FIT, "--report", "--varimax", "--outliers", "-k2")
    succeed(*TRANSFORM)
    succeed("reconstruct", "model", "scores", "-o", "rebuilt")
    succeed("report", "model", "-o", "page.html")
    shared = [*contents("scores"), *contents("rebuilt"), *contents(result["paths"]["scores"]), "page.html"]
    for path in [*shared, *(result["paths"][name] for name in ("loadings", "variance", "report"))]:
        assert os.getcwd().encode() not in Path(path).read_bytes(), path


def test_another_store_takes_over_a_folder_of_scores_only_with_all_its_inputs(rows):
    succeed(*FIT)
    succeed(*TRANSFORM)
    shutil.rmtree("model")
    fresh, before = succeed(*FIT, "--scale"), contents("scores")
    refuse("transform", "model", "data/0.parquet", "-o", "scores", status=3)
    assert contents("scores") == before
    np.testing.assert_allclose(succeed(*TRANSFORM).scores, fresh.scores)


@pytest.mark.parametrize("name", ["figure.png", "page.PDF"])
def test_a_report_is_not_written_under_the_name_of_another_format(rows, name):
    succeed(*FIT)
    assert "Name an .html file" in refuse("report", "model", "-o", name, status=2)
    assert not Path(name).exists()


def test_varimax_is_computed_once(rows, monkeypatch):
    result = succeed(*FIT, "--varimax", "-k2")
    monkeypatch.setattr(diagnostics, "_varimax_rotation", None)
    assert succeed(*TRANSFORM).table("scores").equals(result.table("scores"))


def test_a_traceback_shows_terminal_escapes_as_text():
    write("data/a.parquet", {"x": [1.0, 2, 3], "\x1b]0;title\x07y": [1.0, 2, 4]})
    write("data/b.parquet", {"x": [1.0, 2, 3]})
    succeed("fit", "data/a.parquet", "-o", "model")
    write("new/\x1b]0;title\x07.parquet", {"w": [1.0]})
    outcome = call("transform", "model", "new", "-o", "scores", "--debug")
    assert "Traceback" in outcome.stderr
    assert "title" in outcome.stderr
    assert "\x1b" not in outcome.stderr
