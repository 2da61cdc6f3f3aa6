"""Krylov's passes over the rows: one for the moments, then one for each product, from memory as far as it lasts."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from streampca.core.factors import Array
from streampca.core.model.model import Model, Options
from streampca.core.solve.krylov import Limits
from streampca.core.solve.shifted import Product, Shifted
from streampca.core.solve.solving import solve_by_products
from streampca.core.summary.blocks import Block, joined
from streampca.core.summary.moments import Moments, merge_moments
from streampca.core.summary.summary import Summary
from streampca.engine.folding import added_up
from streampca.engine.memory_estimate import Demand
from streampca.engine.runner import Pass, Runner
from streampca.engine.shape import MOST_PASSES, Shape
from streampca.features.reading import Advance, Observer
from streampca.sources.part import Reading

# Yields an item's blocks, or a summary that stands for rows that cannot be read.
Read = Callable[[Any, Reading, Advance, Observer | None], Iterable[Block | Summary]]
Cached = Shifted | Summary


@dataclass(frozen=True, slots=True)
class Operand:
    """The rows that one task multiplies."""

    index: int
    item: Any
    rows: int
    weight: float = 1.0
    is_new: bool = False


class Measures(NamedTuple):
    """What the first pass finds."""

    moments: Moments
    new: Counter[str]  # the tally of the new rows, with their number as `rows`
    observers: list[Any]  # one for each operand, having seen its blocks


class Products:
    """Leaving the `with` block frees what was kept."""

    def __init__(
        self,
        runner: Runner,
        read: Read,
        operands: Sequence[Operand],
        shape: Shape,
        demand: Demand,
        reads: Sequence[str],
    ) -> None:
        spare, vector = runner.budget(demand).spare, 16 * shape.width  # a restart copies the basis
        basis = min(shape.least_basis + spare // (3 * vector), max(shape.ideal_basis, shape.least_basis))
        allowance = spare - vector * (basis - shape.least_basis)
        self.limits = Limits(shape.block(is_kept=shape.bytes <= allowance), basis, MOST_PASSES)
        self.runner, self.reader = runner, _Reader(read, shape.width, shape.single, uuid.uuid4().hex, allowance)
        rows = sum(operand.rows for operand in operands)
        self.pass_of = partial(Pass, items=operands, rows=rows, demand=demand, sticky=True, reads=reads)

    def __enter__(self) -> Products:
        return self

    def __exit__(self, *_: object) -> None:
        self.runner.everywhere(partial(_free, self.reader.token))

    def measure(self, new_observer: Callable[[], Observer]) -> Measures:
        return self.runner.fold(self.pass_of("reading", partial(_measure, self.reader, new_observer)), _merge_measures)

    def solve(self, moments: Moments, options: Options, most_passes: int, start: Array | None = None) -> Model:
        """Raises ConvergenceError after `most_passes`. `start` holds axes near the answer."""
        numbers = count(1)

        def multiply(vectors: Array, single: bool) -> Array:
            if single != self.reader.single:  # what was kept has been rounded
                self.__exit__()
                self.reader = replace(self.reader, single=single, token=uuid.uuid4().hex)
            work = partial(_multiply, self.reader, vectors, moments)
            return self.runner.fold(self.pass_of(f"pass {next(numbers)}", work), added_up)

        return solve_by_products(moments, options, multiply, replace(self.limits, passes=most_passes), start)


@dataclass
class _Cache:
    room: int
    operands: dict[int, list[Cached]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def take(self, size: int) -> bool:
        with self.lock:
            fits = size <= self.room
            self.room -= size * fits
            return fits


_CACHES: dict[str, _Cache] = {}  # of this process, by run


@dataclass(frozen=True)
class _Reader:
    read: Read
    width: int
    single: bool
    token: str
    allowance: int

    def of(
        self, operand: Operand, how: Reading, advance: Advance, observer: Observer | None = None
    ) -> Iterator[tuple[Cached | None, Moments | None]]:
        """Blocks with their moments, or from the cache without. An operand is kept whole or not at all."""
        cache = _CACHES.setdefault(self.token, _Cache(self.allowance))
        if operand.index in cache.operands:
            yield from ((cached, None) for cached in cache.operands[operand.index])
            return advance(operand.rows)
        kept: list[Cached] | None = [] if self.allowance else None
        taken = 0
        for cached, moments in _prepared(
            self.read(operand.item, how, advance, observer), operand.weight, self.single, how
        ):
            if cached and kept is not None:
                if cache.take(size := cached.__sizeof__()):
                    kept.append(cached)
                    taken += size
                else:
                    kept = None
                    cache.take(-taken)
            yield cached, moments
        if kept is not None:
            cache.operands[operand.index] = kept
        return None


def _prepared(
    rows: Iterable[Block | Summary], weight: float, single: bool, how: Reading
) -> Iterator[tuple[Cached | None, Moments]]:
    summaries: list[Summary] = []

    def blocks() -> Iterator[Block]:
        for each in rows:
            if isinstance(each, Summary):
                summaries.append(each.weighted(weight))
            else:
                yield each

    for block in joined(blocks(), how.block_rows // 2):
        yield Shifted.of(block.weighted(weight), single)
    yield from ((summary, summary.moments()) for summary in summaries)


def _measure(
    reader: _Reader, new_observer: Callable[[], Observer], operand: Operand, how: Reading, advance: Advance
) -> Measures:
    total, observer = Moments.empty(reader.width), new_observer()
    _CACHES.get(reader.token, _Cache(0)).operands.pop(operand.index, None)  # if this task has run before
    for _, moments in reader.of(operand, how, advance, observer):
        total = merge_moments([total, moments]) if moments else total
    return Measures(total, total.tally + Counter(rows=total.rows) if operand.is_new else Counter(), [observer])


def _merge_measures(results: list[Measures]) -> Measures:
    moments, new = (
        merge_moments([each.moments for each in results]),
        sum((each.new for each in results), Counter[str]()),
    )
    return Measures(moments, new, [observer for each in results for observer in each.observers])


def _multiply(
    reader: _Reader, vectors: Array, mean: Moments, operand: Operand, how: Reading, advance: Advance
) -> Array:
    product = Product(vectors, mean, reader.single)
    for cached, _ in reader.of(operand, how, advance):
        if cached:
            product.add(cached)
        advance(0)
    return product.result()


def _free(token: str) -> None:
    _CACHES.pop(token, None)
