"""A ledger as a table: a row for each entry, and the forgotten places in its metadata."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from streampca import columnar
from streampca.ledger.entries import Batch, Entry, Ledger, Presence, Standing, StoredSummary
from streampca.sources.files import File
from streampca.store import codec

_NONE = -1  # for a count of rows or a batch


def encode_ledger(ledger: Ledger, store: str) -> bytes:
    """Its summaries must all be in the store. A batch is described in the row of its first entry."""
    entries = ledger.entries
    numbers: dict[Batch, int] = {}
    descriptions = []
    for entry in entries:
        is_first = entry.batch is not None and entry.batch not in numbers
        if entry.batch and is_first:
            numbers[entry.batch] = len(numbers)
        descriptions.append(_description(entry.batch, store) if entry.batch and is_first else None)
    table = columnar.table(
        {
            "root": [entry.root for entry in entries],
            "path": [entry.relative_path for entry in entries],
            "real": [None if entry.file.real == entry.file.path else entry.file.real for entry in entries],
            "format": [entry.file.format for entry in entries],
            "hive": [entry.file.hive for entry in entries],
            "size": np.array([entry.file.size for entry in entries], np.int64),
            "stamp": [entry.file.stamp for entry in entries],
            "inode": np.array([entry.file.inode for entry in entries], np.uint64),
            "rows": np.array([_NONE if entry.rows is None else entry.rows for entry in entries], np.int64),
            "digest": [entry.digest for entry in entries],
            "sample": [entry.sample for entry in entries],
            "witnesses": columnar.from_bytes([entry.witnesses for entry in entries]),
            "standing": [entry.standing.value for entry in entries],
            "presence": [entry.presence.value for entry in entries],
            "weight": np.array([entry.weight for entry in entries], np.float64),
            "pinned": np.array([entry.pinned for entry in entries], bool),
            "arrival": np.array([entry.arrival for entry in entries], np.int64),
            "repeated_in": [" ".join(entry.repeated_in) for entry in entries],
            "batch": np.array([numbers[entry.batch] if entry.batch else _NONE for entry in entries], np.int64),
            "summaries": descriptions,
        }
    )
    header = codec.encode_json({"store": store, "forgotten": list(ledger.forgotten)})
    return codec.encode_table(table.replace_schema_metadata({codec.HEADER_KEY: header}), compression="zstd")


def decode_ledger(content: bytes, store: str) -> tuple[Ledger, str]:
    """Also returns where the store was when this was written."""
    table = codec.decode_table(content)
    header, column = codec.decode_json(table.schema.metadata[codec.HEADER_KEY]), table.to_pydict()
    batches: list[Batch | None] = [_batch(each, store) for each in _descriptions(table)]
    batches.append(None)  # which is at index _NONE
    paths = [f"{root}/{path}" for root, path in zip(column["root"], column["path"], strict=True)]
    reals = [real or path for real, path in zip(column["real"], paths, strict=True)]
    files = map(
        File, paths, reals, *(column[name] for name in ("size", "stamp", "hive", "format", "inode")), strict=True
    )
    entries = map(
        Entry,
        files,
        column["root"],
        (None if rows == _NONE else rows for rows in column["rows"]),
        column["digest"],
        column["sample"],
        column["witnesses"],
        map(batches.__getitem__, column["batch"]),
        map({each.value: each for each in Standing}.__getitem__, column["standing"]),
        map({each.value: each for each in Presence}.__getitem__, column["presence"]),
        column["weight"],
        column["pinned"],
        column["arrival"],
        (tuple(digests.split()) for digests in column["repeated_in"]),
        strict=True,
    )
    return Ledger(list(entries), header["forgotten"]), header["store"]


def decode_packs(content: bytes) -> set[str]:
    """The names of those that it uses, within the store. Far quicker than decoding it all."""
    return {pack for *_, summaries in _descriptions(codec.decode_table(content)) for pack, _ in summaries}


def _description(batch: Batch, store: str) -> str:
    stored = [each for each in batch.summaries if isinstance(each, StoredSummary)]
    assert len(stored) == len(batch.summaries)
    summaries = [[each.pack.removeprefix(f"{store}/"), each.key] for each in stored]
    return json.dumps([batch.key, batch.files, batch.form, batch.reading, summaries])


def _descriptions(table: pa.Table) -> list[Any]:
    return json.loads(f"[{','.join(filter(None, table['summaries'].to_pylist()))}]")


def _batch(description: list[Any], store: str) -> Batch:
    key, files, form, reading, summaries = description
    return Batch(key, files, form, reading, tuple(StoredSummary(f"{store}/{pack}", each) for pack, each in summaries))
