import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca.core.solve.krylov import Limits
from streampca.engine import chunks, products
from streampca.fit import costs
from tests.oracle import assert_exact, pca, with_spectrum
from tests.support import refuse, sets, succeed, vectors, write


def spiked(rng, rows, columns, rank=6):
    return rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, columns)) + rng.random((rows, columns)) + 1e6


def save(path, x):
    return write(path, vectors(x), use_dictionary=False, row_group_size=200)


def test_few_rows_of_many_columns_are_exact_and_can_be_updated_and_forgotten():
    x = np.random.default_rng(0).standard_normal((26, 60_000)) + 1e9
    first = succeed("fit", save("a.parquet", x[:20]), "-o", "store", "-k", "all", "--scale")
    first.assert_is_pca_of(x[:20], scale=True)
    assert (first["method"], np.count_nonzero(first.variances)) == ("tsqr", 19)
    more = succeed("update", "store", save("b.parquet", x[20:]), "--set=model.components=3")
    more.assert_is_pca_of(x, scale=True)
    assert more["files"]["read"] == 1
    assert_allclose(more.scores, pca(x, scale=True).prepared @ more.axes, atol=1e-9)
    succeed("forget", "store", "a.parquet").assert_is_pca_of(x[20:], scale=True)


@pytest.mark.parametrize("cache", [0, 1_500_000, 10**9])
def test_krylov_is_exact_however_much_it_can_keep(cache, monkeypatch):
    x = spiked(np.random.default_rng(0), 2400, 150)
    x[::7, 3] = np.nan
    for number, part in enumerate(np.split(x, 2)):
        save(f"data/{number}.parquet", part)
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1)
    monkeypatch.setattr(products, "_Cache", lambda room, kind=products._Cache: kind(cache))
    flags = ["-k", 4, "--method=krylov", "--missing=mean", "--scale", "--workers=2"]
    outcome = succeed("fit", "data", "-o", "store", *flags)
    outcome.assert_is_pca_of(x, scale=True)
    assert outcome["krylov"]["residual"] < 1e-7
    assert outcome.table("features")["missing"][3].as_py() == 343
    assert not products._CACHES
    assert succeed("fit", "data", "-o", "store", *flags)["status"] == "unchanged"


def test_krylov_refits_follow_weights_pinned_files_and_a_change_of_method():
    rng = np.random.default_rng(0)
    days = [spiked(rng, 60, 80) for _ in range(4)]
    days[2][::5, 0] = np.nan
    for day in (0, 1):
        save(f"data/day={day}/x.parquet", days[day])
    flags = ["-k", 3, "--missing=mean", *sets(refit__half_life={"by": "day", "after": 1})]
    succeed("fit", "data", "-o", "store", "--method=krylov", *flags)
    succeed("update", "store", save("extra/day=2/x.parquet", days[2]))
    os.remove("extra/day=2/x.parquet")
    save("data/day=3/x.parquet", days[3])
    for method in ("krylov", "tsqr", "krylov"):
        outcome = succeed("fit", "data", "-o", "store", "--method", method, *flags)
        assert (outcome["method"], outcome["files"]["read"]) == (method, 3)
        outcome.assert_is_pca_of(np.vstack(days), weights=np.repeat([1, 2, 4, 8], 60))


def test_an_unconverged_model_is_never_published(monkeypatch):
    save("x.parquet", with_spectrum(np.random.default_rng(0), 700, np.linspace(1, 0.99, 600)))
    monkeypatch.setattr(Limits, "passes", property(lambda _: 6, lambda *_: None), raising=False)
    assert "did not converge" in refuse("fit", "x.parquet", "-o", "store", "--method=krylov")
    assert "no model" in refuse("show", "store")


def test_auto_says_why_it_takes_krylov_and_gives_it_up_when_it_is_slow(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(costs, "compare", lambda *_, **__: costs.Recommendation(True, "it is cheap", 8))
    quick, slow = spiked(rng, 600, 500), with_spectrum(rng, 600, np.linspace(1, 0.99, 500))
    for name, x, method in (("quick", quick, "krylov"), ("slow", slow, "tsqr")):
        flags = [save(f"{name}.parquet", x), "-o", name, "-k", 3]
        assert succeed("fit", *flags, "--dry-run")["plan"]["reason"] == "it is cheap"
        outcome = succeed("fit", *flags)
        assert outcome["method"] == method
        assert_exact(outcome.variances, outcome.axes, pca(x))
    assert "converged too slowly" in " ".join(outcome["notes"])


@pytest.mark.parametrize(
    ("shape", "flags", "method"),
    [
        ((6000, 6000), [], "krylov"),
        ((6000, 6000), ["-k", "0.9"], "tsqr"),
        ((6000, 6000), ["--set=refit.mode=append"], "tsqr"),
        ((40, 50_000), [], "tsqr"),
        ((20_000, 600), [], "gram"),
    ],
)
def test_auto_goes_by_shape_components_and_mode(shape, flags, method):
    write("x.parquet", vectors(np.zeros(shape, np.int8)))
    assert succeed("fit", "x.parquet", "-o", "store", "--dry-run", "--memory=16GB", *flags)["method"] == method


@pytest.mark.parametrize(("flag", "cause"), [("-k0.9", "a count"), ("--set=refit.mode=append", "mode: append")])
def test_what_krylov_cannot_do_is_refused_by_name(flag, cause):
    assert cause in refuse("fit", save("x.parquet", np.eye(3)), "-o", "store", "--method=krylov", flag, status=2)


def test_a_first_fit_of_many_shards_leaves_summaries_so_that_a_refit_reads_one(monkeypatch):
    monkeypatch.setattr(costs, "TRIFLE", 0)
    monkeypatch.setattr(costs, "SUMMARY_BONUS", 0)  # as if Krylov were the quicker for a single fit
    shards = np.split(x := spiked(np.random.default_rng(0), 11_700, 500), 9)
    for number, shard in enumerate(shards[:8]):
        save(f"data/{number}.parquet", shard)
    fit = ("fit", "-o", "store", "-k", 3, "--no-scores")
    assert succeed(*fit, save("one.parquet", x), "--dry-run")["method"] == "krylov"
    assert succeed(*fit, "data")["method"] == "gram"
    save("data/8.parquet", shards[8])
    outcome = succeed(*fit, "data")
    outcome.assert_is_pca_of(x)
    assert outcome["files"]["read"] == 1
