"""Score files: their columns, their names and folders, and writing one."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca.core.grouping import runs
from streampca.core.model.projecting import within_range
from streampca.data import partitions, types
from streampca.data.catalog import Catalog
from streampca.data.converters import Converter
from streampca.data.labels import common_type, label_type, labels_of
from streampca.data.listing import File
from streampca.data.prepare import Prepared, read_prepared
from streampca.data.reader import Piece, Reading
from streampca.data.recipe import Recipe
from streampca.errors import DataError, StoreError
from streampca.fs import paths
from streampca.fs.system import explained

GROUP_BYTES = 16 * 2**20
MOST_STEM_BYTES = 120
TALLY_KEY = "streampca.tally"


@dataclass(frozen=True)
class Layout:
    """What all the score files of one folder have in common."""

    labels: pa.Schema
    keys: tuple[str, ...]  # in folder names only
    is_single: bool

    @classmethod
    def of(cls, catalog: Catalog, recipe: Recipe, labels: Sequence[str]) -> "Layout":
        keys = catalog.folder_keys()
        found = {name: catalog.entries.get(name) for name in labels if name not in keys}
        fields = [(name, label_type(entry) if entry else pa.null()) for name, entry in found.items()]
        return cls(pa.schema(fields), tuple(keys), is_single(catalog, recipe))

    def widened(self, other: "Layout") -> "Layout":
        """One that also suits files whose own layout is `other`."""
        theirs = {field.name: field.type for field in other.labels}
        labels = [(field.name, common_type([field.type, theirs.get(field.name, pa.null())])) for field in self.labels]
        keys = [key for key in self.keys if key in other.keys]
        keys += [key for key in other.keys if key not in keys and key not in self.labels.names]
        return Layout(pa.schema(labels), tuple(keys), self.is_single and other.is_single)

    def refuse_clashes(self, names: Iterable[str]) -> None:
        if clashes := {*self.labels.names, *self.keys}.intersection(names):
            raise DataError(
                f"The input has a column {min(clashes)!r}, which is also the name of an output column. "
                "Leave it out of the copied columns with `keep` or `exclude`."
            )

    def folder(self, file: File) -> str:
        """The file's partition, with every key in one order so that readers see one dataset."""
        spelled = {unquote(segment.partition("=")[0]): segment for segment in file.hive.split("/")}
        return "".join(spelled.get(key, f"{quote(key, safe='')}={partitions.NULL}") + "/" for key in self.keys)


def is_single(catalog: Catalog, recipe: Recipe) -> bool:
    """Whether every feature is float32 or float16 in every file."""
    entries = [catalog.entries.get(source.column) for source in recipe.sources]
    return all(entry and entry.types and all(map(types.is_single, entry.types)) for entry in entries)


def stems(inputs: Iterable[Sequence[File]], first: int = 0) -> dict[str, str]:
    """The start of a name for each file's scores, by real path.

    Names keep the input's own, so that whichever way a reader sorts, scores come in the order that
    the input would. A number in front orders the inputs and their folders.
    """
    found: dict[str, str] = {}
    number = first - 1
    for files in inputs:
        folder, used = "", set[str]()
        for file in files:
            stem = re.sub(r"[^\w.-]", "_", paths.name(file.path).removesuffix(".parquet"))
            stem = stem.encode(errors="replace")[:MOST_STEM_BYTES].decode(errors="ignore")
            if file.folder != folder or stem.casefold() in used:
                folder, used, number = file.folder, set(), number + 1
            used.add(stem.casefold())
            found[file.real] = f"{number:06d}-{stem}"
    return found


@dataclass(frozen=True)
class Scoring:
    converter: Converter
    recipe: Recipe
    layout: Layout
    every_row: bool  # a row that cannot be scored gets nulls, instead of being left out

    @cached_property
    def schema(self) -> pa.Schema:
        made = self.converter.schema(self.layout.is_single)
        self.layout.refuse_clashes(made.names)
        return pa.schema([*self.layout.labels, *made], made.metadata)


@dataclass(frozen=True, slots=True)
class ScoreFile:
    piece: Piece
    path: str
    metadata: dict[str, str] | None = None


def write_scores(scoring: Scoring, target: ScoreFile, how: Reading, advance: Callable[[int], None]) -> Counter[str]:
    """Scores one piece into one file. Returns the blocks' tally, with the rows `written`."""
    schema = scoring.schema.with_metadata((scoring.schema.metadata or {}) | (target.metadata or {}))
    labels = scoring.layout.labels.names
    tally: Counter[str] = Counter()

    def batches() -> Iterator[pa.RecordBatch]:
        skipped: Counter[str] = Counter()
        for prepared in read_prepared(target.piece, scoring.recipe, how, skipped, labels):
            batch = pa.RecordBatch.from_arrays(
                labels_of(prepared.rows, scoring.layout.labels, None if scoring.every_row else prepared.kept)
                + _converted(scoring, prepared),
                schema=schema,
            )
            tally.update(prepared.block.tally, written=batch.num_rows)
            advance(len(prepared.rows))
            yield batch
        advance(skipped["filtered"])

    # Scores are random digits: a dictionary, compression and statistics would only cost time.
    leaves = [name for name in labels if not pa.types.is_nested(schema.field(name).type)]
    options = {
        "use_dictionary": leaves,
        "write_statistics": leaves,
        "compression": dict.fromkeys(leaves, "snappy"),
    }
    with (
        explained(StoreError, f"write {target.path}"),
        how.storage.at(target.path).writing(target.path) as sink,
        pq.ParquetWriter(sink, schema, **options) as writer,
    ):
        for group in runs(batches(), lambda batch: batch.nbytes, GROUP_BYTES):
            writer.write_table(pa.Table.from_batches(group))
        writer.add_key_value_metadata({TALLY_KEY: json.dumps(tally)})  # for a run that takes this file over
    return tally


def _converted(scoring: Scoring, prepared: Prepared) -> list[pa.Array]:
    with within_range(prepared.rows.footer.file.path):
        columns = scoring.converter.columns(prepared.block.values, prepared.has_gaps, scoring.layout.is_single)
    if prepared.kept is None or not scoring.every_row:
        return columns
    places = pa.array(np.cumsum(prepared.kept) - 1, mask=~prepared.kept)
    return [column.take(places) for column in columns]
