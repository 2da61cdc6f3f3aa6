"""Krylov's passes over the rows: one for the moments, then one for each product, from memory as far as it lasts."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from streampca.core.factors import Array
from streampca.core.model.model import Model, Options
from streampca.core.solve.krylov import Limits
from streampca.core.solve.shifted import Product, Shifted
from streampca.core.solve.solving import solve_by_products
from streampca.core.summary.blocks import Block, joined
from streampca.core.summary.moments import Moments, merge_moments
from streampca.core.summary.summary import Summary
from streampca.data.reader import Reading
from streampca.engine.memory_estimate import Demand
from streampca.engine.runner import Advance, Pass, Runner
from streampca.engine.shape import MOST_PASSES, Shape

Read = Callable[[Any, Reading, Advance], Iterable[Block | Summary]]  # a summary stands for rows that cannot be read
Held = Shifted | Summary


@dataclass(frozen=True, slots=True)
class Part:
    """One task's rows."""

    index: int
    item: Any
    rows: int
    weight: float = 1.0
    is_new: bool = False


class Products:
    """Leaving the `with` block frees what was kept."""

    def __init__(
        self, runner: Runner, read: Read, parts: Sequence[Part], shape: Shape, demand: Demand, reads: Sequence[str]
    ) -> None:
        spare, vector = runner.budget(demand).spare, 16 * shape.width  # a restart copies the basis
        basis = min(shape.least_basis + spare // (3 * vector), max(shape.ideal_basis, shape.least_basis))
        allowance = spare - vector * (basis - shape.least_basis)
        self.limits = Limits(shape.block(is_kept=shape.bytes <= allowance), basis, MOST_PASSES)
        self.runner, self.rows = runner, _Rows(read, shape.width, shape.single, uuid.uuid4().hex, allowance)
        self.template: Pass[Part, Any] = Pass(
            "reading", partial(_measure, self.rows), parts, sum(p.rows for p in parts), demand, sticky=True, reads=reads
        )

    def __enter__(self) -> "Products":
        return self

    def __exit__(self, *_: object) -> None:
        self.runner.everywhere(partial(_free, self.rows.token))

    def measure(self) -> tuple[Moments, Counter[str]]:
        """Of all the rows; and the tally of the new ones, with their number as `rows`."""
        return self.runner.fold(self.template, _merge_measures)

    def solve(self, moments: Moments, options: Options, most_passes: int, start: Array | None = None) -> Model:
        """Raises ConvergenceError after `most_passes`. `start` holds axes near the answer."""
        numbers = count(1)

        def multiply(vectors: Array, single: bool) -> Array:
            if single != self.rows.single:  # what was kept has been rounded
                self.__exit__()
                self.rows = replace(self.rows, single=single, token=uuid.uuid4().hex)
            work = partial(_multiply, self.rows, vectors, moments)
            return self.runner.fold(replace(self.template, stage=f"pass {next(numbers)}", work=work), _add)

        return solve_by_products(moments, options, multiply, replace(self.limits, passes=most_passes), start)


@dataclass
class _Shelf:
    room: int
    parts: dict[int, list[Held]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def take(self, size: int) -> bool:
        with self.lock:
            fits = size <= self.room
            self.room -= size * fits
            return fits


_SHELVES: dict[str, _Shelf] = {}  # of this process, by run


@dataclass(frozen=True)
class _Rows:
    read: Read
    width: int
    single: bool
    token: str
    allowance: int

    def of(self, part: Part, how: Reading, advance: Advance) -> Iterator[tuple[Held | None, Moments | None]]:
        """Blocks with their moments, or from the shelf without. A part is kept whole or not at all."""
        shelf = _SHELVES.setdefault(self.token, _Shelf(self.allowance))
        if part.index in shelf.parts:
            yield from ((held, None) for held in shelf.parts[part.index])
            return advance(part.rows)
        kept: list[Held] | None = []
        taken = 0
        for held, moments in self._prepared(part, how, advance):
            if held and kept is not None:
                if shelf.take(size := held.__sizeof__()):
                    kept.append(held)
                    taken += size
                else:
                    kept = None
                    shelf.take(-taken)
            yield held, moments
        if kept is not None:
            shelf.parts[part.index] = kept
        return None

    def _prepared(self, part: Part, how: Reading, advance: Advance) -> Iterator[tuple[Held | None, Moments]]:
        summaries: list[Summary] = []

        def blocks() -> Iterator[Block]:
            for each in self.read(part.item, how, advance):
                if isinstance(each, Summary):
                    summaries.append(each.weighted(part.weight))
                else:
                    yield each

        for block in joined(blocks(), how.block_rows // 2):
            yield Shifted.of(block.weighted(part.weight), self.single)
        yield from ((summary, summary.moments()) for summary in summaries)


def _measure(rows: _Rows, part: Part, how: Reading, advance: Advance) -> tuple[Moments, Counter[str]]:
    total = Moments.empty(rows.width)
    _SHELVES.get(rows.token, _Shelf(0)).parts.pop(part.index, None)  # if this task has run before
    for _, moments in rows.of(part, how, advance):
        total = merge_moments([total, moments]) if moments else total
    return total, total.tally + Counter(rows=total.rows) if part.is_new else Counter()


def _merge_measures(parts: list[tuple[Moments, Counter[str]]]) -> tuple[Moments, Counter[str]]:
    return merge_moments([moments for moments, _ in parts]), sum((tally for _, tally in parts), Counter())


def _multiply(rows: _Rows, vectors: Array, mean: Moments, part: Part, how: Reading, advance: Advance) -> Array:
    product = Product(vectors, mean, rows.single)
    for held, _ in rows.of(part, how, advance):
        if held:
            product.add(held)
        advance(0)
    return product.result()


def _add(products: list[Array]) -> Array:
    return sum(products[1:], products[0])


def _free(token: str) -> None:
    _SHELVES.pop(token, None)
