"""Odd rows: far out along the components (Hotelling's T²), or far off them (the residual Q)."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model.model import Model
from streampca.core.summary.blocks import Block

BLAMED = 3
ROUNDING = 1e-20  # a Q below this share of the row's squared length, or the total variance, is arithmetic
CANCELLING = 1e-5  # below this share, Q cannot be had by subtracting one squared length from another


@dataclass(frozen=True, eq=False)
class Assessment:
    t2: Array
    q: Array
    outlier: NDArray[np.bool_]
    blame: NDArray[np.intp]  # outliers × the features most to blame, the worst first


@dataclass(frozen=True, eq=False)
class Outliers:
    model: Model
    t2_limit: float
    q_limit: float

    @classmethod
    def of(cls, model: Model, confidence: float) -> "Outliers":
        """Limits for a new Gaussian row, which together flag a share 1 − confidence of such rows."""
        from scipy.special import chdtri, fdtri

        rows, kept = model.effective_rows, int(np.count_nonzero(model.variances[: model.components]))
        rest = model.discarded
        each = np.sqrt(confidence) if rest.any() and kept else confidence  # T² and Q are independent
        spare = max(rows - kept, 1)
        t2_limit = kept * (rows**2 - 1) / (rows * spare) * fdtri(kept, spare, each) if kept else np.inf
        if not rest.any():
            return cls(model, float(t2_limit), 0.0)

        # Q is matched to a shifted χ² by three moments. A new row lies further off the fitted axes than
        # the fitted rows did, and sample variances are more spread than true ones: both are allowed for.
        free, squares, cubes = max(rows - 1 - kept, 3), rest[1], rest[2]
        second = max(free**2 / ((free - 1) * (free + 2)) * (squares - 1 / free), 1 / (len(model.axes) - kept))
        unbiased = free**4 / ((free - 1) * (free - 2) * (free + 2) * (free + 4))
        third = np.clip(unbiased * (cubes - 3 * squares / free + 2 / free**2), second**2, second**1.5)
        degrees = second**3 / third**2
        size = rest[0] * (rows - 1) / free * (rows + 1) / rows * (1 + kept / free)
        return cls(model, float(t2_limit), float(size * (1 + (chdtri(degrees, 1 - each) - degrees) * third / second)))

    def score(self, values: Any, gaps: bool = False) -> tuple[Array, Assessment]:
        """Of an array or a CSR matrix."""
        if (block := Block(values)).is_sparse:
            each_scores, each = zip(*(self.score(part.values, gaps) for part in block.dense()), strict=True)
            joined = [np.concatenate([getattr(one, field.name) for one in each]) for field in fields(Assessment)]
            return np.concatenate(each_scores), Assessment(*joined)
        deviations = self.model.deviations(values, gaps)
        scores = self.model.project(deviations)
        return scores, self.assess(deviations, scores)

    def assess(self, deviations: Array, scores: Array) -> Assessment:
        """From `Model.deviations`, which it overwrites, and `Model.project` of them."""
        model = self.model
        variances = model.variances[: model.components]
        precisions = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
        along = scores * np.sqrt(variances) if model.whitened else scores
        if (model.scales != 1).any():
            deviations /= model.scales
        squared, length = along**2, np.einsum("ij,ij->i", deviations, deviations)
        t2, q = squared @ precisions, length - squared.sum(axis=1)
        if len(close := np.flatnonzero(q < CANCELLING * length)):
            off = deviations[close] - along[close] @ model.axes.T
            q[close] = np.einsum("ij,ij->i", off, off)
        q[q <= ROUNDING * (length + model.total_variance)] = 0
        outlier = (t2 > self.t2_limit) | (q > self.q_limit)
        return Assessment(t2, q, outlier, self._blame(deviations[outlier], along[outlier], precisions))

    def _blame(self, deviations: Array, along: Array, precisions: Array) -> NDArray[np.intp]:
        """Ranks features by how much of the row's oddness would go if that one value were corrected.

        Plain contributions smear a fault over the features that correlate with it; these do not.
        """
        model = self.model
        axes = model.axes * (precisions > 0)
        rest = model.discarded
        noise = rest[0] * rest[1] if rest.any() else 1e-12 * model.total_variance
        trust = precisions * noise  # in each component, beside that in the space off them
        pull = deviations - (along * (1 - trust)) @ axes.T
        stiffness = axes**2 @ trust + np.maximum(1 - (axes**2).sum(axis=1), 0)
        gain = np.abs(pull) / np.sqrt(stiffness)
        worst = np.argpartition(-gain, min(BLAMED, gain.shape[1]) - 1, axis=1)[:, :BLAMED]
        return np.take_along_axis(worst, np.argsort(-np.take_along_axis(gain, worst, 1), axis=1, kind="stable"), 1)
