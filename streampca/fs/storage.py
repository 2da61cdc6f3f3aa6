"""Which file system a path or URL is on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streampca.fs import paths
from streampca.fs.disk import Disk
from streampca.fs.system import FileSystem, Searchable
lazy from streampca.fs.remote import Remote
lazy from streampca.fs.remote_globs import Remembering


@dataclass(frozen=True)
class Storage:
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)

    def at(self, path: str) -> FileSystem:
        if protocol := paths.protocol(path):
            return Remote(protocol, self.options)
        return Disk()


@dataclass(frozen=True)
class ListingStorage(Storage):
    """For one look at the input: in an object store, what a pattern's listing showed is not asked again."""

    systems: dict[str, Searchable] = field(default_factory=dict, repr=False)

    def at(self, path: str) -> Searchable:
        if not (protocol := paths.protocol(path)):
            return Disk()
        if protocol not in self.systems:
            self.systems[protocol] = Remembering(protocol, self.options)
        return self.systems[protocol]
