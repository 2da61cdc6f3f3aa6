"""What was found, in a few plain sentences."""

import numpy as np

from streampca.errors import count
from streampca.report.findings import Findings, largest
from streampca.report.rows import cross_table, mixture_of
from streampca.report.style import percent, shortened

TOLD_COMPONENTS = 2
TOLD_FEATURES = 4
DIFFUSE = 0.2  # of a component, below which its strongest features say little about it
AGREEMENT = 0.8


def story(findings: Findings) -> list[str]:
    meanings = [_meaning(findings, index) for index in range(min(findings.rank, TOLD_COMPONENTS))]
    told = [_size(findings), *meanings, _groups(findings), _odd_rows(findings), _change(findings)]
    return [sentence for sentence in told if sentence]


def listed(names: list[str]) -> str:
    names = [shortened(name, 60) for name in names]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def needed(findings: Findings, share: float) -> int | None:
    """How many components reach a share of the variance, if the known ones do."""
    reached = np.flatnonzero(findings.model.ratios.cumsum() >= share - 1e-9)
    return int(reached[0]) + 1 if len(reached) else None


def _size(findings: Findings) -> str:
    kept, ratios = findings.model.components, findings.model.ratios
    subject = "One component holds" if kept == 1 else f"{kept:,} components hold"
    data = f"{count(len(findings.names), 'feature')} over {count(findings.rows, 'row')}"
    sentence = f"{subject} {percent(min(ratios[:kept].sum(), 1))} of the variance of {data}."
    if (enough := needed(findings, 0.9)) in (None, kept):
        return sentence
    if enough == 1:
        return f"{sentence} The first alone passes 90%."
    return f"{sentence} It takes {enough:,} to reach 90%."


def _meaning(findings: Findings, index: int) -> str:
    axis = findings.model.axes[:, index]
    top = largest(np.abs(axis), TOLD_FEATURES)
    top = top[np.abs(axis[top]) >= 0.5 * abs(axis[top[0]])]
    subject = f"PC{index + 1} ({percent(findings.model.ratios[index])})"
    if (share := (axis[top] ** 2).sum()) < DIFFUSE:
        names = listed([findings.names[feature] for feature in top])
        return f"{subject} is spread over many features: the strongest, {names}, make up {percent(share)} of it."
    sides = (("rises", top[axis[top] > 0]), ("falls", top[axis[top] < 0]))
    clauses = [f"{verb} with {listed([findings.names[at] for at in side])}" for verb, side in sides if len(side)]
    return f"{subject} {', and '.join(clauses)}."


def split_component(findings: Findings) -> int | None:
    """The first of the leading components along which the rows form two groups."""
    leading = range(1, min(findings.rank, 3) + 1) if findings.sample else ()
    return next((component for component in leading if mixture_of(findings, component).is_split), None)


def _groups(findings: Findings) -> str | None:
    if not (component := split_component(findings)):
        return None
    lower, higher = mixture_of(findings, component).shares
    sentence = f"Along PC{component} the rows fall into two groups, of {percent(lower)} and {percent(higher)}."
    if len(table := np.array(list(cross_table(findings, component).values()))) == 2:
        matched = table.trace() / table.sum()
        # Of a lopsided label, most rows agree by chance: so each of its groups must.
        if table.argmax(axis=1).sum() == 1 and (table.max(axis=1) > AGREEMENT * table.sum(axis=1)).all():
            rows = "the rows" if is_whole(findings) else "the sample"
            return f"{sentence} They match {findings.color} for {percent(max(matched, 1 - matched))} of {rows}."
    return sentence


def is_whole(findings: Findings) -> bool:
    return len(findings.drawn) == findings.rows


def _odd_rows(findings: Findings) -> str | None:
    if not (flagged := findings.flagged):
        return None
    chance = f"chance alone would flag {100 * (1 - flagged.confidence):.6g}% of Gaussian rows"
    if not flagged.worst:
        return f"No row is an outlier, though {chance}."
    share, worst = flagged.rows / (findings.rows_read or findings.rows), flagged.worst[0]
    subject = "One row is an outlier" if flagged.rows == 1 else f"{flagged.rows:,} rows are outliers"
    who = shortened(worst.label, 60) if worst.label else f"row {worst.number:,} of {worst.file}"
    blamed = findings.names[worst.blame[0]]
    return f"{subject} ({percent(share)}); {chance}. The oddest is {who}, mostly for its {blamed}."


def _change(findings: Findings) -> str | None:
    if len(findings.history) < 2 or not (drift := findings.history[-1].drift):
        return None
    before = findings.history[-2]
    more = findings.rows - before.rows
    rows = f"{count(abs(more), 'row')} {'more' if more > 0 else 'fewer'}" if more else "as many rows"
    swaps = [f"{swap['from']} is now {swap['to']}" for swap in drift["swaps"][:4]]
    return (
        f"Against version {before.number} there are {rows}; the retained covariance changed by "
        f"{percent(drift['distance'])}, and the axes turned by up to {drift['angle']:.1f}°."
    ) + f" {listed(swaps)}." * bool(swaps)
