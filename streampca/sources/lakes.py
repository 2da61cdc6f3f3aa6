"""Table formats that streampca does not read. Their folders also hold replaced rows, so they are refused by name."""

import re

from streampca.errors import DataError
from streampca.sources.part import Part

HUDI_LOG = ".hoodie"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# What follows a table's own folder, in the path of one of its files.
_MARKS = {
    "an Apache Iceberg": r"metadata/[^/]*\.metadata\.json(?:\.gz)?",
    "an Apache Hudi": rf"\.hoodie|(?:[^/]+=[^/]*/)*{_UUID}-\d+_\d+-\d+-\d+_\d{{14,17}}\.parquet",
    "a DuckLake": r"(?:[^/]+=[^/]*/)*ducklake-[0-9a-f-]+(?:-delete)?\.parquet",
    "an Apache Paimon": rf"(?:[^/]+=[^/]*/)*bucket-\d+/(?:data|changelog)-{_UUID}-\d+\.\w+",
    "a transactional Hive": r"(?:[^/]+=[^/]*/)*(?:base_\d{7}|(?:delete_)?delta_\d{7}_\d{7})(?:_\d{4})?(?:_v\d+)?/[^/]+",
}
_ANY_MARK = re.compile("|".join(f"/({mark})$" for mark in _MARKS.values()))
_HINT = re.compile(r"\.metadata\.json|\.hoodie|ducklake-|bucket-|(?:base|delta)_\d{7}|_\d{14}")  # far quicker


def refuse_unreadable(path: str) -> None:
    if _HINT.search(path) and (match := _ANY_MARK.search(path)) and match.lastindex:
        raise DataError(
            f"{path[: match.start()]} is {list(_MARKS)[match.lastindex - 1]} table. Its folder also holds replaced and "
            "deleted rows, so reading it as plain Parquet would be wrong. Export its current rows to a plain folder."
        )


def refuse_deletions(part: Part) -> None:
    """Iceberg and DuckLake list deleted rows in files of these columns, whatever their names."""
    names = part.schema.arrow.names if len(part.schema.arrow) < 4 else []
    if names[:2] == ["file_path", "pos"] and all(name == "row" or name.startswith("_") for name in names[2:]):
        raise DataError(
            f"{part.name} lists the deleted rows of a DuckLake or Iceberg table, so reading the files beside it as "
            "plain Parquet would be wrong. Export the table's current rows to a plain folder."
        )
