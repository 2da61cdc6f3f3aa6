"""Converts any files into a folder of its own, doing only what an earlier call has not."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from streampca.engine import chunks
from streampca.engine.runner import Runner
from streampca.errors import StoreError, count, some
from streampca.features import choice, markers, vector_types
from streampca.features.catalog import Catalog
from streampca.features.recipe import Recipe
from streampca.features.tally import tally_notes
from streampca.fs import paths
from streampca.hashing import digest
from streampca.ledger.entries import Entry
from streampca.scoring import passes
from streampca.scoring.backlog import Backlog, Vanished, find_backlog, find_removal
from streampca.scoring.converters import Converter, Scorer
from streampca.scoring.files import Layout, ScoreFile, Scoring, copy_scores, stems
from streampca.scoring.origins import Origins, features_of, find_origins
from streampca.scoring.score_folder import Origin, ScoredFile, ScoreFolder
from streampca.sources import types
from streampca.sources.discovery.listing import Listing, list_inputs
from streampca.sources.formats import Opener
from streampca.store.store import Snapshot


@dataclass(frozen=True)
class Conversion:
    snapshot: Snapshot
    recipe: Recipe  # of the files to convert
    converter: Converter
    labels: Callable[[Catalog], list[str]]
    wishes: choice.Wishes  # to say why a column is left out
    options: list[object]  # with others, or another version, every file is converted again
    format: str | None = None  # to prefer in a folder that holds several


@dataclass(frozen=True)
class Transformed:
    status: Literal["published", "unchanged", "planned"]
    version: int
    rows: int  # scored by this call, or taken over from one that was cut short
    rows_unscored: int  # of those, the rows with null scores
    components: int
    files: dict[str, int]
    paths: dict[str, str]
    columns: dict[str, object]
    skipped: dict[str, str]
    notes: list[str]


def convert(
    conversion: Conversion,
    inputs: Sequence[str],
    output: str,
    runner: Runner,
    vanished: Vanished | None = None,
    dry_run: bool = False,
) -> Transformed:
    storage, snapshot, recipe = runner.storage, conversion.snapshot, conversion.recipe
    inputs, output = [paths.absolute(path) for path in inputs], paths.absolute(output)
    if paths.is_within(output, snapshot.store.path):
        raise StoreError(f"The output {output} is inside the store. Name a folder of its own.")
    folder, opener = ScoreFolder.read(output, storage, snapshot.store.key), Opener(storage)
    is_scoring = isinstance(conversion.converter, Scorer)
    if any(each.has_scores != is_scoring for each in folder.outputs):
        other = "reconstruct" if is_scoring else "transform"
        raise StoreError(f"{output} holds the output of `{other}`, which this would destroy. Name another folder.")
    known = {each.origin.source.real: each.origin.source.format for each in folder.outputs}
    listing = list_inputs(inputs, storage, known, output, conversion.format, is_strict=False)
    origins = find_origins(folder, listing, recipe, opener)
    removal = find_removal(output, origins, listing, vanished, recipe, opener, runner)
    identity = digest([snapshot.version.folder, conversion.options])
    for reusable in (identity, None):  # where new files widen a label's type, no earlier output can stay
        backlog = find_backlog(output, origins, removal, reusable, vanished)
        catalog = Catalog(parts := opener.all(backlog.files), storage)
        layout = _layout(conversion, catalog, backlog.kept)
        unlike = {(id(each.schema), each.origin.keys): each for each in backlog.kept}.values()
        if all(_layout_of(each, conversion) == layout for each in unlike):
            break
    catalog.check(recipe, snapshot.state.columns.labels)
    if is_scoring:
        vector_types.refuse_quantised(catalog, snapshot.model, recipe)
    elif unnamed := [file.path for file in backlog.files if file not in origins.found.roots]:
        raise StoreError(
            f"{output} holds rows of {some(unnamed, 3)}, which were not reconstructed with version "
            f"{snapshot.version.number} and would come out wrong if they were. Name another folder."
        )

    scoring = Scoring(conversion.converter, recipe, layout, every_row=True)
    is_unchanged = not parts and folder.holds_just(backlog.kept)
    targets = _targets(backlog, origins, listing, folder, scoring, identity, opener)
    finished = folder.finished(target.path for target in targets.values())
    pending = [target for target in targets.values() if target.path not in finished]
    tally = Counter(written=sum(part.rows for part in parts))
    if not dry_run and (backlog.moved or not is_unchanged):
        copies = {path: folder.hidden_path(path) for each in backlog.moved for path in each.paths}
        with folder.replacing({path: target.path for path, target in targets.items()} | copies, backlog.kept):
            for each, entry in backlog.moved.items():
                _record_move(each, entry, copies, folder, layout, opener)
            tally = sum(finished.values(), passes.score(scoring, pending, runner))
            if is_scoring:
                markers.refuse_in_new_rows(tally, snapshot.state.tally, snapshot.model, recipe)

    changed = sum(file.real in backlog.stems for file in backlog.files)
    files = {"added": len(parts) - changed, "changed": changed, "removed": len(backlog.removed)}
    files |= {
        "moved": len(backlog.moved),
        "read": len({each.piece.part for each in pending}),
        "kept": len(backlog.kept),
    }
    left_out = choice.left_out(catalog, {*recipe.columns, *layout.labels.names, *layout.keys}, conversion.wishes)
    twins = {file.path: f"it is the same file as {entry.file.path}" for file, entry in origins.found.duplicates.items()}
    notes = tally_notes(tally, recipe) if is_scoring else []
    if parts and any(each.origin.scoring != identity for each in folder.outputs):
        notes.append("The folder held the output of another version or of other options, so no file of it is kept.")
    if taken_over := sum(each["written"] for each in finished.values()):
        notes.append(f"An earlier call, which was cut short, had already done {count(taken_over, 'row')}.")
    return Transformed(
        status="planned" if dry_run else "unchanged" if is_unchanged else "published",
        version=snapshot.version.number,
        rows=tally["written"],
        rows_unscored=tally["dropped"],
        components=snapshot.model.components,
        files=files,
        paths={"scores": output},
        columns={"labels": [*layout.labels.names, *layout.keys], "left_out": left_out},
        skipped=listing.skipped | twins,
        notes=notes,
    )


def _layout(conversion: Conversion, catalog: Catalog, kept: list[ScoredFile]) -> Layout:
    """A folder that has scores keeps its columns, widened if the new files need it."""
    recipe = conversion.recipe
    if kept:
        before = _layout_of(kept[0], conversion)
        if not catalog.parts:
            return before
        return before.widened(Layout.of(catalog, recipe, before.labels.names, conversion.wishes, before.keys))
    return Layout.of(catalog, recipe, conversion.labels(catalog) if catalog.parts else [], conversion.wishes)


def _layout_of(output: ScoredFile, conversion: Conversion) -> Layout:
    made = conversion.converter.schema(False).names
    labels = pa.schema(list(output.schema)[: -len(made)])
    return Layout(labels, output.origin.keys, types.is_single(output.schema.field(made[0]).type))


def _targets(
    backlog: Backlog,
    origins: Origins,
    listing: Listing,
    folder: ScoreFolder,
    scoring: Scoring,
    identity: str,
    opener: Opener,
) -> dict[str, ScoreFile]:
    """By their final paths. A file keeps its place in the order when it is scored again, and new files come last."""
    first = max((int(each.stem.partition("-")[0]) + 1 for each in folder.outputs), default=0)
    new = {file for file in backlog.files if file.real not in backlog.stems}
    names = backlog.stems | stems(
        ([file for file in files if file in new] for files in listing.by_input.values()), first
    )
    layout, features, targets = scoring.layout, features_of(scoring.recipe), {}
    shared, columns = [identity, str(layout)], digest(scoring.schema.serialize().to_pybytes().hex())
    for file in backlog.files:
        part, root = opener.one(file), origins.found.roots.get(file, file.folder)
        pieces, tag = chunks.for_scoring(part, scoring.recipe.width), digest([file.fingerprint, shared])[:12]
        origin = Origin(file, identity, layout.keys, len(pieces), folder.path, root, part.digest, part.sample, features)
        start, metadata = f"{folder.path}/{layout.folder(file)}{names[file.real]}.{tag}", origin.to_metadata(folder.key)
        for index, piece in enumerate(pieces):
            hidden = folder.hidden_path([metadata, columns, piece.sections.start, piece.sections.stop])
            targets[f"{start}.{index:03d}.parquet"] = ScoreFile(piece, hidden, metadata)
    return targets


def _record_move(
    output: ScoredFile, entry: Entry, hidden: dict[str, str], folder: ScoreFolder, layout: Layout, opener: Opener
) -> None:
    """Only the scores' own footers say where their file is, so they are written again. The input is not read."""
    part = opener.one(entry.file)
    origin = replace(output.origin, source=entry.file, home=folder.path, root=entry.root)
    origin = replace(origin, digest=part.digest, sample=part.sample)
    for file in output.files:
        copy_scores(file, hidden[file.path], layout.labels.names, origin.to_metadata(folder.key), folder.storage)
