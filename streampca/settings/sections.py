"""A pipeline says what to compute."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from streampca.core.model.model import Options
from streampca.features.choice import Wishes
from streampca.features.filters import Condition
from streampca.features.recipe import NoData
from streampca.settings.values import ComponentChoice, Conditions, Duration, Markers, Name, Names, Share, Switch

Rewrites = Literal["stop", "replace", "add"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, values: Any) -> Any:
        """A key with nothing under it, as when its lines are commented out."""
        if not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if value is not None or key not in cls.model_fields}


class Input(Section):
    path: Names = Field(min_length=1, description="Files, folders, globs or URLs.")
    format: Literal["parquet", "arrow"] | None = Field(None, description="By default, what the files are.")
    columns: Names | None = Field(None, description="The features: names or shell patterns.")
    exclude: Names = Field([], description="Columns that are not features and, unless in `keep`, not copied.")
    keep: Names | None = Field(None, description="Columns copied beside the scores; by default the labels.")
    filter: Conditions = Field([], description="[column, operator, value] conditions that must all hold.")
    nodata: Markers | None = Field(None, description="Values that mean missing: a list, or one for each pattern.")
    missing: Literal["error", "drop", "mean"] = Field("error", description="What to do with null and NaN.")
    log: Names = Field([], description="Features to replace with their logarithm.")
    log1p: Names = Field([], description="Features to replace with log(1 + x).")
    one_hot: dict[Name, Names] = Field({}, description="For each column, the values that become 0/1 features.")
    weights: Name | None = Field(None, description="A column of relative weights.")
    counts: Name | None = Field(None, description="A column that says how many times each row occurs.")
    min_age: Duration = Field(0.0, description="A folder with younger files stays as it was until the next run.")

    @property
    def wishes(self) -> Wishes:
        return Wishes(self.columns, self.exclude, self.log, self.log1p, self.one_hot, self.weights or self.counts)

    @property
    def markers(self) -> NoData:
        if self.nodata is None:
            return ()
        by_pattern = self.nodata if isinstance(self.nodata, dict) else {"*": self.nodata}
        return tuple((pattern, tuple(map(float, values))) for pattern, values in by_pattern.items())

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return tuple(Condition(column, operator, tuple(values)) for column, operator, values in self.filter)


class ModelSettings(Section):
    components: ComponentChoice = Field(10, description="A count, a share of the variance, `all`, `kaiser` or `mle`.")
    center: bool = Field(True, description="Subtract each feature's mean.")
    scale: bool = Field(False, description="Divide each feature by its standard deviation.")
    whiten: bool = Field(False, description="Give every component's scores a variance of 1.")
    varimax: bool = Field(False, description="Also give rotated loadings and scores, which are easier to name.")
    method: Literal["auto", "gram", "tsqr", "krylov"] = Field(
        "auto", description="`auto` is the cheapest that is exact."
    )


class Window(Section):
    by: Names = Field(min_length=1, description="Hive partition keys, the coarsest first.")
    last: int = Field(ge=1, description="How many of the newest values count.")


class HalfLife(Section):
    by: Names = Field(min_length=1, description="Hive partition keys, the coarsest first.")
    after: float = Field(gt=0, description="The age, in the key's own units, at which weight halves.")


class Refit(Section):
    mode: Literal["mirror", "append"] = Field("mirror", description="With `append`, vanished files still count.")
    rewrites: Rewrites = Field("stop", description="Whether rewritten files hold new rows.")
    window: Window | None = Field(None, description="Fit only the newest partitions.")
    half_life: HalfLife | None = Field(None, description="Give older partitions less weight.")
    max_shrink: Share = Field(0.2, ge=0, le=1, description="Stop if the rows fall by more than this share.")
    max_missing: Share = Field(0.2, ge=0, le=1, description="Stop if a share of missing values rises by more.")
    max_drift: Share | None = Field(None, ge=0, description="Stop if `drift.distance` is above this.")


class OutlierSettings(Section):
    confidence: Share = Field(0.99, gt=0, lt=1, description="The share of ordinary rows that are not flagged.")


class Output(Section):
    path: Name = Field(min_length=1, description="The store.")
    scores: bool = Field(True, description="Write the scores of the fitted rows with each version.")
    layout: Literal["columns", "vector"] = Field("columns", description="A column per score, or one list column.")
    outliers: Annotated[OutlierSettings | None, Switch] = Field(None, description="Add t2, q, outlier and blame.")
    report: bool = Field(False, description="Write report.html with each version.")
    keep_versions: int | None = Field(None, ge=1, description="After a run, delete all but this many versions.")


class Pipeline(Section):
    """A streampca pipeline."""

    input: Input
    model: ModelSettings = Field(default_factory=ModelSettings.model_construct)
    refit: Refit = Field(default_factory=Refit.model_construct)
    output: Output

    def with_inputs(self, paths: Sequence[str]) -> Pipeline:
        return self.model_copy(update={"input": self.input.model_copy(update={"path": list(paths)})})

    @property
    def options(self) -> Options:
        """Unless its weights are relative, a row's weight is how often it occurs."""
        model, is_relative = self.model, self.input.weights or self.refit.half_life
        return Options(model.components, model.center, model.scale, model.whiten, counts=not is_relative)
