"""The estimator's parameters, and how they become the pipeline's settings."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

from streampca.errors import SettingsError
from streampca.estimator.inputs import Settings
from streampca.features.recipe import Missing
from streampca.settings.private import protected
from streampca.settings.sections import Input, ModelSettings, Output, Pipeline, Refit
from streampca.settings.values import markers

CHOICES: dict[str, tuple[Any, ...]] = {
    "whiten": (False, True),
    "scale": (False, True),
    "center": (True, False),
    "missing": ("error", "drop", "mean"),
    "method": ("auto", "gram", "tsqr", "krylov"),
}


class WrongParameter(SettingsError, ValueError):
    """Code written for scikit-learn expects a ValueError."""


class _Config:
    """Whatever is assigned is kept under the attribute's own name, but with its secrets protected."""

    def __set__(self, estimator: object, config: Settings | None) -> None:
        vars(estimator)["config"] = protected(config)


class Parameters:
    config: Settings | None = _Config()  # type: ignore[assignment]

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        whiten: bool = False,
        scale: bool = False,
        center: bool = True,
        missing: Missing = "error",
        nodata: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
        method: str = "auto",
        columns: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        config: Settings | None = None,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components, self.whiten, self.scale, self.center = n_components, whiten, scale, center
        self.missing, self.method, self.columns, self.exclude, self.config = missing, method, columns, exclude, config
        self.copy, self.svd_solver, self.tol, self.iterated_power = copy, svd_solver, tol, iterated_power
        self.n_oversamples, self.power_iteration_normalizer = n_oversamples, power_iteration_normalizer
        self.random_state, self.nodata = random_state, nodata

    def _checked(self) -> tuple[Any, ...]:
        """The model's settings. scikit-learn's own checking would take a third of a small fit's time."""
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise WrongParameter(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")
        if self.config is not None and not isinstance(self.config, str | os.PathLike | Mapping):
            raise WrongParameter("`config` must be the path of a config file, a mapping, or None.")
        return _components(self.n_components), bool(self.center), bool(self.scale), bool(self.whiten), self.method

    def _first_pipeline(self, counts: str | None) -> Pipeline:
        """As `streampca fit --no-scores` would have it, but for its paths."""
        pipeline = _pipeline(*self._checked(), _names(self.columns), _names(self.exclude) or (), self.missing, counts)
        if self.nodata is None:
            return pipeline
        return pipeline.model_copy(update={"input": pipeline.input.model_copy(update={"nodata": self._markers()})})

    def _markers(self) -> Any:
        try:
            return None if self.nodata is None else markers(self.nodata)
        except ValueError as error:
            raise WrongParameter(f"`nodata` {error}.") from None

    def _next_pipeline(self, before: Pipeline, width: int) -> Pipeline:
        """For more rows. The model takes the parameters as they are now, but the rows so far were read already."""
        model, source = _model(*self._checked()), before.input
        now, was = (_names(self.columns), _names(self.exclude) or ()), (_names(source.columns), tuple(source.exclude))
        if now != was or self.missing != source.missing or self._markers() != source.nodata:
            raise SettingsError(
                "`missing`, `nodata`, `columns` and `exclude` cannot change once rows are fitted. Call `fit` again."
            )
        if model is before.model:
            return before
        stored = parameters_of(before, width)
        if all(getattr(self, name) == stored[name] for name in ("n_components", "center", "scale", "whiten", "method")):
            return before
        return before.model_copy(update={"model": model.model_copy(update={"varimax": before.model.varimax})})


def parameters_of(pipeline: Pipeline, width: int) -> dict[str, Any]:
    """A pipeline may ask for more components than there are features, which an estimator may not."""
    wanted = pipeline.model.components
    return {
        "n_components": min(wanted, width) if isinstance(wanted, int) else None if wanted == "all" else wanted,
        **pipeline.model.model_dump(include={"whiten", "scale", "center", "method"}),
        "missing": pipeline.input.missing,
        "nodata": pipeline.input.nodata,
        "columns": pipeline.input.columns,
        "exclude": pipeline.input.exclude or None,
    }


def _components(value: Any) -> Any:
    if value is None or (isinstance(value, str) and value in ("all", "kaiser", "mle")):
        return value or "all"
    if isinstance(value, int | Integral) and int(value) > 0:
        return int(value)
    if isinstance(value, Real) and 0 < float(value) <= 1:
        return float(value)
    raise WrongParameter(
        f"`n_components` must be a count of at least 1, a share of the variance such as 0.95, 'mle', 'kaiser' or None, "
        f"not {value!r}."
    )


def _names(names: Any) -> tuple[str, ...] | None:
    return None if names is None else tuple(map(str, [names] if isinstance(names, str) else names))


# Settings are immutable, and building them would take half of a small fit's time.
@lru_cache(maxsize=64, typed=True)
def _model(components: Any, center: bool, scale: bool, whiten: bool, method: Any) -> ModelSettings:
    return ModelSettings.model_construct(
        components=components, center=center, scale=scale, whiten=whiten, method=method
    )


@lru_cache(maxsize=64, typed=True)
def _pipeline(*parameters: Any) -> Pipeline:
    *model, columns, exclude, missing, counts = parameters
    columns = None if columns is None else list(columns)
    return Pipeline.model_construct(
        input=Input.model_construct(path=[], columns=columns, exclude=list(exclude), missing=missing, counts=counts),
        model=_model(*model),
        refit=Refit.model_construct(),
        output=Output.model_construct(path="", scores=False),
    )
