"""Reads the list of files of a version in store format 1 as a ledger. Its other files need no translation."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from streampca.fs import paths
from streampca.hashing import digest
from streampca.ledger.entries import FROM_MEMORY, Batch, Entry, Ledger, Presence, Standing, StoredSummary
from streampca.ledger.moves import root_of
from streampca.ledger.places import Places
from streampca.sources.files import File
from streampca.store import codec

FILES = "state/files.parquet"


def decode_files(content: bytes, store: str, inputs: Sequence[str], forgotten: Sequence[str]) -> Ledger:
    """Files with the same summaries were a batch. A file had no witnesses, sample or inode."""
    rows = codec.decode_table(content).to_pylist()
    keys = [" ".join(row["summaries"]) or f"{row['real']} {row['stamp']}" for row in rows]
    sizes, batches, places = Counter(keys), dict[str, Batch](), Places(inputs)
    entries = []
    for row, key in zip(rows, keys, strict=True):
        if row["reading"] and key not in batches:
            summaries = tuple(StoredSummary(f"{store}/{name}", "") for name in row["summaries"])
            files = 0 if row["reading"] == "broken" else sizes[key]  # no count of files will match
            batches[key] = Batch(digest(key), files, row["form"], row["reading"], summaries)
        entries.append(_entry(row, batches.get(key), places))
    return Ledger(entries, forgotten)


def with_tombstones(ledger: Ledger, earlier: Iterable[Ledger]) -> Ledger:
    """Format 1 kept only the path of a forgotten file. Earlier versions, the newest first, may know more of it."""
    places, known, tombstones = Places(ledger.forgotten), {entry.file.real for entry in ledger.entries}, []
    unexplained = set(ledger.forgotten)
    for version in earlier:
        for entry in version.entries:
            if entry.rows and entry.file.real not in known and (reaching := places.of(entry.file)):
                tombstones.append(replace(entry, standing=Standing.FORGOTTEN, batch=None, pinned=False))
                known.add(entry.file.real)
                unexplained -= reaching
        if not unexplained:
            break
    return Ledger([*ledger.entries, *tombstones], ledger.forgotten)


def decode_packs(content: bytes) -> set[str]:
    return {name for names in codec.decode_table(content)["summaries"].to_pylist() for name in names}


def _entry(row: dict[str, Any], batch: Batch | None, inputs: Places) -> Entry:
    file = File(row["path"], row["real"], row["size"], row["stamp"], row["hive"])
    root = root_of(min(inputs.of(file), default=file.path), file.path) or file.folder
    if file.stamp == FROM_MEMORY:
        path, root = f"{FROM_MEMORY}/{paths.name(file.path)}", FROM_MEMORY
        file = File(path, path, 0, FROM_MEMORY, "")
    return Entry(
        file,
        root,
        rows=row["rows"] if batch else None,
        digest=row["digest"],
        batch=batch,
        standing=Standing.OUTSIDE if row["weight"] is None else Standing.COUNTED,
        presence=Presence.SUPERSEDED if row["retired"] else Presence.PRESENT,
        weight=1.0 if row["weight"] is None else row["weight"],
        pinned=row["pinned"],
        arrival=row["since"],
    )
