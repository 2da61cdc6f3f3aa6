"""The accuracy promise, through the command."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from streampca.engine import chunks
from tests.oracle import B_AXES, B_SCORES, B_VARIANCES, B, awkward, pca, with_spectrum
from tests.support import components, sets, succeed, vectors, write

methods = pytest.mark.parametrize("method", ["auto", "gram", "tsqr", "krylov"])
offsets = pytest.mark.parametrize("offset", [0, 1e10])


@pytest.mark.parametrize("seed", range(25))
def test_any_shape_split_order_and_number_of_workers(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    rows, columns = [(3, 9), (50, 1), (400, 7), (3000, 40), (30_000, 120)][seed % 5]
    shape = {"offset": rng.choice([0, 1e6, 1e12]), "scales": rng.choice([0, 12])}
    x = awkward(rng, rows, columns, condition=rng.choice([1, 1e4, 1e9]), **shape)
    parts = np.split(x, np.sort(rng.integers(0, rows, rng.integers(0, 6))))
    order = rng.permutation(len(parts))
    for number, part in enumerate(parts):
        write(
            f"data/{number}.parquet",
            part,
            row_group_size=max(int(rng.integers(rows) // 2), rows // 20, 1),
            use_dictionary=False,
        )
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 20_000)
    settings = {"scale": bool(rng.random() < 0.4), "center": bool(rng.random() < 0.8)}
    flags = ["-k", rng.choice([1, 5, columns]), "--workers", rng.integers(1, 5)]
    flags += sets(model__scale=settings["scale"], model__center=settings["center"])

    outcome = succeed("fit", *(f"data/{number}.parquet" for number in order), "-o", "store", *flags)

    fitted = np.vstack([parts[number] for number in order])
    outcome.assert_is_pca_of(fitted, **settings)
    truth, real = pca(fitted, **settings), outcome.variances[: outcome["components"]] > 0
    assert_allclose(outcome.scores, truth.prepared @ outcome.axes * real, atol=1e-11 * np.sqrt(truth.variances[0]))


def test_a_gram_matrix_that_turns_out_too_rough_is_read_again():
    rng = np.random.default_rng(0)
    x = np.vstack([awkward(rng, 30_000, 100), with_spectrum(rng, 200, [1e14, *[0] * 99])])
    write("data/a.parquet", x, use_dictionary=False)
    outcome = succeed("fit", "data", "-o", "store", "--no-scores")
    outcome.assert_is_pca_of(x)
    assert outcome["method"] == "tsqr"
    assert "more precision than a Gram matrix" in " ".join(outcome["notes"])


def test_float32_products_serve_only_as_far_as_they_were_measured():
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((28_000, 384)) * np.arange(1, 385) ** -0.7 @ awkward(rng, 384, 384) / 20).astype("f4")
    write("data/a.parquet", vectors(x), use_dictionary=False)
    assert "float32 products" in succeed("fit", "data", "-o", "store", "--dry-run")["plan"]["reason"]
    few = succeed("fit", "data", "-o", "store", "-k", 5)
    few.assert_is_pca_of(x, 1e-6)
    assert few.scores.dtype == np.float32
    assert_allclose(few.scores, pca(x).prepared @ few.axes, atol=3e-6 * np.sqrt(few.variances[0]))
    assert succeed("fit", "data", "-o", "store", "-k", 6, "--no-scores")["files"]["read"] == 0

    many = succeed("fit", "data", "-o", "store", "-k", 300, "--no-scores")
    many.assert_is_pca_of(x, 1e-6)
    assert many["files"]["read"] == 1

    succeed("fit", "data", "-o", "other", "-k", 5, "--no-scores")
    write("data/b.parquet", vectors(x[:50].astype("f8")))
    succeed("fit", "data", "-o", "other", "-k", 5, "--no-scores").assert_is_pca_of(np.vstack([x, x[:50]]), 1e-9)


@methods
@pytest.mark.parametrize("x", [(B + 1e5).astype("f4"), B + 1e10, B + 100])
def test_an_offset_changes_nothing(method, x):
    write("data/1.parquet", x[:1])
    write("data/2.parquet", x[1:])
    write("data/3.parquet", x[:0])
    outcome = succeed("fit", "data", "-o", "store", "--method", method)
    precision = 1e-6 if x.dtype == "f4" else 1e-12
    assert_allclose(outcome.variances, B_VARIANCES, rtol=precision)
    assert_allclose(outcome.axes, B_AXES, atol=precision)
    assert_allclose(outcome.scores, B_SCORES, atol=15 * precision)


@methods
def test_ratios_are_of_the_total(method):
    outcome = succeed("fit", write("b.parquet", B), "-o", "store", "-k", 1, "--method", method)
    assert outcome["variance"][0]["ratio"] == pytest.approx(0.9, rel=1e-13)


@methods
@offsets
def test_a_constant_column_is_named_and_has_no_loading(method, offset):
    write("b.parquet", np.tile(np.column_stack([B + offset, [0.1] * 4]), (3, 1)))
    outcome = succeed("fit", "b.parquet", "-o", "store", "--scale", "--method", method)
    assert_allclose(outcome.variances, [1.788024, 0.211976, 0], rtol=2e-6)
    assert outcome["constant"] == ["z"]
    assert outcome.axes[2].tolist() == [0, 0, 1]


@methods
@offsets
def test_a_null_direction_whitens_to_zero(method, offset):
    write("b.parquet", np.column_stack([B, B.sum(axis=1)]) + offset)
    outcome = succeed("fit", "b.parquet", "-o", "store", "--whiten", "--method", method)
    assert_allclose(outcome.variances, [444.458881, 16.874452, 0], rtol=1e-7)
    assert outcome.scores[:, 2].tolist() == [0] * 4


def test_each_id_gets_its_own_score():
    for name, row in zip([1, 2, 10, 11], B, strict=True):
        write(f"data/{name}.parquet", {"id": [name], "x": row[:1], "y": row[1:]})
    scores = succeed("fit", "data", "-o", "store").table("scores").sort_by("id")
    assert_allclose(components(scores), B_SCORES, atol=1e-12)


def test_columns_are_matched_by_name():
    succeed("fit", write("b.parquet", B), "-o", "store")
    swapped = write("swapped.parquet", {"y": B[:, 1], "x": B[:, 0]})
    assert_allclose(succeed("transform", "store", swapped, "-o", "scores").scores, B_SCORES, atol=1e-12)


def test_the_projection_table_gives_the_scores_without_streampca():
    x = awkward(np.random.default_rng(0), 100, 5, offset=50)
    outcome = succeed("fit", write("x.parquet", x), "-o", "store", "-k", 3, "--scale", "--whiten")
    table = outcome.table("projection")
    assert table.schema.field("category").type == pa.string()
    assert_allclose((x - table["center"].to_numpy()) @ components(table), outcome.scores, atol=1e-12)
    assert_allclose(np.cov(outcome.scores.T), np.eye(3), atol=1e-12)


def test_a_key_that_some_files_lack_becomes_a_column_that_pandas_can_read():
    succeed("fit", write("data/day=1/b.parquet", B).parent.parent, "-o", "store")
    scores = pd.read_parquet(succeed("update", "store", write("flat.parquet", B))["paths"]["scores"])
    assert scores["day"].fillna("none").tolist() == ["1"] * 4 + ["none"] * 4


def test_every_component_of_many_ill_conditioned_features_takes_one_pass():
    x = awkward(np.random.default_rng(0), 2400, 310, condition=1e7)
    result = succeed("fit", write("x.parquet", vectors(x)), "-o", "store", "-k", "all", "--no-scores")
    result.assert_is_pca_of(x)
    assert result["method"] == "tsqr"
    assert not any("had to be read" in note for note in result["notes"])
