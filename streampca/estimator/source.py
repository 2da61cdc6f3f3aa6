"""What the estimator needs of any input: to fold a function over its blocks, and to map one over its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.model.projecting import within_range
from streampca.core.summary.summary import Form, merge
from streampca.data.catalog import Catalog
from streampca.data.footers import Footer
from streampca.data.held import WHOLE, footer_of
from streampca.data.prepare import Prepared
from streampca.data.recipe import Recipe, Source
from streampca.engine.products import Part, Read
from streampca.engine.runner import Runner


@dataclass(frozen=True)
class Fold:
    """`work` makes one result of a task's blocks, and `combine` makes one of a list of results."""

    recipe: Recipe
    work: Callable[[Iterator[Prepared], int], Any]  # it is also told how many rows make a full block
    combine: Callable[[list[Any]], Any] = merge
    weights: Any = None  # a number, or one for each row
    also: Sequence[str] = ()  # other columns to read
    form: Form | None = None  # of the summary that `work` makes, for the memory budget


@dataclass(frozen=True)
class Rowwise:
    """A function from rows of features to as many rows of numbers, with the arguments of `Model.scores`."""

    recipe: Recipe
    function: Callable[[Any, bool, bool], NDArray[Any]]
    names: Sequence[str]
    container: str = "default"  # or pandas, or polars; or `vector`, for the one column by itself
    labels: Callable[[Catalog], list[str]] = lambda catalog: []  # the columns of a file to keep beside them
    takes_sparse: bool = False

    def apply(self, prepared: Prepared, out: NDArray[Any]) -> None:
        """A row that was dropped gets NaN."""
        with within_range(prepared.rows.footer.file.path):
            made = self.function(prepared.block.values, prepared.has_gaps, out.dtype == np.float32)
            if prepared.kept is None:
                out[:] = made
            else:
                out[prepared.kept], out[~prepared.kept] = made, np.nan

    def empty(self, rows: int, is_single: bool) -> NDArray[Any]:
        return np.empty((rows, len(self.names)), np.float32 if is_single else np.float64)

    def contained(self, values: NDArray[Any], index: Any = None) -> Any:
        if self.container == "pandas":
            import pandas as pd

            return pd.DataFrame(values, index, pd.Index(self.names), copy=False)
        if self.container == "polars":
            import polars as pl

            return pl.DataFrame(values, schema=list(self.names), orient="row")
        return values[:, 0] if self.container == "vector" else values


@dataclass(frozen=True)
class Passes:
    """How to read a source again and again, and what that costs."""

    runner: Runner
    read: Read
    parts: Sequence[Part]
    summary_tasks: int  # that a fold would have
    footers: Sequence[Footer]  # with `recipe`, for the memory budget
    recipe: Recipe
    reads: Sequence[str] = ()
    is_in_memory: bool = False
    are_cheap: bool = True  # if not, they are made only where no summary fits

    @classmethod
    def of_rows(cls, runner: Runner, read: Read, parts: Sequence[Part], tasks: int, recipe: Recipe) -> "Passes":
        """Rows that need no decoding cost what one vector column of no bytes would."""
        footer = footer_of(WHOLE, sum(part.rows for part in parts))
        vector = Recipe((Source("", length=recipe.width),), missing=recipe.missing)
        return cls(runner, read, parts, tasks, [footer], vector, is_in_memory=True)


class RowSource(ABC):
    has_names = True  # if not, it has no catalog, and all of its `width` columns are features
    width = 0
    rows: int | None = None  # where that is known without reading
    density = 1.0

    @property
    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def fold(self, fold: Fold) -> Any:
        """In parallel, reading each row once."""

    @abstractmethod
    def is_single(self, recipe: Recipe) -> bool:
        """Whether every feature is float32 or narrower."""

    @abstractmethod
    def passes(self, recipe: Recipe, weights: Any) -> AbstractContextManager[Passes | None]:
        """None if the rows can be read only once."""

    @abstractmethod
    def map(self, rowwise: Rowwise) -> Any:
        """The result is lazy if the input is."""
