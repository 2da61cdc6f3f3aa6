"""A pack is one file that holds the summaries of many chunks, so that many small partitions cost few writes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.core.factors import is_triangle
from streampca.core.summary.summary import Summary, merge
from streampca.errors import StoreError
from streampca.fs.storage import Storage
from streampca.fs.system import Stat, explained, for_each
from streampca.ledger.entries import Batch, StoredSummary
from streampca.sources.files import File
from streampca.sources.parquet.footers import read_metadata
from streampca.store import codec

_REFIT = "Fit again with --full-refresh, or restore it from a backup."


@dataclass(frozen=True)
class Record:
    key: str  # of its chunk, which may have a record for each group
    summary: Summary
    witnesses: Mapping[str, bytes] = field(default_factory=dict)  # of the chunk's files, for a run that takes it over
    group: tuple[str | None, ...] = ()  # the values that its rows share; none if it is of all the chunk's rows


def write_pack(path: str, records: Sequence[Record], storage: Storage) -> None:
    headers, arrays = [], []
    for record in records:
        header, own = codec.flattened(_packed(record.summary))
        witnesses = {name: hashes.hex() for name, hashes in record.witnesses.items()}
        headers.append({"key": record.key, "group": record.group, "witnesses": witnesses, **header})
        arrays += own
    with explained(StoreError, f"write {path}"), storage.at(path).writing(path) as sink:
        codec.write_arrays({"records": headers}, arrays, sink)


def read_pack(path: str, storage: Storage) -> dict[str, list[Record]]:
    """By key."""
    return codec.read_file(path, storage, _decode, _REFIT)


def load(summaries: Iterable[Summary | StoredSummary], storage: Storage) -> Iterator[Summary]:
    """In order, each of all its groups together. A pack is read once for all the neighbours that it holds."""
    path, pack = "", dict[str, list[Record]]()
    for each in summaries:
        if isinstance(each, StoredSummary):
            if each.pack != path:
                path, pack = each.pack, read_pack(each.pack, storage)
            if each.key not in pack:
                raise StoreError(f"{path} is damaged (it lacks a summary). {_REFIT}")
            each = merge([record.summary for record in pack[each.key]])
        yield each


def total_of(weights: Mapping[Batch, float], storage: Storage) -> Summary:
    each = [(summary, weight) for batch, weight in weights.items() for summary in batch.summaries]
    summaries = load((summary for summary, _ in each), storage)
    return merge([summary.weighted(weight) for summary, (_, weight) in zip(summaries, each, strict=True)])


def index(files: list[Stat], storage: Storage) -> dict[str, StoredSummary]:
    """What these packs hold, by key, from their footers alone. One that cannot be read holds nothing."""

    def keys(file: Stat) -> list[str]:
        with suppress(*codec.DAMAGE):
            metadata = read_metadata(File.at(file), storage).metadata
            return [record["key"] for record in codec.decode_json(metadata[codec.HEADER_KEY])["records"]]
        return []

    found = zip(files, for_each(keys, files, lambda file: file.path), strict=True)
    return {key: StoredSummary(file.path, key) for file, each in found for key in each}


def _decode(content: bytes) -> dict[str, list[Record]]:
    header, flat = codec.read_arrays(content)
    headers, records = header.get("records", [header]), defaultdict(list)  # a file of format 1 is one bare record
    for each, values in zip(headers, codec.unflattened(headers, flat), strict=True):
        witnesses = {name: bytes.fromhex(text) for name, text in each.get("witnesses", {}).items()}
        key = each.get("key", "")
        records[key].append(Record(key, _unpacked(values), witnesses, tuple(each.get("group", ()))))
    return dict(records)


def _packed(summary: Summary) -> dict[str, Any]:
    """Of a symmetric or triangular matrix, only the upper triangle."""
    matrix = summary.matrix
    matrix = matrix[_upper(len(matrix))] if summary.form == "gram" or is_triangle(matrix) else matrix
    return codec.field_values(summary) | {"matrix": matrix, "gaps": summary.gaps.tolist(), "tally": dict(summary.tally)}


def _unpacked(values: dict[str, Any]) -> Summary:
    if (triangle := values["matrix"]).ndim == 1:
        upper = _upper(len(values["shift"]))
        matrix = values["matrix"] = np.zeros(upper.shape)
        matrix[upper] = triangle
        if values["form"] == "gram":
            matrix.T[upper] = triangle
    values["gaps"], values["tally"] = np.array(values["gaps"], np.intp), Counter(values["tally"])
    return Summary(**values)


def _upper(size: int) -> Any:
    return ~np.tri(size, k=-1, dtype=bool)
