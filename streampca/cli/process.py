"""What only a process of our own may do: take over signals, and trim its start and its end."""

import gc
import os
import signal
import sys

import click

from streampca.cli.outcome import fail
from streampca.errors import SettingsError


def run_process(group: click.Group) -> None:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # or its idle threads spin on the cores that tasks need
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it searches every installed package for them
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(500_000)  # imports make many objects and no garbage
    try:
        status = group.main(standalone_mode=False)
    except click.ClickException as error:
        if "--json" in sys.argv:
            fail(SettingsError(error.format_message()), as_json=True)
        else:
            error.show()
        status = error.exit_code
    except click.Abort, KeyboardInterrupt:
        status = fail(KeyboardInterrupt(), as_json="--json" in sys.argv)
    for number in (signal.SIGINT, signal.SIGTERM):  # the work is over, and its status stands
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # or the interpreter walks every object on its way out
    sys.exit(status)
