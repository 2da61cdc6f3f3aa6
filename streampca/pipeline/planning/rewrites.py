"""New files may hold rows that the model has already, from files that count after they vanish."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from streampca.data.footers import Footer
from streampca.data.listing import File
from streampca.errors import count
from streampca.fs import paths
from streampca.pipeline.planning.comparison import Comparison
from streampca.store.state import Member


@dataclass(frozen=True)
class Doubt:
    members: list[Member]
    heirs: list[File]  # the files that may hold their rows now
    reason: str


def find_doubts(found: Comparison, fresh: Sequence[Footer]) -> list[Doubt]:
    """`fresh` are the files that are about to be counted for the first time."""
    moved = copies_of(found.gone, fresh)
    gone, gained, copied = defaultdict(list), defaultdict(list), {doubt.members[0].file for doubt in moved}
    for file in (footer.file for footer in fresh if footer.rows):
        gained[file.folder].append(file)
    for member in found.gone:
        if member.rows and not member.retired and member.file not in copied:
            gone[member.file.folder].append(member)
    doubts = changes_to(found.rewritten, fresh) + moved
    for folder in [folder for folder in gone if gained[folder]]:
        members, heirs = gone.pop(folder), gained[folder]
        reason = f"{_names(members)} gone and the folder has gained {paths.name(heirs[0].path)}"
        doubts.append(Doubt(members, heirs, reason))
    return [*doubts, *_merged_earlier(gone, found)]


def changes_to(members: Iterable[Member], fresh: Sequence[Footer]) -> list[Doubt]:
    arrived = {footer.file.real: footer.file for footer in fresh}
    changed = ((member, arrived.get(member.file.real)) for member in members)
    return [Doubt([member], [now], f"{member.file.path} has changed") for member, now in changed if now]


def copies_of(gone: Iterable[Member], fresh: Sequence[Footer]) -> list[Doubt]:
    copies = {(footer.digest, footer.file.size): footer.file for footer in fresh if footer.rows}
    return [
        Doubt([member], [copy], f"{_names([member])} gone and {copy.path} looks like a copy of it")
        for member in gone
        if (copy := copies.get((member.digest, member.file.size)))
    ]


def _merged_earlier(gone: dict[str, list[Member]], found: Comparison) -> Iterator[Doubt]:
    """A compaction writes before it deletes. A run between the two has counted both the parts and the whole."""
    wholes = {
        (sum(member.rows for member in members), folder): max(member.since for member in members)
        for folder, members in gone.items()
        if len(members) > 1
    }
    for member in found.members if wholes else ():
        file = member.file
        if member.since > wholes.get((member.rows, file.folder), member.since) and file in found.readable:
            parts, whole = gone[file.folder], paths.name(file.path)
            yield Doubt(parts, [file], f"{_names(parts)} gone, and {whole}, which came later, has as many rows")


def _names(members: list[Member]) -> str:
    others = len(members) - 1
    return members[0].file.path + (f" and {count(others, 'other file')} have" if others else " has")


def as_new_rows(members: list[Member], doubts: Sequence[Doubt]) -> list[Member]:
    """The old files go on counting, and are not asked about again."""
    settled = {member.file for doubt in doubts for member in doubt.members}
    return [replace(member, retired=True) if member.file in settled else member for member in members]


def as_same_rows(members: list[Member], doubts: Sequence[Doubt]) -> list[Member]:
    """The old files leave. Those that take over the rows of a pinned file must stay as it would have."""
    replaced = {member.file for doubt in doubts for member in doubt.members}
    heirs = {heir for doubt in doubts if any(member.pinned for member in doubt.members) for heir in doubt.heirs}
    return [replace(m, pinned=True) if m.file in heirs else m for m in members if m.file not in replaced]
