"""What a version remembers so that the next run can build on it."""

from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa

from streampca.data.listing import File
from streampca.data.recipe import Recipe
from streampca.store import codec

FROM_MEMORY = "python"  # the stamp of a member that never was a file


@dataclass(frozen=True, slots=True)
class Member:
    """A file that the model holds. Files with the same `summaries` are one batch."""

    file: File
    rows: int = 0
    digest: str = ""  # of its footer, to recognise a copy
    reading: str = ""  # a hash of the settings that it was read with; empty until it has been read
    form: str = "tsqr"
    summaries: tuple[str, ...] = ()
    weight: float | None = 1.0  # None while a window or a partition filter leaves it out
    pinned: bool = False  # added by `update`
    retired: bool = False  # known to be gone for good: a later file in its place holds other rows
    since: int = 0  # the version that first held it


@dataclass(frozen=True)
class State:
    settings: dict[str, Any]
    recipe: Recipe
    labels: list[str]
    left_out: dict[str, str]
    forgotten: list[str]
    signature: str  # of all that decides the outputs: a run with the same has nothing to do
    tally: dict[str, int]
    rows_unscored: int | None  # None if no scores were written
    notes: list[str]


_FILE_COLUMNS = {
    "path": pa.string(),
    "real": pa.string(),
    "size": pa.int64(),
    "stamp": pa.string(),
    "hive": pa.string(),
}
_MEMBER_COLUMNS = {
    "rows": pa.int64(),
    "digest": pa.string(),
    "reading": pa.string(),
    "form": pa.string(),
    "summaries": pa.list_(pa.string()),
    "weight": pa.float64(),
    "pinned": pa.bool_(),
    "retired": pa.bool_(),
    "since": pa.int64(),
}


def encode_members(members: list[Member]) -> bytes:
    columns = {name: [getattr(member.file, name) for member in members] for name in _FILE_COLUMNS}
    columns |= {name: [getattr(member, name) for member in members] for name in _MEMBER_COLUMNS}
    return codec.encode_table(pa.table(columns, pa.schema(_FILE_COLUMNS | _MEMBER_COLUMNS)), compression="zstd")


def decode_members(content: bytes) -> list[Member]:
    columns = codec.decode_table(content).to_pydict()
    columns["summaries"] = map(tuple, columns["summaries"])
    files = map(File, *(columns[name] for name in _FILE_COLUMNS))
    return list(map(Member, files, *(columns[name] for name in _MEMBER_COLUMNS)))


def decode_summary_names(content: bytes) -> set[str]:
    return set(codec.decode_table(content)["summaries"].combine_chunks().flatten().to_pylist())


def encode_state(state: State) -> bytes:
    values = {field.name: getattr(state, field.name) for field in fields(state)}
    return codec.encode_json(values | {"recipe": state.recipe.to_json()})


def decode_state(content: bytes) -> State:
    document = codec.decode_json(content)
    return State(recipe=Recipe.from_json(document.pop("recipe")), **document)
