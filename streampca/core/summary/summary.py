"""A summary holds the sufficient statistics of some rows for PCA. Summaries merge exactly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, centred_factor, squared_norms, stacked
from streampca.core.summary.moments import Moments, add_exactly

Form = Literal["gram32", "gram", "tsqr"]  # gram32 makes a Gram matrix from float32 products


@dataclass(frozen=True, eq=False)
class Summary:
    """The weight, mean and centred scatter matrix G of some rows.

    It has c = d + len(gaps) columns: the features, then a 0/1 "observed" indicator for each feature in `gaps`. Missing
    values are imputed with this summary's own mean. When a merge moves that mean, the indicators let it impute them
    afresh without the rows.
    """

    form: Literal["gram", "tsqr"]
    matrix: Array  # gram: G itself, (c, c). tsqr: a factor F with FᵀF = G, of c columns and at most n − 1 rows
    shift: Array  # (c,); the mean is shift + residual, kept apart so that a large offset costs no digits
    residual: Array
    rows: int = 0
    weight: float = 0.0
    squared_weight: float = 0.0  # the sum of the squared weights
    gaps: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))  # features with missing values, sorted
    tally: Counter[str] = field(default_factory=Counter)  # counts made while reading, such as dropped rows
    single: bool = False  # every value was float32 or float16
    # Float32 products leave an error in G. Scaled to a unit diagonal, its 2-norm is `total_noise`, which has two parts.
    noise: float = 0.0  # what does not cancel between blocks; 0 if there were no such products
    rounding: Array = field(default_factory=lambda: np.empty(0))  # (d,), or empty: what does, with G's diagonal's units

    @classmethod
    def empty(cls, width: int) -> Summary:
        return cls("tsqr", np.empty((0, width)), np.zeros(width), np.zeros(width))

    @property
    def width(self) -> int:
        """The number of features d, without the indicators."""
        return len(self.shift) - len(self.gaps)

    @property
    def total_noise(self) -> float:
        if not len(self.rounding):
            return self.noise
        squares = self.moments().scatter
        return self.noise + float((np.abs(self.rounding) / np.where(squares > 0, squares, np.inf)).max())

    def gram(self) -> Array:
        """The (c, c) scatter matrix, whichever the form."""
        return self.matrix if self.form == "gram" else self.matrix.T @ self.matrix

    def moments(self) -> Moments:
        width = self.width
        observed = np.full(width, self.weight)
        if len(self.gaps):  # the mean of an indicator is the share of the weight that was observed
            observed[self.gaps] *= (self.shift + self.residual)[width:]
        scatter = np.diag(self.matrix) if self.form == "gram" else squared_norms(self.matrix)
        counts = self.rows, self.weight, self.squared_weight
        return Moments(
            self.shift[:width], self.residual[:width], scatter[:width], observed, *counts, self.tally, self.single
        )

    def times(self, vectors: Array, mean: Moments | None = None) -> Array:
        """Returns `vectors` (b, d) times the features' scatter matrix, as (b, d).

        With `mean`, the scatter is about that mean, and missing values are imputed with it.
        """
        width, summary = self.width, self
        if mean:
            offset = (self.shift[:width] - mean.shift) + (self.residual[:width] - mean.residual)
            summary = _reimputed(self, -offset[self.gaps])
        matrix = summary.matrix[:, :width]
        product = vectors @ matrix[:width] if self.form == "gram" else (vectors @ matrix.T) @ matrix
        if mean:
            offset[self.gaps] *= (self.shift + self.residual)[width:]
            product += np.outer(self.weight * (vectors @ offset), offset)
        return product

    def weighted(self, by: float) -> Summary:
        """The summary of the same rows with every weight multiplied by `by`."""
        if by == 1:
            return self
        matrix = self.matrix * (by if self.form == "gram" else np.sqrt(by))
        weights: dict[str, Any] = {"weight": self.weight * by, "squared_weight": self.squared_weight * by**2}
        return replace(self, matrix=matrix, rounding=self.rounding * by, **weights)

    def __sizeof__(self) -> int:
        return self.matrix.nbytes + 2 * self.shift.nbytes


def merge(summaries: Sequence[Summary]) -> Summary:
    """The summary of all the rows together. Its form is "gram" if that of any summary with weight is.

    The scatter is the sum of the scatter within each summary and the scatter between their means.
    """
    parts = [summary for summary in summaries if summary.weight > 0]
    counted = [summary for summary in summaries if summary.rows or summary.tally]
    if len(parts) == 1 and counted == parts and parts[0].rows:  # any others are empty
        return parts[0]

    tally: Counter[str] = Counter()
    for summary in summaries:
        tally.update(summary.tally)
    totals: dict[str, Any] = {"rows": sum(summary.rows for summary in summaries), "tally": tally}
    totals["single"] = all(summary.single for summary in summaries if summary.rows)
    totals["noise"] = max(summary.noise for summary in summaries)
    if roundings := [summary.rounding for summary in summaries if len(summary.rounding)]:
        totals["rounding"] = sum(roundings)
    if len(parts) < 2:
        return replace((parts or summaries)[0], **totals)

    gaps = np.array(sorted({gap for part in parts for gap in part.gaps.tolist()}), np.intp)
    parts = [_with_indicators(part, gaps) for part in parts]
    weights = np.array([part.weight for part in parts])
    shifts, residuals = np.stack([p.shift for p in parts]), np.stack([p.residual for p in parts])
    observed = np.ones_like(shifts)
    observed[:, gaps] = (shifts + residuals)[:, parts[0].width :]

    # Means are compared as offsets from the best-observed part's shift, so that nothing cancels.
    observed_weights = weights[:, None] * observed
    origin = np.take_along_axis(shifts, observed_weights.argmax(axis=0)[None], axis=0)[0]
    offsets = (shifts - origin) + residuals
    total_observed = observed_weights.sum(axis=0)
    mean = (observed_weights * offsets).sum(axis=0) / np.where(total_observed > 0, total_observed, 1)
    within = [_reimputed(part, (mean - offset)[gaps]) for part, offset in zip(parts, offsets, strict=True)]
    between = centred_factor(observed * (offsets - mean), weights)

    grams = [part.matrix for part in within if part.form == "gram"]
    factors = [part.matrix for part in within if part.form == "tsqr"] + [between]
    matrix = (stack := np.vstack(factors)).T @ stack if grams else stacked(factors)
    for gram in grams:
        matrix += gram
    return Summary(
        "gram" if grams else "tsqr",
        matrix,
        *add_exactly(origin, mean),
        weight=float(weights.sum()),
        squared_weight=sum(part.squared_weight for part in parts),
        gaps=gaps,
        **totals,
    )


def _with_indicators(part: Summary, gaps: NDArray[np.intp]) -> Summary:
    """Widens a summary to have an indicator for each of `gaps`. Those that it lacked are constant at 1."""
    if len(gaps) == len(part.gaps):
        return part
    size = part.width + len(gaps)
    columns = np.concatenate([np.arange(part.width), part.width + np.searchsorted(gaps, part.gaps)])
    rows = columns if part.form == "gram" else np.arange(len(part.matrix))
    matrix = np.zeros((size if part.form == "gram" else len(rows), size))
    shift, residual = np.ones(size), np.zeros(size)
    matrix[np.ix_(rows, columns)], shift[columns], residual[columns] = part.matrix, part.shift, part.residual
    return replace(part, matrix=matrix, shift=shift, residual=residual, gaps=gaps)


def _reimputed(part: Summary, change: Array) -> Summary:
    """Adds `change` (len(gaps),) to the value imputed for each feature in `gaps`, in the matrix only.

    The feature gains change × (1 − indicator). After centring, that is a linear map of the columns.
    """
    if not len(part.gaps):
        return part
    matrix = part.matrix.copy()
    matrix[:, part.gaps] -= matrix[:, part.width :] * change
    if part.form == "gram":
        matrix[part.gaps] -= matrix[part.width :] * change[:, None]
    return replace(part, matrix=matrix)
