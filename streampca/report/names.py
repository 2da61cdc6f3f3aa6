"""Users' text, cut to fit a figure and made safe for Plotly."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from streampca.report.findings import Findings, once

NAME_LENGTH = 24

# Plotly reads tags, `%{…}` templates and `$…$` formulas in any text, but also entities.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "%": "&#37;", "$": "&#36;"})
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def shortened(name: str, most: int) -> str:
    """Cut in the middle, as names that share a start differ at the end."""
    name = _CONTROL.sub(" ", name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[len(name) - (most - 1) // 2 :]}"


def told_apart(names: Sequence[str], most: int = NAME_LENGTH) -> list[str]:
    """Shortened; but names that would then look alike keep the part in which they differ."""
    found, alike = [shortened(name, most) for name in names], defaultdict(list)
    for place, short in enumerate(found):
        alike[short].append(place)
    for places in (places for places in alike.values() if len(places) > 1):
        letters = zip(*(names[place] for place in places), strict=False)
        shared = sum(1 for _ in takewhile(lambda each: len(set(each)) == 1, letters))
        start = max(shared - 2, most // 3)
        for place in places:
            cut = f"{names[place][: most // 3]}…{names[place][start:]}"
            found[place] = cut if len(cut) <= most else f"{cut[: most - 1]}…"
    return found


def feature_names(findings: Findings, features: Iterable[int], most: int = NAME_LENGTH) -> list[str]:
    """Only a long name needs all the others looked at, and there may be a million."""
    names = findings.names
    return [names[at] if len(names[at]) <= most else _all_names(findings, most)[at] for at in features]


@once
def _all_names(findings: Findings, most: int) -> list[str]:
    return told_apart(findings.names, most)


def text(name: str, most: int = 80) -> str:
    return shortened(name, most).translate(_ENTITIES)


def text_3d(name: str) -> str:
    """The axes of a 3D scene read tags and templates, but not entities."""
    return name.replace("<", "‹").replace(">", "›").replace("%{", "% {")
