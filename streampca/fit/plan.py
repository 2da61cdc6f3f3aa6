"""A plan says all that a fit will read, and the memory that each pass needs. It is plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streampca.engine.memory_estimate import Demand
from streampca.engine.shape import MOST_PASSES, Shape
from streampca.features.recipe import Recipe
from streampca.fit.chunks import Chunk, NewBatch, parts_in
from streampca.ledger.entries import Method
from streampca.sources.files import File
from streampca.sources.part import Part


class Sweep(NamedTuple):
    """One pass over some parts."""

    tasks: Sequence[Sequence[Chunk]]
    parts: Sequence[Part]
    demand: Demand


@dataclass(slots=True)
class Plan:
    recipe: Recipe
    shape: Shape
    method: Method
    reason: str
    folder: str  # for new packs; without one, summaries stay in memory
    batches: Sequence[NewBatch]
    summarising: Sequence[Sweep]  # files and rows in memory have a pass each
    at_hand: Sequence[Chunk]  # summaries that need no pass: those in memory or, for Krylov, all that it reuses
    multiplying: Sweep | None = None  # the rows of each of Krylov's passes
    most_passes: int = MOST_PASSES  # fewer, where a summary would by then have been quicker

    @property
    def sweeps(self) -> list[Sweep]:
        """The one that decides most comes first."""
        return [self.multiplying, *self.summarising] if self.multiplying else list(self.summarising)

    @property
    def to_read(self) -> list[Chunk]:
        return [chunk for sweep in self.sweeps for task in sweep.tasks for chunk in task if not chunk.summary]

    @property
    def files(self) -> list[File]:
        """Those whose rows are read."""
        return [part.file for part in parts_in(self.to_read) if part.file]
