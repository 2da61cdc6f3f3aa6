"""The report's one pass over the rows: a uniform sample, the labels that have few values, and the worst outliers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import nlargest
from itertools import accumulate
from operator import attrgetter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca import columnar
from streampca.core.model.model import Model
from streampca.core.model.outliers import Outliers
from streampca.engine.chunks import cut
from streampca.engine.memory_estimate import mapping_demand
from streampca.engine.runner import Pass, Runner
from streampca.features.labels import labels_of
from streampca.features.prepare import Prepared
from streampca.features.reading import Advance, read_prepared
from streampca.features.recipe import Recipe
from streampca.report.colouring import label_texts
from streampca.report.findings import SAMPLE_ROWS, Indices, OddRow, Sample, largest
from streampca.report.long_labels import shortened
from streampca.sources.part import Part, Piece, Reading

FEW_VALUES = 50
WORST_ROWS = 10

Tickets = NDArray[np.float64]


@dataclass(frozen=True)
class Sampling:
    model: Model
    recipe: Recipe
    features: Indices
    labels: pa.Schema
    asked_for: frozenset[str]  # labels to keep however many values they have
    outliers: Outliers | None


@dataclass
class Haul:
    """What some rows gave."""

    values: dict[str, pa.Array]  # of each label, over all these rows, for as long as they are few
    samples: list[tuple[Tickets, Sample]] = field(default_factory=list)
    worst: list[OddRow] = field(default_factory=list)
    rows: int = 0
    flagged: int = 0

    @classmethod
    def empty(cls, sampling: Sampling) -> Haul:
        counted = (each for each in sampling.labels if each.name not in sampling.asked_for)
        return cls({each.name: pa.nulls(0, each.type) for each in counted})

    def add(self, other: Haul) -> None:
        shared = (name for name in self.values if name in other.values)
        found = {name: pa.concat_arrays([self.values[name], other.values[name]]).unique() for name in shared}
        self.values = {name: values for name, values in found.items() if len(values) - values.null_count <= FEW_VALUES}
        self.samples += other.samples
        self.worst = nlargest(WORST_ROWS, self.worst + other.worst, attrgetter("oddness"))
        self.rows += other.rows
        self.flagged += other.flagged


def draw(sampling: Sampling, parts: Sequence[Part], expected: float, runner: Runner) -> tuple[Sample | None, Haul]:
    """Each row holds a ticket that its place alone decides, and the lowest tickets win.

    So no config changes the sample. About `expected` rows will be usable: tasks keep only tickets low enough to
    have any chance among so many, and together hold little more than one sample.
    """
    cutoff = (SAMPLE_ROWS + 8 * math.sqrt(SAMPLE_ROWS)) / max(expected, 1)
    sizes = [part.rows for part in parts]
    firsts = dict(zip(parts, accumulate(sizes, initial=0), strict=False))
    tasks = [[(piece, firsts[piece.part]) for piece in chunk] for chunk in cut(parts, sampling.recipe.width)]
    demand = mapping_demand(parts, sampling.recipe, len(tasks), sampling.labels.names, sampling.model.components)
    work, reads = partial(_read_chunk, sampling, cutoff), [part.name for part in parts]
    total = Haul.empty(sampling)
    for haul in runner.map(Pass("sampling", work, tasks, sum(sizes), demand, reads=reads)):
        total.add(haul)
    sample = _winners(total.samples, _labels_left(sampling, total).names) if total.samples else None
    return sample, total


def _labels_left(sampling: Sampling, haul: Haul) -> pa.Schema:
    return pa.schema(each for each in sampling.labels if each.name in haul.values or each.name in sampling.asked_for)


def _read_chunk(
    sampling: Sampling, cutoff: float, pieces: list[tuple[Piece, int]], how: Reading, advance: Advance
) -> Haul:
    haul = Haul.empty(sampling)
    for piece, first in pieces:
        for prepared in read_prepared([piece], sampling.recipe, how, advance, _labels_left(sampling, haul).names):
            if len(prepared.rows):
                haul.add(_read_block(sampling, prepared, _labels_left(sampling, haul), first, cutoff))
    return haul


def _read_block(sampling: Sampling, prepared: Prepared, schema: pa.Schema, first: int, cutoff: float) -> Haul:
    numbers = np.arange(prepared.rows.numbers.start, prepared.rows.numbers.stop)
    numbers = numbers if prepared.kept is None else numbers[prepared.kept]
    labels = dict(zip(schema.names, map(shortened, labels_of(prepared.rows, schema, prepared.kept)), strict=True))
    haul = Haul(labels, rows=len(numbers))
    tickets = _tickets(first + numbers)
    if len(picked := np.flatnonzero(tickets < cutoff)):
        table = pa.table({name: array.take(columnar.from_numpy(picked)) for name, array in labels.items()})
        sample = Sample.of(sampling.model, prepared.block.values[picked], table, sampling.outliers, sampling.features)
        haul.samples.append((tickets[picked], sample))
    if (limits := sampling.outliers) and len(numbers):
        haul.flagged, haul.worst = _odd_rows(limits, prepared, numbers, labels)
    return haul


def _odd_rows(
    limits: Outliers, prepared: Prepared, numbers: NDArray[np.int64], labels: dict[str, pa.Array]
) -> tuple[int, list[OddRow]]:
    """How many of a block's rows are outliers, and the worst of them."""
    scores, found = limits.score(prepared.block.values, prepared.has_gaps)
    flagged = np.flatnonzero(found.outlier)
    oddness = np.maximum(found.t2[flagged] / limits.t2_limit, found.q[flagged] / (limits.q_limit or np.inf))
    worst = largest(oddness, WORST_ROWS)
    rows, path = flagged[worst], prepared.rows.part.name
    texts = {name: label_texts(array.take(columnar.from_numpy(rows))) for name, array in labels.items()}
    return len(flagged), [
        OddRow(
            oddness=oddness[at],
            t2=found.t2[row],
            q=found.q[row],
            score=scores[row, 0],
            blame=found.blame[at].tolist(),
            file=path,
            number=int(numbers[row]) + 1,
            labels={name: values[place] for name, values in texts.items()},
        )
        for place, (at, row) in enumerate(zip(worst, rows, strict=True))
    ]


def _tickets(places: NDArray[np.int64]) -> Tickets:
    """Uniform in [0, 1): SplitMix64, which can give any of its outputs without those before it."""
    bits = (places.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return ((bits ^ bits >> 31) >> 11) / 2.0**53


def _winners(drawn: list[tuple[Tickets, Sample]], labels: list[str]) -> Sample:
    """In the order of their tickets, so that no part of the input is always painted last."""
    order = np.argsort(np.concatenate([tickets for tickets, _ in drawn]))[:SAMPLE_ROWS]
    samples = [sample for _, sample in drawn]
    arrays = [name for name in ("scores", "values", "t2", "q") if getattr(samples[0], name) is not None]
    joined = {name: np.concatenate([getattr(sample, name) for sample in samples])[order] for name in arrays}
    table = {
        name: pa.concat_arrays([s.labels[name].chunk(0) for s in samples]).take(columnar.from_numpy(order))
        for name in labels
    }
    return replace(samples[0], labels=pa.table(table), **joined)
