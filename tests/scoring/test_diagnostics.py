from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from tests.oracle import B, awkward, pca, with_spectrum
from tests.support import refuse, sets, succeed, vectors, write


def rows_of(outcome, names):
    return outcome.table("scores").select(list(names)).to_pandas().to_numpy()


@pytest.mark.parametrize("seed", range(12))
def test_mle_picks_what_scikit_learn_picks(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([40, 300, 2000]), rng.choice([4, 12, 30])
    signal = rng.standard_normal((rows, rank := rng.integers(1, columns))) @ rng.standard_normal((rank, columns))
    x = signal + rng.choice([0.1, 1, 3]) * rng.standard_normal((rows, columns))
    outcome = succeed("fit", write("x.parquet", x), "-o", "store", "-k", "mle", "--no-scores")
    assert outcome["components"] == PCA("mle").fit(x).n_components_


def test_kaiser_keeps_what_is_above_the_average_feature():
    x = with_spectrum(np.random.default_rng(0), 200, [9, 5, 3.1, 0.5, 0.2, 0.2])
    assert succeed("fit", write("x.parquet", x), "-o", "plain", "-k", "kaiser")["components"] == 3
    scaled = succeed("fit", "x.parquet", "-o", "scaled", "-k", "kaiser", "--scale")
    assert scaled["components"] == (np.linalg.eigvalsh(np.corrcoef(x.T)) > 1).sum()


@pytest.mark.parametrize("layout", ["columns", "vector"])
@pytest.mark.parametrize("flags", [[], ["--whiten"], ["--scale", "--whiten", "--outliers"]])
def test_the_reconstruction_error_is_the_discarded_variance(layout, flags):
    x = awkward(np.random.default_rng(0), 300, 6, offset=100)
    write("data/day=1/x.parquet", {"id": range(300), **dict(zip("abcdef", x.T, strict=True))})
    fitted = succeed("fit", "data", "-o", "store", "-k", 2, "--layout", layout, *flags)
    back = succeed("reconstruct", "store", "store/latest/scores", "-o", "back")
    assert back.table("scores").column_names == ["id", *"abcdef", "day"]
    error = (rows_of(back, "abcdef") - x) / (x.std(axis=0, ddof=1) if "--scale" in flags else 1)
    assert (error**2).sum() / 299 == pytest.approx(fitted.variances[2:].sum(), rel=1e-11)


def test_reconstruct_undoes_logs_and_keeps_unscored_rows_null():
    table = {"x": np.exp(B[:, 0] / 9), "y": B[:, 1] + 12, "kind": list("abab")}
    settings = sets(input__log="x", input__log1p="y", input__one_hot={"kind": ["a"]}, input__missing="drop")
    succeed("fit", write("b.parquet", table), "-o", "store", "--whiten", *settings)
    write("new.parquet", pa.concat_tables([pa.table(table), pa.table({"x": [np.nan], "y": [1.0], "kind": ["a"]})]))
    succeed("transform", "store", "new.parquet", "-o", "scores", "--layout", "vector")
    back = rows_of(succeed("reconstruct", "store", "scores", "-o", "back"), ["x", "y", "kind=a"])
    assert_allclose(back[:4], np.column_stack([table["x"], table["y"], [1, 0, 1, 0]]), atol=1e-11)
    assert np.isnan(back[4]).all()


def test_scores_go_back_through_the_version_that_made_them():
    first = succeed("fit", write("b.parquet", B), "-o", "store", "--whiten")
    assert_allclose(np.abs(first.scores.sum(axis=1)), 1.224745, rtol=1e-6)
    succeed("update", "store", write("more.parquet", B[:, ::-1] * 3))
    back = succeed("reconstruct", "store", first["paths"]["scores"], "-o", "back")
    assert back["version"] == 1
    assert_allclose(rows_of(back, "xy"), B, atol=1e-12)
    assert "not scored by version 2" in refuse(
        "reconstruct", "store", first["paths"]["scores"], "-o", "b", "--version=2"
    )
    assert "holds no scores" in refuse("reconstruct", "store", "b.parquet", "-o", "b")


def test_an_embedding_is_scored_and_reconstructed_as_vectors():
    x = awkward(np.random.default_rng(0), 50, 8).astype("f4")
    fitted = succeed("fit", write("x.parquet", vectors(x)), "-o", "store", "-k", "all", "--layout", "vector")
    assert pl.read_parquet(fitted["paths"]["scores"]).schema == {"scores": pl.Array(pl.Float32, 8)}
    succeed("reconstruct", "store", "store/latest/scores", "-o", "back")
    assert_allclose(pl.read_parquet("back")["emb"].to_numpy(), x, atol=1e-5)


@pytest.mark.parametrize("offset", [0, 1e10])
@pytest.mark.parametrize("others", [0, 50])
def test_a_row_is_judged_alike_alone_and_among_others(offset, others):
    succeed("fit", write("b.parquet", B + offset), "-o", "store", "-k", 1)
    new = write("new.parquet", np.array([[13.0, 9], *[[500, -500]] * others]) + offset)
    scored = succeed("transform", "store", new, "-o", "scores", "--outliers")
    assert_allclose(rows_of(scored, ["PC1", "t2", "q"])[0], [15, 1.5, 25], rtol=1e-12)


@pytest.mark.parametrize(
    ("rows", "variances", "kept", "method"),
    [
        (5000, [9, 4, 1, 1, 1, 1], 2, "auto"),
        (5000, [9, 4, 1], 3, "auto"),
        (5000, [50, 20, 10, *[0.05] * 60], 2, "auto"),
        (8000, np.arange(1, 101) ** -1.0, 10, "auto"),
        (8000, 0.5 ** np.arange(30), 5, "auto"),
        (8000, np.arange(1, 201) ** -1.0, 10, "krylov"),
        (8000, [50, 20, 10, *[0.05] * 150], 2, "krylov"),
    ],
)
def test_one_new_gaussian_row_in_a_hundred_is_flagged(rows, variances, kept, method):
    rng = np.random.default_rng(0)
    mixing = np.sqrt(variances)[:, None] * np.linalg.qr(rng.standard_normal((len(variances),) * 2))[0]
    for name, length in (("fitted", rows), ("new", 30_000)):
        write(f"{name}.parquet", vectors(rng.standard_normal((length, len(mixing))) @ mixing), use_dictionary=False)
    succeed("fit", "fitted.parquet", "-o", "store", "-k", kept, "--method", method, "--no-scores", "--outliers")
    assert 0.007 <= rows_of(succeed("transform", "store", "new.parquet", "-o", "scores"), ["outlier"]).mean() <= 0.013


@pytest.mark.parametrize("flags", [[], ["--scale", "--whiten"]])
def test_a_fault_in_one_feature_is_flagged_and_blamed_on_it(flags):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 3)) @ rng.standard_normal((3, 12)) + 0.2 * rng.standard_normal((2000, 12))
    x[:12] += 3 * np.diag(x.std(axis=0) if flags else np.ones(12))
    table = succeed("fit", write("x.parquet", x), "-o", "store", "-k", 3, "--outliers", *flags).table("scores")
    assert [blamed[0] for blamed in table["blame"].to_pylist()[:12]] == [f"x{index}" for index in range(12)]
    assert [bool(blamed) for blamed in table["blame"].to_pylist()] == table["outlier"].to_pylist()
    truth = pca(x, scale=bool(flags))
    along = truth.prepared @ truth.axes
    assert_allclose(table["t2"], (along[:, :3] ** 2 / truth.variances[:3]).sum(axis=1), rtol=1e-9)
    assert_allclose(table["q"], (along[:, 3:] ** 2).sum(axis=1), rtol=1e-9)


def test_a_label_named_like_an_output_is_refused():
    write("b.parquet", {"q": list("abcd"), "x": B[:, 0], "y": B[:, 1]})
    assert "a column 'q'" in refuse("fit", "b.parquet", "-o", "store", "--outliers")
    assert pq.read_table(succeed("fit", "b.parquet", "-o", "store")["paths"]["scores"])["q"].to_pylist() == list("abcd")


def test_a_version_can_come_with_its_report():
    outcome = succeed("fit", write("b.parquet", B), "-o", "store", "--report")
    assert Path(outcome["paths"]["report"]).samefile("store/latest/report.html")
