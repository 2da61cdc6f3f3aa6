"""Takes a folder for a new store, unless it holds something else or cannot keep writers apart."""

from contextlib import suppress
from itertools import islice

from streampca.errors import StoreError, some
from streampca.fs import paths
from streampca.fs.system import FileSystem, explained
from streampca.sources.discovery.listing import SCORE_NAME
from streampca.sources.discovery.search import STORE_MARKER

NESTING_DEPTH = 3  # of the folders above a new output that are looked at


def refuse_file(system: FileSystem, path: str) -> None:
    """An empty one is let through: a console makes a folder in an object store that way."""
    if (entry := system.stat(path)) and not entry.is_folder and entry.size:
        raise StoreError(f"The output {path} is a file. Name a new or empty folder.")


def refuse_nesting(system: FileSystem, path: str) -> None:
    """Within a folder of scores, new files would be read as its own; and within a version, deleted with it."""
    with suppress(PermissionError):
        for folder in islice(paths.ancestors(path), NESTING_DEPTH):
            if paths.name(folder) in ("versions", "latest", "summaries", "log") and system.stat(
                f"{paths.parent(folder)}/{STORE_MARKER}"
            ):
                raise StoreError(
                    f"The output {path} is inside the store {paths.parent(folder)}. Name a folder of its own."
                )
            if system.stat(f"{folder}/_SUCCESS") and any(
                SCORE_NAME.fullmatch(paths.name(each.path)) for each in islice(system.walk(folder), 3)
            ):
                raise StoreError(f"The output {path} is inside {folder}, which holds scores. Name a folder of its own.")


def is_claimed(system: FileSystem, path: str) -> bool:
    """Whether the folder is a store already. Refuses one that holds anything else."""
    with explained(StoreError, f"list {path}"):
        refuse_file(system, path)
        names = [paths.name(entry.path) for entry in system.children(path)]
    others = [name for name in names if not name.startswith(".") and name != "lost+found"]
    if others and STORE_MARKER not in names and not system.stat(f"{path}/{STORE_MARKER}"):
        raise StoreError(
            f"The output folder {path} is not a streampca store, and holds other things: "
            f"{some(sorted(others))}. Name a new or empty folder."
        )
    if not others:
        with explained(StoreError, f"look above {path}"):
            refuse_nesting(system, path)
    return bool(others)


def claim(system: FileSystem, path: str) -> None:
    """Marks the folder as a store, and makes sure that two writers cannot both create one name."""
    if not system.creates_atomically:
        raise StoreError(
            f"A store cannot be written at {path}: {paths.protocol(path)}:// has no conditional write, so two runs "
            "could overwrite each other's commits. Name a path on a disk, or a URL in S3, GCS or Azure. "
            "A store that is there already can be read, and copied as a whole."
        )
    marker, content = f"{path}/{STORE_MARKER}", b"This folder is a streampca store.\n"
    with explained(StoreError, f"create the store {path}"):
        with suppress(FileExistsError):
            system.create(marker, content)
        try:
            system.create(marker, content)
        except FileExistsError:
            return
    raise StoreError(
        f"The server behind {path} ignores conditional writes, so two runs could overwrite each "
        "other's commits. Put the store on a server that honours them, or on a disk."
    )
