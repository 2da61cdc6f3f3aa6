"""`forget` keeps files out of a model until `update` names them."""

from collections.abc import Sequence

from streampca.data.listing import File, Listing
from streampca.errors import DataError
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import explained
from streampca.pipeline.planning.places import Places
from streampca.pipeline.planning.request import Request
from streampca.store.state import Member


def after_request(
    request: Request, members: list[Member], forgotten: list[str], storage: Storage
) -> tuple[list[Member], list[str]]:
    """The members that remain, and the places that are forgotten from now on."""
    if request.action == "run" or (request.action == "update" and not forgotten):
        return members, forgotten
    resolved = {path: _resolved(path, storage) for path in request.named}
    named = Places([*resolved, *filter(None, resolved.values())])
    if request.action == "update":
        return members, [place for place in forgotten if place not in named.exact]

    reached = [named.of(member.file) for member in members]
    meant = set(forgotten).union(*reached)
    for path, real in resolved.items():
        if not real and path not in meant:
            raise DataError(f"{path} is not in the model and does not exist, so there is nothing to forget.")
    remaining = [member for member, places in zip(members, reached, strict=True) if not places]
    return remaining, sorted({*forgotten, *named.exact})


def barred(request: Request, listing: Listing, forgotten: Sequence[str]) -> list[File]:
    """`update` brings back what it names, but not a forgotten file that merely lies in a folder that it names."""
    places, is_update = Places(forgotten), request.action == "update"
    return [
        file
        for source, files in (listing.by_input.items() if forgotten else ())
        for file in files
        if any(not (is_update and _is_reached(source, place)) for place in places.of(file))
    ]


def _is_reached(path: str, place: str) -> bool:
    return paths.is_within(path, place) or paths.matches(path, place)


def _resolved(path: str, storage: Storage) -> str | None:
    with explained(DataError, f"look for {path}"):
        entry = storage.at(path).stat(path)
    return entry.real if entry else None
