"""`${NAME}` and `${NAME:-default}` in a settings file."""

import os
import re

# Braces would end a value inside [ ], so those of ${…} are swapped for private characters while parsing.
_BRACES = re.compile(r"\$\{([^{}\n]*)\}")
_UNSWAPPED = str.maketrans("\ue000\ue001", "{}")
_REFERENCE = re.compile(r"(\$?)\$\{([^{}]*)(\}?)")
_VARIABLE = re.compile(r"(\w+)(?::-(.*))?")


def shielded(text: str) -> str:
    """The file's text, ready for a YAML parser."""
    return _BRACES.sub("$\ue000\\1\ue001", text)


def expanded(scalar: str) -> str:
    """A key or value of shielded text, with its variables read. A mistake is a ValueError."""
    return _REFERENCE.sub(_value, scalar.translate(_UNSWAPPED)) if "$" in scalar else scalar


def _value(reference: re.Match[str]) -> str:
    escaped, inside, closed = reference.groups()
    if escaped:
        return reference[0][1:]
    if not closed or not (variable := _VARIABLE.fullmatch(inside)):
        raise ValueError(
            "write a variable as ${NAME} or ${NAME:-default}, in quotes if the default has a comma, "
            "and a literal ${ as $${."
        )
    name, default = variable.groups()
    if (value := os.environ.get(name) or default) is None:
        raise ValueError(
            f"the environment variable {name} is unset or empty. Set it, or give a default as ${{{name}:-value}}."
        )
    return value
