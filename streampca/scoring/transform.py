"""`transform` and `reconstruct`: a stored model applied to any files, forwards or backwards."""

from collections.abc import Sequence
from itertools import takewhile

from streampca.core.model.model import component_names
from streampca.errors import DataError
from streampca.features import choice
from streampca.features.catalog import Catalog
from streampca.features.recipe import FeatureColumn, Recipe
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.fs.system import for_each
from streampca.scoring.converters import MODEL_KEY, OUTLIER_FIELDS, VECTOR, Reconstructor, Scorer, fingerprint
from streampca.scoring.converting import Conversion
from streampca.settings.sections import OutlierSettings
from streampca.sources.discovery.listing import list_inputs
from streampca.sources.files import File, reading
from streampca.sources.formats import Opener
from streampca.sources.parquet.footers import read_metadata
from streampca.sources.types import Kind
from streampca.store.store import Snapshot, Store


def scoring(
    snapshot: Snapshot, keep: Sequence[str] | None = None, layout: str | None = None, outliers: bool | None = None
) -> Conversion:
    """What is not given is as the pipeline had it."""
    state, pipeline = snapshot.state, snapshot.state.pipeline
    recipe, wishes = state.recipe.for_new_rows, pipeline.input.wishes
    layout, limits = layout or pipeline.output.layout, pipeline.output.outliers
    if outliers is not None:
        limits = (limits or OutlierSettings.model_construct()) if outliers else None
    confidence = limits.confidence if limits else None

    def labels(catalog: Catalog) -> list[str]:
        if keep is not None:
            return choice.choose_labels(catalog, recipe.sources, wishes, keep)
        kept = None if pipeline.input.keep is None else state.columns.labels
        return choice.labels_of_new_rows(catalog, recipe, wishes, kept)

    scorer = Scorer.of(snapshot.model, recipe, layout, pipeline.model.varimax, confidence)
    return Conversion(snapshot, recipe, scorer, labels, wishes, [keep, layout, confidence], pipeline.input.format)


def reconstruction(store: Store, number: int | None, inputs: Sequence[str]) -> Conversion:
    """With no version named, it is the one that made the scores."""
    files = list_inputs([paths.absolute(path) for path in inputs], store.storage).require_files()
    snapshot = _maker_of(files, store, number)
    found = Catalog(Opener(store.storage).all(files), store.storage)
    kept = snapshot.model.components
    if names := list(takewhile(found.entries.__contains__, component_names(kept + 1))):
        sources = tuple(map(FeatureColumn, names))
    elif VECTOR in found.entries and found.entries[VECTOR].kind is Kind.VECTOR:
        sources = (FeatureColumn(VECTOR, length=found.vector_length(VECTOR) or kept),)
    else:
        raise DataError(f"{files[0].path} holds no scores: it has no column PC1, and no list column `scores`.")
    recipe, converter = Recipe(sources, missing="drop"), Reconstructor(snapshot.model, snapshot.state.recipe)
    if recipe.width > kept:
        raise DataError(
            f"The scores have more components than the {kept} of version {snapshot.version.number}. "
            "Name the version that made them with --version."
        )
    derived = {*component_names(kept), VECTOR, *converter.schema(False).names}
    if snapshot.state.pipeline.model.varimax:
        derived |= {*component_names(kept, "RC"), "rotated"}
    if OUTLIER_FIELDS.keys() <= found.entries.keys():
        derived.update(OUTLIER_FIELDS)

    def labels(catalog: Catalog) -> list[str]:
        columns = (item for part in catalog.examples for item in part.schema.columns.items())
        return list({name: None for name, column in columns if len(column.path) < 2 and name not in derived})

    return Conversion(
        snapshot, recipe, converter, labels, choice.Wishes(exclude=list(derived)), options=["reconstruct", recipe.width]
    )


def _maker_of(files: list[File], store: Store, number: int | None) -> Snapshot:
    marks = for_each(lambda file: _mark(file, store.storage), files, lambda file: file.path)
    marked = {mark: file for mark, file in zip(marks, files, strict=True) if mark}
    head = store.head()
    for candidate in range(head.version.number, head.oldest - 1, -1) if number is None else [number]:
        snapshot = store.open(candidate, head)
        if marked.keys() <= {fingerprint(snapshot.model)}:
            return snapshot
    first, *others = marked.values()
    if others:
        raise DataError(f"{first.path} and {others[0].path} were scored by different models. Take them one at a time.")
    which = "any version that is left" if number is None else f"version {number}"
    raise DataError(f"{first.path} was not scored by {which} of {store.path}, so its rows would come out wrong.")


def _mark(file: File, storage: Storage) -> str:
    if file.format != "parquet":  # as all scores are that streampca wrote
        return ""
    with reading(file, storage):
        metadata = read_metadata(file, storage).metadata or {}
    return metadata.get(MODEL_KEY.encode(), b"").decode()
