"""The one rule, for files and frames alike, that tells which numeric columns are no measurements."""

import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array

_THINGS = (
    "account|case|client|customer|device|doc|document|employee|event|item|member|movie|object|order|participant|"
    "patient|person|post|product|record|respondent|row|sample|session|shop|store|student|subject|transaction|user|[fou]"
)
_IDENTIFIER = re.compile(
    rf"(?i:index|idx|id|id[_ ].*|.*[_ .-]id|(?:{_THINGS})id|row[_ ]?(?:number|num|nr|no|index|idx)|ogc_fid)"
    r"|.*[a-z0-9]I[dD]|.*\.index"
    r"|Unnamed: 0(?:\.\d+)*|\.\.\.1|__index_level_\d+__|__null_dask_index__"  # an index that has lost its metadata
    r"|_row-(?:id|commit-version)-col-.*|_last_updated_sequence_number|_commit_version|_pos|__\$\w+"  # of lakes
)
_MAYBE_COUNTER = re.compile(
    r"(?i:row|rownames?|no|nr|seqn?|serial|line|s\.? ?no\.?|.*_id_.*)|X|#|level_\d+|column0|_c0|"
)
_CLOCK = re.compile(
    r"time|date|epoch|yyyy|expir|"
    r"\b(?:t|ts|dt|at|day|unix|utc|created|updated|modified|inserted|deleted|seen|login|started|ended)\b"
)
_SURELY_CLOCK = re.compile(r"timestamp|epoch|unix")
_FINE_UNIT = re.compile(r"\b(?:ns|us|ms|nanos|micros|millis)\b")
_AMOUNT = re.compile(
    r"duration|elapsed|latency|uptime|runtime|cpu|amount|asset|balance|budget|bytes|capital|cost|debt|deposit|equity|"
    r"gdp|income|liabilit|notional|price|profit|revenue|sales|spend|total|turnover|value|volume|"
    r"\b(?:cap|marketcap|mktcap|hz|usd|eur|gbp|jpy|cny|krw|inr|cents|size|sum|disk|mem|memory|free)\b"
)
_IDENTIFIERS = re.compile(r"(?i:ids|.*[_ ]ids)|.*[a-z]I[dD]s")
BY_VALUES = COUNTER, DATE, CLOCK = "a row counter", "a date", "a time since 1970"
LEAST_CLOCK = 9e8  # no column whose values are all smaller holds times since 1970
AGREEMENT = 0.9  # a clock may have some zeros and other stand-ins
LEAST_COUNT = 5  # rows that count up, before that is no chance

# Seconds since 1970. The wider span is for a column whose name says that it is a time.
_RECENT, _PLAUSIBLE = (1e9, 2.2e9), (4e8, 4.2e9)
_FINE_UNITS = (1e3, 1e6, 1e9)


def is_identifier(name: str) -> bool:
    """By its name. It must also hold whole numbers."""
    return bool(_IDENTIFIER.fullmatch(name))


def is_list_of_identifiers(name: str) -> bool:
    return bool(_IDENTIFIERS.fullmatch(name))


@lru_cache(maxsize=4096)
def is_suspect(name: str) -> bool:
    """Whether its name calls for a look at its values, however small they are."""
    return is_identifier(name) or bool(_MAYBE_COUNTER.fullmatch(name) or _CLOCK.search(_words(name)))


def role_of(name: str, sample: Array, others: set[str]) -> str | None:
    """What it is instead of a measurement, given its first values and the names of the other columns."""
    if not len(values := sample[np.isfinite(sample)]):
        return None
    is_whole = not (values % 1).any()
    if is_whole and (is_identifier(name) or (name == "level_0" and "level_1" not in others)):
        return "an identifier"
    if is_whole and _MAYBE_COUNTER.fullmatch(name) and len(values) >= LEAST_COUNT and (np.diff(values) == 1).all():
        return COUNTER
    words = _words(name)
    is_surely_clock = bool(_SURELY_CLOCK.search(words))
    if (_AMOUNT.search(words) and not is_surely_clock) or not len(values := values[values != 0]):
        return None
    if _CLOCK.search(words):
        spans = [(_PLAUSIBLE[0] * unit, _PLAUSIBLE[1] * unit) for unit in _FINE_UNITS]
        spans += [] if _FINE_UNIT.search(words) else [_PLAUSIBLE if is_surely_clock else _RECENT]
        if is_whole and any(_mostly(_is_date(values // clock)) for clock in (1, 10**4, 10**6)):
            return DATE
    else:
        spans = [(_RECENT[0] * unit, _RECENT[1] * unit) for unit in _FINE_UNITS] if is_whole else []
    return CLOCK if any(_mostly((low <= values) & (values <= high)) for low, high in spans) else None


def _is_date(values: Array) -> NDArray[np.bool_]:
    """Written as 20260131, once any time of day is cut off."""
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    return (year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)


def _mostly(holds: NDArray[np.bool_]) -> bool:
    return bool(holds.mean() >= AGREEMENT)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]", " ", name).lower()
