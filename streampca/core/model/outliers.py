"""Outlier detection by Hotelling's T², within the components' span, and the squared residual Q, outside it."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import chdtri, fdtri

from streampca.core.factors import Array
from streampca.core.model.model import Model
from streampca.core.summary.blocks import Block

BLAMED_FEATURES = 3  # named for each outlier: few enough to read at a glance
NEGLIGIBLE_Q = 1e-20  # a Q below this share of the row's squared norm plus the total variance is rounding error
CANCELLING_Q = 1e-5  # below this share of the squared norm, Q as a difference of squared norms would cancel


@dataclass(frozen=True, eq=False)
class Assessment:
    """The outlier statistics of n rows."""

    t2: Array  # (n,)
    q: Array  # (n,)
    outlier: NDArray[np.bool_]  # (n,)
    blame: NDArray[np.intp]  # (outliers, up to BLAMED_FEATURES): feature indices, the largest contribution first


@dataclass(frozen=True, eq=False)
class Outliers:
    """A model with control limits. A row that exceeds either limit is an outlier."""

    model: Model
    t2_limit: float
    q_limit: float

    @classmethod
    def of(cls, model: Model, confidence: float) -> Outliers:
        """Sets limits that together flag a share 1 − `confidence` of new Gaussian rows.

        T² follows a scaled F distribution. Q is approximated by a shifted χ² with the same first three moments.
        """
        rows, kept = model.effective_rows, int(np.count_nonzero(model.variances[: model.components]))
        discarded = model.discarded
        level = np.sqrt(confidence) if discarded.any() and kept else confidence  # T² and Q are independent
        f_degrees = max(rows - kept, 1)
        t2_limit = kept * (rows**2 - 1) / (rows * f_degrees) * fdtri(kept, f_degrees, level) if kept else np.inf
        if not discarded.any():
            return cls(model, float(t2_limit), 0.0)

        # Two finite-sample corrections: sample eigenvalues are more dispersed than true ones (`second`, `third`),
        # and a new row lies further from the fitted axes than the fitted rows did (`size`).
        freedom, squares, cubes = max(rows - 1 - kept, 3), discarded[1], discarded[2]
        second = freedom**2 / ((freedom - 1) * (freedom + 2)) * (squares - 1 / freedom)
        second = max(second, 1 / (len(model.axes) - kept))  # its least value, when all are equal
        unbiased = freedom**4 / ((freedom - 1) * (freedom - 2) * (freedom + 2) * (freedom + 4))
        third = np.clip(unbiased * (cubes - 3 * squares / freedom + 2 / freedom**2), second**2, second**1.5)
        degrees = second**3 / third**2
        size = discarded[0] * (rows - 1) / freedom * (rows + 1) / rows * (1 + kept / freedom)
        return cls(model, float(t2_limit), float(size * (1 + (chdtri(degrees, 1 - level) - degrees) * third / second)))

    def score(self, values: Any, gaps: bool = False) -> tuple[Array, Assessment]:
        """Returns the (n, k) scores and the assessment of an (n, d) array or CSR matrix."""
        if (block := Block(values)).is_sparse:
            each_scores, each = zip(*(self.score(part.values, gaps) for part in block.dense()), strict=True)
            joined = [np.concatenate([getattr(one, field.name) for one in each]) for field in fields(Assessment)]
            return np.concatenate(each_scores), Assessment(*joined)
        deviations = self.model.deviations(values, gaps)
        scores = self.model.project(deviations)
        return scores, self.assess(deviations, scores)

    def assess(self, deviations: Array, scores: Array) -> Assessment:
        """Assesses rows from their `Model.deviations` (n, d), which it overwrites, and `Model.project` (n, k)."""
        model = self.model
        variances = model.variances[: model.components]
        precisions = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
        unwhitened = scores * np.sqrt(variances) if model.whitened else scores
        if (model.scales != 1).any():
            deviations /= model.scales
        squared, length = unwhitened**2, np.einsum("ij,ij->i", deviations, deviations)
        t2, q = squared @ precisions, length - squared.sum(axis=1)
        if len(close := np.flatnonzero(q < CANCELLING_Q * length)):
            residuals = deviations[close] - unwhitened[close] @ model.axes.T
            q[close] = np.einsum("ij,ij->i", residuals, residuals)
        q[q <= NEGLIGIBLE_Q * (length + model.total_variance)] = 0
        outlier = (t2 > self.t2_limit) | (q > self.q_limit)
        return Assessment(t2, q, outlier, self._blame(deviations[outlier], unwhitened[outlier], precisions))

    def _blame(self, deviations: Array, unwhitened: Array, precisions: Array) -> NDArray[np.intp]:
        """Ranks features by how far a combined T² and Q index would fall if that one value were corrected.

        These are reconstruction-based contributions (Alcala and Qin, 2009). Plain contributions smear a fault over the
        features that correlate with it.
        """
        model = self.model
        axes = model.axes * (precisions > 0)
        discarded = model.discarded
        noise = discarded[0] * discarded[1] if discarded.any() else 1e-12 * model.total_variance
        relative_precisions = precisions * noise  # of each component, relative to that of the residual space
        gradient = deviations - (unwhitened * (1 - relative_precisions)) @ axes.T
        curvature = axes**2 @ relative_precisions + np.maximum(1 - (axes**2).sum(axis=1), 0)
        contributions = np.abs(gradient) / np.sqrt(curvature)
        worst = np.argpartition(-contributions, min(BLAMED_FEATURES, contributions.shape[1]) - 1, axis=1)[
            :, :BLAMED_FEATURES
        ]
        return np.take_along_axis(
            worst, np.argsort(-np.take_along_axis(contributions, worst, 1), axis=1, kind="stable"), 1
        )
