"""What the estimator needs of any input: to fold a function over its blocks, and to map one over its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.summary import merge
from streampca.data.catalog import Catalog
from streampca.data.prepare import Prepared
from streampca.data.recipe import Recipe


@dataclass(frozen=True)
class Fold:
    """`work` makes one result of a task's blocks, and `combine` makes one of a list of results."""

    recipe: Recipe
    work: Callable[[Iterator[Prepared], int], Any]  # it is also told how many rows make a full block
    combine: Callable[[list[Any]], Any] = merge
    weights: Any = None  # a number, or one for each row
    also: Sequence[str] = ()  # other columns to read
    summary_rows: int = 0  # of the largest matrix that `work` holds, for the memory budget


@dataclass(frozen=True)
class Rowwise:
    """A function from rows of features, and whether they have gaps, to as many rows of numbers."""

    recipe: Recipe
    function: Callable[[NDArray[Any], bool], NDArray[Any]]
    names: Sequence[str]
    container: str = "default"  # or pandas, or polars; or `vector`, for the one column by itself
    labels: Callable[[Catalog], list[str]] = lambda catalog: []  # the columns of a file to keep beside them

    def apply(self, prepared: Prepared, out: NDArray[Any]) -> None:
        """A row that was dropped gets NaN."""
        made = self.function(prepared.block.values, prepared.has_gaps)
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


class RowSource(ABC):
    has_names = True  # if not, it has no catalog, and all of its `width` columns are features
    width = 0
    rows: int | None = None  # where that is known without reading
    is_rereadable = True

    @property
    @abstractmethod
    def catalog(self) -> Catalog: ...

    @abstractmethod
    def fold(self, fold: Fold) -> Any:
        """In parallel, reading each row once."""

    @abstractmethod
    def map(self, rowwise: Rowwise) -> Any:
        """The result is lazy if the input is."""
