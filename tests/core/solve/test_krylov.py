import numpy as np
import pytest
from scipy import sparse

from streampca.core.model.drift import follow
from streampca.core.model.model import Options
from streampca.core.model.outliers import Outliers
from streampca.core.solve.krylov import Limits
from streampca.core.solve.shifted import Product, Shifted
from streampca.core.solve.solving import solve, solve_by_products
from streampca.core.summary.blocks import Block
from streampca.core.summary.moments import merge_moments
from streampca.core.summary.summarising import summarise
from streampca.errors import ConvergenceError
from tests.oracle import assert_exact, awkward, pca, with_spectrum


def by_krylov(x, components, *, weights=None, start=None, block=32, basis=200, passes=300, **settings):
    cuts = [slice(at, at + 97) for at in range(0, x.shape[0], 97)]
    blocks = [Block(x[cut], None if weights is None else weights[cut]) for cut in cuts]
    kinds = {single: [Shifted.of(each, single) for each in blocks] for single in {False, x.dtype == np.float32}}
    moments = merge_moments([moments for _, moments in kinds[x.dtype == np.float32]])

    def multiply(vectors, single):
        product = Product(vectors, moments, single)
        for shifted, _ in kinds[single]:
            product.add(shifted)
        return product.result()

    return solve_by_products(moments, Options(components, **settings), multiply, Limits(block, basis, passes), start)


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_the_oracle_whatever_the_offsets_scales_gaps_and_weights(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        rows, columns = int(rng.choice([2, 9, 60, 400])), int(rng.choice([1, 3, 20, 150]))
        shape = {"offset": rng.choice([0, 1e6, 1e12]), "scales": rng.choice([0, 0, 12])}
        x = awkward(rng, rows, columns, condition=rng.choice([1, 1e3, 1e9]), **shape)
        weights = rng.uniform(0.1, 5, rows) if rng.random() < 0.3 else None
        if rng.random() < 0.3:
            x[1:][rng.random((rows - 1, columns)) < 0.3] = np.nan
        settings = {"center": bool(rng.random() < 0.8), "scale": bool(rng.random() < 0.4)}
        model = by_krylov(x, int(rng.integers(1, 13)), weights=weights, basis=rng.choice([0, 120]), **settings)
        truth = pca(x, weights=weights, **settings)
        assert_exact(model.variances, model.axes, truth)
        assert model.total_variance == pytest.approx(truth.variances.sum(), rel=1e-11)


SPECTRA = {
    "flat": np.linspace(1, 0.9, 300),
    "all tied": np.ones(300),
    "tied across the cut": [9] * 3 + [4] * 40 + list(np.linspace(1, 0.5, 257)),
    "more ties than a block holds": [5] * 24 + list(np.linspace(4, 0.5, 276)),
    "nearly tied": list(1 + 1e-8 * np.arange(60)[::-1]) + list(np.linspace(0.5, 0.1, 240)),
    "deficient": [5, 3, 1] + [0] * 297,
    "steep": np.geomspace(1, 1e-200, 300),
    "one giant": [1e14, *np.arange(1, 300) ** -1.0],
}


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("block", [16, 56])
def test_hard_spectra(name, block):
    x = with_spectrum(np.random.default_rng(0), 500, SPECTRA[name])
    model = by_krylov(x, 28, block=block, basis=180)
    assert_exact(model.variances, model.axes, pca(x))


def test_components_beyond_the_rank_have_no_variance():
    model = by_krylov(with_spectrum(np.random.default_rng(0), 400, SPECTRA["deficient"]), 6)
    assert model.variances[3:].tolist() == [0] * 297
    assert not model.discarded.any()


def test_it_fails_rather_than_stop_short():
    with pytest.raises(ConvergenceError, match="did not converge"):
        by_krylov(with_spectrum(np.random.default_rng(0), 500, SPECTRA["flat"]), 5, basis=0, passes=8)


@pytest.mark.parametrize("newcomer", [100.0, 8.05])
def test_a_warm_start_finds_a_direction_that_it_does_not_touch(newcomer):
    x = with_spectrum(np.random.default_rng(0), 900, [10, 9, 8, newcomer, *np.linspace(7, 1, 596)])
    truth = pca(x)
    stale = truth.axes[:, np.isin(truth.variances.round(6), [10, 9, 8])]
    model = by_krylov(x, 3, start=stale)
    assert_exact(model.variances, model.axes, truth)


def test_a_warm_start_saves_passes():
    x = with_spectrum(np.random.default_rng(0), 900, [10, 9, 8, *np.linspace(3, 1, 597)])
    cold = by_krylov(x, 3)
    assert by_krylov(x, 3, start=cold.axes).passes < 0.7 * cold.passes


@pytest.mark.parametrize("kind", ["smooth", "ratings", "steep", "tiny", "huge"])
def test_float32_rows_keep_their_promise(kind):
    rng = np.random.default_rng(0)
    x = with_spectrum(rng, 2000, np.arange(1, 201) ** (-5.0 if kind == "steep" else -1.0))
    x = {"ratings": (x * 8 + 3).round().clip(1, 5), "tiny": x * 1e-30, "huge": x * 1e30}.get(kind, x + 10)
    model = by_krylov(x := x.astype(np.float32), 10)
    assert_exact(model.variances, model.axes, pca(x), 1e-6)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("gaps", [False, True])
def test_sparse_rows_with_a_column_of_large_mean(scale, gaps):
    rng = np.random.default_rng(0)
    x = rng.exponential(size=(600, 200)) * (rng.random((600, 200)) < 0.05)
    x[:, 7], x[:, 8], x[:, 9] = 1e10 + rng.standard_normal(600), 3.3, 0
    x[rng.random(x.shape) < 0.01 * gaps] = np.nan
    model, truth = by_krylov(sparse.csr_array(x), 8, scale=scale), pca(x, scale=scale)
    assert_exact(model.variances, model.axes, truth)
    expected = truth.prepared @ model.axes
    np.testing.assert_allclose(model.scores(sparse.csr_array(x), gaps), expected, atol=1e-5 if gaps else 1e-10)


@pytest.mark.parametrize("decay", [0.0, 0.5, 1.0, 2.0])
def test_what_is_not_solved_for_is_estimated(decay):
    x = with_spectrum(np.random.default_rng(1), 800, [50, 40, 30, *np.arange(1, 498) ** -decay])
    rest = pca(x).variances[3:]
    errors = by_krylov(x, 3).discarded / [rest.sum(), *(((rest / rest.sum()) ** n).sum() for n in (2, 3))] - 1
    assert (np.abs(errors) < [1e-9, 0.15, 0.4]).all()


@pytest.mark.parametrize(("form", "rows"), [("gram", 1500), ("tsqr", 1250)])
def test_a_large_summary_is_solved_only_for_what_is_asked(form, rows):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 1300)) * np.arange(1, 1301) ** -0.5 + 1e6
    model, truth = solve(summarise([Block(x)], 1300, form), Options(5)), pca(x)
    assert len(model.variances) == 5
    assert_exact(model.variances, model.axes, truth, 1e-12)
    np.testing.assert_allclose(model.ratios, truth.variances[:5] / truth.variances.sum(), rtol=1e-12)


def test_float32_rows_with_one_far_from_the_rest():
    x = np.random.default_rng(0).standard_normal((300, 120)).astype(np.float32)
    x[0] = 1e9
    model = by_krylov(x, 10)
    assert_exact(model.variances, model.axes, pca(x), 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_float32_sums_of_one_repeated_value(seed):
    x = np.outer(np.random.default_rng(seed).random(6000) < 0.5, np.full(40, 0.3)).astype(np.float32)
    shifted, moments = Shifted.of(Block(sparse.csr_array(x)), single=True)
    (product := Product(axis := np.full((1, 40), 40**-0.5), moments, single=True)).add(shifted)
    assert np.vdot(product.result(), axis) / 5999 == pytest.approx(pca(x).variances[0], rel=1e-6)


@pytest.mark.parametrize("size", [1e-41, 3e37])
def test_float32_rows_at_the_ends_of_their_range(size):
    x = (np.random.default_rng(0).standard_normal((300, 60)) * size).astype(np.float32)
    model = by_krylov(x, 3)
    assert_exact(model.variances, model.axes, pca(x), 1e-6)


@pytest.mark.parametrize("size", [1e-150, 1e150])
@pytest.mark.parametrize("is_partial", [False, True])
def test_outliers_and_drift_do_not_depend_on_the_unit(size, is_partial):
    def found(x):
        old, new = (
            by_krylov(rows, 3) if is_partial else solve(summarise([Block(rows)], 80, "tsqr"), Options(3))
            for rows in (x[:300], x)
        )
        return Outliers.of(old, 0.9).score(x)[1], follow(old, range(80), new, range(80))[1].distance

    x = awkward(np.random.default_rng(0), 400, 80, condition=10)
    (plain, distance), (sized, sized_distance) = found(x), found(x * size)
    assert plain.outlier.any()
    assert (plain.outlier.tolist(), plain.blame.tolist()) == (sized.outlier.tolist(), sized.blame.tolist())
    assert sized_distance == pytest.approx(distance)


def test_a_warm_start_with_fewer_features_than_a_block_has_vectors():
    x = awkward(np.random.default_rng(0), 100, 20)
    model = by_krylov(x, 2, block=24, start=by_krylov(x[:50], 2).axes)
    assert_exact(model.variances, model.axes, pca(x))


def test_a_float32_row_that_holds_most_of_the_variance_is_multiplied_exactly():
    x = np.random.default_rng(0).standard_normal((200, 300)).astype(np.float32)
    x[50] *= 1000
    truth, (shifted, moments) = pca(x), Shifted.of(Block(x), single=True)
    vectors = truth.axes[:, 0] + 1e-3 * np.random.default_rng(1).standard_normal((32, 300))
    (product := Product(vectors, moments, single=True)).add(shifted)
    expected = ((truth.prepared @ vectors.T) ** 2).sum(axis=0)
    np.testing.assert_allclose((product.result() * vectors).sum(axis=1), expected, rtol=3e-8)
