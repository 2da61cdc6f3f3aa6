"""Keeps credentials out of the words of other libraries, which may repeat what they were given."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

SECRET_NAME = re.compile(r"(?i)key|secret|token|pass|credential|auth|sas|connection_string|cookie|env|prologue")
CLOUD_VARIABLE = re.compile(r"(AWS|AZURE|FSSPEC|GOOGLE|GCS)\w*(KEY|SECRET|TOKEN|PASSWORD|CONNECTION_STRING)\w*")
IN_A_URL = re.compile(r"(?<=://)[^/\s@:]*:[^/\s]+(?=@\S)|(?<=\?)[\w.-]+=[^\s'\"]+")
SHORTEST = 4
MASK = "***"


def hidden(text: str, options: Mapping[str, Any]) -> str:
    """The text without the secrets among the options and in the environment, nor any that a URL carries."""
    secrets = {*_secrets(options, False), *(v for name, v in os.environ.items() if CLOUD_VARIABLE.fullmatch(name))}
    secrets |= {word for each in secrets for word in (each.strip(), quote(each, safe=""), repr(each)[1:-1])}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST:
            text = text.replace(secret, MASK)
    return IN_A_URL.sub(MASK, text)


def _secrets(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _secrets(each, is_secret or bool(SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _secrets(each, is_secret)
    elif is_secret and not isinstance(value, bool | None):
        yield str(value)
