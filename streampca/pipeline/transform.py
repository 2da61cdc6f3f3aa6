"""Scores any data into a folder of its own, doing only what an earlier call has not."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from streampca.core.model import component_names
from streampca.data import choice, paths
from streampca.data.catalog import Catalog
from streampca.data.disk import temporary_beside
from streampca.data.footers import Footer, read_footers
from streampca.data.listing import File, Listing, covers, list_inputs, locate
from streampca.data.scores import Layout, ScoreFile, Scoring, stems
from streampca.engine.runner import Runner
from streampca.errors import GuardError, StoreError, some
from streampca.pipeline import passes
from streampca.pipeline.batches import digest
from streampca.pipeline.result import tally_notes
from streampca.pipeline.score_folder import Origin, Output, ScoreFolder
from streampca.pipeline.settings import Input
from streampca.store.store import Snapshot

Vanished = Literal["keep", "delete"]


@dataclass(frozen=True)
class Transformed:
    status: Literal["published", "unchanged", "planned"]
    version: int
    rows: int  # scored by this call
    rows_unscored: int  # of those, the rows with null scores
    components: int
    files: dict[str, int]
    paths: dict[str, str]
    columns: dict[str, object]
    skipped: dict[str, str]
    notes: list[str]


def transform(
    snapshot: Snapshot,
    inputs: Sequence[str],
    output: str,
    runner: Runner,
    keep: Sequence[str] | None = None,
    vanished: Vanished | None = None,
    dry_run: bool = False,
) -> Transformed:
    storage, recipe = runner.storage, snapshot.state.recipe.for_new_rows()
    inputs, output = [paths.absolute(path) for path in inputs], paths.absolute(output)
    if paths.is_within(output, snapshot.store.path):
        raise StoreError(f"The output {output} is inside the store. Name a folder of its own.")
    folder = ScoreFolder.read(output, storage)
    sources = {each.origin.source.real: each.origin.source for each in folder.outputs}
    listing = list_inputs(inputs, storage, sources, output)
    named = {file.real: file for file in listing.files}
    lost = _lost(sources, named, listing, inputs, runner)
    if lost and not vanished:
        raise GuardError(
            {
                "vanished": f"{some([file.path for file in lost], 3)} was scored into {output} and has since vanished. Say what to do with its scores: --vanished keep, or --vanished delete."
            }
        )
    deleted = {file.real for file in lost} if vanished == "delete" else set()
    others = {real: file for real, file in sources.items() if real not in named and real not in deleted}

    identity = digest([snapshot.version.folder, keep])
    wanted = {file.fingerprint for file in [*named.values(), *others.values()]}
    current = {
        each.origin.source.real: each
        for each in folder.outputs
        if each.is_whole and each.origin.scoring == identity and each.origin.source.fingerprint in wanted
    }

    def survey() -> tuple[list[Footer], Catalog]:
        unnamed = [file for real, file in others.items() if real not in current]
        present = locate(unnamed, storage)
        if gone := [file for file in unnamed if file.real not in present and file.real not in named]:
            if vanished != "delete":
                raise GuardError(
                    {
                        "vanished": f"All of {output} must be scored again, for another version or other columns, but {some([file.path for file in gone], 3)} has vanished. Name another folder, or drop those scores with --vanished delete."
                    }
                )
            deleted.update(file.real for file in gone)
        files = [file for real, file in (named | present).items() if real not in current]
        footers = list(read_footers(files, storage).values())
        return footers, Catalog(footers, storage)

    footers, catalog = survey()
    layout = _layout(snapshot, catalog, keep, next(iter(current.values()), None))
    if any(not _has_layout(each, layout, snapshot) for each in current.values()):  # a label's type widened
        current = {}
        footers, catalog = survey()
        layout = _layout(snapshot, catalog, keep, None)
    catalog.check(recipe)

    scoring = Scoring(snapshot.model, recipe, layout, every_row=True)
    finals = _targets(footers, listing, folder, scoring, identity)
    stale = [path for each in folder.outputs if each is not current.get(each.origin.source.real) for path in each.paths]
    is_unchanged = not finals and not stale and folder.is_complete and not folder.leftovers
    tally = Counter(written=sum(footer.rows for footer in footers))
    if not dry_run and not is_unchanged:
        staged = [replace(target, path=temporary_beside(f"{output}/")) for target in finals]
        try:
            tally = passes.score(scoring, staged, runner)
            folder.swap({new.path: final.path for new, final in zip(staged, finals, strict=True)}, stale)
        except BaseException:
            with suppress(OSError):
                storage.at(output).remove(target.path for target in staged)
            raise

    added = sum(footer.file.real not in sources for footer in footers)
    used = {*recipe.columns, *layout.labels.names, *layout.keys}
    return Transformed(
        "planned" if dry_run else "unchanged" if is_unchanged else "published",
        snapshot.version.number,
        tally["written"],
        tally["dropped"],
        snapshot.model.components,
        {
            "added": added,
            "changed": len(footers) - added,
            "removed": len(deleted),
            "read": len(footers),
            "kept": len(current),
        },
        {"scores": output},
        {
            "labels": [*layout.labels.names, *layout.keys],
            "left_out": choice.left_out(catalog, used, _source(snapshot).wishes),
        },
        listing.skipped,
        tally_notes(tally, recipe),
    )


def _source(snapshot: Snapshot) -> Input:
    return Input.model_validate(snapshot.state.settings["input"])


def _lost(
    sources: dict[str, File], named: dict[str, File], listing: Listing, inputs: list[str], runner: Runner
) -> list[File]:
    """Scored files that a named folder or pattern no longer has."""
    unnamed = [
        file for real, file in sources.items() if real not in named and any(covers(path, file) for path in inputs)
    ]
    present = locate(unnamed, runner.storage)
    lost = [file for file in unnamed if file.real not in present or not present[file.real].size]
    for path in listing.absent + listing.empty:
        if path in listing.absent or not any(covers(path, file) for file in lost):
            raise listing.nothing_at(path)
    return lost


def _layout(snapshot: Snapshot, catalog: Catalog, keep: Sequence[str] | None, existing: Output | None) -> Layout:
    """A folder that has scores keeps its columns, widened if the new files need it."""
    recipe, source = snapshot.state.recipe, _source(snapshot)
    if existing:
        before = _layout_of(existing, snapshot)
        return before.widened(Layout.of(catalog, recipe, before.labels.names), catalog) if catalog.footers else before
    if keep is None and source.keep is not None:  # new data need not have every column that the fit kept
        labels = [name for name in snapshot.state.labels if name in catalog.entries]
    else:
        labels = choice.choose_labels(catalog, recipe.sources, source.wishes, keep) if catalog.footers else []
    return Layout.of(catalog, recipe, labels)


def _layout_of(output: Output, snapshot: Snapshot) -> Layout:
    scores = set(component_names(snapshot.model.components))
    labels = pa.schema([field for field in output.schema if field.name not in scores])
    return Layout(labels, output.origin.keys, output.schema.field("PC1").type == pa.float32())


def _has_layout(output: Output, layout: Layout, snapshot: Snapshot) -> bool:
    return _layout_of(output, snapshot) == layout


def _targets(
    footers: list[Footer], listing: Listing, folder: ScoreFolder, scoring: Scoring, identity: str
) -> list[ScoreFile]:
    """A file keeps its place in the order when it is scored again, and new files come last."""
    names = {each.origin.source.real: each.stem for each in folder.outputs}
    first = max((int(stem.partition("-")[0]) + 1 for stem in names.values()), default=0)
    names |= stems(([file for file in files if file.real not in names] for files in listing.by_input.values()), first)
    layout, targets = scoring.layout, []
    for footer in footers:
        file, pieces = footer.file, passes.score_pieces(footer, scoring.recipe.width)
        tag = digest([file.fingerprint, identity, str(layout)])[:12]
        metadata = Origin(file, identity, layout.keys, len(pieces)).to_metadata()
        start = f"{folder.path}/{layout.folder(file)}{names[file.real]}.{tag}"
        targets += [ScoreFile(piece, f"{start}.{index:03d}.parquet", metadata) for index, piece in enumerate(pieces)]
    return targets
