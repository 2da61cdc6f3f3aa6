"""The checks that stop an unattended run before it publishes something that it should not."""

from collections import Counter

from streampca.core.model.drift import Drift
from streampca.errors import GuardError, some
from streampca.pipeline.planning.changes import Changes
from streampca.pipeline.planning.request import Request
from streampca.store.store import Snapshot

ACCEPT = "If that is right, run again with --accept."


def before_reading(request: Request, previous: Snapshot | None, changes: Changes) -> dict[str, str]:
    guards = {}
    if changes.in_doubt:
        guards["rewrites"] = (
            f"{some(changes.in_doubt, 3)}. The model still counts the old rows. If the new files hold the same "
            "rows, rewritten, use `--set refit.rewrites=replace`; if they are new rows, `--set refit.rewrites=add`."
        )
    if previous and _is_guarded(request):
        held = sum(member.rows for member in previous.members if member.weight is not None)
        fall, limit = changes.lost_rows, request.pipeline.refit.max_shrink
        if fall > limit * held:
            guards["max_shrink"] = (
                f"The input has {fall:,} fewer rows than the model's {held:,} because files vanished or shrank: "
                f"a fall of {fall / held:.1%}, above `max_shrink` ({limit:.0%}). {ACCEPT}"
            )
        elif changes.emptied and limit < 1:
            guards["max_shrink"] = f"Every file of the input {some(changes.emptied)} has vanished. {ACCEPT}"
        if restored := previous.version.restores:
            guards["rollback"] = (
                f"The current version is a rollback to version {restored}, and this would replace it. {ACCEPT}"
            )
    return guards


def after_solving(
    request: Request, previous: Snapshot | None, new: Counter[str], drift: Drift | None
) -> dict[str, str]:
    """`new` tallies the rows that the previous version did not have, and gives their number as "rows"."""
    guards: dict[str, str] = {}
    if not previous or not _is_guarded(request):
        return guards
    refit, tally = request.pipeline.refit, previous.state.tally
    rows_before, rows = previous.version.rows + tally.get("dropped", 0), new["rows"] + new["dropped"]
    shares = {
        name: (new[f"missing:{name}"] / rows, tally.get(f"missing:{name}", 0) / rows_before)
        for name in (previous.state.recipe.names if rows else ())
    }
    risen = [
        f"{name!r} ({now:.0%}, up from {was:.0%})"
        for name, (now, was) in shares.items()
        if now - was > refit.max_missing
    ]
    if risen:
        guards["max_missing"] = (
            f"In the new rows, the share of missing values rose by more than `max_missing` ({refit.max_missing:.0%}) "
            f"for {some(risen)}. {ACCEPT}"
        )
    if drift and refit.max_drift is not None and drift.distance > refit.max_drift:
        guards["max_drift"] = (
            f"The model drifted by {drift.distance:.3g}, above `max_drift` ({refit.max_drift:g}). {ACCEPT}"
        )
    return guards


def enforce(guards: dict[str, str]) -> None:
    if guards:
        raise GuardError(guards)


def _is_guarded(request: Request) -> bool:
    return not request.accept and request.action != "forget"
