"""The cost model behind `method: auto`: about how many seconds a summary and Krylov would each take."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from streampca.core.solve.solving import is_iterated
from streampca.engine.budget import Budget, tried
from streampca.engine.memory_estimate import Demand
from streampca.engine.shape import MOST_PASSES, Shape
from streampca.errors import ResourceError

# Seconds on one core. Only their ratios matter, and those vary less between machines than the methods do.
FLOP = 1 / 45e9  # in float64; float32 takes half
SKINNY = 1.4  # how much slower a product with a few vectors runs
SPARSE_FLOP = 1 / 5e9
DECODE = 2.5e-9  # a value
HANDLE = 12e-9  # making, merging and storing a value of a summary
EIGEN = 2e-10  # times the cube of the size
EXPECTED_VECTORS = 200  # that Krylov multiplies in all, and 8 more for each component
SHIFT = 2e-9  # a value, for its moments
# A summary serves later runs too, so it may cost this many times as much: more, if files keep arriving.
SUMMARY_BONUS, REFITS = 1.15, 4
TRIFLE = 0.2  # seconds
LAKE_FILES, LAKE_ROWS_PER_FEATURE, MOST_LAKE_FEATURES = 8, 20, 4096


@dataclass(frozen=True)
class Recommendation:
    is_krylov: bool
    reason: str
    most_passes: int = MOST_PASSES  # or fewer, after which a summary would have been quicker


def is_a_lake(shape: Shape, files: int) -> bool:
    """Long data in many files is likely to gain more, and its summaries are a small share of it."""
    is_long = shape.rows >= LAKE_ROWS_PER_FEATURE * shape.width and shape.density == 1
    return files >= LAKE_FILES and is_long and shape.width <= MOST_LAKE_FEATURES


def compare(
    shape: Shape,
    new_rows: int,
    summary: Demand,
    krylov: Demand,
    budget: Callable[[Demand], Budget | None],
    is_kept_current: bool = False,
) -> Recommendation:
    """A summary needs only the `new_rows` read."""
    match tried(budget, summary), tried(budget, krylov):
        case ResourceError() as first, ResourceError() as second:
            return Recommendation(second.needed < first.needed, "it needs the least memory")
        case ResourceError(), _:
            return Recommendation(True, "no summary of this many features fits in `memory`")
        case _, ResourceError():
            return Recommendation(False, "Krylov would need more memory")
        case Budget() as for_summary, Budget() as for_krylov:
            cores = for_krylov.workers * for_krylov.threads
            each, passes = _pass_seconds(shape, for_krylov.spare, cores)
            by_krylov = (_decoding(shape, shape.rows) + SHIFT * shape.values) / cores + each * passes
            by_summary = _summary_seconds(shape, new_rows, summary.tasks, for_summary.workers * for_summary.threads)
            if by_summary <= by_krylov * (REFITS if is_kept_current else SUMMARY_BONUS) + TRIFLE:
                return Recommendation(False, "Krylov would save too little")
            reason = f"it is expected to be {by_summary / by_krylov:.1f} times as fast as a summary"
            return Recommendation(True, reason, min(math.ceil(max(by_summary / each, 2 * passes)), MOST_PASSES))
    return Recommendation(False, "whether Krylov would pay depends on the workers' memory")


def _summary_seconds(shape: Shape, new_rows: int, chunks: int, cores: int) -> float:
    size, flop = min(shape.rows, shape.width), FLOP / (1 + (shape.single and shape.rows > shape.width))
    products = flop * new_rows * shape.width**2 * (shape.rows > shape.width)
    handling = HANDLE * shape.width * (min(chunks * shape.width, new_rows) + size) / (1 + 3 * shape.is_in_memory)
    solving = EIGEN * size**3 + FLOP * size**2 * shape.width * (size < shape.width)
    if is_iterated(size, shape.components):
        solving = 4 * SKINNY * FLOP * size * shape.width * _vectors(shape)
    return (_decoding(shape, new_rows) + SHIFT * new_rows * shape.width + products + solving) / cores + handling


def _pass_seconds(shape: Shape, spare: int, cores: int) -> tuple[float, float]:
    """Of one of Krylov's passes, and how many there usually are."""
    block = shape.block(is_kept=shape.bytes <= spare)
    flop = SPARSE_FLOP if shape.density < 1 else SKINNY * FLOP / (1 + shape.single)
    again = _decoding(shape, shape.rows) * max(0, 1 - spare / shape.bytes)
    basis = 12 * FLOP * shape.width * block * shape.ideal_basis / 2
    return (4 * flop * shape.values * block + again + basis) / cores, max(_vectors(shape) / block, 5)


def _vectors(shape: Shape) -> float:
    return (EXPECTED_VECTORS + 8 * shape.wanted) * (0.7 if shape.single else 1)


def _decoding(shape: Shape, rows: int) -> float:
    return 0 if shape.is_in_memory else DECODE * rows * shape.width * shape.density
