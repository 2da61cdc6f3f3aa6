"""The tasks of a fit: chunks of files to read, and stored summaries to load."""

import math
from collections import defaultdict
from dataclasses import replace

from streampca.core.summary.summary import Form
from streampca.data.listing import File
from streampca.data.vectors import density
from streampca.engine.shape import PRODUCT_ROWS
from streampca.fs import paths
from streampca.pipeline.planning import batches
from streampca.pipeline.planning.batches import Chunk
from streampca.pipeline.planning.survey import Survey
from streampca.store.state import Member


def to_summarise(found: Survey, stale: list[Member], form: Form) -> tuple[list[Member], list[Chunk]]:
    """The next version's members, with the summaries that these chunks will store."""
    changes, recipe, store = found.changes, found.columns.recipe, found.store
    append, reading = found.request.pipeline.refit.mode == "append", batches.reading_of(recipe)
    entries = range(found.resume_from, found.entry + 1) if stale and not found.request.full_refresh else ()
    left = {paths.name(name): name for entry in entries for name in store.sizes(store.summary_folder(entry))}
    arrivals, chunks, updated = {*changes.added, *changes.changed}, [], {}
    for is_new in (False, True):
        for batch in batches.group([m for m in stale if (m.file in arrivals) == is_new], recipe.width, append):
            first, footers = batch[0], [changes.footers[member.file.real] for member in batch]
            own_form = "tsqr" if append or first.pinned else form
            names = []
            for pieces in batches.cut(footers, recipe.width, batches.least_rows(footers, recipe.width)):
                key = batches.key_of(pieces, reading(first), own_form)
                names.append(name := f"{store.summary_folder(found.entry)}/{key}.parquet")
                chunks.append(Chunk(name, left.get(paths.name(name)), first.weight or 0, pieces, own_form, is_new))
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


def stored(found: Survey, stale: list[Member], use_total: bool = True) -> list[Chunk]:
    """The previous total if all of it still counts, in the same proportions; else the surviving batches."""
    if not found.previous:
        return []
    rereading = {member.file for member in stale}
    kept = {name: m.weight or 0 for m in found.changes.counted if m.file not in rereading for name in m.summaries}
    before = {name: m.weight for m in found.previous.members if m.weight is not None for name in m.summaries}
    chunks = []
    if before and before.keys() <= kept.keys() and found.previous.version.has_total and use_total:
        heaviest = max(before, key=before.__getitem__)
        ratio = kept[heaviest] / before[heaviest] if before[heaviest] else 0
        if all(
            math.isclose(kept[name], ratio * weight, rel_tol=1e-13, abs_tol=1e-300) for name, weight in before.items()
        ):
            chunks.append(Chunk(found.previous.total_name, found.previous.total_name, ratio))
            kept = {name: weight for name, weight in kept.items() if name not in before}
    return chunks + [Chunk(name, name, weight) for name, weight in kept.items()]


def to_multiply(found: Survey, members: list[Member]) -> tuple[dict[File, Member], list[Chunk]]:
    """Krylov stores nothing of these files, so any of one weight may share a chunk."""
    changes, recipe = found.changes, found.columns.recipe
    arrivals, reading = {*changes.added, *changes.changed}, batches.reading_of(recipe)
    kinds, updated = defaultdict(list), {}
    for member, footer in zip(members, changes.footers_of(members, found.store.storage), strict=True):
        kinds[member.weight or 0, member.file in arrivals].append(footer)
        updated[member.file] = replace(
            member, rows=footer.rows, digest=footer.digest, reading=reading(member), form="krylov", summaries=()
        )
    return updated, [
        Chunk("", None, weight, pieces, is_new=is_new)
        for (weight, is_new), footers in kinds.items()
        for pieces in batches.cut(footers, recipe.width, int(PRODUCT_ROWS / min(1, 10 * density(footers, recipe))))
    ]
