"""The protocol of every input. A source is a list of parts, and a part yields its rows in blocks.

A file of any format is a part. So is an array, a data frame, a batch reader or a Dask collection.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streampca import columnar
from streampca.errors import DataError
from streampca.fs.storage import Storage
from streampca.sources import types
from streampca.sources.files import File
from streampca.sources.schema import Schema

NO_COLUMNS = pa.RecordBatch.from_pylist([])
GUESSED_ROWS = 10**7  # for a part that cannot even estimate its own: enough to plan for long data
SECTION_SLACK = 2  # with the gaps that the allocator leaves, a section decoded whole may take twice its size

Bounds = Callable[[str], tuple[Any, Any] | None]  # a column's least and greatest value in some rows, if known


@dataclass(frozen=True)
class Query:
    """What a pass wants of a part. A column that the part lacks is all null."""

    columns: tuple[str, ...]  # for the features, the filter and the weights
    labels: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()  # how many numbers a row has in each of `columns`
    is_plain: bool = False  # `columns` are the features as they stand, so a part may give them as one matrix
    rules_out: Callable[[Part, Bounds], bool] | None = None  # lets a part skip rows that no filter would pass

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.columns, *self.labels]))


class Reading(NamedTuple):
    """How to read, which changes no result."""

    storage: Storage
    block_rows: int
    threads: int = 1  # to decode columns in parallel, where there are too few tasks to fill the cores
    prefetch: bool = False  # fetch a remote section in a few large requests
    to_the_end: bool = False  # a look at the first rows of a remote file must not fetch far past them
    section_bytes: int = 0  # may be spent on holding a whole section, where that is the quicker way to decode it
    first_only: bool = False  # of each section, only one block is wanted
    at_hand: Part | None = None  # for a Dask collection: the block or partition that this task was given
    text_bytes: int = 0  # that a block's text may take; where it might take more, blocks are cut shorter


class ReadCost(NamedTuple):
    """What one task needs to read some parts, in bytes, beside the block that it yields."""

    least: int = 0
    section: int = 0  # the share of `least` that may go to holding a whole section
    ideal_section: int = 0  # what would hold the largest section that is worth holding
    per_thread: int = 0  # for each further decoding thread
    prefetch: int = 0  # to fetch a remote section at once
    label_row: int = 0  # for the labels of one row
    overhead: int = 0  # not bytes: the count of values that could be read in the time that opening takes
    resident: int = 0  # rows that the caller holds already


class Piece(NamedTuple):
    """Some neighbouring sections of a part, which one task reads."""

    part: Part
    sections: range
    numbers: range  # of its rows within the part; an estimate if the part's count is unknown

    @property
    def rows(self) -> int:
        return len(self.numbers)


class Part(ABC):
    name: str  # for messages: a file's path
    schema: Schema
    sections: Sequence[int]  # the rows in each run that can be read by itself, such as a Parquet row group
    is_counted = True  # if not, `rows` and `sections` are estimates until it has been read
    file: File | None = None  # only a file can be read by another process, or by a later fit
    is_repeatable = True  # it can be read more than once
    width: int | None = None  # if its columns have no names: their number. All are then features, in order
    density = 1.0  # the share of its values that it holds, if it yields sparse matrices
    counter: tuple[int, int] | None = None  # start and step of its schema's counter
    digest = ""  # a hash of its format's own metadata; equal in a copy, but it may be equal by chance too
    sample = ""  # a hash of its bytes: see `formats.sample_of`

    @abstractmethod
    def read(self, piece: Piece, query: Query, how: Reading) -> Generator[Rows]:
        """Blocks of at most `how.block_rows` rows, in order. Rows that its format marks as deleted are not in them."""

    @classmethod
    def cost(cls, parts: Sequence[Self], query: Query) -> ReadCost:
        """Of the dearest of these parts."""
        return ReadCost()

    @property
    def rows(self) -> int:
        return sum(self.sections)

    @property
    def keys(self) -> dict[str, str | None]:
        """Its partition keys, which are columns too."""
        return self.file.keys if self.file else {}

    @property
    def example(self) -> Part:
        """A part with the same columns, whose first values may be looked at to choose among them."""
        return self

    @property
    def first_rows(self) -> Part:
        """A part that starts with the same values, and whose reading uses nothing up."""
        return self

    def may_reach(self, columns: Sequence[str], least: float, storage: Storage) -> Sequence[str]:
        """Those of these numeric columns whose first values are worth a look for any as large as `least`."""
        return columns

    def may_round(self, columns: tuple[str, ...]) -> bool:
        """Whether any of these is of a type that holds integers which float64 does not."""
        return self.schema.may_round(columns)

    def whole(self) -> Piece:
        return Piece(self, range(len(self.sections)), range(self.rows))

    def split(self, least: int) -> list[Piece]:
        """Pieces of at least `least` rows, where it has that many. A short remainder joins the last."""
        cuts, row = [(0, 0)], 0
        for section, rows in enumerate(self.sections, 1):
            row += rows
            if row - cuts[-1][1] >= least:
                cuts.append((section, row))
        if len(cuts) > 1 and row - cuts[-1][1] < max(least // 2, 1):
            cuts.pop()
        ends = [*cuts[1:], (len(self.sections), row)]
        return [Piece(self, range(a[0], b[0]), range(a[1], b[1])) for a, b in zip(cuts, ends, strict=True)]

    def row_bytes(self) -> int:
        """About how much a row of all its columns takes, decoded; 0 if unknown."""
        return 0

    def sparse_values(self, column: str) -> tuple[int, int] | None:
        """For a column of sparse vectors, if known without reading: the values that it stores, and its null rows."""
        return None

    def is_single(self, columns: tuple[str, ...]) -> bool:
        """Whether it has each of these columns as float32 or float16, or not at all."""
        return self.keys.keys().isdisjoint(columns) and self.example.schema.are_single(columns)

    def refuse_repeated(self, names: Sequence[str]) -> None:
        if self.schema.repeated and (found := self.schema.repeated.intersection(names)):
            raise DataError(f"{self.name} has two columns named {min(found)!r}. Rename one, or `exclude` the name.")


@dataclass(slots=True)
class Rows:
    """A block as it was read."""

    part: Part
    numbers: range  # of these rows within their part
    batch: pa.RecordBatch
    matrix: Any = None  # instead of `batch`: rows × features, as an array or a CSR matrix
    weights: NDArray[np.float64] | None = None  # how many times each row occurs, if given beside the columns

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> pa.Array:
        """A partition key is a column too, and a column that the part lacks is all null."""
        part = self.part
        if name in (keys := part.keys):
            return pa.repeat(columnar.scalar(keys[name]), len(self))
        if name == part.schema.declared.counter and (counter := part.counter):
            return columnar.from_numpy(counter[0] + counter[1] * np.arange(self.numbers.start, self.numbers.stop))
        if not (column := part.schema.columns.get(name)):
            return pa.nulls(len(self))
        array = self.batch.column(column.path[0])
        for field in column.path[1:]:
            array = array.flatten()[array.type.get_field_index(field)]  # unlike `field`, keeps the struct's nulls
        return array

    def select(self, names: tuple[str, ...]) -> pa.RecordBatch:
        """Columns of one type that converts to floats in bulk. Usually they are that as they were read."""
        if self.part.schema.are_uniform(names) and not any(key in names for key in self.part.keys):
            return self.batch if tuple(self.batch.schema.names) == names else self.batch.select(names)
        return pa.RecordBatch.from_arrays([types.floats(self.column(name)) for name in names], names=list(names))
