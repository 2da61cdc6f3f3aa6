"""What was found, in a few plain sentences."""

import sys

import numpy as np

from streampca.core.model.choosing import TIE
from streampca.errors import count
from streampca.report.findings import Findings, largest
from streampca.report.names import shortened
from streampca.report.rows import cross_table, grouping, mixture_of
from streampca.report.style import percent

TOLD_COMPONENTS = 2
TOLD_FEATURES = 4
DIFFUSE = 0.2  # of a component, below which its strongest features say little about it
AGREEMENT = 0.8
SEPARATED = 0.2
LEAST_GROUP_ROWS = 10  # on average; smaller groups differ by chance


def story(findings: Findings) -> list[str]:
    meanings = [_meaning(findings, index) for index in range(min(findings.rank, TOLD_COMPONENTS))]
    told = [
        _size(findings),
        *meanings,
        _groups(findings) or _separation(findings),
        _odd_rows(findings),
        _change(findings),
    ]
    return [sentence for sentence in told if sentence]


def _listed(names: list[str]) -> str:
    names = [shortened(name, 60) for name in names]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def needed(findings: Findings, share: float) -> int | None:
    """How many components reach a share of the variance, if the known ones do."""
    reached = np.flatnonzero(findings.model.ratios.cumsum() >= share - TIE)
    return int(reached[0]) + 1 if len(reached) else None


def _size(findings: Findings) -> str:
    kept, enough = findings.model.components, needed(findings, 0.9)
    data = f"the variance of {count(len(findings.names), 'feature')} over {count(findings.rows, 'row')}"
    if enough is None or enough == kept:
        return f"{_holding(findings, kept)} of {data}."
    if enough < kept:
        return f"{_holding(findings, enough)} of {data}; {kept:,} are kept."
    return f"{_holding(findings, kept)} of {data}. It would take {enough:,} to reach 90%."


def _holding(findings: Findings, number: int) -> str:
    subject = "The first component holds" if number == 1 else f"The first {number:,} components hold"
    return f"{subject} {percent(findings.model.ratios[:number].sum())}"


def _meaning(findings: Findings, index: int) -> str:
    axis = findings.model.axes[:, index]
    top = largest(np.abs(axis), TOLD_FEATURES)
    top = top[np.abs(axis[top]) >= 0.5 * abs(axis[top[0]])]
    subject = f"PC{index + 1} ({percent(findings.model.ratios[index])})"
    if (axis[top] ** 2).sum() < DIFFUSE:
        name, share = _listed([findings.names[top[0]]]), percent(axis[top[0]] ** 2)
        return f"{subject} is spread over many features: the strongest, {name}, makes up {share} of it."
    sides = (("rises", top[axis[top] > 0]), ("falls", top[axis[top] < 0]))
    clauses = [f"{verb} with {_listed([findings.names[at] for at in side])}" for verb, side in sides if len(side)]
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
            rows = "the rows" if len(findings.drawn) == findings.rows else "the sample"
            return f"{sentence} They match “{findings.color}” for {percent(max(matched, 1 - matched))} of {rows}."
    return sentence


def _separation(findings: Findings) -> str | None:
    """How far the leading components tell the colour's groups apart."""
    if not findings.sample or len(grouping(findings).groups) < 2:
        return None
    codes, scores = grouping(findings).codes, findings.drawn.scores[:, : findings.rank]
    sizes, scores = np.bincount(codes), scores - scores.mean(axis=0)
    if len(codes) < LEAST_GROUP_ROWS * len(sizes):
        return None
    between = np.array([(np.bincount(codes, column) ** 2 / sizes).sum() for column in scores.T])
    shares = between / (scores**2).sum(axis=0).clip(min=sys.float_info.min)
    if shares.max() < SEPARATED:
        return f"No leading component tells the groups of “{findings.color}” well apart."
    best = f"PC{shares.argmax() + 1}, where they account for {percent(shares.max())} of the variance"
    return f"The groups of “{findings.color}” differ most along {best}."


def _odd_rows(findings: Findings) -> str | None:
    if not (flagged := findings.flagged):
        return None
    chance = f"chance alone would flag {100 * (1 - flagged.confidence):.6g}% of Gaussian rows"
    if not flagged.worst:
        return f"No row is an outlier, though {chance}."
    share, worst = flagged.rows / (findings.rows_read or findings.rows), flagged.worst[0]
    subject = "One row is an outlier" if flagged.rows == 1 else f"{flagged.rows:,} rows are outliers"
    who = f"“{shortened(worst.labels[findings.label], 60)}”" if findings.label else worst.place
    blamed = findings.names[worst.blame[0]]
    return f"{subject} ({percent(share)}); {chance}. The oddest is {who}, with {blamed} most to blame."


def _change(findings: Findings) -> str | None:
    if len(findings.history) < 2 or not (drift := findings.history[-1].drift):
        return None
    before = findings.history[-2]
    more = findings.rows - before.rows
    rows = f"{count(abs(more), 'row')} {'more' if more > 0 else 'fewer'}" if more else "as many rows"
    swaps = [f"{swap['from']} is now {swap['to']}" for swap in drift["swaps"][:4]]
    sentence = (
        f"Against version {before.number} there are {rows}; the retained covariance changed by "
        f"{percent(drift['distance'])}, and the axes turned by up to {drift['angle']:.1f}°."
    )
    return f"{sentence} {_listed(swaps)}." if swaps else sentence
