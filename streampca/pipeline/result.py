"""What a command reports: the document that `--json` prints."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from streampca.core.factors import Array
from streampca.core.model.model import Model, component_names
from streampca.errors import some
from streampca.features.choice import Columns
from streampca.features.tally import tally_notes
from streampca.ledger.changes import Changes
from streampca.store import tables
from streampca.store.store import Snapshot

Status = Literal["published", "unchanged", "planned"]

STRONGEST = 5
DOMINANT_SHARES = (0.9, 0.99, 0.999)  # of the variance, that one, two or three features hold
NO_FILES = {"added": 0, "changed": 0, "removed": 0, "moved": 0, "read": 0}


@dataclass(frozen=True)
class Result:
    status: Status
    store: str
    version: int | None
    rows: int
    features: int
    components: int | None
    method: str
    files: dict[str, int]
    columns: dict[str, Any]  # `features`, `labels`, and `left_out` with reasons
    rows_dropped: int = 0
    rows_filtered: int = 0
    rows_unscored: int = 0
    paths: dict[str, str | None] = field(default_factory=dict)
    drift: dict[str, Any] | None = None
    variance: list[dict[str, Any]] = field(default_factory=list)  # of the retained components
    strongest: dict[str, dict[str, float]] = field(default_factory=dict)  # loadings, by component
    constant: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # files, with reasons
    notes: list[str] = field(default_factory=list)
    store_bytes: int = 0
    krylov: dict[str, float] | None = None  # its `passes`, and the largest relative `residual`
    plan: dict[str, Any] | None = None


def file_counts(changes: Changes, read: int) -> dict[str, int]:
    lists = {"added": changes.added, "changed": changes.changed, "removed": changes.removed, "moved": changes.moved}
    counts = {name: len(files) for name, files in lists.items()}
    return counts | {"read": read, "total": len(changes.ledger.counted), "skipped": len(changes.skipped)}


def columns_of(columns: Columns) -> dict[str, Any]:
    features = []
    for source in columns.recipe.sources:
        if source.length:
            features.append(f"{source.column}[0..{source.length - 1}]")
        else:
            features += [feature.name for feature in source.features]
    return {"features": features, "labels": list(columns.labels), "left_out": dict(columns.left_out)}


def describe(snapshot: Snapshot, store_bytes: int) -> Result:
    version, state, model = snapshot.version, snapshot.state, snapshot.model
    names = state.recipe.names
    constant = [names[index] for index in np.flatnonzero(model.sdev == 0)]
    notes = [
        *state.notes,
        *_model_notes(model, names, constant, version.method),
        *tally_notes(state.tally, state.recipe),
    ]
    return Result(
        "published",
        snapshot.store.path,
        version.number,
        version.rows,
        version.features,
        version.components,
        version.method,
        NO_FILES | version.files,
        columns_of(state.columns),
        rows_dropped=state.tally.get("dropped", 0),
        rows_filtered=state.tally.get("filtered", 0),
        rows_unscored=state.rows_unscored or 0,
        paths=snapshot.paths,
        drift=version.drift,
        variance=tables.variance(model).slice(0, model.components).drop_columns("retained").to_pylist(),
        strongest={
            component: strongest_loadings(axis, names, STRONGEST)
            for component, axis in zip(component_names(model.components), model.axes.T, strict=True)
        },
        constant=constant,
        notes=notes,
        store_bytes=store_bytes,
        krylov={"passes": model.passes + 1, "residual": model.misfit} if version.method == "krylov" else None,
    )


def strongest_loadings(axis: Array, names: Sequence[str], most: int) -> dict[str, float]:
    """By feature, the largest in size first. Ties go to the first feature."""
    return {names[place]: float(axis[place]) for place in np.argsort(-np.abs(axis).round(9), kind="stable")[:most]}


def _model_notes(model: Model, names: list[str], constant: list[str], method: str) -> list[str]:
    notes = [f"Constant features: {some(constant)}."] if constant else []
    if len(names) > 1 and (model.scales == 1).all() and model.sdev.any():
        order = np.argsort(-model.sdev, kind="stable")[: len(DOMINANT_SHARES)]
        shares = np.cumsum(model.sdev[order] ** 2) / (model.sdev**2).sum()
        varying = np.count_nonzero(model.sdev)
        enough = (n for n, share in enumerate(shares, 1) if share > DOMINANT_SHARES[n - 1] and (n == 1 or n < varying))
        if number := next(enough, 0):
            which = " and ".join(names[place] for place in order[:number])
            notes.append(
                f"{which} alone hold{'s' * (number == 1)} {shares[number - 1]:.1%} of the variance. If the features "
                "have different units, use `scale: true` (--scale). "
                "If that is no measurement, use `exclude` (--exclude)."
            )
    if method == "gram" and not model.is_exact:
        notes.append("`method: gram` may have lost accuracy in the smallest retained components; `auto` would not.")
    return notes
