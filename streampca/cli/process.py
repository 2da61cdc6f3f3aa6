"""What only a process of our own may do: take over signals, and trim its start and its end."""

import gc
import signal
import sys
from typing import Any

import click

from streampca.cli.outcome import fail
from streampca.errors import SettingsError

_is_own_process = False


def run_process(group: click.Group) -> None:
    global _is_own_process
    _is_own_process = True
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    try:
        status = group.main(standalone_mode=False)
    except click.ClickException as error:
        if "--json" in sys.argv:
            fail(SettingsError(error.format_message()), as_json=True)
        else:
            error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = fail(KeyboardInterrupt(), as_json="--json" in sys.argv)
    for number in (signal.SIGINT, signal.SIGTERM):  # the work is over, and its status stands
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # or the interpreter walks every object on its way out
    sys.exit(status)


def start_arrow_without_pandas() -> None:
    """PyArrow imports pandas at its first array, which takes longer than a small fit. It asks only once."""
    if not _is_own_process:
        return
    import pyarrow

    class NoPandas:
        def find_spec(self, name: str, *_: Any) -> None:
            if name == "pandas":
                raise ImportError(name)

    sys.meta_path.insert(0, finder := NoPandas())
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(finder)
