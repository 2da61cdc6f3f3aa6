"""How a command ends: a result on stdout, or an error as a message and an exit status."""

import json
import re
from dataclasses import fields, is_dataclass
from typing import Any

import click

from streampca.errors import GuardError, StreampcaError

INTERRUPTED = 130
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Names come from users' files, and must not be able to steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def print_json(result: Any) -> None:
    document = {field.name: getattr(result, field.name) for field in fields(result)} if is_dataclass(result) else result
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def fail(error: BaseException, as_json: bool) -> int:
    """Reports the error, and returns the exit status."""
    status, message = 1, f"Unexpected {type(error).__name__}: {error}. Run again with --debug for the traceback."
    if isinstance(error, StreampcaError):
        status, message = error.exit_status, str(error)
    elif isinstance(error, KeyboardInterrupt):
        status, message = INTERRUPTED, "Interrupted. Nothing is half-published, and it is safe to run again."
    elif isinstance(error, MemoryError):
        message = "The machine ran out of memory. Set `memory` (--memory) to what is really free."
    elif isinstance(error, OSError):
        message = f"{error}."
    guards = {"guards": error.guards} if isinstance(error, GuardError) else {}
    click.echo(f"{'Stopped' if guards else 'Error'}: {printable(message)}", err=True)
    if as_json:
        print_json({"status": "stopped" if guards else "failed", "error": message, "exit_status": status, **guards})
    return status
