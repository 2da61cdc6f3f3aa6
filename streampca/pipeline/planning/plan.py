"""The plan: all that a run will do, as plain data, worked out before any row is fitted."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from streampca.data.catalog import Catalog
from streampca.data.footers import Footer
from streampca.data.listing import File
from streampca.data.scores import Layout, is_single
from streampca.data.vectors import density
from streampca.engine import costs
from streampca.engine.budget import Budget
from streampca.engine.memory_estimate import Demand, demand_of, krylov_demand
from streampca.engine.shape import MOST_PASSES, Shape
from streampca.errors import DataError, count, some
from streampca.pipeline.planning import batches, chunks, guards
from streampca.pipeline.planning.batches import Chunk
from streampca.pipeline.planning.method import Method, choose_form
from streampca.pipeline.planning.survey import Survey
from streampca.store.state import Member


@dataclass(frozen=True)
class Plan:
    survey: Survey
    members: list[Member]
    is_unchanged: bool = False
    method: Method = "tsqr"
    reason: str = ""
    is_single: bool = False  # of the files to read
    chunks: list[Chunk] = field(default_factory=list)  # of summaries
    multiplied: list[Chunk] = field(default_factory=list)  # of the rows that Krylov reads in each pass
    most_passes: int = MOST_PASSES  # fewer, where a summary would by then have been quicker
    scored: list[list[Footer]] = field(default_factory=list)  # by input
    layout: Layout | None = None
    guards: dict[str, str] = field(default_factory=dict)

    @cached_property
    def rows(self) -> int:
        return sum(member.rows for member in self.members if member.weight is not None)

    @cached_property
    def to_read(self) -> list[Chunk]:
        return [chunk for chunk in self.chunks + self.multiplied if not chunk.found]

    @cached_property
    def reads(self) -> list[File]:
        return [footer.file for footer in batches.footers_in(self.to_read)]

    @property
    def files(self) -> dict[str, int]:
        changes = self.survey.changes
        lists = {"added": changes.added, "changed": changes.changed, "removed": changes.removed, "read": self.reads}
        counts = {name: len(files) for name, files in lists.items()}
        return counts | {"total": len(changes.counted), "skipped": len(changes.skipped)}

    @cached_property
    def shape(self) -> Shape:
        recipe, components = self.survey.columns.recipe, self.survey.request.pipeline.model.components
        return Shape(
            self.rows, recipe.width, components, self.is_single, density(batches.footers_in(self.multiplied), recipe)
        )

    @property
    def demand(self) -> Demand:
        if self.method != "krylov":
            return self.summary_demand(self.chunks, self.rows)
        footers, tasks = batches.footers_in(self.multiplied), len(self.multiplied + self.chunks)
        stored_rows = max((member.rows for member in self.members if member.summaries), default=0)
        return krylov_demand(footers, self.survey.columns.recipe, tasks, self.shape, stored_rows)

    @property
    def demands(self) -> list[Demand]:
        """Of the fit, and of the scoring."""
        if not self.layout:
            return [self.demand]
        footers, labels = [footer for each in self.scored for footer in each], self.layout.labels.names
        recipe, kept = self.survey.columns.recipe, self.shape.expected_components
        return [self.demand, demand_of(footers, recipe, len(footers), labels=labels, components=kept)]

    def summary_demand(self, among: list[Chunk], rows: int) -> Demand:
        """`rows` are those of the largest summary."""
        recipe, kept = self.survey.columns.recipe, self.shape.expected_components
        form, footers = "tsqr" if self.method == "krylov" else self.method, batches.footers_in(among)
        return demand_of(footers, recipe, len(among), form=form, summary_rows=max(rows, 1), components=kept)

    @cached_property
    def signature(self) -> str:
        """Of all that decides the outputs."""
        found, include = self.survey, {"model": True, "input": {"counts"}, "refit": {"mode"}, "output": True}
        settings = found.request.pipeline.model_dump(include=include)  # type: ignore[arg-type]
        del settings["output"]["path"], settings["output"]["keep_versions"]
        files = [(m.file.fingerprint, m.summaries or m.reading, m.weight, m.pinned, m.retired) for m in self.members]
        files.sort(key=lambda each: each[0])
        return batches.digest([settings, found.columns.labels, found.changes.forgotten, files])


def make_plan(found: Survey, budget: Callable[[Demand], Budget | None], ruled_out: Set[Method] = frozenset()) -> Plan:
    """`ruled_out` are the methods that this run has tried and found wanting."""
    request, changes, previous = found.request, found.changes, found.previous
    pipeline, recipe = request.pipeline, found.columns.recipe
    too_rough: dict[str, set[Method]] = {"gram": {"gram32"}, "tsqr": {"gram32", "gram"}}
    stale = batches.to_read(
        changes,
        previous.members if previous else [],
        recipe,
        append=pipeline.refit.mode == "append",
        too_rough=ruled_out | too_rough.get(pipeline.model.method, set()),
        everything=request.full_refresh,
    )
    reading, idle = batches.reading_of(recipe), Plan(found, changes.members, is_unchanged=True)
    is_read = all(m.form == "krylov" and m.reading == reading(m) for m in stale) and not request.full_refresh
    if previous and is_read and not changes.in_doubt and idle.signature == previous.state.signature:
        return idle

    plan = _by_krylov(found, stale) if pipeline.model.method == "krylov" else _by_summaries(found, stale, ruled_out)
    if plan.rows < 2 and not pipeline.input.counts:
        raise DataError(f"PCA needs at least 2 rows, and the input has {count(plan.rows, 'row')}.")
    if pipeline.model.method == "auto" and "krylov" not in ruled_out and _may_iterate(plan):
        plan = _cheaper(plan, _by_krylov(found, stale), budget)
    if pipeline.output.scores:
        scored = _to_score(found)
        catalog = _checked(found, [footer for each in scored for footer in each])
        plan = replace(plan, scored=scored, layout=Layout.of(catalog, recipe, found.columns.labels))
    return replace(plan, guards=guards.before_reading(request, previous, changes))


def _checked(found: Survey, footers: list[Footer]) -> Catalog:
    catalog = Catalog(footers, found.store.storage)
    catalog.check(found.columns.recipe)
    return catalog


def _by_summaries(found: Survey, stale: list[Member], ruled_out: Set[Method]) -> Plan:
    pipeline, previous, recipe = found.request.pipeline, found.previous, found.columns.recipe
    footers = found.changes.footers_of(stale, found.store.storage)
    single = is_single(_checked(found, footers), recipe)
    builds_on = previous and len(stale) < len(found.changes.counted)
    same_model = previous and previous.state.settings["model"] == pipeline.model.model_dump(mode="json")
    known = previous.model if previous and builds_on and same_model else None
    rereadable = [footer for member, footer in zip(stale, footers, strict=True) if not member.pinned]
    may_round = single and (not builds_on or bool(previous and previous.model.is_single))
    form, reason = choose_form(pipeline, recipe, rereadable, may_round, known, ruled_out, found.store.storage)
    members, fresh = chunks.to_summarise(found, stale, form)
    is_gram = any(member.form != "tsqr" for member in members if member.weight is not None and member.summaries)
    method = "gram" if is_gram and form == "tsqr" else form  # a Gram matrix among the parts makes the total one
    reason = reason if stale else "the stored summaries serve"
    return Plan(found, members, False, method, reason, single, chunks.stored(found, stale) + fresh)


def _by_krylov(found: Survey, stale: list[Member]) -> Plan:
    """Files that count even after they vanish still get a summary, which stands in for them in each pass."""
    changes = found.changes
    multiplied, pinned = [m for m in changes.counted if not m.pinned], [m for m in stale if m.pinned]
    if lost := [member.file.path for member in multiplied if member.file not in changes.readable]:
        raise DataError(
            f"Krylov reads every file, but {some(lost, 3)} has vanished or changed. "
            "Restore it, or take it out of the model with `streampca forget`."
        )
    catalog = _checked(found, changes.footers_of(multiplied + pinned, found.store.storage))
    members, fresh = chunks.to_summarise(found, pinned, "tsqr")
    updated, rows = chunks.to_multiply(found, multiplied)
    summaries = chunks.stored(found, multiplied + pinned, use_total=False) + fresh
    members, single = [updated.get(m.file, m) for m in members], is_single(catalog, found.columns.recipe)
    return Plan(found, members, False, "krylov", "`method` asks for it", single, summaries, rows)


def _may_iterate(plan: Plan) -> bool:
    changes = plan.survey.changes
    unpinned = [member for member in changes.counted if not member.pinned]
    is_readable = bool(unpinned) and all(member.file in changes.readable for member in unpinned)
    return plan.shape.may_iterate and is_readable and plan.survey.request.pipeline.refit.mode == "mirror"


def _cheaper(summaries: Plan, krylov: Plan, budget: Callable[[Demand], Budget | None]) -> Plan:
    found, refit = summaries.survey, summaries.survey.request.pipeline.refit
    verdict = costs.compare(
        krylov.shape,
        new_rows=sum(chunk.rows for chunk in summaries.to_read),
        summary=summaries.demand,
        krylov=krylov.demand,
        budget=budget,
        is_kept_current=bool(found.changes.added and found.previous) or bool(refit.window or refit.half_life),
    )
    if verdict.is_krylov:
        return replace(krylov, reason=verdict.reason, most_passes=verdict.most_passes)
    return replace(summaries, reason=f"{summaries.reason}; {verdict.reason}")


def _to_score(found: Survey) -> list[list[Footer]]:
    """The fitted files that can still be read. After `run` they are in the inputs' order."""
    changes = found.changes
    members = [member for member in changes.counted if member.file in changes.readable]
    waiting = {footer.file.real: footer for footer in changes.footers_of(members, found.store.storage)}
    listed = [[waiting.pop(file.real) for file in files if file.real in waiting] for files in changes.order]
    return [*listed, list(waiting.values())] if found.request.action == "run" else [list(waiting.values()), *listed]
