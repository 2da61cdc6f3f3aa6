"""Gathers a version's findings from its store and its input, and writes them as a page."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streampca.core.model.diagnostics import varimax
from streampca.core.model.outliers import Outliers
from streampca.engine.runner import Runner
from streampca.errors import SettingsError, StoreError, count, suggest
from streampca.features.catalog import Catalog
from streampca.features.labels import label_type
from streampca.features.recipe import Feature
from streampca.fs import paths
from streampca.fs.system import explained
from streampca.ledger.identity import readable_parts
from streampca.pipeline.report_rows import Sampling, draw
from streampca.pipeline.result import describe
from streampca.report.findings import Findings, Flagged, Milestone, correlation_of
from streampca.report.page import render
from streampca.sources import types
from streampca.sources.formats import Opener
from streampca.sources.part import Part
from streampca.sources.types import Kind
from streampca.store.codec import decode_table
from streampca.store.log import Version
from streampca.store.store import Snapshot, Store

MOST_SUMMARY_FEATURES = 2_000  # above this, loading the summary would cost more than its correlations are worth
MOST_VERSIONS = 100
MOST_LABELS = 20
MOST_DEFAULT_GROUPS = 12
WIDER = {pa.string_view(): pa.large_string(), pa.float16(): pa.float32()}  # Arrow cannot count the values of these


def write_report(
    snapshot: Snapshot, output: str, runner: Runner, color: str | None = None, label: str | None = None
) -> dict[str, Any]:
    """The snapshot's version need not be in the log yet."""
    output = paths.absolute(output)
    system = runner.storage.at(output)
    with explained(StoreError, f"write {output}"):
        found = system.stat(output)
    if found and (found.is_folder or (found.size and not output.lower().endswith((".html", ".htm")))):
        what = "a folder" if found.is_folder else "a file that the report would overwrite"
        raise SettingsError(f"{output} is {what}. Name an .html file, such as report.html.")
    if (ending := PurePosixPath(output).suffix.lower()) not in ("", ".html", ".htm"):
        raise SettingsError(f"The report is a web page, which {ending} does not stand for. Name an .html file.")
    findings = gather(snapshot, runner, color, label)
    page = render(findings, paths.name(snapshot.store.path)).encode(errors="replace")
    with explained(StoreError, f"write {output}"), system.writing(output) as file:
        file.write(page)
    return {
        "status": "published",
        "version": snapshot.version.number,
        "paths": {"report": output},
        "bytes": len(page),
        "rows": findings.rows,
        "rows_sampled": len(findings.sample or ()),
        "embedded": findings.sample.labels.column_names if findings.sample else [],
        "notes": list(findings.notes),
    }


def gather(snapshot: Snapshot, runner: Runner, color: str | None = None, label: str | None = None) -> Findings:
    model, version, settings = snapshot.model, snapshot.version, snapshot.state.pipeline
    has_summary = version.method != "krylov" and version.features <= MOST_SUMMARY_FEATURES
    outliers = settings.output.outliers
    findings = Findings(
        model,
        [_display_name(feature) for feature in snapshot.state.recipe.features],
        version.rows,
        correlation_of(snapshot.total(), model) if has_summary else None,
        outliers=Outliers.of(model, outliers.confidence) if outliers else None,
        rotated=varimax(model)[0] if settings.model.varimax else None,
        history=_history(snapshot),
    )
    entries = [entry for entry in snapshot.ledger.counted if entry.rows]
    if parts := sorted(readable_parts(entries, Opener(runner.storage)), key=lambda part: part.name):
        share = sum(part.rows for part in parts) / snapshot.ledger.rows
        findings = _with_rows(findings, snapshot, parts, share * version.rows, runner, color, label)
    return replace(findings, notes=_notes(findings, snapshot, len(entries) - len(parts)))


def _display_name(feature: Feature) -> str:
    return f"{feature.step}({feature.name})" if feature.step in ("log", "log1p") else feature.name


def _history(snapshot: Snapshot) -> list[Milestone]:
    """Back to the first log entry that is lost. Damage to an earlier version must not fail this one's report."""
    store, last = snapshot.store, snapshot.version
    versions = {last.number: last}
    with suppress(StoreError):
        for entry in range(last.entry - 1, 0, -1):
            version = store.log.read(entry).version
            versions[version.number] = version
            if len(versions) == MOST_VERSIONS:
                break
    oldest = head.oldest if (head := store.log.head()) else 1
    return [
        Milestone(
            number, version.time, version.rows, _ratios(store, version) if number >= oldest else [], version.drift
        )
        for number, version in sorted(versions.items())
    ]


def _ratios(store: Store, version: Version) -> list[float]:
    try:
        return store.read(f"{version.folder}/variance.parquet", decode_table)["ratio"][: version.components].to_pylist()
    except StoreError:
        return []


def _with_rows(
    findings: Findings,
    snapshot: Snapshot,
    parts: list[Part],
    expected: float,
    runner: Runner,
    color: str | None,
    label: str | None,
) -> Findings:
    recipe, features, catalog = snapshot.state.recipe, findings.shown, Catalog(parts, runner.storage)
    asked = {"--color": color, "--label": label}
    if color not in catalog.entries and color in recipe.names:  # one element of a vector, or one category
        feature = recipe.names.index(color)
        color, features = findings.names[feature], np.append(features, feature)
        del asked["--color"]
    asked_for = [_checked(name, flag, catalog) for flag, name in asked.items() if name is not None]
    usable = {
        name: type for name in [*asked_for, *snapshot.state.columns.labels] if (type := _plain_type(catalog, name))
    }
    sampling = Sampling(findings.model, recipe, features, pa.schema(usable), frozenset(asked_for), findings.outliers)
    sample, haul = draw(sampling, parts, expected, runner)
    if not sample:
        return findings

    # A label that differs in every row can only name rows, and one that never differs says nothing.
    sizes = {name: len(values) for name, values in haul.values.items()}
    groups = [name for name, size in sizes.items() if 1 < size < haul.rows][:MOST_LABELS]
    color = color or next((name for name in groups if sizes[name] <= MOST_DEFAULT_GROUPS), None)
    label = label or next((name for name, size in sizes.items() if size == haul.rows), None)
    embedded = [name for name in sample.labels.column_names if name in (color, label, *groups)]
    findings = replace(
        findings, sample=replace(sample, labels=sample.labels.select(embedded)), color=color, label=label
    )
    if outliers := snapshot.state.pipeline.output.outliers:
        worst = [replace(row, file=_short_path(row.file, [*embedded, *sizes])) for row in haul.worst]
        findings = replace(findings, flagged=Flagged(outliers.confidence, haul.flagged, worst))
    return replace(findings, rows_read=haul.rows)


def _checked(name: str, flag: str, catalog: Catalog) -> str:
    if name not in catalog.entries:
        raise SettingsError(f"{flag} names {name!r}, but no input file has it. {suggest(name, catalog.entries)}")
    if not _plain_type(catalog, name):
        held = catalog.entries[name].kind.value
        raise SettingsError(f"{flag} names {name!r}, which holds {held}. Name a column of text, numbers or dates.")
    return name


def _plain_type(catalog: Catalog, name: str) -> pa.DataType | None:
    """A plain type for a column of single values; None for any other column."""
    entry = catalog.entries.get(name)
    if not entry or entry.kind not in (Kind.NUMBER, Kind.TEXT, Kind.TIME):
        return None
    type = types.plain(label_type(entry))
    return None if pa.types.is_nested(type) else WIDER.get(type, type)


def _short_path(path: str, few_valued: Collection[str]) -> str:
    """A file's partition and name. A partition key is a label, so its value is shown only if it may be embedded."""
    keys = (folder.partition("=") for folder in paths.parent(path).split("/") if "=" in folder)
    folders = [f"{key}={unquote(value) if unquote(key) in few_valued else '…'}" for key, _, value in keys]
    return "/".join([*folders, paths.name(path)])


def _notes(findings: Findings, snapshot: Snapshot, gone: int) -> list[str]:
    result, settings = describe(snapshot, store_bytes=0), snapshot.state.pipeline
    notes = []
    if gone:
        lost = f"{count(gone, 'input file')} can no longer be read as fitted"
        left = f"figures of rows draw on {findings.rows_read or 0:,} of the {findings.rows:,} rows"
        notes.append(f"{lost}, so {left if findings.sample else 'there are no figures of rows'}.")
    if result.rows_filtered:
        notes.append(f"The filter left out {count(result.rows_filtered, 'row')}.")
    if result.rows_dropped:
        notes.append(f"Missing values kept {count(result.rows_dropped, 'row')} out of the fit.")
    if findings.sample and (snapshot.state.recipe.weights or settings.refit.half_life):
        notes.append("The fit weighs its rows, but in figures of rows each one counts once.")
    return notes + result.notes
