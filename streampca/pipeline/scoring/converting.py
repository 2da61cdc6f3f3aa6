"""Converts any files into a folder of its own, doing only what an earlier call has not."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from streampca.data import choice, types
from streampca.data.catalog import Catalog
from streampca.data.converters import Converter, Scorer
from streampca.data.footers import Footer, read_footers
from streampca.data.listing import Listing, list_inputs
from streampca.data.recipe import Recipe
from streampca.data.scores import Layout, ScoreFile, Scoring, stems
from streampca.engine.runner import Runner
from streampca.errors import DataError, StoreError, count, some
from streampca.fs import paths
from streampca.pipeline.planning.batches import digest
from streampca.pipeline.result import tally_notes
from streampca.pipeline.scoring import passes
from streampca.pipeline.scoring.backlog import Backlog, Vanished, find_backlog
from streampca.pipeline.scoring.score_folder import Origin, Output, ScoreFolder
from streampca.store.store import Snapshot


@dataclass(frozen=True)
class Conversion:
    snapshot: Snapshot
    recipe: Recipe  # of the files to convert
    converter: Converter
    labels: Callable[[Catalog], list[str]]
    wishes: choice.Wishes  # to say why a column is left out
    options: list[object]  # with others, or another version, every file is converted again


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
    folder = ScoreFolder.read(output, storage)
    listing = list_inputs(inputs, storage, folder.sources, output)
    identity = digest([snapshot.version.folder, conversion.options])
    backlog, footers, catalog, layout = _survey(conversion, folder, listing, identity, vanished)
    catalog.check(recipe)
    _refuse_unrelated(catalog, recipe)

    scoring = Scoring(conversion.converter, recipe, layout, every_row=True)
    is_unchanged = not footers and folder.holds_just(backlog.kept)
    targets = _targets(footers, listing, folder, scoring, identity)
    finished = folder.finished(target.path for target in targets.values())
    pending = [target for target in targets.values() if target.path not in finished]
    tally = Counter(written=sum(footer.rows for footer in footers))
    if not dry_run and not is_unchanged:
        with folder.replacing({path: target.path for path, target in targets.items()}, backlog.kept):
            tally = sum(finished.values(), passes.score(scoring, pending, runner))

    changed = sum(file.real in folder.sources for file in backlog.files)
    files = {"added": len(footers) - changed, "changed": changed, "removed": len(backlog.removed)}
    left_out = choice.left_out(catalog, {*recipe.columns, *layout.labels.names, *layout.keys}, conversion.wishes)
    notes = tally_notes(tally, recipe) if isinstance(conversion.converter, Scorer) else []
    if footers and any(each.origin.scoring != identity for each in folder.outputs):
        notes.append("The folder held the output of another version or of other options, so no file of it is kept.")
    if taken_over := sum(each["written"] for each in finished.values()):
        notes.append(f"An earlier call, which was cut short, had already done {count(taken_over, 'row')}.")
    return Transformed(
        status="planned" if dry_run else "unchanged" if is_unchanged else "published",
        version=snapshot.version.number,
        rows=tally["written"],
        rows_unscored=tally["dropped"],
        components=snapshot.model.components,
        files=files | {"read": len({target.piece.footer.file for target in pending}), "kept": len(backlog.kept)},
        paths={"scores": output},
        columns={"labels": [*layout.labels.names, *layout.keys], "left_out": left_out},
        skipped=listing.skipped,
        notes=notes,
    )


def _survey(
    conversion: Conversion, folder: ScoreFolder, listing: Listing, identity: str, vanished: Vanished | None
) -> tuple[Backlog, list[Footer], Catalog, Layout]:
    """The files to convert, and the folder's layout. Where they widen a label's type, no earlier output can stay."""
    for reusable in (identity, None):
        backlog = find_backlog(folder, listing, reusable, vanished)
        footers = list(read_footers(backlog.files, folder.storage).values())
        catalog = Catalog(footers, folder.storage)
        layout = _layout(conversion, catalog, backlog.kept)
        unlike = {(id(each.schema), each.origin.keys): each for each in backlog.kept}.values()
        if all(_layout_of(each, conversion) == layout for each in unlike):
            break
    return backlog, footers, catalog, layout


def _refuse_unrelated(catalog: Catalog, recipe: Recipe) -> None:
    """Filled with means, data that has none of the features would score as perfectly ordinary."""
    features = [source.column for source in recipe.sources]
    example = next((footer for footer in catalog.footers if footer.rows), None)
    if example and recipe.missing == "mean" and catalog.entries.keys().isdisjoint(features):
        raise DataError(
            f"{example.file.path} has none of the features ({some(features, 3)}), so `missing: mean` would make up "
            "all of its values. Check that this is the right data for this model."
        )


def _layout(conversion: Conversion, catalog: Catalog, kept: list[Output]) -> Layout:
    """A folder that has scores keeps its columns, widened if the new files need it."""
    recipe = conversion.recipe
    if kept:
        before = _layout_of(kept[0], conversion)
        return before.widened(Layout.of(catalog, recipe, before.labels.names)) if catalog.footers else before
    return Layout.of(catalog, recipe, conversion.labels(catalog) if catalog.footers else [])


def _layout_of(output: Output, conversion: Conversion) -> Layout:
    made = conversion.converter.schema(False).names
    labels = pa.schema(list(output.schema)[: -len(made)])
    return Layout(labels, output.origin.keys, types.is_single(output.schema.field(made[0]).type))


def _targets(
    footers: list[Footer], listing: Listing, folder: ScoreFolder, scoring: Scoring, identity: str
) -> dict[str, ScoreFile]:
    """By their final paths. A file keeps its place in the order when it is scored again, and new files come last."""
    names = {each.origin.source.real: each.stem for each in folder.outputs}
    first = max((int(stem.partition("-")[0]) + 1 for stem in names.values()), default=0)
    names |= stems(([file for file in files if file.real not in names] for files in listing.by_input.values()), first)
    layout, targets = scoring.layout, {}
    shared, columns = [identity, str(layout)], digest(scoring.schema.serialize().to_pybytes().hex())
    for footer in footers:
        file, pieces = footer.file, passes.score_pieces(footer, scoring.recipe.width)
        tag = digest([file.fingerprint, shared])[:12]
        metadata = Origin(file, identity, layout.keys, len(pieces)).to_metadata()
        start = f"{folder.path}/{layout.folder(file)}{names[file.real]}.{tag}"
        for index, piece in enumerate(pieces):
            hidden = folder.hidden_path([metadata, columns, piece.groups.start, piece.groups.stop])
            targets[f"{start}.{index:03d}.parquet"] = ScoreFile(piece, hidden, metadata)
    return targets
