"""Matches the files that a version holds against the files that are there now."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from streampca.data.listing import File
from streampca.pipeline.planning.request import Request
from streampca.store.state import Member


@dataclass
class Comparison:
    members: list[Member] = field(default_factory=list)  # those that stay, then those that arrive
    readable: set[File] = field(default_factory=set)  # the members' files that are as they were recorded
    left: list[Member] = field(default_factory=list)  # no longer count: their file vanished, changed or is not named
    gone: list[Member] = field(default_factory=list)  # still count, though their file vanished
    rewritten: list[Member] = field(default_factory=list)  # still count, though their file changed
    waiting: list[File] = field(default_factory=list)  # new or changed, but in a folder that is held


def compare(
    request: Request,
    members: list[Member],
    listed: dict[str, File],
    elsewhere: dict[str, File],
    held: Container[str],
    version: int,
) -> Comparison:
    """`listed` are the files that the command names, and `elsewhere` the members' other files, by real path."""
    found, candidates = Comparison(), dict(listed)
    is_run, is_update = request.action == "run", request.action == "update"
    for member in members:
        was = member.file
        is_named, lasts = was.real in listed, request.outlives_its_file(member)
        now = listed[was.real] if is_named else elsewhere.get(was.real)
        is_held = was.folder in held
        is_frozen = is_held or not (is_run or is_named)
        if now and now.fingerprint == was.fingerprint and (is_named or lasts or is_frozen or member.pinned):
            pinned = member.pinned or (is_update and not is_frozen)
            if now.path != was.path or pinned != member.pinned or member.retired:
                member = replace(member, file=now, pinned=pinned, retired=False)
            found.readable.add(member.file)
        elif lasts and (member.retired or not (now or is_held)):
            found.gone.append(member)
        elif is_frozen:
            pass
        elif lasts and now:
            found.rewritten.append(member)
            candidates[now.real] = now
        else:
            found.left.append(member)
            continue
        found.members.append(member)

    unchanged = {file.real for file in found.readable}
    frozen = {member.file.real for member in found.members if member.file.folder in held}
    pins = {member.file.real for member in [*found.rewritten, *found.left] if member.pinned}
    for real, file in candidates.items():
        if real in unchanged:
            continue
        if real in frozen or file.folder in held:
            found.waiting.append(file)
        else:
            found.members.append(Member(file, pinned=is_update or real in pins, since=version))
            found.readable.add(file)
    return found
