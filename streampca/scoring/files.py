"""Score files: their columns, their names and folders, and writing one."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streampca import columnar
from streampca.core.grouping import runs
from streampca.core.model.projecting import within_range
from streampca.engine.memory_estimate import WRITE_BUFFER
from streampca.errors import DataError, StoreError
from streampca.features.catalog import Catalog
from streampca.features.choice import Wishes, folder_keys
from streampca.features.labels import common_type, label_type, labels_of
from streampca.features.prepare import Prepared
from streampca.features.reading import Advance, read_prepared
from streampca.features.recipe import Recipe
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import Stat, explained
from streampca.ledger.witnesses import Recorder
from streampca.scoring.converters import Converter
from streampca.sources import partitions
from streampca.sources.files import File
from streampca.sources.part import Piece, Reading

MOST_STEM_BYTES = 120
TALLY_KEY, WITNESS_KEY = "streampca.tally", "streampca.witnesses"  # in the footer of a score file


@dataclass(frozen=True)
class Layout:
    """What all the score files of one folder have in common."""

    labels: pa.Schema
    keys: tuple[str, ...]  # in folder names only
    is_single: bool

    @classmethod
    def of(
        cls, catalog: Catalog, recipe: Recipe, labels: Sequence[str], wishes: Wishes, keys: Sequence[str] = ()
    ) -> Layout:
        """`keys` are those that the folder has already."""
        keys = folder_keys(catalog, wishes, [*labels, *keys])
        found = {name: catalog.entries.get(name) for name in labels if name not in keys}
        fields = [(name, label_type(entry) if entry else pa.null()) for name, entry in found.items()]
        return cls(pa.schema(fields), tuple(keys), catalog.is_single(recipe))

    def widened(self, other: Layout) -> Layout:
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
            stem = re.sub(r"[^\w.-]", "_", paths.name(file.path).removesuffix(f".{file.format}"))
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


def write_scores(scoring: Scoring, target: ScoreFile, how: Reading, advance: Advance) -> Counter[str]:
    """Scores one piece into one file. Returns the blocks' tally, with the rows `written`."""
    schema = scoring.schema.with_metadata((scoring.schema.metadata or {}) | (target.metadata or {}))
    labels, recorder = scoring.layout.labels, Recorder(scoring.recipe) if target.metadata else None
    tally: Counter[str] = Counter()

    def batches() -> Iterator[pa.RecordBatch]:
        for prepared in read_prepared([target.piece], scoring.recipe, how, advance, labels.names, recorder):
            if len(prepared.rows):
                copied = labels_of(prepared.rows, labels, None if scoring.every_row else prepared.kept)
                batch = pa.RecordBatch.from_arrays(copied + _converted(scoring, prepared), schema=schema)
                tally.update(prepared.block.tally, written=batch.num_rows)
                yield batch

    with _writing(target.path, schema, labels.names, how.storage) as writer:
        for group in runs(batches(), lambda batch: batch.nbytes, WRITE_BUFFER):
            writer.write_table(pa.Table.from_batches(group))
        if recorder:  # for later calls, which may take this file over, or look for its rows in other files
            witnesses = b"".join(recorder.found.values()).hex()
            writer.add_key_value_metadata({TALLY_KEY: json.dumps(tally), WITNESS_KEY: witnesses})
    return tally


def copy_scores(file: Stat, path: str, labels: Sequence[str], metadata: dict[str, str], storage: Storage) -> None:
    """The same rows, with this in the footer."""
    with explained(StoreError, f"read {file.path}"), storage.at(file.path).open(file.path, file.size) as source:
        scores = pq.ParquetFile(source)
        footer = {
            key.decode(): text.decode() for key, text in scores.metadata.metadata.items() if key != b"ARROW:schema"
        }
        with _writing(path, scores.schema_arrow.with_metadata(footer | metadata), labels, storage) as writer:
            for group in range(scores.num_row_groups):
                writer.write_table(scores.read_row_group(group))


@contextmanager
def _writing(path: str, schema: pa.Schema, labels: Sequence[str], storage: Storage) -> Iterator[pq.ParquetWriter]:
    # Scores are random digits: a dictionary, compression and statistics would only cost time.
    leaves = [name for name in labels if not pa.types.is_nested(schema.field(name).type)]
    options = {"use_dictionary": leaves, "write_statistics": leaves, "compression": dict.fromkeys(leaves, "snappy")}
    with (
        explained(StoreError, f"write {path}"),
        storage.at(path).writing(path) as sink,
        pq.ParquetWriter(sink, schema, **options) as writer,
    ):
        yield writer


def _converted(scoring: Scoring, prepared: Prepared) -> list[pa.Array]:
    with within_range(prepared.rows.part.name):
        columns = scoring.converter.columns(prepared.block.values, prepared.has_gaps, scoring.layout.is_single)
    if prepared.kept is None or not scoring.every_row:
        return columns
    places = columnar.from_numpy(np.cumsum(prepared.kept) - 1, prepared.kept)
    return [column.take(places) for column in columns]
