"""However the rows are split, the merged summaries give the PCA of them all."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca.core.model.model import Options
from streampca.core.precision import TOLERANCE
from streampca.core.solve.solving import solve
from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise
from streampca.core.summary.summary import merge
from tests.core.support import forms, offsets, summary_of
from tests.oracle import B_AXES, B_SCORES, B_VARIANCES, B, assert_exact, awkward, pca


def folded_at_random(rng, x, form, weights=None):
    """Random blocks, merged in a random tree."""
    cuts = [0, *sorted(rng.integers(0, len(x) + 1, rng.integers(0, 12))), len(x)]
    parts = [summary_of(x[a:b], form, None if weights is None else weights[a:b]) for a, b in pairwise(cuts)]
    while len(parts) > 1:
        rng.shuffle(parts)
        take = rng.integers(2, 5)
        parts = [merge(parts[:take]), *parts[take:]]
    return parts[0]


@forms
@pytest.mark.parametrize("seed", range(4))
def test_any_split_equals_the_oracle_or_says_that_it_may_not(form, seed):
    rng = np.random.default_rng(seed)
    trusted = 0
    for _ in range(150):
        rows, columns = int(rng.choice([2, 3, 9, 60, 700])), int(rng.choice([1, 2, 7, 40]))
        shape = {"offset": rng.choice([0, 1e6, 1e12]), "scales": rng.choice([0, 12])}
        x = awkward(rng, rows, columns, condition=rng.choice([1, 1e3, 1e9]), **shape)
        weights = rng.uniform(0.1, 5, rows) if rng.random() < 0.3 else None
        if rng.random() < 0.3:
            x[1:][rng.random((rows - 1, columns)) < 0.3] = np.nan
        settings = {"center": bool(rng.random() < 0.8), "scale": bool(rng.random() < 0.4)}
        truth = pca(x, weights=weights, **settings)
        options = Options(int(rng.integers(1, columns + 1)), **settings)
        model = solve(folded_at_random(rng, x, form, weights), options)
        if form == "tsqr" or model.gram_error <= TOLERANCE:
            assert_exact(model.variances, model.axes, truth)
            trusted += 1
    assert trusted > 60


@forms
def test_a_periodic_column_does_not_fool_the_shift(form):
    x = np.random.default_rng(0).standard_normal((32 * 4000, 2)) * 1e-3
    x[::4000] += 1e6
    model = solve(summary_of(x, form), Options(1))
    assert_exact(model.variances, model.axes, pca(x), tolerance=1e-13)


@forms
@offsets
def test_one_row_at_a_time(form, offset):
    model = solve(merge([summary_of([row], form) for row in B + offset]), Options(2))
    assert_allclose(model.variances, B_VARIANCES, rtol=1e-13)
    assert_allclose(model.axes, B_AXES, atol=1e-13)
    assert_allclose(model.project(model.deviations(B + offset)), B_SCORES, atol=1e-12)


@forms
@offsets
def test_uneven_batches(form, offset):
    parts = [summary_of(np.array(rows) + offset, form) for rows in ([[0, 0], [0, 0]], [[3, 4]])]
    assert_allclose(solve(merge(parts), Options(2)).variances, [25 / 3, 0], rtol=1e-13)


@forms
def test_small_batches_can_overturn_the_first_component(form):
    parts = [summary_of([[2, 0], [-2, 0]], form)] + [summary_of([[0, 1], [0, -1]], form)] * 10
    model = solve(merge(parts), Options(1))
    assert_allclose(model.axes[:, 0], [0, 1], atol=1e-14)
    assert model.variances[0] == pytest.approx(20 / 21, rel=1e-13)


@forms
def test_rows_of_no_weight_change_nothing(form):
    summary = summary_of([[1e15, -1e15], *B], form, np.array([0.0, 1, 1, 1, 1]))
    assert_allclose(solve(summary, Options(2)).variances, B_VARIANCES, rtol=1e-13)


def test_few_rows_of_many_columns_make_no_square_matrix():
    x = np.random.default_rng(0).standard_normal((20, 60_000))
    summary = merge([summary_of(x[:7]), summary_of(x[7:])])
    model = solve(summary, Options("all"))
    assert summary.matrix.shape == (19, 60_000)
    assert np.count_nonzero(model.variances) == 19
    assert_exact(model.variances, model.axes, pca(x))


def test_row_counts_do_not_overflow():
    huge = replace(summary_of(B).weighted(7.5e8), rows=3 * 10**9, squared_weight=3e9)
    both = merge([huge, huge])
    assert both.rows == 6 * 10**9
    assert_allclose(solve(both, Options(2)).variances, [112.5, 12.5], rtol=1e-9)


def test_summaries_of_no_weight_add_only_their_counts():
    summary, empty = summary_of(B), summarise([], 2, "tsqr")
    weightless = summary_of(B, weights=np.zeros(4))
    dropped = summarise([Block.empty(2, Counter(dropped=3))], 2, "tsqr")
    for others, rows, tally in [([empty], 4, {}), ([weightless], 8, {}), ([empty, dropped], 4, {"dropped": 3})]:
        merged = merge([*others, summary])
        assert (merged.rows, merged.weight, merged.tally) == (rows, 4, tally)
        assert merged.matrix.tolist() == summary.matrix.tolist()
