"""The scores that a version keeps of its own rows."""

from dataclasses import dataclass

from streampca import columnar
from streampca.core.model.model import Model
from streampca.engine import chunks
from streampca.engine.memory_estimate import Demand, mapping_demand
from streampca.engine.runner import Runner
from streampca.features.catalog import Catalog
from streampca.features.recipe import Recipe
from streampca.fit.survey import Survey
from streampca.scoring import passes
from streampca.scoring.converters import Scorer
from streampca.scoring.files import Layout, ScoreFile, Scoring, stems
from streampca.settings.sections import Pipeline
from streampca.sources.files import File
from streampca.sources.part import Part
from streampca.store.codec import encode_table
from streampca.store.store import Store


@dataclass(frozen=True)
class ScorePlan:
    recipe: Recipe
    layout: Layout
    parts: dict[File, Part]
    stems: dict[str, str]

    @classmethod
    def of(cls, found: Survey) -> ScorePlan:
        """For the fitted files that can still be read. After `run` they are in the inputs' order."""
        changes, recipe = found.changes, found.columns.recipe
        waiting = {entry.file.real: entry.file for entry in changes.ledger.counted if entry.file in changes.readable}
        listed = [[waiting.pop(file.real) for file in files if file.real in waiting] for files in changes.order]
        by_input = [*listed, [*waiting.values()]] if found.request.action == "run" else [[*waiting.values()], *listed]
        files = [file for each in by_input for file in each]
        catalog = Catalog(parts := found.opener.all(files), found.opener.storage)
        catalog.check(recipe, found.columns.labels)
        layout = Layout.of(catalog, recipe, found.columns.labels, found.request.pipeline.input.wishes)
        return cls(recipe, layout, dict(zip(files, parts, strict=True)), stems(by_input))

    def demand(self, components: int) -> Demand:
        parts = list(self.parts.values())
        return mapping_demand(parts, self.recipe, len(parts), self.layout.labels.names, components)

    def write(self, model: Model, pipeline: Pipeline, store: Store, version: str, runner: Runner) -> int:
        """Returns the rows scored. Names differ between versions, so that no scan of `latest` can mix two."""
        folder, tag = f"{version}/scores", f"v{version.rpartition('-')[2][:8]}"
        confidence = pipeline.output.outliers.confidence if pipeline.output.outliers else None
        scorer = Scorer.of(model, self.recipe, pipeline.output.layout, pipeline.model.varimax, confidence)
        scoring = Scoring(scorer, self.recipe, self.layout, every_row=False)
        targets = [
            ScoreFile(
                piece,
                f"{store.path}/{folder}/{self.layout.folder(file)}{self.stems[file.real]}.{tag}.{index:03d}.parquet",
            )
            for file, part in self.parts.items()
            for index, piece in enumerate(chunks.for_scoring(part, self.recipe.width))
            if piece.rows
        ]
        if not targets:  # every file has vanished, and readers still expect a dataset
            store.write(f"{folder}/empty.parquet", encode_table(columnar.empty_table(scoring.schema)))
        return passes.score(scoring, targets, runner)["written"]
