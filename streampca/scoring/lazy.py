"""A function of rows as a Dask collection, which the caller computes."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa
lazy import pandas as pd

from streampca.engine import chunks, collections, machine
from streampca.engine.budget import fit_budget
from streampca.engine.collections import DaskArray, DaskFrame
from streampca.engine.memory_estimate import mapping_demand
from streampca.engine.runner import Runner, default_memory
from streampca.features.catalog import Catalog
from streampca.features.choice import Wishes
from streampca.features.labels import labels_of
from streampca.features.reading import read_prepared
from streampca.fs.storage import Storage
from streampca.scoring.files import Layout
from streampca.scoring.rowwise import Rowwise, map_rows
from streampca.sources.part import Part, Piece, Reading


def map_collection(rowwise: Rowwise, part: Part) -> Any:
    is_single = part.is_single(rowwise.recipe.feature_columns)
    if isinstance(part, DaskArray):
        work = partial(map_rows, rowwise._replace(container="default"), is_single, None)
        array = part.mapped(work, len(rowwise.names), rowwise.empty(0, is_single).dtype)
        if rowwise.container == "pandas":
            return collections.frame_of_array(array, rowwise.names)
        return array[:, 0] if rowwise.container == "vector" else array
    assert isinstance(part, DaskFrame)
    if not part.width:
        Catalog([part], Storage()).check(rowwise.recipe)
    frame = part.mapped(
        partial(map_rows, rowwise._replace(container="pandas"), is_single, None), rowwise.recipe.columns
    )
    return frame[rowwise.names[0]] if rowwise.container == "vector" else frame


def map_files(
    rowwise: Rowwise, parts: Sequence[Part], catalog: Catalog, labels: Sequence[str], wishes: Wishes, runner: Runner
) -> Any:
    """A Dask dataframe of the labels and the new columns. Its index numbers the rows."""
    recipe = rowwise.recipe
    catalog.check(recipe, labels)
    layout = Layout.of(catalog, recipe, labels, wishes)
    layout.refuse_clashes(rowwise.names)
    schema = pa.schema([*layout.labels, *((key, pa.string()) for key in layout.keys)])
    pieces = [piece for part in parts for piece in chunks.for_scoring(part, recipe.width) if piece.rows]
    starts = [0, *accumulate(piece.rows for piece in pieces)]

    # The caller's scheduler decides when and where the tasks run, so what this process holds is not counted.
    demand = mapping_demand(parts, recipe, len(pieces), layout.labels.names, len(rowwise.names))
    budget = fit_budget(demand, machine.cores(), runner.memory or default_memory(machine.memory(), used=0), used=0)
    how = budget.reading(runner.storage)
    work = partial(_map_piece, rowwise._replace(container="pandas"), schema, layout.is_single, how)
    items = list(zip(pieces, starts, strict=False))
    divisions = [*starts[:-1], starts[-1] - 1] if pieces else None
    frame = collections.frame_of_items(work, items or [(None, 0)], work((None, 0)), divisions)
    return frame[rowwise.names[0]] if rowwise.container == "vector" else frame


def _map_piece(rowwise: Rowwise, labels: pa.Schema, single: bool, how: Reading, item: tuple[Piece | None, int]) -> Any:
    piece, start = item
    out, kept, done = rowwise.empty(piece.rows if piece else 0, single), [labels.empty_table()], 0
    for prepared in read_prepared([piece], rowwise.recipe, how, labels=labels.names) if piece else ():
        rowwise.apply(prepared, out[done : done + len(prepared.rows)])
        done += len(prepared.rows)
        kept.append(pa.Table.from_arrays(labels_of(prepared.rows, labels, None), schema=labels))
    index = pd.RangeIndex(start, start + len(out))
    # Arrow's own types hold nulls, so that every partition has the same types whatever its values.
    columns = [pd.arrays.ArrowExtensionArray(column) for column in pa.concat_tables(kept).columns]
    beside = pd.DataFrame(dict(zip(labels.names, columns, strict=True)), index)
    return pd.concat([beside, rowwise.contained(out, index)], axis=1) if columns else rowwise.contained(out, index)
