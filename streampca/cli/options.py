"""The options that several commands share, and what each group of them gives the command."""

import functools
from collections.abc import Callable
from typing import Any
lazy import logging
lazy import traceback

import click

from streampca.cli.outcome import fail, print_json, printable
from streampca.cli.progress import showing_progress
from streampca.errors import SettingsError
lazy from streampca.engine.running import running
lazy from streampca.fs.paths import absolute
lazy from streampca.fs.storage import Storage
lazy from streampca.settings.loading import load_config
lazy from streampca.store.store import Store

Command = Callable[..., Any]

config = click.option("-c", "--config", metavar="FILE", help="A YAML file that says where to compute.")
assignments = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="SECTION.KEY=VALUE",
    help="Any pipeline setting. Repeatable.",
)
dry_run = click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing.")
accept = click.option("--accept", is_flag=True, help="Publish even if a guard would stop the run.")
full_refresh = click.option("--full-refresh", is_flag=True, help="Choose the columns anew and read every file.")
version = click.option("--version", "number", type=int, metavar="N", help="An earlier version, not the current one.")
keep = click.option("--keep", multiple=True, metavar="NAME", help="A column to copy beside the scores. Repeatable.")


def reporting(show: Callable[[Any], None]) -> Callable[[Command], Command]:
    """The command returns a result, which `show` or --json prints. Errors become an exit status here."""

    def decorate(command: Command) -> Command:
        @click.option("--json", "as_json", is_flag=True, help="Print one JSON document, for a failure too.")
        @click.option("--debug", is_flag=True, help="Show the traceback of an error.")
        @functools.wraps(command)
        def wrapper(as_json: bool, debug: bool, **arguments: Any) -> None:
            try:
                _refuse_empty(arguments)
                _let_dask_log_tracebacks(debug)
                result = command(**arguments)
            except (Exception, KeyboardInterrupt) as error:
                if debug:
                    click.echo("\n".join(map(printable, traceback.format_exc().split("\n"))), err=True)
                raise click.exceptions.Exit(fail(error, as_json)) from None
            (print_json if as_json else show)(result)

        return wrapper

    return decorate


def _refuse_empty(arguments: dict[str, Any]) -> None:
    """An unset shell variable must not stand for the working directory, or for a default."""
    context = click.get_current_context()
    for parameter in context.command.params:
        value = arguments.get(parameter.name or "")
        if "" in (value if isinstance(value, tuple) else [value]):
            raise SettingsError(f"{parameter.get_error_hint(context)} is empty. Is a shell variable unset?")


def _let_dask_log_tracebacks(allowed: bool) -> None:
    """It logs one for a lost scheduler or a refused job, and our own message then says the same."""
    for name in ("distributed.client", "tornado.application"):
        logging.getLogger(name).filters = [lambda record: allowed or not record.exc_info]


def computing(command: Command) -> Command:
    """Gives the command a `runner`."""

    @config
    @click.option("--workers", metavar="N", help="Local threads, or a cluster's workers.  [default: every usable core]")
    @click.option("--memory", metavar="SIZE", help="Peak memory, such as 4GB.  [default: half of what may be used]")
    @click.option("--scheduler", metavar="ADDRESS", help="Compute on this Dask cluster, such as tcp://host:8786.")
    @functools.wraps(command)
    def wrapper(
        config: str | None, workers: str | None, memory: str | None, scheduler: str | None, **arguments: Any
    ) -> Any:
        instead = {"scheduler": scheduler, "cluster": {}} if scheduler else {}
        settings = load_config(config, workers=workers, memory=memory, **instead)
        with showing_progress() as progress, running(settings, progress) as runner:
            return command(runner=runner, **arguments)

    return wrapper


def on_a_store(command: Command) -> Command:
    """Turns the STORE argument into a `store`, for a command that reads no rows."""

    @config
    @functools.wraps(command)
    def wrapper(store: str, config: str | None, **arguments: Any) -> Any:
        return command(store_at(store, Storage(load_config(config).storage_options)), **arguments)

    return wrapper


def store_at(path: str, storage: Storage) -> Store:
    return Store(absolute(path), storage)
