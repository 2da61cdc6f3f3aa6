"""YAML as people type it. Scalars stay text, so `no`, `007` and `1.10` mean what their setting needs."""

import json
import os
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from streampca.errors import SettingsError
from streampca.settings import variables

MOST_BYTES = 4 * 2**20  # of the file, and of its text with aliases expanded
MOST_DEPTH = 20
MOST_NODES = 250_000  # with aliases expanded

Place = tuple[str | int, ...]

_LAYOUT = re.compile("(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)  # text pasted from a web page has no-break spaces
_NULLS = ("", "~", "null", "Null", "NULL")
_QUOTE = "A value that starts with * ! > | & % or @, or a Windows path, needs single quotes."


class Plain(str):
    """A scalar written without quotes. Where a setting has no type of its own, it may be a number."""


@dataclass
class Document:
    value: Any
    origins: dict[Place, str] = field(default_factory=dict)  # where each key was written

    def origin(self, place: Place) -> str:
        known = (place[:depth] for depth in range(len(place), -1, -1))
        return next((self.origins[each] for each in known if each in self.origins), "Settings")

    def override(self, setting: str, value: Any, origin: str) -> None:
        *sections, key = place = tuple(setting.split("."))
        mapping = self.value
        for section in sections:
            inner = mapping.get(section)
            mapping[section] = dict(inner) if isinstance(inner, dict) else {}  # a copy: the caller may own it
            mapping = mapping[section]
        mapping[key] = value
        self.origins = {each: where for each, where in self.origins.items() if each[: len(place)] != place}
        self.origins[place] = origin
        for depth in range(1, len(place)):
            self.origins.setdefault(place[:depth], origin)


def load(path: str | os.PathLike[str]) -> Document:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except IsADirectoryError as error:
        raise SettingsError(
            f"{path} is a folder. Name a YAML file or, to fit a folder of Parquet, use `streampca fit {path} -o STORE`."
        ) from error
    except OSError as error:
        raise SettingsError(f"Could not read {path}: {error.strerror}.") from error
    if content.startswith(b"PAR1"):
        raise SettingsError(f"{path} is Parquet, not YAML. To fit it directly, use `streampca fit {path} -o STORE`.")
    document = parse(content, os.fspath(path))
    document.value = {} if document.value is None else document.value
    if not isinstance(document.value, dict):
        raise SettingsError(f"{path} must hold `key: value` settings, with a space after each colon.")
    return document


def parse(content: bytes, source: str, lines: bool = True) -> Document:
    if len(content) > MOST_BYTES:
        raise SettingsError(f"{source} is larger than the limit of {MOST_BYTES // 2**20} MiB for settings.")
    try:
        text = variables.shielded(content.decode(json.detect_encoding(content)))
        text = _LAYOUT.sub(lambda match: " " * len(match[0]), text) if "\xa0" in text else text
        builder = _Builder(yaml.parse(text, yaml.CBaseLoader), source, lines)
        return Document(builder.document(), builder.origins)
    except yaml.MarkedYAMLError as error:
        problem = " ".join(filter(None, [error.context, error.problem]))  # no excerpt: it may hold a secret
        if (mark := error.problem_mark) and "found character" in problem:
            problem = f"{text[mark.index]!r} cannot start a key or a value"
        where = builder.where(mark)
        raise SettingsError(f"{where}: this is not valid YAML ({problem}). Indent with spaces. {_QUOTE}") from None
    except UnicodeError:
        raise SettingsError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.reader.ReaderError as error:
        raise SettingsError(f"{source} holds the control character U+{error.character:04X}. Remove it.") from None


def typed(value: Any) -> Any:
    """Reads plain scalars as YAML 1.2 does, for options that are handed to other libraries."""
    if isinstance(value, dict):
        return {str(key): typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [typed(each) for each in value]
    if not isinstance(value, Plain):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if re.fullmatch(r"[+-]?(0|[1-9]\d*)", value):
        return int(value)
    return float(value) if re.fullmatch(r"[+-]?\d*\.\d+([eE][+-]?\d+)?", value) else str(value)


class _Builder:
    """Builds from the parser's events, so that a limit stops it before the work is done."""

    def __init__(self, events: Iterator[Any], source: str, lines: bool) -> None:
        self.events, self.source, self.lines = events, source, lines
        self.origins: dict[Place, str] = {(): source}
        self.anchors: dict[str, tuple[Any, int, int, int]] = {}  # value, nodes, characters, depth
        self.nodes = self.characters = self.deepest = 0

    def where(self, mark: Any) -> str:
        return f"{self.source}, line {mark.line + 1}" if mark and self.lines else self.source

    def _refuse(self, event: Any, problem: str) -> SettingsError:
        return SettingsError(f"{self.where(event.start_mark)}: {problem}")

    def document(self) -> Any:
        value = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (found := self._node(event, ())) is not None:
                if value is not None:
                    raise self._refuse(event, "a second YAML document starts here. Keep one per file.")
                value = found
        return value

    def _count(self, event: Any, nodes: int, characters: int, depth: int) -> None:
        self.nodes += nodes
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MOST_DEPTH:
            raise self._refuse(event, f"settings are nested deeper than the limit of {MOST_DEPTH} levels.")
        if self.nodes > MOST_NODES:
            raise self._refuse(event, f"more than the limit of {MOST_NODES:,} values, counting aliases in full.")
        if self.characters > MOST_BYTES:
            raise self._refuse(event, f"more than the limit of {MOST_BYTES // 2**20} MiB, counting aliases in full.")

    def _node(self, event: Any, place: Place) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._refuse(event, f"*{event.anchor} is not a known alias. {_QUOTE}")
            value, nodes, characters, depth = self.anchors[event.anchor]
            self._count(event, nodes, characters, len(place) + depth)
            return value
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise self._refuse(event, f"YAML tags are not allowed. {_QUOTE}")
        nodes, characters, deepest = self.nodes, self.characters, self.deepest
        self.deepest = 0  # to measure this node alone, for any alias of it
        self._count(event, 1, len(getattr(event, "value", "")), len(place))
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, (*place, index)) for index, item in enumerate(self._inside())]
        else:
            value = self._mapping(place)
        if event.anchor:
            extent = self.nodes - nodes, self.characters - characters, self.deepest - len(place)
            self.anchors[event.anchor] = value, *extent
        self.deepest = max(self.deepest, deepest)
        return value

    def _inside(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._inside():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._refuse(event, "a key must be a plain name.")
            if (key := self._expand(event)) in own:
                raise self._refuse(
                    event, f"the key {key!r} is repeated. It first stands at {self.origins[*place, key]}."
                )
            self._count(event, 0, len(key), len(place))
            self.origins[*place, key] = self.where(event.start_mark)
            own[key] = self._node(next(self.events), (*place, key))
        merged = own.get("<<")
        merged = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(each, dict) for each in merged):
            return own
        del own["<<"]
        return dict(ChainMap(own, *merged))

    def _scalar(self, event: Any) -> str | None:
        text = self._expand(event)
        if event.style or event.tag:
            return text
        return None if text in _NULLS else Plain(text)

    def _expand(self, event: Any) -> str:
        try:
            return variables.expanded(event.value)
        except ValueError as error:
            raise self._refuse(event, str(error)) from None
