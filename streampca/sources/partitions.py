"""Hive partition keys: the `key=value` folders of a path, and how their values compare."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from urllib.parse import unquote

NULL = "__HIVE_DEFAULT_PARTITION__"
NUMBER = re.compile(r"[+-]?(\d+(?:\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?")
CALENDAR = ("year", "month", "day", "hour", "minute")
_MOMENT = re.compile(r"(\d{4})-(\d\d?)(?:-(\d\d?)(?:[-T _](\d\d?)(?::00(?::00)?)?)?)?")
_COMPACT_MOMENT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)?(\d\d)?")


@lru_cache(maxsize=4096)
def keys_of(hive: str) -> dict[str, str | None]:
    """The keys and values in a path of folders. The result is shared: do not change it."""
    pairs = (segment.split("=", 1) for segment in hive.split("/") if segment)
    return {unquote(key): None if value in (NULL, "NULL", "") else unquote(value) for key, value in pairs}


def hive_of(folder: str) -> str:
    """Just the `key=value` folders of a path, as they are spelled there."""
    return "/".join(segment for segment in folder.split("/") if "=" in segment[1:])


def comparable(texts: Sequence[str]) -> list[Decimal] | list[datetime] | list[str]:
    """The values as numbers if all are numbers, as times if all are dates or times, or else as text."""
    if all(NUMBER.fullmatch(text) for text in texts):
        return [Decimal(text) for text in texts]
    with suppress(ValueError):
        return [_moment(text) for text in texts]
    return [_word(text) for text in texts]


def meanings(text: str) -> set[object]:
    """Two values are equal if they share one: 01 is 1 and 20260131 is 2026-01-31, but version 1.10 is not 1.1."""
    found: set[object] = {_word(text)}
    if (is_number := NUMBER.fullmatch(text)) and (number := Decimal(text)) == number.to_integral_value():
        found.add(number)
    if not is_number or len(text) == 8:
        with suppress(ValueError):
            found.add(_moment(text))
    return found


def positions(keys: Sequence[str], partitions: Sequence[Sequence[str]]) -> list[float] | None:
    """Each partition's place on a line, in the key's own units; None if the values have no distance.

    Dates count in their finest field, whether spelled 2026-01-31, 20260131 or year=/month=/day=.
    """
    if len(keys) > 1:
        if tuple(key.lower() for key in keys) != CALENDAR[: len(keys)]:
            return None
        with suppress(ValueError):
            return [_calendar_position([int(field) for field in fields]) for fields in partitions]
        return None
    texts = [fields[0] for fields in partitions]
    for pattern in (_MOMENT, _COMPACT_MOMENT):
        dates = [[int(field) for field in m.groups() if field] for text in texts if (m := pattern.fullmatch(text))]
        if len(dates) == len(texts) and len({len(fields) for fields in dates}) == 1:
            with suppress(ValueError):
                return [_calendar_position(fields) for fields in dates]
    values = comparable(texts)
    places = [v.timestamp() if isinstance(v, datetime) else float(v) for v in values if not isinstance(v, str)]
    return places if len(places) == len(texts) else None


def _word(text: str) -> str:
    """Writers differ in how they capitalise a boolean."""
    return text.lower() if text.lower() in ("true", "false") else text


def _moment(text: str) -> datetime:
    match = _MOMENT.fullmatch(text)
    moment = _at([int(f) for f in match.groups() if f]) if match else datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _at(fields: list[int]) -> datetime:
    year, month, day, hour, minute = fields + [0, 1, 1, 0, 0][len(fields) :]
    return datetime(year, month, day, hour, minute, tzinfo=UTC)


def _calendar_position(fields: list[int]) -> float:
    moment = _at(fields)
    if len(fields) == 2:
        return 12 * moment.year + moment.month
    return moment.timestamp() / (86_400, 3_600, 60)[len(fields) - 3]
