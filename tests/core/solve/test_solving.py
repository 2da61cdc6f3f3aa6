"""A summary is solved to full accuracy, by the stated conventions, or refused with a reason."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from streampca.core.model.model import Options
from streampca.core.precision import TOLERANCE
from streampca.core.solve.solving import solve
from streampca.core.summary.summary import merge
from streampca.errors import DataError
from tests.core.support import forms, offsets, summary_of
from tests.oracle import B, awkward, pca


@forms
def test_columns_of_very_different_scale_keep_every_digit(form):
    x = awkward(np.random.default_rng(1), 80, 32, scales=14)
    with mpmath.workdps(70):
        exact = mpmath.matrix(x.tolist())
        exact -= mpmath.ones(80, 80) * exact / 80
        truth = sorted(map(float, mpmath.eigsy(exact.T * exact / 79, eigvals_only=True)), reverse=True)
    assert_allclose(solve(summary_of(x, form), Options("all")).variances, truth, rtol=1e-11)


@forms
@offsets
def test_a_constant_column_has_no_loading(form, offset):
    part = summary_of(np.column_stack([B, [0.1] * 4]) + offset, form, np.full(4, 0.3))
    model = solve(merge([part] * 3), Options(3, scale=True))
    assert_allclose(model.variances, [1.788024, 0.211976, 0], rtol=2e-6)
    assert model.axes[2].tolist() == [0, 0, 1]
    assert model.sdev[2] == 0


@forms
@offsets
def test_a_null_direction_has_variance_and_scores_of_zero(form, offset):
    x = np.column_stack([B, B.sum(axis=1)]) + offset
    model = solve(summary_of(x, form), Options(3, whiten=True))
    assert_allclose(model.variances, [444.458881, 16.874452, 0], rtol=1e-7)
    assert model.project(model.deviations(x))[:, 2].tolist() == [0] * 4
    assert model.gram_error > TOLERANCE


@pytest.mark.parametrize(("share", "kept"), [(0.85, 1), (0.9, 1), (0.95, 2), (1.0, 2)])
def test_a_share_of_variance_chooses_the_count(share, kept):
    model = solve(summary_of(B), Options(share))
    assert model.components == kept
    assert model.ratios[0] == pytest.approx(0.9)


def test_tied_loadings_make_the_first_positive():
    model = solve(summary_of(B), Options(2, scale=True))
    assert model.variances.sum() == pytest.approx(2)
    assert (model.axes[0] > 0).all()


@forms
def test_counts_equal_repeated_rows(form):
    model = solve(summary_of(B, form, np.array([1.0, 1, 10, 10])), Options(2, counts=True))
    assert_allclose(model.variances, pca(np.repeat(B, [1, 1, 10, 10], axis=0)).variances, rtol=1e-13)


@forms
@pytest.mark.parametrize(("rows", "cause"), [(B[:1], "at least 2 rows"), (B * 1e200, "too large")])
def test_what_cannot_be_solved_says_why(form, rows, cause):
    with pytest.raises(DataError, match=cause):
        solve(summary_of(rows, form), Options())
