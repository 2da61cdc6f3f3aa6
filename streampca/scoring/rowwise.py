"""A model's function of rows, applied to parts in Python. The result is lazy if the input is."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import polars as pl

from streampca.core.model.model import Model
from streampca.core.model.projecting import within_range
from streampca.engine import chunks
from streampca.engine.memory_estimate import mapping_demand, row_values
from streampca.engine.runner import Pass, Runner
from streampca.engine.shape import block_rows
from streampca.features import markers
from streampca.features.prepare import Prepared
from streampca.features.reading import Advance, read_prepared, unmetered
from streampca.features.recipe import Recipe
from streampca.fs.storage import Storage
from streampca.sources.memory.tables import PandasFrame
from streampca.sources.part import Part, Piece, Reading

_LOCAL = Storage()


class Rowwise(NamedTuple):
    """A function from rows of features to as many rows of numbers, with the arguments of `Model.scores`."""

    recipe: Recipe
    function: Callable[[Any, bool, bool], NDArray[Any]]
    names: Sequence[str]
    container: str = "default"  # or pandas, or polars; or `vector`, for the one column by itself
    model: Model | None = None  # whose features the rows are, if they are any
    fitted: Mapping[str, int] | None = None  # the tally of its rows

    def apply(self, prepared: Prepared, out: NDArray[Any]) -> None:
        """A row that was dropped gets NaN."""
        if self.model and prepared.block.tally:
            markers.refuse_in_new_rows(prepared.block.tally, self.fitted or {}, self.model, self.recipe)
        with within_range(prepared.rows.part.name):
            made = self.function(prepared.block.values, prepared.has_gaps, out.dtype == np.float32)
            if prepared.kept is None:
                out[:] = made
            else:
                out[prepared.kept], out[~prepared.kept] = made, np.nan

    def empty(self, rows: int, is_single: bool) -> NDArray[Any]:
        return np.empty((rows, len(self.names)), np.float32 if is_single else np.float64)

    def contained(self, values: NDArray[Any], index: Any = None) -> Any:
        if self.container == "pandas":
            return pd.DataFrame(values, index, pd.Index(self.names), copy=False)
        if self.container == "polars":
            return pl.DataFrame(values, schema=list(self.names), orient="row")
        return values[:, 0] if self.container == "vector" else values


def map_rows(rowwise: Rowwise, is_single: bool, runner: Runner | None, part: Part) -> Any:
    """Of a part in this process, on the runner's threads or else on this one."""
    width = max(row_values([part], rowwise.recipe), len(rowwise.names))
    how = Reading(_LOCAL, block_rows(width))
    if not part.is_counted:
        results = []
        for prepared in read_prepared([part.whole()], rowwise.recipe, how):
            results.append(out := rowwise.empty(len(prepared.rows), is_single))
            rowwise.apply(prepared, out)
        return rowwise.contained(np.concatenate(results))

    out = rowwise.empty(part.rows, is_single)
    if runner and len(pieces := chunks.share_out(part, width, 1, runner)) > 1:
        demand = mapping_demand([part], rowwise.recipe, len(pieces), made=len(rowwise.names))
        runner.map(Pass("scoring", partial(_fill, rowwise, out), pieces, part.rows, demand))
    else:
        _fill(rowwise, out, part.whole(), how, unmetered)
    return rowwise.contained(out, part.data.index if isinstance(part, PandasFrame) else None)


def _fill(rowwise: Rowwise, out: NDArray[Any], piece: Piece, how: Reading, advance: Advance) -> None:
    for prepared in read_prepared([piece], rowwise.recipe, how, advance):
        numbers = prepared.rows.numbers
        rowwise.apply(prepared, out[numbers.start : numbers.stop])
