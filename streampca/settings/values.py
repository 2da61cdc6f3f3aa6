"""The kinds of value that settings take, in the spellings that people use."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, cast

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from streampca.core.model.choosing import Components
from streampca.features.filters import ORDERINGS

OPERATORS = ("==", "!=", *ORDERINGS, "in", "not in")
_SYNONYMS = {"=": "==", "<>": "!=", "is": "==", "is not": "!="}
_SECONDS = {"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS |= {"h": 3_600, "hr": 3_600, "hour": 3_600, "d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_AMOUNT = r"(\d+(?:\.\d*)?(?:e\+?\d{1,2})?|\.\d+)\s*([a-z]*)\s*"

_Condition = tuple[str, str, list[str | None]]


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return value if value is None or isinstance(value, dict | list) else str(value)


def _list(value: Any) -> list[Any]:
    return [] if value is None else [_text(each) for each in (value if isinstance(value, list | tuple) else [value])]


def _names(value: Any) -> list[Any]:
    if None in (names := _list(value)):
        raise ValueError("has an empty entry (a name such as null or ~ needs quotes)")
    return names


def _share(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)\s*%", value)):
        return float(f"{match[1]}e-2")  # dividing would round twice
    return value


def _components(value: Any) -> Components:
    text = str(_share(value)).strip().lower()
    if text in ("all", "kaiser", "mle"):
        return cast(Components, text)
    if re.fullmatch(r"\d+", text) and int(text) > 0:
        return int(text)
    if re.fullmatch(r"\d*\.\d+(e-\d+)?|\de-\d+", text) and 0 < float(text) <= 1:
        return float(text)
    raise ValueError("should be a count such as 10, a share of variance such as 0.95 or 95%, all, kaiser or mle")


def _duration(value: Any) -> float:
    text = str(value).strip().lower()
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?>{_AMOUNT})+", text) else []
    amounts = [(float(number), unit if unit in _SECONDS else unit.removesuffix("s") or "s") for number, unit in parts]
    if not amounts or any(unit not in _SECONDS for _, unit in amounts):
        raise ValueError("should be a duration such as 90s, 10m, 2h or 1d")
    return sum(number * _SECONDS[unit] for number, unit in amounts)


def _bytes(value: Any) -> int:
    if match := re.fullmatch(_AMOUNT, str(value).strip().lower()):
        number, unit = float(match[1]), match[2].removesuffix("b")
        if unit in _BYTES and (unit or number >= 1e6):  # a small bare number has surely lost its unit
            return max(1, int(number * _BYTES[unit]))
    raise ValueError("should be a size with a unit, such as 4GB, 4 GiB or 500MB")


def _conditions(value: Any) -> list[_Condition]:
    """A list of conditions, or one alone."""
    if value is None:
        return []
    is_several = isinstance(value, list | tuple) and not (value and isinstance(value[0], str))
    return [_condition(each) for each in (value if is_several else [value])]


def _condition(given: Any) -> _Condition:
    if not isinstance(given, list | tuple) or len(given) != 3 or not isinstance(column := _text(given[0]), str):
        raise ValueError('should be a list of [column, operator, value], such as [[status, "==", ok]]')
    spelled = " ".join(str(given[1]).lower().split())
    operator = _SYNONYMS.get(spelled, spelled)
    values = [None] if given[2] is None else _list(given[2])
    if operator not in OPERATORS:
        raise ValueError(f"has the operator {given[1]!r}, which is not one of {', '.join(OPERATORS)}")
    if not all(isinstance(one, str | None) for one in values):
        raise ValueError(f"should compare {column!r} with plain values")
    if "in" not in operator and (len(values) != 1 or (operator in ORDERINGS and None in values)):
        raise ValueError(f"should compare {column!r} {operator} with one value; for several, use `in`")
    return column, operator, values


def markers(value: Any) -> list[str] | dict[str, list[str]]:
    """They stay text, since JSON has no infinity."""
    if isinstance(value, Mapping):
        return {str(pattern): _numbers(each) for pattern, each in value.items()}
    return _numbers(value)


def _numbers(value: Any) -> list[str]:
    try:
        return [repr(float(each.lower().replace(".inf", "inf").replace("−", "-"))) for each in _list(value)]
    except ValueError, AttributeError:
        raise ValueError(
            "should be numbers such as [-9999, .inf], or such a list for each pattern of columns"
        ) from None


def _switch(value: Any) -> Any:
    switched: dict[str, Any] = {"true": {}, "yes": {}, "on": {}, "false": None, "no": None, "off": None}
    return switched.get(str(value).lower(), value)


def _schema(*options: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": list(options)})


_SCALAR: dict[str, Any] = {"type": ["string", "number", "boolean"]}
_TRIPLE = {"type": "array", "minItems": 3, "maxItems": 3}

Name = Annotated[str, BeforeValidator(_text)]
Names = Annotated[list[str], BeforeValidator(_names), _schema(_SCALAR, {"type": "array", "items": _SCALAR})]
Share = Annotated[float, BeforeValidator(_share), _schema({"type": "number", "minimum": 0}, {"type": "string"})]
Duration = Annotated[float, BeforeValidator(_duration), _schema({"type": ["string", "number"]})]
Bytes = Annotated[int, BeforeValidator(_bytes), _schema({"type": ["string", "integer"]})]
Conditions = Annotated[
    list[_Condition],
    BeforeValidator(_conditions),
    _schema({"type": "array", "items": _TRIPLE}, _TRIPLE),
]
_NUMBERS = {"type": ["array", "number", "string"], "items": {"type": ["number", "string"]}}
Markers = Annotated[
    Any, PlainValidator(markers), _schema(_NUMBERS, {"type": "object", "additionalProperties": _NUMBERS})
]
ComponentChoice = Annotated[
    Any,
    PlainValidator(_components),
    _schema(
        {"type": "integer", "minimum": 1},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        {"type": "string", "pattern": r"^(all|kaiser|mle|[\d.]+ ?%|\$\{.*\})$"},
    ),
]

# `true` stands for a section with its defaults, and `false` for none.
Switch = BeforeValidator(_switch, json_schema_input_type=bool | dict[str, float | str])
