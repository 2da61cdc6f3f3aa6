"""Results as a person reads them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import click

from streampca.cli.outcome import printable
from streampca.errors import count, size, some
lazy from streampca.pipeline.result import Result
lazy from streampca.scoring.converting import Transformed

MOST_COMPONENTS = 20
MOST_NAMES = 12
LOADINGS_SHOWN = 3


def result(found: Result) -> None:
    if found.plan:
        _plan(found, found.plan)
    else:
        opening = "Unchanged: version" if found.status == "unchanged" else "Version"
        components = count(found.components or 0, "component")
        _heading(f"{opening} {found.version}: {components} of {_shape(found)}, by {found.method}")
        _variance(found)
        _field("Files", _files(found.files))
    if krylov := found.krylov:
        _field("Krylov", f"{krylov['passes']} passes, to a relative residual of {krylov['residual']:.0e}")
    rows = {
        "dropped for missing values": found.rows_dropped,
        "filtered out": found.rows_filtered,
        "not scored, as their files cannot be read": found.rows_unscored,
    }
    _field("Rows", ", ".join(f"{number:,} {what}" for what, number in rows.items() if number))
    _columns(found.columns, found.skipped)
    if found.status != "unchanged" and (drift := found.drift):
        swaps = "".join(f", {swap['from']} is now {swap['to']}" for swap in drift["swaps"][:MOST_NAMES])
        _field("Drift", f"distance {_amount(drift['distance'])}, angle {_amount(drift['angle'])} degrees{swaps}")
    if outputs := [path for path in found.paths.values() if path]:
        folder = outputs[0].rpartition("/")[0]
        _field("Outputs", folder)
        _field("", ", ".join(path.rpartition("/")[2] for path in outputs))
        _field("Store", f"{found.store} ({size(found.store_bytes)})")
    _notes(found.notes)


def transformed(found: Transformed, verb: str = "score") -> None:
    past = f"{verb.removesuffix('e')}ed"
    opening = {"published": past.capitalize(), "planned": f"Would {verb}", "unchanged": f"Unchanged: already {past}"}
    what = "with version" if found.status == "unchanged" else f"{count(found.rows, 'row')} with version"
    _heading(f"{opening[found.status]} {what} {found.version}")
    _field("Files", _files(found.files))
    if found.rows_unscored:
        _field("Rows", f"{found.rows_unscored:,} left null, for missing values")
    _columns(found.columns, found.skipped)
    _field("Output", found.paths["scores"])
    _notes(found.notes)


def reported(found: dict[str, Any]) -> None:
    _heading(f"Wrote the report of version {found['version']}")
    _field("Output", f"{found['paths']['report']} ({size(found['bytes'])})")
    _field("Rows", f"{found['rows_sampled']:,} of {found['rows']:,} are in the page")
    _field("Labels", some(found["embedded"], MOST_NAMES))
    _notes(found["notes"])


def history(found: dict[str, Any]) -> None:
    rows = [["version", "time", "action", "rows", "components", "drift", "size", ""]]
    for each in found["versions"]:
        action = f"rollback to {each['restores']}" if each["restores"] else each["action"]
        drift = _amount(each["drift"]["distance"]) if each["drift"] else "-"
        state = "current" if each["current"] else "pruned" if each["pruned"] else ""
        amounts = [f"{each['rows']:,}", str(each["components"]), drift, size(each["bytes"])]
        rows.append([str(each["version"]), each["time"], action, *amounts, state])
    _table(rows, "><<>>>><")
    _field("Store", f"{found['store']} ({size(found['store_bytes'])})")


def pruned(found: dict[str, Any]) -> None:
    verb = "Would delete" if found["status"] == "planned" else "Deleted"
    which = f" ({some(found['versions'], MOST_NAMES)})" if found["versions"] else ""
    sizes = f"{size(found['bytes'])}, leaving {size(found['store_bytes'])}"
    _say(f"{verb} {count(len(found['versions']), 'version')}{which} and {sizes}.")


def initialised(found: dict[str, Any]) -> None:
    _say(f"Wrote a pipeline and sample data. Next: streampca run {found['pipeline']}")


def _variance(found: Result) -> None:
    rows = [["", "sdev", "variance", "share", "cumulative", "strongest loadings"]]
    for each in found.variance[:MOST_COMPONENTS]:
        strongest = list(found.strongest[each["component"]].items())[:LOADINGS_SHOWN]
        loadings = ", ".join(f"{name} {loading:+z.2f}" for name, loading in strongest)
        numbers = [
            f"{each['sdev']:#.5g}",
            f"{each['variance']:#.5g}",
            f"{each['ratio']:.2%}",
            f"{each['cumulative']:.2%}",
        ]
        rows.append([each["component"], *(number.rstrip(".") for number in numbers), loadings])
    if more := found.variance[MOST_COMPONENTS:]:
        rows.append(["...", "", "", "", f"{more[-1]['cumulative']:.2%}", f"{len(more):,} more in variance.parquet"])
    _table(rows, "<>>>><")


def _plan(found: Result, plan: dict[str, Any]) -> None:
    outcome = (
        "would stop at a guard" if plan["guards"] else "would publish" if plan["publishes"] else "has nothing to do"
    )
    _heading(f"Dry run: a run {outcome} ({_shape(found)})")
    for name in ("added", "changed", "removed", "moved", "read"):
        if files := plan[name]:
            _field(name.capitalize(), f"{count(len(files), 'file')}: {some(files, 3)}")
    if plan["publishes"]:
        if plan["batches_kept"]:
            _field("Kept", f"the stored summaries of {plan['batches_kept']:,} of the batches")
        _field("Method", f"{found.method}: {plan['reason']}")
        if plan["files_to_score"]:
            _field("Scores", count(plan["files_to_score"], "file"))
    if budget := plan["budget"]:
        tasks = f"{count(budget['workers'], 'task')} at once, in blocks of {budget['block_rows']:,} rows"
        _field("Memory", f"at most about {size(budget['peak'])}: {tasks}")
    for message in plan["guards"].values():
        _field("Guard", message)


def _shape(found: Result) -> str:
    return f"{count(found.rows, 'row')} x {count(found.features, 'feature')}"


def _amount(drift: float) -> str:
    """Rounding noise shows as 0."""
    return f"{round(drift, 10):.3g}"


def _files(files: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {what}" for what, number in files.items() if number or what == "read")


def _columns(columns: dict[str, Any], skipped: dict[str, str]) -> None:
    _field("Features", some(columns.get("features", []), MOST_NAMES))
    _field("Labels", some(columns["labels"], MOST_NAMES))
    for title, reasons, most in (("Left out", columns["left_out"], MOST_NAMES), ("Skipped", skipped, 3)):
        by_reason = defaultdict(list)
        for name, reason in reasons.items():
            by_reason[reason].append(name)
        for reason, names in list(by_reason.items())[:MOST_NAMES]:
            _field(title, f"{some(names, most)} ({reason})")


def _notes(notes: Sequence[str]) -> None:
    for note in notes:
        _field("Note", note)


def _field(title: str, text: str) -> None:
    if text:
        click.echo(f"{click.style(title.ljust(9), bold=True)} {printable(text)}")


def _table(rows: list[list[str]], alignment: str) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True))
        _say("  ".join(cells).rstrip(), bold=row is rows[0])
    click.echo()


def _heading(text: str) -> None:
    _say(text, bold=True)
    click.echo()


def _say(text: str, bold: bool = False) -> None:
    click.secho(printable(text), bold=bold or None)
