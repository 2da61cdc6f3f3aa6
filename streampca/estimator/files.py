"""Parquet files, read as the commands read them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from streampca.core.summary.blocks import Block
from streampca.data.catalog import Catalog
from streampca.data.footers import Footer, read_footers
from streampca.data.labels import labels_of
from streampca.data.listing import Listing, list_inputs, locate
from streampca.data.prepare import read_blocks, read_pieces, read_prepared
from streampca.data.reader import Piece, Reading
from streampca.data.recipe import Recipe
from streampca.data.scores import Layout, is_single
from streampca.engine import machine
from streampca.engine.budget import fit_budget
from streampca.engine.memory_estimate import Demand, demand_of
from streampca.engine.products import Part
from streampca.engine.runner import Advance, Pass, Runner, default_memory
from streampca.engine.shape import PRODUCT_ROWS
from streampca.errors import DataError, GuardError, some
from streampca.estimator.running import Settings
from streampca.estimator.source import Fold, Passes, RowSource, Rowwise
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.pipeline.contents import Contents
from streampca.pipeline.planning import batches, forgetting, rewrites
from streampca.pipeline.planning.request import Request
from streampca.pipeline.scoring import passes
from streampca.settings.config import Config, running
from streampca.settings.loading import load_config, load_pipeline
from streampca.store.state import Member


class Files(RowSource):
    def __init__(self, footers: list[Footer], config: Config, listing: Listing) -> None:
        self.footers, self.config, self.listing = footers, config, listing
        self.storage, self.rows = Storage(config.storage_options), sum(footer.rows for footer in footers)
        self.runner: Runner | None = None  # while `passes` is open, so that a fit starts only one cluster

    @classmethod
    def at(cls, inputs: Sequence[Any], settings: Settings | None) -> "Files":
        config = load_config(settings)
        storage = Storage(config.storage_options)
        listing = list_inputs([paths.absolute(path) for path in inputs], storage)
        if lacking := listing.absent + listing.empty:
            raise listing.nothing_at(lacking[0])
        return cls(list(read_footers(listing.files, storage).values()), config, listing)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.footers, self.storage)

    def members(self, form: str, pinned: bool) -> tuple[Member, ...]:
        return tuple(Member(each.file, each.rows, each.digest, form=form, pinned=pinned) for each in self.footers)

    @classmethod
    def again(cls, members: Sequence[Member], settings: Settings | None) -> "Files | None":
        """The members' files, if they are all still as they were."""
        config, files = load_config(settings), [member.file for member in members]
        storage = Storage(config.storage_options)
        if {file.fingerprint for file in files} - {file.fingerprint for file in locate(files, storage).values()}:
            return None
        return cls(list(read_footers(files, storage).values()), config, Listing())

    def new_to(self, contents: Contents) -> "Files":
        """Without the files that a model holds already, or was told to forget. These are named as skipped."""
        members = contents.members
        held, skipped = {member.file.fingerprint for member in members}, dict(self.listing.skipped)
        if (origin := contents.origin) and origin.forgotten:
            request = Request(load_pipeline(origin.settings), "update", tuple(self.listing.by_input))
            forgotten = [place for place in origin.forgotten if place not in request.named]
            skipped |= {file.path: "it was forgotten" for file in forgetting.barred(request, self.listing, forgotten)}
        skipped |= {file.path: "the model holds it already" for file in self.listing.files if file.fingerprint in held}
        footers = [footer for footer in self.footers if footer.file.path not in skipped]
        self._refuse_rewrites(footers, members)
        return Files(footers, self.config, replace(self.listing, skipped=skipped))

    def _refuse_rewrites(self, new: list[Footer], members: list[Member]) -> None:
        copies = rewrites.copies_of(members, new)
        present = locate((doubt.members[0].file for doubt in copies), self.storage)
        moved = [doubt for doubt in copies if doubt.members[0].file.real not in present]
        if doubts := [doubt.reason for doubt in rewrites.changes_to(members, new) + moved]:
            remedy = (
                "The model still counts the old rows. If these are the same rows, rewritten, `fit` again; if they are "
                "new rows, give `partial_fit` the table itself, from pyarrow.parquet.read_table."
            )
            raise GuardError({"rewrites": f"{some(doubts, 3)}. {remedy}"})

    def fold(self, fold: Fold) -> Any:
        recipe, rows = fold.recipe, self.rows or 0
        self._check(recipe, fold.weights)
        if not (chunks := self._summary_chunks(recipe)):
            return fold.work(iter(()), 1)
        demand = demand_of(self.footers, recipe, len(chunks), form=fold.form, summary_rows=rows, labels=fold.also)
        task = Pass("fitting", partial(_fold_chunk, fold), chunks, rows, demand, uses_lapack=True, reads=self._paths)
        with nullcontext(self.runner) if self.runner else running(self.config, use_active_client=True) as runner:
            return runner.fold(task, fold.combine)

    def is_single(self, recipe: Recipe) -> bool:
        return is_single(self.catalog, recipe)

    @contextmanager
    def passes(self, recipe: Recipe, weights: Any) -> Iterator[Passes]:
        self._check(recipe, weights)
        chunks, tasks = batches.cut(self.footers, recipe.width, PRODUCT_ROWS), len(self._summary_chunks(recipe))
        parts = [Part(index, pieces, sum(piece.rows for piece in pieces)) for index, pieces in enumerate(chunks)]
        with running(self.config, use_active_client=True) as runner:
            self.runner = runner
            try:
                yield Passes(runner, partial(_read_again, recipe), parts, tasks, self.footers, recipe, self._paths)
            finally:
                self.runner = None

    def map(self, rowwise: Rowwise) -> Any:
        """A Dask dataframe of the labels and the new columns. Its index numbers the rows."""
        from streampca.engine import collections

        recipe, catalog = rowwise.recipe, self.catalog
        catalog.check(recipe)
        layout = Layout.of(catalog, recipe, rowwise.labels(catalog))
        layout.refuse_clashes(rowwise.names)
        labels = pa.schema([*layout.labels, *((key, pa.string()) for key in layout.keys)])
        pieces = [piece for footer in self.footers for piece in passes.score_pieces(footer, recipe.width) if piece.rows]
        starts = [0, *accumulate(piece.rows for piece in pieces)]
        demand = demand_of(self.footers, recipe, len(pieces), labels=layout.labels.names, components=len(rowwise.names))
        how = self._lazy_reading(demand)
        work = partial(_map_piece, replace(rowwise, container="pandas"), labels, layout.is_single, how)
        items = list(zip(pieces, starts, strict=False))
        divisions = [*starts[:-1], starts[-1] - 1] if pieces else None
        frame = collections.frame_of_items(work, items or [(None, 0)], work((None, 0)), divisions)
        return frame[rowwise.names[0]] if rowwise.container == "vector" else frame

    @property
    def _paths(self) -> list[str]:
        return [footer.file.path for footer in self.footers]

    def _check(self, recipe: Recipe, weights: Any) -> None:
        if weights is not None:
            raise DataError("For files, `sample_weight` must be the name of a column.")
        self.catalog.check(recipe)

    def _summary_chunks(self, recipe: Recipe) -> list[tuple[Piece, ...]]:
        return list(batches.cut(self.footers, recipe.width, batches.least_rows(self.footers, recipe.width)))

    def _lazy_reading(self, demand: Demand) -> Reading:
        """The caller's scheduler decides when and where the tasks run, so what this process holds is not counted."""
        limit = self.config.memory or default_memory(machine.memory(), used=0)
        return fit_budget(demand, machine.cores(), limit, used=0).reading(self.storage)


def _fold_chunk(fold: Fold, pieces: Sequence[Piece], how: Reading, advance: Advance) -> Any:
    return fold.work(read_pieces(pieces, fold.recipe, how, advance, fold.also), how.block_rows)


def _read_again(recipe: Recipe, pieces: Sequence[Piece], how: Reading, advance: Advance) -> Iterator[Block]:
    return read_blocks(pieces, recipe, how, advance)


def _map_piece(rowwise: Rowwise, labels: pa.Schema, single: bool, how: Reading, item: tuple[Piece | None, int]) -> Any:
    import pandas as pd

    piece, start = item
    out, kept, done = rowwise.empty(piece.rows if piece else 0, single), [labels.empty_table()], 0
    for prepared in read_prepared(piece, rowwise.recipe, how, Counter(), labels.names) if piece else ():
        rowwise.apply(prepared, out[done : done + len(prepared.rows)])
        done += len(prepared.rows)
        kept.append(pa.Table.from_arrays(labels_of(prepared.rows, labels, None), schema=labels))
    index = pd.RangeIndex(start, start + len(out))
    # Arrow's own types hold nulls, so that every partition has the same types whatever its values.
    columns = [pd.arrays.ArrowExtensionArray(column) for column in pa.concat_tables(kept).columns]
    beside = pd.DataFrame(dict(zip(labels.names, columns, strict=True)), index)
    return pd.concat([beside, rowwise.contained(out, index)], axis=1) if columns else rowwise.contained(out, index)
