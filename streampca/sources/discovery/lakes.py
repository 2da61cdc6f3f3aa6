"""Table formats whose folders also hold replaced rows: Delta Lake is read by its log, and the others are refused."""

from collections.abc import Callable

from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.storage import Storage

DELTA_LOG = "_delta_log"
HUDI_LOG = ".hoodie"


def refuse_unreadable(path: str) -> None:
    """Raises if the path is the mark of an Iceberg or a Hudi table."""
    folder, name = paths.parent(path), paths.name(path)
    if name.endswith(".metadata.json") and paths.name(folder) == "metadata":
        kind, folder = "Iceberg", paths.parent(folder)
    elif name == HUDI_LOG:
        kind = "Hudi"
    else:
        return
    raise DataError(
        f"{folder} is an Apache {kind} table. Its folder also holds replaced and deleted rows, so reading it as "
        "plain Parquet would be wrong. Export its current rows to a plain Parquet folder."
    )


def delta_finder(storage: Storage) -> Callable[[str], str | None]:
    """A function from a folder to the Delta table that it is, or is part of. It asks about each folder once."""
    tables: dict[str, str | None] = {}

    def is_table(folder: str) -> bool:
        system = storage.at(folder)
        if paths.name(folder) == "data" and (above := next(paths.ancestors(folder), None)):
            for entry in system.children(f"{above}/metadata"):
                refuse_unreadable(entry.path)
        if (hudi := system.stat(f"{folder}/{HUDI_LOG}")) and hudi.is_folder:
            refuse_unreadable(hudi.path)
        return bool((log := system.stat(f"{folder}/{DELTA_LOG}")) and log.is_folder)

    def table_of(folder: str) -> str | None:
        if folder not in tables:
            above = next(paths.ancestors(folder), None)
            try:
                tables[folder] = folder if is_table(folder) else above and table_of(above)
            except PermissionError:  # access often starts below the root
                tables[folder] = None
        return tables[folder]

    return table_of
