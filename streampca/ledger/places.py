"""Which files lie at some paths, folders or patterns."""

from collections.abc import Iterable

from streampca.fs import paths
from streampca.sources.files import File


class Places:
    """A shell may expand one pattern into thousands of paths, so a look-up does not go through them all."""

    def __init__(self, places: Iterable[str]) -> None:
        self.exact = set(places)
        self.patterns = [place for place in self.exact if paths.GLOB.search(place)]

    def of(self, file: File) -> set[str]:
        """Those that reach the file, by its path or with its links resolved."""
        found: set[str] = set()
        for path in {file.path, file.real} if self.exact else ():
            found |= self.exact.intersection([path, *paths.ancestors(path)])
            found.update(pattern for pattern in self.patterns if paths.matches(path, pattern))
        return found
