"""Publishes a model that was fitted in memory as a store's next version, and takes a version back into memory."""

import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from streampca.core.model.drift import follow
from streampca.core.model.model import Model, Options
from streampca.core.summary.summary import Summary
from streampca.data.listing import File
from streampca.errors import GuardError, StoreError
from streampca.fs import paths
from streampca.pipeline import versions
from streampca.pipeline.contents import Batch, Contents, only_counts, positional
from streampca.pipeline.planning import batches
from streampca.pipeline.publishing import Draft, next_entry, publish
from streampca.pipeline.result import NO_FILES
from streampca.settings.loading import load_pipeline
from streampca.settings.sections import Input
from streampca.store.log import Commit
from streampca.store.state import FROM_MEMORY, Member, State
from streampca.store.store import Snapshot, Store


def contents_of(snapshot: Snapshot) -> Contents:
    state, store, members = snapshot.state, snapshot.store, snapshot.members
    recipe, wishes = state.recipe, Input.model_validate(state.settings["input"]).wishes
    has_names = recipe.sources != positional(recipe.width) or any(m.file.stamp != FROM_MEMORY for m in members)
    is_summarised = snapshot.version.method != "krylov"
    if is_summarised:
        total = snapshot.total()
    else:
        weight = snapshot.model.effective_rows
        total = only_counts(recipe.width, snapshot.version.rows, weight, weight, Counter(state.tally))
    whole = Batch(tuple(members), total, store.path)
    return Contents(
        recipe,
        has_names,
        Summary.empty(recipe.width),
        wishes,
        state.labels,
        state.left_out,
        batches=(whole,),
        origin=state,
        is_summarised=is_summarised,
    )


def save(store: Store, contents: Contents, model: Model, options: Options, method: str, after: str | None) -> Commit:
    """`after` is the folder of the version that must still be the current one, if there is any."""
    settings = _settings(store, contents, options, method)

    def attempt(head: Commit | None) -> Commit:
        previous = store.open(head=head) if head else None
        if previous and after not in (None, previous.version.folder):
            message = (
                f"{store.path} has moved on to version {previous.version.number} since this model was loaded from it "
                "or saved to it, so saving would leave out what that added. Load it again, or pass accept=True."
            )
            raise GuardError({"moved": message})
        store.create()
        with store.drafting(next_entry(head)) as folder:
            members = list(_Writer(store, previous, next_entry(head), contents).members())
            drift = None
            if previous:
                drift = follow(previous.model, previous.state.recipe.names, model, contents.recipe.names)[1]
            summary, files = _countless(contents.total, contents), _files(previous, members)
            total = summary if contents.is_summarised else summary.moments()
            return publish(
                store, head, folder, Draft("save", _state(contents, settings), members, total, model, files, drift)
            )

    commit = versions.on_top_of_the_log(store, attempt)
    store.repair_latest()
    return commit


def _settings(store: Store, contents: Contents, options: Options, method: str) -> dict[str, Any]:
    """As `streampca fit --no-scores` would have stored them, or else as they were loaded."""
    chosen = {f"model.{name}": getattr(options, name) for name in ("components", "center", "scale", "whiten")}
    chosen |= {"model.method": method, "output.path": store.path}
    if contents.origin:
        return load_pipeline(contents.origin.settings, chosen).model_dump(mode="json")
    wishes = contents.wishes
    source = {
        "path": list(contents.inputs) or f"{store.path}/{FROM_MEMORY}",
        "columns": wishes.columns,
        "exclude": list(wishes.exclude),
        "counts": wishes.weights,
        "missing": contents.recipe.missing,
    }
    return load_pipeline({"input": source, "output": {"scores": False}}, chosen).model_dump(mode="json")


def _state(contents: Contents, settings: dict[str, Any]) -> State:
    held = {member.file.path for member in contents.members}
    return State(
        settings=settings,
        recipe=contents.recipe,
        labels=list(contents.labels),
        left_out=contents.left_out,
        forgotten=[place for place in contents.origin.forgotten if place not in held] if contents.origin else [],
        signature="",  # so the next run publishes, with any scores or report that it asks for
        tally=dict(contents.total.tally),
        rows_unscored=None,
        notes=[],
    )


def _files(previous: Snapshot | None, members: list[Member]) -> dict[str, int]:
    before, after = (
        {member.file.real for member in each if member.weight is not None}
        for each in (previous.members if previous else [], members)
    )
    return NO_FILES | {"added": len(after - before), "removed": len(before - after), "total": len(after)}


def _countless(summary: Summary, contents: Contents) -> Summary:
    """As if each counted row had been repeated, so that the divisor is Σw − 1 with no `counts` column to say so."""
    return summary if contents.has_relative_weights else replace(summary, squared_weight=summary.weight)


class _Writer:
    """Stores the summaries that a version's members need."""

    def __init__(self, store: Store, previous: Snapshot | None, entry: int, contents: Contents) -> None:
        self.store, self.contents, self.folder = store, contents, store.summary_folder(entry)
        # Only what the current version uses is safe from a prune until this one is committed.
        self.safe = {name for member in previous.members for name in member.summaries} if previous else set()
        self.version = previous.version.number + 1 if previous else 1

    def members(self) -> Iterator[Member]:
        for batch in self.contents.batches:
            yield from self._copied(batch) or self._written(batch)
        if (loose := self.contents.settled().loose).rows or loose.tally:
            path = f"{self.store.path}/{FROM_MEMORY}/{uuid.uuid4().hex[:12]}"
            member = Member(File(path, path, 0, FROM_MEMORY, ""), loose.rows, pinned=True, retired=True)
            yield from self._written(Batch((member,), loose))

    def _written(self, batch: Batch) -> list[Member]:
        name, reading = f"{self.folder}/{uuid.uuid4().hex}.parquet", batches.reading_of(self.contents.recipe)
        form, names = "krylov", tuple[str, ...]()
        if self.contents.is_summarised:
            form, names = "gram32" if batch.summary.noise else batch.summary.form, (name,)
            self.store.write_summary(name, _countless(batch.summary, self.contents))
        return [
            replace(member, reading=reading(member), form=form, summaries=names, since=self.version)
            for member in batch.members
            if member.weight is not None
        ]

    def _copied(self, batch: Batch) -> list[Member]:
        """Nothing if they are from no store, or it has gone or been pruned: the total is then all there is."""
        if not batch.store:
            return []
        origin = Store(batch.store, self.store.storage)
        names = {name: name for member in batch.members for name in member.summaries}
        for name in sorted(names.keys() - self.safe):
            try:
                summary = origin.read_summary(name)
            except StoreError:
                return []
            names[name] = f"{self.folder}/{paths.name(name)}"
            self.store.write_summary(names[name], summary)
        return [replace(member, summaries=tuple(names[name] for name in member.summaries)) for member in batch.members]
