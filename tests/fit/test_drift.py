"""Signs that carry over, and the drift between versions."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles

from tests.lake import STORE
from tests.oracle import B, pca
from tests.support import succeed


def both_ways(*rows):
    return np.vstack([rows, np.negative(rows)])


@pytest.mark.parametrize("offset", [0, 1e10])
@pytest.mark.parametrize("flags", [[], ["--full-refresh"]])
def test_a_component_keeps_its_direction(lake, offset, flags):
    lake.put("a", both_ways((101, -100), (1, 1)) + offset)
    before = lake.run().axes
    lake.put("a", both_ways((100, -101), (1, 1)) + offset)
    assert (np.diag(before.T @ lake.run(*flags).axes) > 0.99).all()
    assert before[:, 0] @ succeed("fit", "data", "-o", "fresh").axes[:, 0] < -0.99


@pytest.mark.parametrize("offset", [0, 1e10])
def test_a_swap_is_reported_and_is_no_rotation(lake, offset):
    lake.put("a", both_ways((10, 0), (0, 9)) + offset)
    assert lake.run()["drift"] is None
    lake.put("b", both_ways((0, 5)) + offset)
    outcome = lake.run()
    assert outcome["drift"]["swaps"] == [{"from": "PC1", "to": "PC2"}, {"from": "PC2", "to": "PC1"}]
    assert outcome["drift"]["angle"] == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(outcome.axes, [[0, 1], [1, 0]], atol=1e-12)


def test_distance_and_angle_are_as_defined(lake):
    truths = []
    for name in "ab":
        lake.put(name)
        drift = lake.run("-k", 2)["drift"]
        truths.append(pca(lake.rows()))
    old, new = (each.axes[:, :2] * each.variances[:2] @ each.axes[:, :2].T for each in truths)
    assert drift["distance"] == pytest.approx(np.linalg.norm(new - old) / np.linalg.norm(old), rel=1e-8)
    angles = subspace_angles(*(each.axes[:, :2] for each in truths))
    assert drift["angle"] == pytest.approx(np.degrees(angles.max()), rel=1e-8)


@pytest.mark.parametrize("offset", [0, 1e10])
@pytest.mark.parametrize("method", ["auto", "gram", "tsqr", "krylov"])
def test_a_refit_finds_a_direction_that_had_no_variance(lake, method, offset):
    lake.put("a", np.column_stack([B, np.zeros(4)]) + offset)
    lake.run("-k", 1, "--method", method)
    lake.put("b", both_ways((0, 0, 100)) + offset)
    outcome = lake.run("-k", 1, "--method", method)
    np.testing.assert_allclose(outcome.axes[:, 0], [0, 0, 1], atol=1e-9)
    assert outcome.variances[0] == pytest.approx(4000, rel=1e-9)


def test_small_batches_are_not_truncated_away(lake):
    lake.put("first", both_ways((2, 0)))
    lake.run("-k", 1)
    for number in range(10):
        outcome = succeed("update", STORE, lake.put(f"../later/{number}", both_ways((0, 1))))
    np.testing.assert_allclose(outcome.axes[:, 0], [0, 1], atol=1e-12)
    assert outcome.variances[0] == pytest.approx(20 / 21, rel=1e-12)


@pytest.mark.parametrize("offset", [0, 1e10])
def test_batches_of_one_row_add_up(lake, offset):
    lake.put("a", np.zeros((0, 2)))
    lake.put("b", B[:2] + offset)
    lake.run()
    for row in (2, 3):
        outcome = succeed("update", STORE, lake.put(f"../later/{row}", B[[row]] + offset))
    outcome.assert_is_pca_of(B)
