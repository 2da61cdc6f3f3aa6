"""Settings from files and flags. Flags beat files, and every mistake is named with its line."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import ValidationError

from streampca.errors import SettingsError, suggest
from streampca.fs import paths
from streampca.settings import documents
from streampca.settings.config import Config
from streampca.settings.documents import Document, Place
from streampca.settings.sections import Pipeline, Section

PathLike = str | os.PathLike[str]

MOST_PROBLEMS = 4
MAY_HOLD_SECRETS = ("storage_options", "cluster", "scheduler")


def load_pipeline(
    source: PathLike | Mapping[str, Any], overrides: Mapping[str, Any] = {}, assignments: Sequence[str] = ()
) -> Pipeline:
    """From a YAML file or a mapping, then `overrides` by dotted name, then `section.key=value` texts."""
    document = _document(source)
    if not isinstance(source, Mapping):
        _anchor_paths(document, os.path.dirname(os.path.abspath(os.path.expanduser(source))))
    for setting, value in overrides.items():
        document.override(setting, value, "Options")
    for assignment in assignments:
        setting, equals, text = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set takes section.key=value, such as model.components=5, not {assignment!r}.")
        origin = f"--set {setting}"
        document.override(setting.strip(), documents.parse(os.fsencode(text), origin, lines=False).value, origin)
    _anchor_paths(document, ".")
    return _validate(Pipeline, document)


def load_config(source: PathLike | Mapping[str, Any] | None = None, **flags: Any) -> Config:
    document = _document(source or {})
    for name, value in flags.items():
        if value is not None:
            document.override(name, value, f"--{name}")
    return _validate(Config, document)


def _document(source: PathLike | Mapping[str, Any]) -> Document:
    return Document(dict(source)) if isinstance(source, Mapping) else documents.load(source)


def _anchor_paths(document: Document, base: str) -> None:
    def anchored(path: Any) -> Any:
        if isinstance(path, list | tuple):
            return [anchored(each) for each in path]
        return paths.absolute(path, base) if path and isinstance(path, str | os.PathLike) else path or None

    for name in ("input", "output"):
        if isinstance(section := document.value.get(name), Mapping) and "path" in section:
            document.value[name] = {**section, "path": anchored(section["path"])}


def _validate[S: Section](kind: type[S], document: Document) -> S:
    try:
        return kind.model_validate(document.value)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, so it is the only thing worth saying.
        problems = [each for each in error.errors() if each["type"] == "extra_forbidden"] or error.errors()
        misplaced = [each for each in problems if _belongs_in_the_other_file(kind, each)]
        problems = misplaced[:1] or problems
        messages = [f"{document.origin(each['loc'])}: {_describe(kind, each)}" for each in problems[:MOST_PROBLEMS]]
        raise SettingsError(" ".join(messages)) from None


def _belongs_in_the_other_file(kind: type[Section], problem: Any) -> bool:
    other = Config if kind is Pipeline else Pipeline
    return problem["type"] == "extra_forbidden" and problem["loc"][-1:] in _settings(other)


def _describe(kind: type[Section], problem: Any) -> str:
    place: Place = problem["loc"]
    setting = ".".join(part for part in place if isinstance(part, str))
    if _belongs_in_the_other_file(kind, problem):
        home = "a config, which is given with -c" if kind is Pipeline else "a pipeline, which is given to `run`"
        return f"`{setting}` is not a setting here. `{place[-1]}` belongs in {home}."
    if problem["type"] == "extra_forbidden":
        siblings = _keys_under(kind, place[:-1])
        elsewhere = [".".join(each) for each in _settings(kind) if each[-1] == place[-1]]
        hint = f"It belongs at `{elsewhere[0]}`." if elsewhere else suggest(str(place[-1]), siblings)
        return f"`{setting}` is not a setting. {hint}"
    if problem["type"] == "missing":
        is_section = kind is Pipeline and len(place) == 1
        return f"`{setting}.path` is required." if is_section else f"`{setting}` is required."
    if problem["type"] == "model_type":
        keys = _keys_under(kind, place)
        return f"`{setting}` takes keys of its own, such as `{keys[0]}: …`, indented under it."
    if problem["type"] == "dict_type":
        example = ", such as {color: [red, rose]}" if place[-1] == "one_hot" else ""
        return f"`{setting}` takes `name: value` pairs{example}."
    text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").partition(", unable")[0]
    is_showable = isinstance(problem["input"], str | int | float) and place[0] not in MAY_HOLD_SECRETS
    found = f", not {str(problem['input'])[:80]!r}" if is_showable else ""
    return f"`{setting}` {text[0].lower()}{text[1:]}{found}."


def _keys_under(kind: type[Section], place: Place) -> list[str]:
    return [each[-1] for each in _settings(kind) if each[:-1] == place]


def _settings(kind: type[Section]) -> Iterator[tuple[str, ...]]:
    for name, field in kind.model_fields.items():
        key = field.alias or name
        yield (key,)
        for option in get_args(field.annotation) or [field.annotation]:
            if isinstance(option, type) and issubclass(option, Section):
                yield from ((key, *inner) for inner in _settings(option))
