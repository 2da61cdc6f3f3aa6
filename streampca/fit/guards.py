"""The checks that stop an unattended run before it publishes something that it should not."""

from collections import Counter
from collections.abc import Sequence

from streampca.core.model.drift import Drift
from streampca.errors import GuardError, some
from streampca.fit.fit import Fit
from streampca.fit.survey import Survey
from streampca.ledger.answers import is_of_forgotten
from streampca.ledger.doubts import Doubt
from streampca.settings.sections import Refit

Guards = dict[str, str]  # the message of each guard that objects

ACCEPT = "If that is right, run again with --accept, or in Python with accept=True."


def enforce(guards: Guards) -> None:
    if guards:
        raise GuardError(guards)


def before_reading(found: Survey) -> Guards:
    request, changes = found.request, found.changes
    guards = on_doubts(changes.doubts)
    if found.previous and request.is_guarded:
        guards |= on_replacing(request.pipeline.refit, found.previous, changes.lost_rows, changes.emptied)
    return guards


def on_doubts(doubts: Sequence[Doubt]) -> Guards:
    """These need an answer, and no `--accept` passes them."""
    guards = {}
    if repeated := [doubt.reason for doubt in doubts if not is_of_forgotten(doubt)]:
        guards["rewrites"] = (
            f"{some(repeated, 3)}. The model still counts the old rows. If the new files hold the same rows, use "
            "`--set refit.rewrites=replace`; if they are new rows, `--set refit.rewrites=add`. In Python, give "
            "`partial_fit` the same answer as `rewrites`."
        )
    if returning := [doubt for doubt in doubts if is_of_forgotten(doubt)]:
        denial = " If they hold none of them, use `--set refit.rewrites=add`."
        guards["forgotten"] = (
            f"{some([doubt.reason for doubt in returning], 3)}, so rows that `forget` took out would come back. "
            "Write the new files again without those rows, or `forget` them too; or take the rows back, by naming "
            f"the forgotten path to `update`.{'' if any(doubt.is_proven for doubt in returning) else denial}"
        )
    return guards


def on_replacing(limits: Refit, previous: Fit, lost_rows: int, emptied: Sequence[str] = ()) -> Guards:
    guards, held = {}, previous.ledger.rows
    if lost_rows > limits.max_shrink * held:
        guards["max_shrink"] = (
            f"The input has {lost_rows:,} fewer rows than the model's {held:,} because files vanished or shrank: "
            f"a fall of {lost_rows / held:.1%}, above `max_shrink` ({limits.max_shrink:.0%}). {ACCEPT}"
        )
    elif emptied and limits.max_shrink < 1:
        guards["max_shrink"] = f"Every file of the input {some(emptied)} has vanished. {ACCEPT}"
    if previous.restores:
        guards["rollback"] = (
            f"The current version is a rollback to version {previous.restores}, and this would replace it. {ACCEPT}"
        )
    return guards


def on_the_model(limits: Refit, previous: Fit, new: Counter[str], drift: Drift | None) -> Guards:
    """`new` tallies the rows that the previous fit did not have, and gives their number as "rows"."""
    guards, tally = {}, previous.tally
    rows_before, rows = previous.rows + tally["dropped"], new["rows"] + new["dropped"]
    shares = {
        name: (new[f"missing:{name}"] / rows, tally[f"missing:{name}"] / rows_before)
        for name in (previous.recipe.names if rows else ())
    }
    risen = [
        f"{name!r} ({now:.0%}, up from {was:.0%})"
        for name, (now, was) in shares.items()
        if now - was > limits.max_missing
    ]
    if risen:
        guards["max_missing"] = (
            f"In the new rows, the share of missing values rose by more than `max_missing` ({limits.max_missing:.0%}) "
            f"for {some(risen)}. {ACCEPT}"
        )
    if drift and limits.max_drift is not None and drift.distance > limits.max_drift:
        guards["max_drift"] = (
            f"The model drifted by {drift.distance:.3g}, above `max_drift` ({limits.max_drift:g}). {ACCEPT}"
        )
    return guards
