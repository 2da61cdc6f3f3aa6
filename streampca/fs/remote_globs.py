"""Patterns in an object store, expanded with few requests."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fsspec.utils import glob_translate

from streampca.fs import paths
from streampca.fs.remote import Remote, folder_entry
from streampca.fs.system import Stat, for_each

FEW_FOLDERS = 4


class Remembering(Remote):
    """A pattern is expanded by a flat listing, which then answers for all below it."""

    def __init__(self, protocol: str, options: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__(protocol, options)
        self.folders: dict[str, dict[str, Stat]] = {}  # whose children are all known
        self.whole: set[str] = set()  # whose descendants are

    def _knows_children(self, folder: str) -> bool:
        return folder in self.folders or self._knows_descendants(folder)

    def _knows_descendants(self, folder: str) -> bool:
        return folder in self.whole or not self.whole.isdisjoint(paths.ancestors(folder))

    def stat(self, path: str, resolve: bool = True) -> Stat | None:
        if self._knows_children(folder := paths.parent(path)):
            return self.folders.get(folder, {}).get(path)
        return super().stat(path)

    def children(self, folder: str) -> list[Stat]:
        if self._knows_children(folder):
            return list(self.folders.get(folder, {}).values())
        return super().children(folder)

    def _files(self, folder: str) -> list[Stat]:
        if not self._knows_descendants(folder):
            return super()._files(folder)
        return [entry for entry in self._descendants(folder) if not entry.is_folder]

    def _descendants(self, folder: str) -> Iterator[Stat]:
        for entry in self.folders.get(folder, {}).values():
            yield entry
            yield from self._descendants(entry.path)

    def glob(self, folder: str, pattern: str) -> list[Stat]:
        children = self.children(folder)
        self.folders[folder] = {entry.path: entry for entry in children}
        subfolders = [each.path for each in children if each.is_folder]
        leads = _matcher(pattern.partition("/")[0])
        wanted = [path for path in subfolders if leads(paths.name(path))]
        # Listing the others too is the cheaper way, unless they are most of the folder.
        roots = [folder] if len(wanted) > max(FEW_FOLDERS, len(subfolders) // 10) else wanted
        for root, files in zip(roots, for_each(self._files, roots, str), strict=True):
            self._remember(root, files)
        matches = _matcher(pattern)
        return [entry for entry in self._descendants(folder) if matches(entry.path[len(folder) + 1 :])]

    def _remember(self, root: str, files: list[Stat]) -> None:
        """Each file, and the folders between it and the root, up to the first that is there already."""
        self.whole.add(root)
        for entry in files:
            while entry.path != root:
                folder = paths.parent(entry.path)
                self.folders.setdefault(folder, {})[entry.path] = entry
                if folder in self.folders.get(paths.parent(folder), {}):
                    break
                entry = folder_entry(folder)


def _matcher(pattern: str) -> Callable[[str], object]:
    """As on a disk, ** crosses folders only where it stands alone."""
    parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in pattern.split("/")]
    return re.compile(glob_translate("/".join(parts))).match
