"""What the figures show, against NumPy, and that each is valid Plotly."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca.core.model.diagnostics import varimax
from streampca.core.model.model import Options
from streampca.core.model.outliers import Outliers
from streampca.core.solve.solving import solve
from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise
from streampca.errors import SettingsError
from streampca.report import FIGURES, Findings, Sample, correlation_of, figure
from streampca.report.findings import Milestone
from streampca.report.page import render
from tests.report.support import correlated, words


def findings_of(rows, form="tsqr", exact=True, labels=None, color=None, **options):
    summary = summarise([Block(rows)], rows.shape[1], form)
    model = solve(summary, Options(**options))
    outliers = Outliers.of(model, 0.99)
    return Findings(
        model,
        [f"x{index}" for index in range(rows.shape[1])],
        len(rows),
        correlation_of(summary, model) if exact else None,
        Sample.of(model, rows, labels, outliers),
        color=color,
        outliers=outliers,
        rotated=varimax(model)[0],
        history=[Milestone(1, "", 5, [], None), Milestone(2, "", 9, [0.5], {"distance": 1, "angle": 2, "swaps": []})],
    )


def places(names):
    return [int(name[1:]) for name in names]


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_passes_plotlys_validation(name):
    labels = pa.table({"kind": ["a", "b"] * 40})
    assert figure(findings_of(correlated(80, 5), labels=labels, color="kind", components=3), name).data


def test_scree_marks_the_choice_among_shares_of_the_whole():
    rows = correlated(100, 6)
    variances = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    drawn = figure(findings_of(rows, components=2), "scree")
    for trace, expected in zip(drawn.data, (variances[:2], variances[2:], variances.cumsum()), strict=True):
        np.testing.assert_allclose(trace.y, expected / variances.sum())
    assert drawn.layout.shapes[0].x0 == 2.5


def test_circle_points_at_each_features_correlations_with_the_scores():
    rows = correlated(100, 5)
    found = findings_of(rows, whiten=True)
    tips = figure(found, "circle", x=3, y=1).data[0]
    expected = np.corrcoef(rows.T, found.sample.scores.T)[places(tips.text), 5:]
    np.testing.assert_allclose(np.c_[tips.x, tips.y], expected[:, [2, 0]])


@pytest.mark.parametrize(("form", "exact"), [("gram", True), ("tsqr", True), ("tsqr", False)])
def test_heatmap_holds_the_correlations_with_related_features_together(form, exact):
    random = np.random.default_rng(0)
    rows = random.standard_normal((300, 3))[:, np.arange(9) % 3] * random.choice([-1, 1], 9)
    rows += 0.3 * random.standard_normal(rows.shape) + 1e6
    drawn = figure(findings_of(np.c_[rows, np.ones(300)], form, exact), "correlations")
    order = places(drawn.layout.xaxis.ticktext)
    np.testing.assert_allclose(drawn.data[0].z, np.corrcoef(rows[:, order].T), atol=1e-9)
    assert np.count_nonzero(np.diff(np.array(order) % 3)) == 2


@pytest.mark.parametrize("width", [2, 3])
def test_principal_axes_are_drawn_in_the_features_own_units(width):
    rows = correlated(200, width) * [1, 100, 7][:width] + 50
    variances, axes = np.linalg.eigh(np.corrcoef(rows.T))
    first = figure(findings_of(rows, scale=True), "axes").data[1]
    ends = np.array([first[axis] for axis in "xyz"[:width]])
    np.testing.assert_allclose(ends.mean(axis=1), rows.mean(axis=0))
    expected = 4 * np.sqrt(variances[-1]) * axes[:, -1] * rows.std(axis=0, ddof=1)
    np.testing.assert_allclose(np.abs(ends[:, 1] - ends[:, 0]), np.abs(expected))


def test_only_a_positive_long_tailed_feature_gets_a_log_violin():
    normal = np.random.default_rng(0).standard_normal((500, 3))
    rows = np.c_[normal[:, 0] + 5, np.exp(2 * normal[:, 1]), np.exp(2 * normal[:, 2]) - 1]
    layout = figure(findings_of(rows), "violins").layout
    assert [layout[axis].type for axis in ("xaxis", "xaxis2", "xaxis3")] == [None, "log", None]


def test_feature_at_a_large_offset_is_drawn_less_a_number_that_its_axis_names():
    rows = correlated(50, 3) + np.array([0, 1.7e12, -3e9])
    drawn = figure(findings_of(rows), "axes")
    assert [drawn.layout.scene[f"{axis}axis"].title.text for axis in "xyz"] == ["x0", "x1 − 1.7e+12", "x2 + 3e+09"]
    np.testing.assert_array_equal(drawn.data[0].y, rows[:, 1] - 1.7e12)
    assert np.mean(drawn.data[1].y) == pytest.approx(np.mean(drawn.data[0].y), abs=1e-3)


def test_long_names_that_differ_only_in_the_middle_stay_apart():
    names = [f"customer_lifetime_value_trailing_{months}_months_in_dollars" for months in (12, 24, 36)]
    ticks = figure(replace(findings_of(correlated(20, 3)), names=names), "loadings_map").layout.yaxis.ticktext
    assert ticks == tuple(f"customer…g_{months}_months_in…" for months in (12, 24, 36))


def test_of_very_many_features_the_strongest_are_shown():
    random = np.random.default_rng(0)
    rows = random.standard_normal((12, 100_000)) / 100
    rows[:, [70_000, 5]] += random.standard_normal((12, 2)) * [50, 10]
    found = findings_of(rows, exact=False, components=3)
    assert found.sample.values.shape == (12, 30)
    assert figure(found, "loadings").layout.yaxis.ticktext[0] == "x70000"
    assert {"x70000", "x5"} <= set(figure(found, "correlations").layout.xaxis.ticktext)
    page = render(found, "wide")
    assert "Correlations are estimated from the sample." in page
    assert len(page) < 6_000_000


def test_asking_for_what_is_not_there_says_why():
    found = findings_of(correlated(20, 2))
    for name, options, message in [
        ("biplott", {}, "Did you mean 'biplot'"),
        ("scores_3d", {}, "needs three components"),
        ("biplot", {"x": 0}, "must be from 1 to 2"),
        ("scree", {"x": 1}, "has no option 'x'"),
    ]:
        with pytest.raises(SettingsError, match=message):
            figure(found, name, **options)


@settings(max_examples=25)
@given(
    length=st.integers(2, 12),
    kinds=st.lists(st.sampled_from(["normal", "constant", "copy", "binary", "spike"]), max_size=4),
    size=st.sampled_from([1e-40, 1, 1e40]),
    offset=st.sampled_from([0, 1e12]),
    options=st.fixed_dictionaries({name: st.booleans() for name in ("center", "scale", "whiten")}),
    components=st.sampled_from([1, 2, "all"]),
)
def test_any_model_gives_a_page_with_no_nan_in_its_words(length, kinds, size, offset, options, components):
    random, numbers = np.random.default_rng(length), np.arange(length)
    first = random.standard_normal(length)
    made = {"constant": numbers * 0, "copy": first, "binary": numbers % 2, "spike": (numbers == 0) * 1e6}
    rows = np.column_stack([first, *(made.get(kind, random.standard_normal(length)) for kind in kinds)])
    page = render(findings_of((rows + offset) * size, components=components, **options), "odd")
    assert not {"nan", "inf", "nan%"} & set(words(page, "<body", "<script").replace(".", " ").split())
