"""Publishes a fit that is held in memory as a store's next version."""

import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from streampca.core.grouping import runs
from streampca.core.model.diagnostics import with_varimax
from streampca.core.summary.summary import Summary
from streampca.engine.runner import Runner
from streampca.errors import GuardError, StoreError
from streampca.fit import guards
from streampca.fit.fit import Fit
from streampca.held.held import HeldFit
from streampca.held.pooling import as_one_batch
from streampca.ledger.entries import FROM_MEMORY, Batch, Ledger, StoredSummary
from streampca.pipeline import versions
from streampca.pipeline.publishing import Draft, next_entry, publish
from streampca.settings.loading import load_pipeline
from streampca.store import packs
from streampca.store.log import Commit, LostRace
from streampca.store.packs import Record
from streampca.store.store import Store

PACK_BYTES = 4 * 2**20


def save(store: Store, held: HeldFit, fit: Fit, accept: bool, runner: Runner) -> int:
    """`fit` is the held one, solved. Returns the version's number."""
    places = {"input.path": fit.pipeline.input.path or f"{store.path}/{FROM_MEMORY}", "output.path": store.path}
    fit = replace(fit, pipeline=load_pipeline(fit.pipeline.model_dump(mode="json"), places), notes=())
    if fit.model and fit.pipeline.model.varimax:
        fit.model = with_varimax(fit.model)

    def attempt(head: Commit | None) -> Commit:
        previous = Fit.of(store.open(head=head)) if head else None
        drift = fit.following(previous)[1]
        if head and previous and not accept and (seen := held.seen.get(store.path)):
            _refuse_if_overtaken(store, head, seen)
            limits = fit.pipeline.refit
            objections = guards.on_replacing(limits, previous, held.lost_rows)
            guards.enforce(objections or guards.on_the_model(limits, previous, fit.new, drift))
        store.create()
        with store.drafting(entry := next_entry(head)) as folder:
            before = previous.ledger if previous else Ledger()
            ledger = _stored(fit.ledger, held.loaded, before.packs, store, entry)
            draft = Draft("save", replace(fit, ledger=ledger), versions.files_between(before, ledger), drift)
            return publish(store, head, folder, draft, runner)

    version = versions.on_top_of_the_log(store, attempt).version
    store.repair_latest()
    held.seen, held.saved_to = {**held.seen, store.path: version.folder}, held.saved_to | {version.folder}
    held.latest, held.lost_rows = replace(held.fit, new=Counter()), 0
    return version.number


def amend(store: Store, held: HeldFit, head: Commit) -> None:
    """The current version is this fit already, so only its ledger can be out of date."""
    if held.has_moved_files:
        safe = store.open(head=head).ledger.packs
        with suppress(LostRace):  # the winner has looked at the files for itself
            store.amend(head, _stored(held.fit.ledger, held.loaded, safe, store, next_entry(head)))
        held.has_moved_files = False


def _refuse_if_overtaken(store: Store, head: Commit, seen: str) -> None:
    if head.version.folder != seen:
        message = (
            f"{store.path} has moved on to version {head.version.number} since this model was loaded from it "
            "or saved to it, so saving would leave out what that added. Load it again, or pass accept=True."
        )
        raise GuardError({"moved": message})


def _stored(ledger: Ledger, loaded: Fit | None, safe: set[str], store: Store, entry: int) -> Ledger:
    """If the store that it was loaded from has gone or been pruned, the loaded total stands for those rows."""
    try:
        return _with_packs(ledger, safe, store, entry)
    except StoreError:
        lost = loaded.ledger.weights if loaded else {}
        is_whole = lost.items() <= ledger.weights.items() and set(lost.values()) == {1}
        if not (loaded and isinstance(loaded.total, Summary) and is_whole):
            raise
    others = [each for each in ledger.entries if each.batch not in lost and (each.is_counted or not each.batch)]
    joined = as_one_batch([each for each in ledger.counted if each.batch in lost], loaded.total)
    return _with_packs(Ledger([*joined, *others], ledger.forgotten), safe, store, entry)


def _with_packs(ledger: Ledger, safe: set[str], store: Store, entry: int) -> Ledger:
    """Only the `safe` packs, which the current version uses, cannot be pruned meanwhile. All else is copied."""
    batches = list({each.batch: None for each in ledger.entries if each.batch})
    unsafe = [s for batch in batches for s in batch.summaries if isinstance(s, Summary) or s.pack not in safe]
    name, stored = uuid.uuid4().hex, []
    records = (Record(str(number), summary) for number, summary in enumerate(packs.load(unsafe, store.storage)))
    for number, run in enumerate(runs(records, lambda record: record.summary.__sizeof__(), PACK_BYTES)):
        path = f"{store.path}/{store.summary_folder(entry)}/{name}-{number}.parquet"
        packs.write_pack(path, run, store.storage)
        stored += [StoredSummary(path, record.key) for record in run]
    copies = dict(zip(unsafe, stored, strict=True))
    renewed: dict[Batch | None, Batch] = {
        batch: replace(batch, summaries=tuple(copies.get(each, each) for each in batch.summaries)) for batch in batches
    }
    return Ledger([replace(each, batch=renewed.get(each.batch)) for each in ledger.entries], ledger.forgotten)
