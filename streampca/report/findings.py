"""All that a report is drawn from. Only the model and its features' names are required."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca.core.factors import Array
from streampca.core.model import diagnostics
from streampca.core.model.model import Model
from streampca.core.model.outliers import Outliers
from streampca.core.summary.blocks import Block
from streampca.core.summary.summary import Summary

SAMPLE_ROWS = 10_000
SHOWN_FEATURES = 30  # in tables and heatmaps
PLOTTED_FEATURES = 16  # whose sampled values a page holds
PLOTTED_COMPONENTS = 10  # whose sampled scores a page holds
RANKING_COMPONENTS = 5
FAR = 1e4  # standard deviations

Indices = NDArray[np.intp]


def largest(sizes: Array, most: int) -> Indices:
    """Where the largest values are, the largest first."""
    among = np.argpartition(-sizes, most)[:most] if len(sizes) > most else np.arange(len(sizes))
    return among[np.lexsort((among, -sizes[among].round(12)))]


def rank_of(model: Model) -> int:
    """How many of the retained components have any variance."""
    return int(np.count_nonzero(model.variances[: model.components]))


def strongest(model: Model) -> Indices:
    """The features to show. The leading components take turns to pick, so that a few features tell of them all."""
    leading = np.abs(model.axes[:, : min(rank_of(model), RANKING_COMPONENTS)])
    turns = np.column_stack([largest(sizes, SHOWN_FEATURES) for sizes in leading.T]).ravel()
    picked = np.array(list(dict.fromkeys(turns.tolist())))
    return picked[np.argsort(model.sdev[picked] == 0, kind="stable")][:SHOWN_FEATURES]


def correlation_of(summary: Summary, model: Model) -> Array:
    """Among the `strongest` features, over all the rows."""
    shown = strongest(model)
    if summary.form == "gram":
        return _normalised(summary.matrix[np.ix_(shown, shown)])
    return _normalised(summary.matrix[:, shown].T @ summary.matrix[:, shown])


def _normalised(scatter: Array) -> Array:
    """A constant feature has no correlation: NaN."""
    lengths = np.sqrt(np.diag(scatter))
    lengths = np.where(lengths > 0, lengths, np.nan)
    return (scatter / lengths / lengths[:, None]).clip(-1, 1)


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows, cut down to what figures show of them."""

    scores: Array  # rows × leading components
    values: Array  # rows × `features`; a gap is NaN
    features: Indices  # `strongest` of the model, then any others
    labels: pa.Table
    t2: Array | None = None
    q: Array | None = None

    @classmethod
    def of(
        cls,
        model: Model,
        values: Any,
        labels: pa.Table | None = None,
        outliers: Outliers | None = None,
        features: Indices | None = None,
    ) -> Sample:
        """From rows × all the features, as an array or a CSR matrix."""
        features = strongest(model) if features is None else features
        scores, found = outliers.score(values, gaps=True) if outliers else (model.scores(values, gaps=True), None)
        return cls(
            scores[:, :PLOTTED_COMPONENTS].copy(),
            np.vstack([part.values for part in Block(values[:, features]).dense()], dtype=np.float64),
            features,
            pa.table({}) if labels is None else labels,
            *((found.t2, found.q) if found else ()),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def column(self, feature: int) -> Array:
        return self.values[:, self.features.tolist().index(feature)]


@dataclass(frozen=True)
class OddRow:
    oddness: float  # how many times the limit that it passes most
    t2: float
    q: float
    score: float  # on the first component
    blame: list[int]
    file: str
    number: int  # in its file, from 1
    labels: dict[str, str]

    @property
    def place(self) -> str:
        return f"row {self.number:,} of {self.file}"

    def name(self, label: str | None) -> str:
        return self.place if label is None else self.labels[label]


@dataclass(frozen=True)
class Flagged:
    """What the outlier limits made of every row that could be read."""

    confidence: float
    rows: int
    worst: list[OddRow]


@dataclass(frozen=True)
class Milestone:
    """One version in the history of a store."""

    number: int
    time: str
    rows: int
    ratios: list[float]  # of its leading components; none if it was pruned or lost
    drift: dict[str, Any] | None


@dataclass(frozen=True, eq=False)
class Findings:
    model: Model
    names: Sequence[str]
    rows: int
    correlation: Array | None = None  # from `correlation_of`
    sample: Sample | None = None
    color: str | None = None  # a label of the sample, or a feature
    label: str | None = None
    outliers: Outliers | None = None
    flagged: Flagged | None = None
    rotated: Array | None = None  # varimax loadings
    history: Sequence[Milestone] = ()  # ends with this version
    rows_read: int | None = None  # how many the sample was drawn from, if not `rows`
    notes: Sequence[str] = ()
    derived: dict[object, Any] = field(default_factory=dict, init=False, repr=False)  # see `once`

    @cached_property
    def rank(self) -> int:
        return rank_of(self.model)

    @cached_property
    def shown(self) -> Indices:
        return strongest(self.model)

    @cached_property
    def varying(self) -> Indices:
        """The shown features that are not constant, the strongest first."""
        return self.shown[self.model.sdev[self.shown] > 0]

    def plotted(self, most: int = PLOTTED_FEATURES) -> list[int]:
        """The strongest features that vary, in their own order."""
        return sorted(self.varying[:most].tolist())

    @cached_property
    def ties(self) -> Array:
        """Features × components: their correlations."""
        return diagnostics.correlations(self.model)

    @cached_property
    def correlations(self) -> Array | None:
        """Among the `varying` features: exact if known, or else from the sample."""
        width = len(self.varying)
        if self.correlation is not None:
            return self.correlation[:width, :width]
        if not self.sample:
            return None
        deviations = np.nan_to_num(self.sample.values[:, :width] - self.model.mean[self.varying])
        deviations -= deviations.mean(axis=0)
        return _normalised(deviations.T @ deviations)

    def origin(self, feature: int) -> float:
        """A round number to take from a feature that lies so far from 0 that ticks and WebGL would lose its digits."""
        mean, sdev = self.model.mean[feature], self.model.sdev[feature]
        return round(float(mean), -2 - math.floor(math.log10(sdev))) if abs(mean) > FAR * sdev > 0 else 0.0

    @property
    def drawn(self) -> Sample:
        """The sample, for a figure that is only offered when there is one."""
        assert self.sample
        return self.sample


def once[T](derive: Callable[..., T]) -> Callable[..., T]:
    """Remembers what is derived from some findings for as long as they live: a page draws a figure many ways."""

    @wraps(derive)
    def remembered(findings: Findings, *arguments: Any) -> T:
        if (key := (derive, *arguments)) not in findings.derived:
            findings.derived[key] = derive(findings, *arguments)
        return findings.derived[key]

    return remembered
