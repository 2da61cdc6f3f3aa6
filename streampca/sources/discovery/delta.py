"""The current files of a Delta Lake table, and their partitions, as its log gives them."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from streampca.errors import DataError, SettingsError, one_line, some
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import Stat, for_each
from streampca.sources import partitions
from streampca.sources.files import File

DELTA_LOG = "_delta_log"
# With these, the live files hold exactly the table's rows. The first two do only while they are unused.
HONOURED = {"deletionVectors", "columnMapping", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
HONOURED |= {"typeWidening", "typeWidening-preview", "variantType", "variantType-preview"}
_EXPORT = "Export its current rows to plain Parquet, or to a table without that feature."


def live_files(table: str, storage: Storage) -> list[File]:
    """Their stamp is empty, since a table never changes a file."""
    actions, keys, columns = _read_log(table, storage)
    names = actions["path"].to_pylist()
    if any(paths.protocol(name) or name.startswith(("/", "file:", "dbfs:")) for name in names):
        raise _unreadable(table, "files named by absolute paths, as in a shallow clone", _EXPORT)
    root = storage.at(table).stat(table)
    real, outer = root.real if root else table, partitions.hive_of(table)
    values = [actions.flatten()[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys if names]
    sizes, times = actions["size_bytes"].to_pylist(), actions["modification_time"].to_pylist()
    return [
        File(
            f"{table}/{name}",
            f"{real}/{name}",
            size,
            "",
            _hive(outer, keys, partition),
            modified=time / 1000,
            columns=columns,
        )
        for name, size, time, *partition in zip(map(unquote, names), sizes, times, *values, strict=True)
    ]


def _read_log(table: str, storage: Storage) -> tuple[pa.Table, list[str], tuple[str, ...]]:
    """The table's add actions, its partition keys, and all its columns."""
    try:
        import deltalake
    except ImportError as error:
        raise SettingsError(f"{table} is a Delta table. Install streampca with its `delta` extra.") from error
    with ExitStack() as stack:
        folder = stack.enter_context(_copy_of_log(table, storage)) if paths.protocol(table) else table
        try:
            log = deltalake.DeltaTable(Path(folder).as_uri())
            _check_features(table, log)
            actions, columns = pa.table(log.get_add_actions(flatten=False)), tuple(f.name for f in log.schema().fields)
            if "deletion_vector" in actions.column_names:
                has_vectors = actions["deletion_vector"].null_count < len(actions)
            else:  # so that a release which does not list them never passes them over
                has_vectors = "deletionVectors" in (log.protocol().reader_features or ()) and _has_vectors(log)
            if has_vectors:
                raise _unreadable(
                    table, "deletionVectors", "Apply them to the files first, with REORG TABLE … APPLY (PURGE)."
                )
            return actions, log.metadata().partition_columns, columns
        except deltalake.exceptions.DeltaError as error:
            cause = one_line(str(error).replace(folder, table))
            raise DataError(f"The log of the Delta table {table} could not be read: {cause}.") from error


def _has_vectors(log: Any) -> bool:
    return any(batch.num_rows for batch in log.deletion_vectors())


def _check_features(table: str, log: Any) -> None:
    if unknown := set(log.protocol().reader_features or ()) - HONOURED:
        raise _unreadable(table, some(sorted(unknown)), _EXPORT)
    if log.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        raise _unreadable(table, "columnMapping", _EXPORT)


def _unreadable(table: str, feature: str, remedy: str) -> DataError:
    return DataError(f"The Delta table {table} uses {feature}, which streampca cannot honour. {remedy}")


@contextmanager
def _copy_of_log(table: str, storage: Storage) -> Iterator[str]:
    """A local table with a remote one's log, from its last checkpoint on.

    deltalake has its own clients and credentials. This way the log is reached exactly as the data is.
    """
    system, log, first = storage.at(table), f"{table}/{DELTA_LOG}", 0
    with suppress(FileNotFoundError, ValueError, KeyError):
        first = json.loads(system.read(f"{log}/_last_checkpoint"))["version"]
    entries = [each for each in system.children(log) if (n := paths.name(each.path)[:20]).isdigit() and int(n) >= first]
    with tempfile.TemporaryDirectory(prefix="streampca-") as folder:

        def fetch(entry: Stat) -> None:
            copy = Path(folder + entry.path.removeprefix(table))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(system.read(entry.path))

        wanted = [entry for entry in entries + system.children(f"{log}/_sidecars") if not entry.is_folder]
        for_each(fetch, wanted, lambda entry: entry.path)
        yield folder


def _hive(outer: str, keys: list[str], values: list[str | None]) -> str:
    own = [f"{quote(key, safe='')}={_spelled(value)}" for key, value in zip(keys, values, strict=True)]
    return "/".join([outer, *own] if outer else own)


def _spelled(value: str | None) -> str:
    """In a folder's name the bare word NULL is a null, but in a log it is text."""
    return "%4EULL" if value == "NULL" else quote(value or partitions.NULL, safe="")
