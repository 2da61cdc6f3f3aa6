"""Joins batches whose summaries are in memory, so that memory does not grow with the number of calls."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from streampca.core.summary.summary import Summary, merge
from streampca.fit.batches import POOLED
from streampca.fit.chunks import HELD_BYTES
from streampca.fit.fit import Fit
from streampca.ledger.entries import Batch, Entry, Ledger, Method, entry_in_memory


def form_of(summary: Summary) -> Method:
    return "gram32" if summary.noise else summary.form


def loose_entry(summary: Summary) -> Entry:
    """For rows that were in no file."""
    entry = entry_in_memory(summary.rows, pinned=True)
    return replace(entry, batch=Batch(entry.file.path, 1, form_of(summary), "", (summary,)))


def as_one_batch(entries: Sequence[Entry], summary: Summary) -> list[Entry]:
    """`summary` is of them all."""
    if all(entry.is_from_memory for entry in entries):
        return [loose_entry(summary)]
    reading = next(entry.batch.reading for entry in entries if entry.batch and not entry.is_from_memory)
    batch = Batch(POOLED, len(entries), form_of(summary), reading, (summary,))
    return [replace(entry, batch=batch) for entry in entries]


def pooled(fit: Fit) -> Fit:
    """All the rows that were in no file become one batch. Files do only when their summaries grow too large."""
    held: dict[Batch, list[Entry]] = defaultdict(list)
    for entry in fit.ledger.counted:
        if entry.batch and entry.batch.summaries and all(isinstance(each, Summary) for each in entry.batch.summaries):
            held[entry.batch].append(entry)
    is_large = sum(each.__sizeof__() for batch in held for each in batch.summaries) > HELD_BYTES
    pools: dict[object, list[Batch]] = defaultdict(list)
    for batch, (first, *_) in held.items():
        if first.is_from_memory or is_large:
            pools[() if first.is_from_memory else (batch.reading, batch.form, first.weight, first.pinned)].append(batch)

    entries = list(fit.ledger.entries)
    for batches in (batches for batches in pools.values() if len(batches) > 1):
        members = [entry for batch in batches for entry in held[batch]]
        if len(members) == len(entries) and isinstance(fit.total, Summary) and members[0].weight == 1:
            summary = fit.total
        else:
            summary = merge([each for batch in batches for each in batch.summaries if isinstance(each, Summary)])
        joined = set(members)
        entries = [*(entry for entry in entries if entry not in joined), *as_one_batch(members, summary)]
    return replace(fit, ledger=Ledger(entries, fit.ledger.forgotten))
