"""The commands: each names its arguments and makes one call into the pipeline."""

from functools import partial
from typing import Any

import click

from streampca.cli import display, options
from streampca.cli.options import computing, on_a_store, reporting, store_at
from streampca.cli.outcome import print_json
from streampca.version import __version__
lazy from streampca.engine.runner import Runner
lazy from streampca.pipeline import refit, versions
lazy from streampca.pipeline.reporting import write_report
lazy from streampca.scoring.converting import convert
lazy from streampca.scoring.transform import reconstruction, scoring
lazy from streampca.settings.config import Config
lazy from streampca.settings.sample import write_sample
lazy from streampca.settings.sections import Pipeline
lazy from streampca.store.store import Store

Texts = tuple[str, ...]

# The flags of `fit` that are named as their settings are.
_SETTING_FLAGS = {
    "input": ("columns", "exclude", "keep", "nodata", "missing"),
    "model": ("components", "scale", "whiten", "varimax", "method"),
    "output": ("layout", "outliers", "report"),
}

_layout = click.option("--layout", type=click.Choice(["columns", "vector"]), help="A column per score, or one list.")
_vanished = click.option("--vanished", type=click.Choice(["keep", "delete"]), help="For the output of a file now gone.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="streampca")
def cli() -> None:
    """Exact principal component analysis of Parquet data of any length.

    \b
      streampca fit data/ -o model -k 5 --scale
      streampca init demo && streampca run demo/pipeline.yaml

    Exit status: 0 done or nothing to do, 1 bad data or a failure, 2 bad usage or settings,
    3 stopped by a guard, 130 interrupted.
    """


@cli.command()
@click.argument("pipeline")
@options.assignments
@options.dry_run
@options.full_refresh
@options.accept
@reporting(display.result)
@computing
def run(pipeline: str, assignments: Texts, **flags: Any) -> Any:
    """Bring a store up to date with a pipeline file.

    \b
      streampca run pipeline.yaml --set model.components=5 --memory 2GB
    """
    return _run(pipeline, {}, assignments, **flags)


@cli.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="STORE", help="The folder for the model and its scores.")
@click.option("-k", "--components", metavar="K", help="A count, a share, all, kaiser or mle.  [default: 10]")
@click.option("--scale", is_flag=True, help="Divide each feature by its standard deviation.")
@click.option("--whiten", is_flag=True, help="Give every component's scores a variance of 1.")
@click.option("--varimax", is_flag=True, help="Also write rotated loadings and scores.")
@click.option("--no-center", is_flag=True, help="Do not subtract the means.")
@click.option("--columns", multiple=True, metavar="NAME", help="A feature, or a pattern of them. Repeatable.")
@click.option("--exclude", multiple=True, metavar="NAME", help="A column to leave out. Repeatable.")
@options.keep
@click.option("--nodata", multiple=True, metavar="NUMBER", help="A value that means missing. Repeatable.")
@click.option("--missing", type=click.Choice(["error", "drop", "mean"]), help="For null and NaN.  [default: error]")
@click.option("--method", type=click.Choice(["auto", "gram", "tsqr", "krylov"]), help="[default: auto]")
@click.option("--no-scores", is_flag=True, help="Write the model only.")
@_layout
@click.option("--outliers", is_flag=True, help="Add t2, q, outlier and blame to the scores.")
@click.option("--report", is_flag=True, help="Write report.html with the version.")
@options.assignments
@options.dry_run
@options.full_refresh
@options.accept
@reporting(display.result)
@computing
def fit(inputs: Texts, output: str, no_center: bool, no_scores: bool, assignments: Texts, **flags: Any) -> Any:
    """Like `run`, with the pipeline spelled as flags.

    \b
      streampca fit data/ -o model -k 0.95 --scale --exclude 'raw_*'
    """
    given = {"input.path": inputs, "output.path": output, "model.center": not no_center, "output.scores": not no_scores}
    for section, names in _SETTING_FLAGS.items():
        given |= {f"{section}.{name}": value for name in names if (value := flags.pop(name))}
    return _run({}, given, assignments, **flags)


def _run(
    source: Any,
    overrides: dict[str, Any],
    assignments: Texts,
    runner: Runner,
    dry_run: bool,
    full_refresh: bool,
    accept: bool,
) -> Any:
    return refit.run(refit.request_to_run(source, overrides, assignments, full_refresh, accept), runner, dry_run)


@cli.command()
@click.argument("store")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@options.assignments
@options.dry_run
@options.accept
@reporting(display.result)
@computing
def update(store: str, inputs: Texts, **flags: Any) -> Any:
    """Add files to a stored model, for good.

    It uses the stored settings. The files stay in the model through later runs, and if they vanish.

    \b
      streampca update model landing/2027-01-02.parquet
    """
    return refit.amend(store, "update", inputs, **flags)


@cli.command()
@click.argument("store")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.dry_run
@reporting(display.result)
@computing
def forget(store: str, paths: Texts, **flags: Any) -> Any:
    """Take files or folders out of a model.

    They stay out until `update` names them. The files themselves are not touched.

    \b
      streampca forget model data/day=2026-12-24
    """
    return refit.amend(store, "forget", paths, **flags)


@cli.command()
@click.argument("store")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the scores.")
@options.version
@options.keep
@_layout
@click.option("--outliers/--no-outliers", default=None, help="Add t2, q, outlier and blame.  [default: as fitted]")
@_vanished
@options.dry_run
@reporting(display.transformed)
@computing
def transform(
    store: str, number: int | None, keep: Texts, layout: str | None, outliers: bool | None, **flags: Any
) -> Any:
    """Score any data with a stored model.

    It writes one row per input row. Run again, it scores only new or changed files.

    \b
      streampca transform model new/ -o scores --version 3
    """
    snapshot = store_at(store, flags["runner"].storage).open(number)
    return convert(scoring(snapshot, keep or None, layout, outliers), **flags)


@cli.command()
@click.argument("store")
@click.argument("inputs", metavar="SCORES...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the rows.")
@options.version
@_vanished
@options.dry_run
@reporting(partial(display.transformed, verb="reconstruct"))
@computing
def reconstruct(store: str, number: int | None, **flags: Any) -> Any:
    """Map scores back to the features' own units.

    It undoes whitening, scaling, centring and logs, with the version that made the scores.

    \b
      streampca reconstruct model model/latest/scores -o denoised
    """
    return convert(reconstruction(store_at(store, flags["runner"].storage), number, flags["inputs"]), **flags)


@cli.command()
@click.argument("store")
@click.option("-o", "--output", required=True, metavar="FILE.html", help="The page to write.")
@click.option("--color", metavar="COLUMN", help="A label or feature to colour the rows by.")
@click.option("--label", metavar="COLUMN", help="A column that names each row on hover.")
@options.version
@reporting(display.reported)
@computing
def report(store: str, number: int | None, runner: Runner, **flags: Any) -> Any:
    """Write an interactive report: one page that works offline.

    \b
      streampca report model -o wine.html --color color
    """
    return write_report(store_at(store, runner.storage).open(number), runner=runner, **flags)


@cli.command()
@click.argument("store")
@options.version
@reporting(display.result)
@on_a_store
def show(store: Store, number: int | None) -> Any:
    """Show a model: variances, loadings, columns and outputs."""
    return versions.show(store, number)


@cli.command()
@click.argument("store")
@reporting(display.history)
@on_a_store
def history(store: Store) -> Any:
    """List the versions, with their rows, drift and size."""
    return versions.history(store)


@cli.command()
@click.argument("store")
@click.argument("number", metavar="N", type=int)
@reporting(display.result)
@on_a_store
def rollback(store: Store, number: int) -> Any:
    """Make version N current again, as a new version.

    Later runs stop at a guard until one is given --accept.
    """
    return versions.rollback(store, number)


@cli.command()
@click.argument("store")
@click.option("--keep-versions", required=True, type=click.IntRange(min=1), metavar="N", help="How many to keep.")
@options.dry_run
@reporting(display.pruned)
@on_a_store
def prune(store: Store, keep_versions: int, dry_run: bool) -> Any:
    """Delete older versions, and what only they use."""
    return versions.prune(store, keep_versions, dry_run)


@cli.command()
@click.argument("folder", metavar="DIR")
@reporting(display.initialised)
def init(folder: str) -> Any:
    """Write a commented pipeline and sample data to start from."""
    return {"pipeline": write_sample(folder)}


@cli.command()
@click.option("--config", "of_config", is_flag=True, help="The schema of a config file instead.")
@reporting(print_json)
def schema(of_config: bool) -> Any:
    """Print the JSON Schema of a pipeline file, for editors."""
    kind = Config if of_config else Pipeline
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | kind.model_json_schema()
