"""Spark's vectors, which are dense or sparse row by row. Wide ones that are mostly zeros are never made dense."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streampca import PCA
from streampca.features.reading import read_prepared
from streampca.features.recipe import FeatureColumn, Recipe
from streampca.features.vectors import density
from streampca.fs.paths import absolute
from streampca.fs.storage import Storage
from streampca.sources.discovery.listing import open_inputs
from streampca.sources.part import Reading
from tests.oracle import pca
from tests.support import components, refuse, sets, succeed, write

FIT = ("fit", "data.parquet", "-o", "model")
SPARK = pa.struct(
    [("type", pa.int8()), ("size", pa.int32()), ("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))]
)


def dense(values):
    return {"type": 1, "values": list(values)}


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": list(indices), "values": list(values)}


def write_vectors(vectors, **others):
    write("data.parquet", {"features": pa.array(vectors, SPARK)} | others, row_group_size=30)


@pytest.mark.parametrize("width", [8, 500])
@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("step", [None, "log1p"])
def test_dense_sparse_and_null_rows_mix_under_every_step(width, missing, step):
    rng = np.random.default_rng(0)
    rows = rng.lognormal(size=(60, width)) * (rng.random((60, width)) < 4 / width)
    rows[5], rows[7, 3], rows[[0, 40]] = 0, np.nan, np.nan
    shuffled = [rng.permutation(np.flatnonzero(row)) for row in rows]
    vectors = [sparse(width, places, row[places]) for row, places in zip(rows, shuffled, strict=True)]
    vectors[0], vectors[40], vectors[9] = None, None, dense(rows[9])
    weights = rng.uniform(1, 2, 60)
    write_vectors(vectors, id=range(60), w=weights)
    flags = sets(input__filter=["id", "!=", 3], input__weights="w") + sets(input__log1p="features") * bool(step)
    result = succeed(*FIT, "-k", "3", "--missing", missing, "--outliers", *flags)

    rows = np.log1p(rows) if step else rows
    used = (np.arange(60) != 3) & (~np.isnan(rows).any(axis=1) | (missing == "mean"))
    result.assert_is_pca_of(rows[used], weights=weights[used])
    assert result.table("features")["missing"].to_pylist() == np.isnan(rows).sum(axis=0).tolist()
    scores = pca(rows[used], weights=weights[used]).prepared @ result.axes
    np.testing.assert_allclose(result.scores, scores, atol=1e-9)
    replayed = succeed("transform", "model", "data.parquet", "-o", "out").table("scores")
    np.testing.assert_allclose(components(replayed)[used], scores, atol=1e-9)


@pytest.mark.parametrize(("stored", "is_sparse"), [(10, True), (200, False)])
def test_blocks_hold_what_the_footer_foretold(stored, is_sparse):
    write_vectors([sparse(1000, range(stored), range(1, stored + 1))] * 60)
    storage, recipe = Storage(), Recipe((FeatureColumn("features", length=1000),))
    (part,) = open_inputs([absolute("data.parquet")], storage)
    blocks = [each.block for each in read_prepared([part.whole()], recipe, Reading(storage, 100))]
    assert [block.is_sparse for block in blocks] == [is_sparse] * 2
    assert density([part], recipe) == sum(block.values.size for block in blocks) / 60_000


@pytest.mark.parametrize("width", [3, 500])
@pytest.mark.parametrize(
    ("indices", "values", "flags", "cause"),
    [
        ([-1], [5], [], "indices do not fit its size"),
        ([500], [5], [], "indices do not fit its size"),
        ([0, 1], [5], [], "indices do not fit its values"),
        ([2, 0, 2], [5, 6, 7], [], "repeats an index"),
        ([2], [None], [], "'features[2]' has a missing value (null or NaN) in row 3 of"),
        ([2], [np.inf], ["--missing", "mean"], "'features[2]' has an infinite value in row 3 of"),
        ([2], [-1], sets(input__log1p="features"), "'features[2]' has -1, which has no log1p, in row 3 of"),
    ],
)
def test_a_bad_sparse_row_is_refused(width, indices, values, flags, cause):
    write_vectors([sparse(width, [1], [1]), sparse(width, [], []), sparse(width, indices, values)])
    assert cause in refuse(*FIT, *flags)


@pytest.mark.parametrize("read", [str, pq.read_table])
def test_the_estimator_takes_sparse_vectors_as_it_does_their_array(read):
    rng = np.random.default_rng(0)
    rows = rng.random((60, 500)) * (rng.random((60, 500)) < 0.02)
    write_vectors([sparse(500, np.flatnonzero(row), row[row > 0]) for row in rows])
    data, model = read("data.parquet"), PCA(2).partial_fit(read("data.parquet"))
    np.testing.assert_allclose(model.explained_variance_, pca(rows).variances[:2], rtol=1e-9)
    np.testing.assert_allclose(np.asarray(model.score_samples(data)), model.score_samples(rows), rtol=1e-9)
    assert model.score(data) == pytest.approx(model.score(rows), rel=1e-9)
    drawn, expected = (model.figure("biplot", each).data[0].x for each in (data, rows))
    assert len(drawn) == 60
    np.testing.assert_allclose(drawn, expected, atol=1e-6)


def test_vectors_that_are_all_dense():
    write_vectors([dense([1, 2]), None, dense([4, 0]), dense([3, 3])])
    succeed(*FIT, "--missing", "drop").assert_is_pca_of([[1, 2], [4, 0], [3, 3]])


def test_too_many_features_are_refused_before_any_is_made():
    write_vectors([sparse(2**31 - 1, [5], [1])] * 2)
    assert "2,147,483,647 features, and the limit is" in refuse(*FIT)
