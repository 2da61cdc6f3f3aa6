"""Missing values, logs, one-hot features and weights, against NumPy on the prepared table."""

import json
import tempfile
from contextlib import chdir

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.oracle import B, awkward, pca
from tests.support import components, external, refuse, sets, succeed, write

X, Y = B.T
FIT = ("fit", "data", "-o", "model")
DAYS, ROWS = 5, 14


def raw_table(rng, offset, has_gaps):
    size = DAYS * ROWS
    numbers = np.column_stack([awkward(rng, size, 2, offset=offset), rng.lognormal(size=size), rng.poisson(2, size)])
    table = dict(zip(["x", "y", "mass", "visits"], numbers.T, strict=True))
    table["color"] = rng.choice(np.array(["red", "rose", "white"], object), size)
    if has_gaps:
        for name, column in table.items():
            column[rng.random(size) < 0.06] = None if name == "color" else np.nan
        table["y"][ROWS : 2 * ROWS] = np.nan  # a whole day
    return table | {"id": np.arange(size), "w": rng.integers(0, 5, size), "ok": rng.random(size) < 0.8}


def prepared(table, steps):
    mass = np.log(table["mass"]) if "log" in steps else table["mass"]
    visits = np.log1p(table["visits"]) if "log1p" in steps else table["visits"]
    colors = [[np.nan if each is None else each == color for each in table["color"]] for color in ("red", "rose")]
    return np.column_stack([table["x"], table["y"], mass, visits, *(colors if "one_hot" in steps else [])])


STEPS = {
    "filter": sets(input__filter=["ok", "==", True]),
    "log": sets(input__log="mass"),
    "log1p": sets(input__log1p="visits"),
    "one_hot": sets(input__one_hot={"color": ["red", "rose"]}),
    "scale": ["--scale"],
    "window": sets(refit__window={"by": "day", "last": 4}),
    "forget": [],
}


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    steps=st.fixed_dictionaries(dict.fromkeys(STEPS, st.booleans())).map(lambda on: {s for s in on if on[s]}),
    missing=st.sampled_from(["mean", "drop", "error"]),
    weighing=st.sampled_from([None, "weights", "counts"]),
    offset=st.sampled_from([1e10, 0, 1e6]),
    method=st.sampled_from(["gram", "tsqr"]),
    group_rows=st.sampled_from([3, ROWS]),
)
def test_any_steps_together_equal_numpy_after_refits_and_are_replayed(
    seed, steps, missing, weighing, offset, method, group_rows
):
    table = raw_table(np.random.default_rng(seed), offset, has_gaps=missing != "error")
    flags = ["--missing", missing, "--method", method, "--exclude", "w,ok", "-k", "3", "--accept"]
    flags += [flag for step in sorted(steps) for flag in STEPS[step]] + sets(**{f"input__{weighing}": "w"}) * bool(
        weighing
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for day in range(DAYS):
            part = {name: values[day * ROWS :][:ROWS] for name, values in table.items()}
            columns = {name: pa.array(values, from_pandas=day % 2 == 0) for name, values in part.items()}
            write(f"data/day={day}/a.parquet", columns, row_group_size=group_rows)
            if day >= 3:
                result = succeed(*FIT, *flags)
        if "forget" in steps:
            result = succeed("forget", "model", "data/day=4")
        fitted, replayed = result.table("scores"), succeed("transform", "model", "data", "-o", "out").table("scores")

        day, rows = table["id"] // ROWS, prepared(table, steps)
        in_files = day < 4 if "forget" in steps else np.ones(len(day), bool)
        in_files &= day >= 1 if "window" in steps else True
        passes = in_files & (table["ok"] if "filter" in steps else True)
        scorable = ~np.isnan(rows).any(axis=1) | (missing != "drop")
        used = passes & scorable
        options = {"scale": "scale" in steps, "weights": table["w"][used] if weighing else None}
        result.assert_is_pca_of(rows[used], counts=weighing == "counts", **options)
        assert (result["rows_filtered"], result["rows_dropped"]) == ((in_files & ~passes).sum(), (passes & ~used).sum())
        scores = pca(rows[used], counts=weighing == "counts", **options).prepared @ result.axes

    assert fitted["id"].to_pylist() == table["id"][used].tolist()
    np.testing.assert_allclose(components(fitted), scores, atol=1e-9)
    assert replayed["PC1"].is_valid().to_pylist() == scorable.tolist()
    np.testing.assert_allclose(components(replayed)[used], scores, atol=1e-9)


@pytest.mark.parametrize("offset", [0, 1e10])
@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("cuts", [[], [1], [2, 3], [1, 2, 3, 4]])
def test_the_mean_is_that_of_all_rows_however_they_are_split(offset, gap, cuts):
    x, y = [gap, *X + offset], [offset, *Y + offset]
    for start, stop in zip([0, *cuts], [*cuts, 5], strict=True):
        write(f"data/{start}.parquet", {"x": x[start:stop], "y": y[start:stop]})
    result = succeed(*FIT, "--missing", "mean")
    np.testing.assert_allclose(result.variances, [112.5, 12.5], rtol=1e-12)
    assert result.table("features")["missing"].to_pylist() == [1, 0]


@pytest.mark.parametrize("offset", [0, 1e10])
def test_counts_equal_repeated_rows(offset):
    write("data/a.parquet", {"x": X + offset, "y": Y + offset, "n": [1, 1, 10, 10]})
    np.testing.assert_allclose(succeed(*FIT, *sets(input__counts="n")).variances, [500 / 21, 450 / 21], rtol=1e-12)


@pytest.mark.parametrize(("setting", "divisor"), [("weights", "unbiased"), ("counts", "frequency")])
@pytest.mark.parametrize("scaling", ["unscaled", "scaled"])
def test_weighted_results_equal_rs(setting, divisor, scaling):
    folder = external("reference")
    case = json.loads((folder / "expected.json").read_text())["weighted_usarrests_crimes"]
    expected = case[f"{divisor}_{scaling}"]
    flags = [f"--set=input.{setting}={case['weight']}", *["--scale"] * expected["scaled"]]
    result = succeed("fit", folder / "usarrests.parquet", "-o", "model", "--columns", ",".join(case["columns"]), *flags)
    signs = np.sign((result.axes * expected["rotation"]).sum(axis=0))
    np.testing.assert_allclose(np.sqrt(result.variances), expected["sdev"], rtol=1e-10)
    np.testing.assert_allclose(result.axes * signs, expected["rotation"], atol=1e-10)
    np.testing.assert_allclose(result.scores[:20] * signs, expected["scores_first20"], atol=1e-9)


@pytest.mark.parametrize(
    ("value", "flags", "problem"),
    [
        (None, [], "a missing value (null or NaN)"),
        (np.inf, ["--missing", "drop"], "an infinite value"),
        (-np.inf, ["--missing", "mean"], "an infinite value"),
        (0, sets(input__log="z"), "0, which has no log,"),
        (-1, sets(input__log1p="z"), "-1, which has no log1p,"),
        (-2, sets(input__weights="z"), "the weight -2"),
        (None, sets(input__counts="z", input__missing="mean"), "a missing weight"),
    ],
)
def test_a_bad_value_is_named_with_its_column_row_and_file(value, flags, problem):
    write("data/a.parquet", {"x": range(8), "z": [1.0] * 6 + [value] * 2}, row_group_size=4)
    message = refuse(*FIT, *flags, *sets(input__filter=["x", "!=", 5]))
    assert f"Column 'z' has {problem} in row 7 of " in message
    assert "a.parquet" in message


def test_huge_values_whose_sum_overflows_are_not_missing():
    rows = (B + 20) * 1e37
    write("data/a.parquet", rows.astype(np.float32))
    succeed(*FIT, "--no-scores").assert_is_pca_of(rows.astype(np.float32), tolerance=1e-6)


def test_a_missing_weight_drops_its_row():
    write("data/a.parquet", {"x": [*X, 99], "y": [*Y, 99], "w": [1, 2, 3, 4, None]})
    succeed(*FIT, "--missing", "drop", *sets(input__weights="w")).assert_is_pca_of(B, weights=[1, 2, 3, 4])


def test_logs_apply_to_patterns_and_vectors_in_float64():
    rows = (B + 1e6).astype(np.float32)
    write("data/a.parquet", {"emb": list(rows), "n1": [0, 1, 5, 2], "n2": [3, 0, 0, 1]})
    result = succeed(*FIT, "--columns", "*", "--scale", "-k", "3", *sets(input__log="emb", input__log1p="n*"))
    counts = np.log1p([[0, 3], [1, 0], [5, 0], [2, 1]])
    result.assert_is_pca_of(np.column_stack([np.log(rows.astype(float)), counts]), scale=True)


def test_a_new_row_with_no_logarithm_gets_null_scores_under_drop():
    write("data/a.parquet", {"x": [1.0, 0, 2, 4], "y": Y})
    flags = sets(input__log="x", input__filter=["x", ">", 0])
    succeed(*FIT, *flags)
    assert "`missing: drop`, which gives such rows null" in refuse("transform", "model", "data", "-o", "out")
    succeed(*FIT, *flags, "--missing", "drop")
    scores = succeed("transform", "model", "data", "-o", "out").table("scores")
    assert scores["PC1"].is_valid().to_pylist() == [True, False, True, True]


def test_one_hot_takes_numbers_booleans_and_keys_and_counts_other_values():
    write("data/site=a/a.parquet", {"x": X[:2], "grade": [1, 2], "no": [True, False]})
    write("data/site=b/a.parquet", {"x": X[2:], "grade": [2.0, 7], "no": [False, False]})
    result = succeed(*FIT, "-k", "3", *sets(input__one_hot="{grade: [2, 1], no: true, site: b}"))
    assert result["columns"]["features"] == ["x", "grade=2", "grade=1", "no=true", "site=b"]
    result.assert_is_pca_of(np.column_stack([X, [0, 1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 1]]))
    assert "In 1 row, grade has a value that `one_hot` does not list" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (sets(input__one_hot={"n": []}), "needs a list of values"),
        (sets(input__one_hot={"n": [1, 1]}), "both be named 'n=1'"),
        (sets(input__one_hot=["n"]), "such as {color: [red, rose]}"),
        (sets(input__log="name"), "not a numeric feature"),
        (sets(input__log="n", input__log1p="n"), "under both"),
        (sets(input__weights="n", input__counts="n"), "counts"),
    ],
)
def test_steps_that_make_no_sense_are_refused(flags, cause):
    write("data/a.parquet", {"x": X, "n": [1, 2, 3, 4], "name": list("abcd")})
    assert cause in refuse(*FIT, *flags, status=2)


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_a_feature_that_goes_missing_stops_a_refit_until_it_is_accepted(missing):
    write("data/a.parquet", {"x": [*X] * 2, "y": [*Y, None, None, 1, 1]})
    succeed(*FIT, "--missing", missing)
    write("data/b.parquet", {"x": [*X, 0], "y": [None, None, 1, 2, 3]})
    succeed(*FIT, "--missing", missing)  # 40% is not 20 points above 25%
    write("data/c.parquet", {"x": X})
    assert "'y' (100%, up from 31%)" in refuse(*FIT, "--missing", missing, status=3)
    assert succeed("show", "model")["version"] == 2
    assert succeed(*FIT, "--missing", missing, "--accept")["version"] == 3


def test_the_projection_table_says_how_to_make_each_feature():
    write("data/a.parquet", {"x": X + 10, "kind": list("abab")})
    result = succeed(*FIT, *sets(input__log="x", input__one_hot={"kind": "a"}))
    steps = pq.read_table(result["paths"]["projection"], columns=["column", "step", "category"]).to_pydict()
    assert steps == {"column": ["x", "kind"], "step": ["log", "one_hot"], "category": [None, "a"]}


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nulls_in_long_blocks_of_floats(missing, dtype):
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((30_001, 40)) * np.arange(1, 41)).astype(dtype)
    rows[:, 1:][rng.random((30_001, 39)) < 0.005] = np.nan
    write("data/a.parquet", {f"x{at}": pa.array(column, from_pandas=True) for at, column in enumerate(rows.T)})
    result = succeed("fit", "data", "-o", "model", "--missing", missing, "--method=gram")
    result.assert_is_pca_of(rows if missing == "mean" else rows[~np.isnan(rows).any(axis=1)])
