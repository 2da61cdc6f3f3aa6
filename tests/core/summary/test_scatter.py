"""The quick ways to multiply long blocks must lose nothing beside the slow ones."""

import tracemalloc

import numpy as np
import pytest

from streampca.core import factors
from streampca.core.model.model import Options
from streampca.core.solve.solving import solve
from streampca.core.summary import preconditioner, single, summarising
from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import merge
from tests.oracle import assert_exact, awkward, pca, with_spectrum


def summary_of(x, form, weights=None, step=2000):
    cuts = [slice(at, at + step) for at in range(0, len(x), step)]
    return summarise([Block(x[cut], None if weights is None else weights[cut]) for cut in cuts], x.shape[1], form)


def troubled(rng, x):
    """Dependent, constant and rare columns, and a change of regime midway."""
    x, half = x.copy(), len(x) // 2
    changes = [
        lambda: np.add(x[:, 1], x[:, 2], out=x[:, 0]),
        lambda: np.copyto(x[:, 3], x[:, 4]),
        lambda: x[:, 5].fill(0.1),
        lambda: np.copyto(x[:, 6], np.arange(len(x)) == half),
        lambda: np.multiply(x[half:, 7], 1e8, out=x[half:, 7]),
        lambda: np.copyto(x[half:], x[half:, ::-1].copy()),
    ]
    for change in changes:
        if rng.random() < 0.3:
            change()
    return x


@pytest.fixture(params=["one panel", "many"])
def panels(request, monkeypatch):
    if request.param == "many":
        monkeypatch.setattr(preconditioner, "PANEL_COLUMNS", 7)
        monkeypatch.setattr(factors, "TRIANGLE_WIDTH", 1)


@pytest.mark.usefixtures("panels")
@pytest.mark.parametrize("seed", range(4))
def test_a_factor_of_long_blocks_is_as_good_as_an_svd(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        shape = {"offset": rng.choice([0, 1e6]), "scales": rng.choice([0, 12])}
        x = troubled(rng, awkward(rng, 9000, 30, condition=rng.choice([1, 1e3, 1e7, 1e13]), **shape))
        weights, scale = rng.uniform(0.1, 5, len(x)) if rng.random() < 0.3 else None, bool(rng.random() < 0.5)
        if rng.random() < 0.2:
            x[2500:2600, 10] = np.nan
        model = solve(summary_of(x, "tsqr", weights), Options("all", scale=scale))
        assert_exact(model.variances, model.axes, pca(x, weights=weights, scale=scale))


@pytest.mark.usefixtures("panels")
def test_ill_conditioned_and_dependent_columns_need_no_slow_qr(monkeypatch):
    x = awkward(np.random.default_rng(0), 20_000, 30, condition=1e10)
    x[:, 0], x[:, 1], x[:, 2] = x[:, 3] + x[:, 4], x[:, 5], 7
    monkeypatch.setattr(summarising, "centred_factor", None)
    model = solve(summary_of(x, "tsqr"), Options("all"))
    assert_exact(model.variances, model.axes, pca(x))
    assert model.variances[-3:].tolist() == [0, 0, 0]
    assert model.sdev[2] == 0


def test_hundreds_of_ill_conditioned_columns_in_several_chunks(monkeypatch):
    x = awkward(np.random.default_rng(0), 4200, 300, condition=1e9, scales=4)
    x[:, 290], x[:, 150] = x[:, 1] - x[:, 200], 3
    monkeypatch.setattr(summarising, "centred_factor", None)  # a short last block needs none either
    model = solve(merge([summary_of(part, "tsqr", step=650) for part in np.split(x, 3)]), Options("all"))
    assert_exact(model.variances, model.axes, pca(x))
    assert model.variances[-2:].tolist() == [0, 0]


@pytest.mark.usefixtures("panels")
def test_a_column_that_starts_constant_keeps_its_own_scale():
    rng = np.random.default_rng(0)
    x = awkward(rng, 8000, 30, condition=1e9)
    x[:, 4] = 1e-20 * rng.standard_normal(8000) * (np.arange(8000) >= 2000)
    assert solve(summary_of(x, "tsqr"), Options(2)).sdev[4] == pytest.approx(x[:, 4].std(ddof=1), rel=1e-12, abs=0)


@pytest.mark.parametrize("kind", ["smooth", "offset", "ratings", "binary", "tenths", "steep", "tiny", "huge"])
def test_float32_products_keep_the_promise_or_say_that_they_do_not(kind):
    x = with_spectrum(np.random.default_rng(0), 24_000, np.arange(1, 97) ** (-4.0 if kind == "steep" else -1.0))
    x = {
        "offset": x + 1e4,
        "ratings": (x * 8 + 3).round().clip(1, 5),
        "binary": x > 0.2,
        "tenths": (x * 4 + 5).round() / 10,
        "tiny": x * 1e-25,
        "huge": x * 1e25,
    }.get(kind, x)
    x = x.astype(np.float32)
    model, truth = solve(summary_of(x, "gram32", step=4000), Options(10)), pca(x)
    assert np.abs(model.variances[:10] / truth.variances[:10] - 1).max() <= max(model.error, 1e-7)
    assert (model.error <= 1e-6) == (kind not in ("steep", "tenths", "offset")), model.error


@pytest.mark.parametrize("start", [1100, 4000])
@pytest.mark.parametrize("level", [0.3, 0.7, 6999.3])
def test_float32_products_notice_rounding_that_starts_after_the_first_rows(start, level):
    x = np.outer(np.random.default_rng(0).random(12_000) < 0.4, np.full(64, level)).astype(np.float32)
    x[:start] = 0
    model = solve(summary_of(x, "gram32", step=4000), Options(1))
    assert abs(model.variances[0] / pca(x).variances[0] - 1) <= max(model.error, 5e-7)


@pytest.mark.parametrize("level", [0.83, 0.93])
@pytest.mark.parametrize("earlier", ["no bias", "the same bias in a column of its own"])
def test_float32_products_notice_rounding_in_any_column(level, earlier):
    rng = np.random.default_rng(0)
    x = 0.2 * rng.standard_normal((12_288, 64))
    x[:, :2] *= 6  # each is larger than any that jumps, but those are larger together
    x[4096:, 10:22] = level * rng.choice([-1, 1], (8192, 1))
    if earlier != "no bias":
        x[:4096, :2] = level * rng.choice([-1, 1], (4096, 2))
    x = x.astype(np.float32)
    model = solve(summary_of(x, "gram32", step=4096), Options(1))
    assert abs(model.variances[0] / pca(x).variances[0] - 1) <= max(model.error, 5e-7)


@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_usual_embeddings_keep_float32_products_and_little_is_multiplied_twice(stored, monkeypatch):
    x = with_spectrum(np.random.default_rng(0), 8192, np.arange(1, 257) ** -0.5).astype(stored).astype(np.float32)
    doubled, product = [], single.cross_product

    def watched(rows):
        doubled.append(rows.size * rows.shape[1] * (rows.dtype == np.float64))
        return product(rows)

    monkeypatch.setattr(single, "cross_product", watched)
    assert 0 < solve(summary_of(x, "gram32", step=4096), Options(10)).error <= 1e-6
    assert sum(doubled) <= (single.PROBE_ROWS + len(x) / 10) * 256**2  # multiplications


@pytest.mark.parametrize("seed", range(15))
def test_the_error_of_float32_products_is_never_more_than_they_say(seed):
    rng = np.random.default_rng(seed)
    width = int(rng.choice([64, 160]))
    x = awkward(rng, 40_000, width, condition=rng.choice([1, 3]), offset=rng.choice([0, 5]))
    x = [x, x.astype(np.float16), np.round(x * 8) / 127, np.sign(x - x.mean(0)) * rng.random(), np.round(x) * 0.3][
        seed % 5
    ]
    x = x[np.arange(len(x)) % rng.choice([2000, 700, len(x)])].astype(np.float32)  # repeated rows repeat their errors
    parts = [summary_of(half, "gram32") for half in np.split(x, 2)]
    truth = np.linalg.eigvalsh(np.cov(x.T, dtype=np.float64))[::-1]
    for kept in (1, width // 2, width - 1):
        model = solve(merge(parts), Options(kept))
        assert np.abs(model.variances[:kept] / truth[:kept] - 1).max() <= model.error


def test_dead_dimensions_and_many_components_do_not_need_float64():
    x = awkward(np.random.default_rng(0), 200_000, 96, condition=3).astype(np.float32)
    x[:, :2] *= np.float32([1e-32, 1e-9])
    summary, truth = summary_of(x, "gram32", step=4000), np.cov(x.T, dtype=np.float64)
    model = solve(summary, Options(64))
    assert summary.noise > 0
    assert model.error <= 1e-6
    np.testing.assert_allclose(model.variances[:64], np.linalg.eigvalsh(truth)[:-65:-1], 1e-6)
    np.testing.assert_allclose(model.sdev, np.sqrt(np.diag(truth)), 1e-6)


def test_float32_products_of_deficient_rank():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal((5, 64))[rng.integers(5, size=4000)].astype(np.float32)
        model = solve(summary_of(x, "gram32", step=4000), Options(1))
        assert model.variances[0] == pytest.approx(pca(x).variances[0], rel=model.error)


@pytest.mark.parametrize("offset", [0, 1e10])
@pytest.mark.parametrize("seed", range(3))
def test_few_gaps_give_the_same_as_many(offset, seed):
    rng = np.random.default_rng(seed)
    x = awkward(rng, 12_000, 80, offset=offset) + np.linspace(0, 5, 12_000)[:, None]  # so that the fill moves
    x[rng.random(x.shape) < np.repeat([0.01, 0.3, 0.002], 4000)[:, None]] = np.nan
    x[:4000, 7], x[8000:, 9] = np.nan, np.nanmax(x[:, 9])
    model = solve(summary_of(x, "gram", step=4000), Options(10))
    assert_exact(model.variances, model.axes, pca(x))


def test_a_block_of_nearly_all_gaps_needs_few_copies():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((5000, 40)) < 0.98, np.nan, rng.random((5000, 40)))
    tracemalloc.start()
    try:
        summarise([Block(x)], 40, "gram")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * x.nbytes  # the budget is for ten, of which reading takes several
