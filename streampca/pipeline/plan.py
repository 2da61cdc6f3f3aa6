"""The plan: all that a run will do, as plain data, worked out before any row is fitted."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from streampca.core.summary import Form
from streampca.data import paths
from streampca.data.catalog import Catalog
from streampca.data.footers import Footer
from streampca.data.listing import File
from streampca.data.scores import Layout
from streampca.engine.budget import Demand, demand_of
from streampca.errors import DataError, count, some
from streampca.pipeline import batches, guards
from streampca.pipeline.batches import Chunk
from streampca.pipeline.changes import Changes, find_changes
from streampca.pipeline.columns import Columns, settle_columns
from streampca.pipeline.method import choose_form
from streampca.pipeline.publishing import next_entry
from streampca.pipeline.request import Request
from streampca.store.log import Commit
from streampca.store.state import Member
from streampca.store.store import Snapshot, Store

ROWS_PER_FEATURE = 10  # in a chunk, so that its summary stays a small part of its data


@dataclass(frozen=True)
class Survey:
    """The store and the input as they were found."""

    request: Request
    store: Store
    head: Commit | None
    previous: Snapshot | None
    changes: Changes
    columns: Columns
    resume_from: int  # summaries made for this log entry or a later one may be taken over

    @property
    def entry(self) -> int:
        return next_entry(self.head)


@dataclass(frozen=True)
class Plan:
    survey: Survey
    members: list[Member]
    signature: str
    is_unchanged: bool = False
    form: Form = "tsqr"
    reason: str = ""
    chunks: list[Chunk] = field(default_factory=list)
    scored: list[list[Footer]] = field(default_factory=list)  # by input
    layout: Layout | None = None
    guards: dict[str, str] = field(default_factory=dict)

    @property
    def reads(self) -> list[File]:
        found = {piece.footer.file: None for chunk in self.chunks if not chunk.found for piece in chunk.pieces}
        return list(found)

    def demand(self, chunks: list[Chunk]) -> Demand:
        footers = {piece.footer.file.real: piece.footer for chunk in chunks for piece in chunk.pieces}
        recipe = self.survey.columns.recipe
        rows = sum(member.rows for member in self.members if member.weight is not None)
        summary_rows = rows if self.form == "tsqr" else 2 * recipe.width
        return demand_of(footers.values(), recipe, len(chunks), summary_rows=max(summary_rows, 1))


def survey(request: Request, store: Store, head: Commit | None, resume_from: int) -> Survey:
    previous = store.open(head=head) if head else None
    if not head:
        store.check_is_ours()
    changes = find_changes(request, previous, store.storage)
    if not changes.counted:
        reasons = [
            f"{count(number, 'file')} left out because {why}"
            for why, number in Counter(changes.skipped.values()).items()
        ]
        raise DataError(
            f"No file would be left in the model{': ' * bool(reasons)}{some(reasons)}. A model needs at least 2 rows."
        )
    columns = settle_columns(request, previous, changes, store.storage)
    return Survey(request, store, head, previous, changes, columns, resume_from)


def make_plan(found: Survey, exact: bool = False) -> Plan:
    """With `exact`, no Gram matrix serves."""
    request, changes, previous, storage = found.request, found.changes, found.previous, found.store.storage
    pipeline, recipe = request.pipeline, found.columns.recipe
    stale = batches.to_read(
        changes,
        previous.members if previous else [],
        recipe,
        append=pipeline.refit.mode == "append",
        exact=exact or pipeline.model.method == "tsqr",
        everything=request.full_refresh,
    )
    if (
        previous
        and not stale
        and not changes.in_doubt
        and _signature(found, changes.members) == previous.state.signature
    ):
        return Plan(found, changes.members, previous.state.signature, is_unchanged=True)

    footers = changes.footers_of(stale, storage)
    form, reason = _form(found, stale, footers, exact)
    members, chunks = _chunks_to_read(found, stale, form)
    if (rows := sum(member.rows for member in members if member.weight is not None)) < 2 and not pipeline.input.counts:
        raise DataError(f"PCA needs at least 2 rows, and the input has {count(rows, 'row')}.")
    scored = _to_score(found) if pipeline.output.scores else []
    catalog = Catalog([footer for each in scored for footer in each] or footers, storage)
    catalog.check(recipe)
    return Plan(
        found,
        members,
        _signature(found, members),
        form=form,
        reason=reason,
        chunks=_stored_chunks(found, stale) + chunks,
        scored=scored,
        layout=Layout.of(catalog, recipe, found.columns.labels) if pipeline.output.scores else None,
        guards=guards.before_reading(request, previous, changes),
    )


def _signature(found: Survey, members: list[Member]) -> str:
    pipeline = found.request.pipeline
    settings = pipeline.model_dump(include={"model": True, "input": {"counts"}, "refit": {"mode"}, "output": True})
    del settings["output"]["path"], settings["output"]["keep_versions"]
    files = [(m.file.fingerprint, m.summaries, m.weight, m.pinned, m.retired) for m in members]
    files.sort(key=lambda each: each[0])
    return batches.digest([settings, found.columns.labels, found.changes.forgotten, files])


def _form(found: Survey, stale: list[Member], footers: list[Footer], exact: bool) -> tuple[Form, str]:
    pipeline, previous = found.request.pipeline, found.previous
    if exact:
        return "tsqr", "a Gram matrix was not accurate enough for the components asked for"
    if not stale and previous:
        return "gram" if previous.version.method == "gram" else "tsqr", "the stored summaries serve"
    builds_on = previous and len(stale) < len(found.changes.counted)
    same_model = previous and previous.state.settings["model"] == pipeline.model.model_dump(mode="json")
    known_error = previous.model.gram_error if previous and builds_on and same_model else None
    rereadable = [footer for member, footer in zip(stale, footers, strict=True) if not member.pinned]
    Catalog(rereadable, found.store.storage).check(found.columns.recipe)
    return choose_form(pipeline, found.columns.recipe, rereadable, known_error, found.store.storage)


def _chunks_to_read(found: Survey, stale: list[Member], form: Form) -> tuple[list[Member], list[Chunk]]:
    """The next version's members, with the summaries that these chunks will store."""
    changes, recipe, store = found.changes, found.columns.recipe, found.store
    append, reading = found.request.pipeline.refit.mode == "append", batches.reading_of(recipe)
    entries = range(found.resume_from, found.entry + 1) if stale and not found.request.full_refresh else ()
    stored = {paths.name(name): name for entry in entries for name in store.sizes(store.summary_folder(entry))}
    arrivals, chunks, updated = {*changes.added, *changes.changed}, [], {}
    for is_new in (False, True):
        for batch in batches.group([m for m in stale if (m.file in arrivals) == is_new], recipe.width, append):
            first, footers = batch[0], [changes.footers[member.file.real] for member in batch]
            own_form = "tsqr" if append or first.pinned else form
            names = []
            for pieces in batches.cut(footers, recipe.width, ROWS_PER_FEATURE * recipe.width):
                key = batches.key_of(pieces, reading(first), own_form)
                names.append(name := f"{store.summary_folder(found.entry)}/{key}.parquet")
                chunks.append(Chunk(name, stored.get(paths.name(name)), first.weight or 0, pieces, own_form, is_new))
            for member, footer in zip(batch, footers, strict=True):
                summaries = tuple(names) if footer.rows else ()
                updated[member.file] = replace(
                    member,
                    rows=footer.rows,
                    digest=footer.digest,
                    reading=reading(member),
                    form=own_form,
                    summaries=summaries,
                )
    return [updated.get(member.file, member) for member in changes.members], chunks


def _stored_chunks(found: Survey, stale: list[Member]) -> list[Chunk]:
    """The previous total if all of it still counts, in the same proportions; else the surviving batches."""
    if not found.previous:
        return []
    rereading = {member.file for member in stale}
    kept = {name: m.weight or 0 for m in found.changes.counted if m.file not in rereading for name in m.summaries}
    before = {name: m.weight for m in found.previous.members if m.weight is not None for name in m.summaries}
    chunks = []
    if before and before.keys() <= kept.keys():
        heaviest = max(before, key=before.__getitem__)
        ratio = kept[heaviest] / before[heaviest] if before[heaviest] else 0
        if all(
            math.isclose(kept[name], ratio * weight, rel_tol=1e-13, abs_tol=1e-300) for name, weight in before.items()
        ):
            chunks.append(Chunk(found.previous.total_name, found.previous.total_name, ratio))
            kept = {name: weight for name, weight in kept.items() if name not in before}
    return chunks + [Chunk(name, name, weight) for name, weight in kept.items()]


def _to_score(found: Survey) -> list[list[Footer]]:
    """The fitted files that can still be read. After `run` they are in the inputs' order."""
    changes = found.changes
    members = [member for member in changes.counted if member.file in changes.readable]
    waiting = {footer.file.real: footer for footer in changes.footers_of(members, found.store.storage)}
    listed = [[waiting.pop(file.real) for file in files if file.real in waiting] for files in changes.order]
    return [*listed, list(waiting.values())] if found.request.action == "run" else [list(waiting.values()), *listed]
