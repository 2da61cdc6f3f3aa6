"""Slips that people make at the command line, and the wording of what they then read."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from tests.oracle import B
from tests.support import call, contents, refuse, succeed, write


@pytest.fixture(autouse=True)
def store():
    succeed("fit", write("data/b.parquet", B), "-o", "store")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["update", "store", ""], "INPUT"),
        (["forget", "store", "data", ""], "PATH"),
        (["transform", "store", "", "-o", "scores"], "INPUT"),
        (["transform", "store", "data", "-o", ""], "--output"),
        (["fit", "data", "-o", "store", "-k", ""], "--components"),
        (["fit", "data", "-o", "store", "-c", ""], "--config"),
        (["init", ""], "DIR"),
    ],
)
def test_an_unset_shell_variable_is_not_the_working_directory_or_a_default(arguments, name):
    write("unrelated.parquet", B * 7)
    before = contents(".")
    assert re.search(f"{name}.* is empty", refuse(*arguments, status=2))
    assert contents(".") == before


def test_a_file_with_none_of_the_features_is_not_made_up_of_means():
    succeed("fit", "data", "-o", "store", "--missing", "mean")
    write("lookup.parquet", {"code": [1.0, 2.0]})
    assert "lookup.parquet has none of the features" in refuse("transform", "store", "lookup.parquet", "-o", "scores")
    half = succeed("transform", "store", write("half.parquet", {"x": [5.0]}), "-o", "scores")
    assert half.scores[0] == pytest.approx([3, 4])


@pytest.mark.parametrize("order", [1, -1])
def test_pandas_opens_the_scores_of_partitioned_and_loose_files_in_whichever_order_they_came(order):
    for path in [write("lake/day=1/a.parquet", B), write("loose.parquet", B)][::order]:
        succeed("transform", "store", path, "-o", "scores")
    scores = pd.read_parquet("scores")
    assert (len(scores), scores["day"].dropna().tolist()) == (8, ["1"] * 4)


@pytest.mark.parametrize(
    ("arguments", "status", "remedy"),
    [
        (["show", "store/latest"], 1, r"Name the store itself, \S+/store,"),
        (["run", "data"], 2, "streampca fit data -o STORE"),
        (["fit", "p.yaml", "-o", "other"], 1, "give it to `streampca run`"),
        (["run", "c.yaml"], 2, r"line 1: .*`workers` belongs in a config, which is given with -c\.$"),
        (["run", "p.yaml", "--set", "model.memory=2GB"], 2, "`memory` belongs in a config"),
        (["run", "p.yaml", "-c", "p.yaml"], 2, "`input` belongs in a pipeline"),
        (["fit", "text.parquet", "-o", "other", "--columns", "site"], 1, "under `one_hot`"),
    ],
)
def test_a_thing_in_the_wrong_place_is_told_the_right_one(arguments, status, remedy):
    Path("p.yaml").write_text("input: {path: data}\noutput: {path: store}")
    Path("c.yaml").write_text("workers: 1\nmemory: 1GB")
    write("text.parquet", {"site": ["north", "south"]})
    assert re.search(remedy, refuse(*arguments, status=status))


def test_centring_and_varimax_have_flags():
    fitted = succeed("fit", write("far.parquet", B + 10), "-o", "other", "--no-center", "--varimax")
    fitted.assert_is_pca_of(B + 10, center=False)
    assert fitted.table("rotated").column_names == ["feature", "RC1", "RC2"]


def test_drift_is_shown_without_rounding_noise_and_not_for_a_run_that_did_nothing():
    assert "distance 0, angle 0 degrees" in call("fit", "data", "-o", "store", "--whiten").stdout
    assert "Drift" not in call("fit", "data", "-o", "store", "--whiten").stdout


def test_transform_says_why_it_scores_again_and_what_has_vanished():
    for name in "cd":
        write(f"data/{name}.parquet", B)
    command = ["transform", "store", "data", "-o", "scores"]
    assert succeed(*command)["notes"] == []
    assert "Unchanged: already scored with version 1" in call(*command).stdout
    assert "another version or of other options" in succeed(*command, "--outliers")["notes"][0]
    for name in "cd":
        os.remove(f"data/{name}.parquet")
    assert "d.parquet have vanished" in refuse(*command, "--outliers", status=3)


@pytest.mark.parametrize("source", ["lake", "lake/*", "lake/**/*.parquet"])
def test_scores_written_among_the_data_are_not_fitted_as_more_rows(source):
    write("lake/day=1/a.parquet", B)
    succeed("transform", "store", "lake", "-o", "lake/scores")
    succeed("reconstruct", "store", "lake/scores", "-o", "lake/denoised")
    fitted = succeed("fit", source, "-o", "other", "--missing", "mean")
    fitted.assert_is_pca_of(B)
    assert {os.path.abspath("lake/scores"), os.path.abspath("lake/denoised")} <= fitted["skipped"].keys()
    assert succeed("fit", "lake/denoised", "-o", "third")["rows"] == 4


@pytest.mark.parametrize("is_fitted", [True, False])
def test_scores_beyond_float32_are_refused_and_never_written_as_infinity(is_fitted):
    x = np.random.default_rng(0).standard_normal((50, 1), np.float32) + np.eye(50, 3, dtype=np.float32)
    write("usual.parquet", x)
    x[7] = -3.3e38
    write("marked.parquet", x)
    succeed("fit", "usual.parquet", "-o", "store")
    message = refuse(*(["fit"] if is_fitted else ["transform", "store"]), "marked.parquet", "-o", "out")
    assert "marked.parquet are so large" in message
    with pytest.raises(streampca.DataError, match="so large"):
        streampca.load("store").transform(x)
