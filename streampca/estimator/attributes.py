"""What a fitted estimator knows. Asking for any of it solves the model, if rows have come since the last solve."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from streampca.core.factors import Array
from streampca.core.model.likelihood import noise_variance
from streampca.core.model.model import Model
from streampca.core.summary.summary import Summary
from streampca.errors import DataError, TooFewRows
from streampca.estimator.inputs import Settings, runner_for
from streampca.fit.fit import Fit
from streampca.held.held import HeldFit
from streampca.store import tables


class Unsolved(DataError, NotFittedError):  # type: ignore[misc]
    """The rows so far give no model. To scikit-learn, and to `hasattr`, the estimator is not fitted yet."""


class Attributes:
    config: Settings | None
    whiten: bool
    _held: HeldFit

    def __sklearn_is_fitted__(self) -> bool:
        return "_held" in vars(self)

    @property
    def _state(self) -> HeldFit:
        if "_held" not in vars(self):
            raise NotFittedError("This PCA instance is not fitted yet. Call `fit` or `partial_fit` first.")
        return self._held

    @property
    def _fit(self) -> Fit:
        """With every row so far, but perhaps not solved."""
        return self._state.fit

    @property
    def _model(self) -> Model:
        try:
            if self._solved(self._state).whitened != self.whiten:  # as in scikit-learn, it takes effect without a fit
                self._held = self._held.with_whitening(bool(self.whiten))
            assert self._held.latest.model
            return self._held.latest.model
        except DataError as error:
            raise Unsolved(str(error)) from None

    def _solved(self, held: HeldFit) -> Model:
        try:
            model = held.fit.model or held.model(partial(runner_for, self.config))
        except TooFewRows as error:
            raise in_scikit_learns_words(error) from None
        wanted = held.latest.pipeline.model.components
        if isinstance(wanted, int) and wanted > model.components and not held.loaded:
            raise DataError(
                f"n_components={wanted} must be between 1 and min(n_samples, n_features)={model.components}."
            )
        return model

    @property
    def _samples(self) -> float:
        fit = self._fit
        if not fit.pipeline.options.counts:
            return fit.rows
        return fit.total.weight if isinstance(fit.total, Summary) else self._model.effective_rows

    @property
    def components_(self) -> Array:
        """Components × features: unit vectors, in the order of their variance."""
        return _read_only(self._model.axes.T)

    @property
    def n_components_(self) -> int:
        return self._model.components

    @property
    def explained_variance_(self) -> Array:
        return _read_only(self._model.variances[: self.n_components_])

    @property
    def explained_variance_ratio_(self) -> Array:
        """Shares of the total variance, not of the retained part."""
        return _read_only(self._model.ratios[: self.n_components_])

    @property
    def singular_values_(self) -> Array:
        total, effective_rows = self._fit.total, self._model.effective_rows
        weight = total.weight if isinstance(total, Summary) else effective_rows
        return np.sqrt(self.explained_variance_ * (weight - weight / effective_rows))

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that are not retained."""
        return noise_variance(self._model, max(self._samples, self._fit.rows))

    @property
    def mean_(self) -> Array:
        """What is subtracted from each feature: 0 without `center`."""
        model = self._model
        return _read_only(model.mean if model.centred else np.zeros_like(model.mean))

    @property
    def scale_(self) -> Array:
        """What each feature is divided by: 1 without `scale`, and for a constant feature."""
        return _read_only(self._model.scales)

    @property
    def n_samples_(self) -> float:
        """The rows that were fitted, each counted `sample_weight` times."""
        return int(samples) if (samples := self._samples) == int(samples) else samples

    n_samples_seen_ = n_samples_

    @property
    def n_samples_dropped_(self) -> int:
        """The rows that `missing="drop"` left out."""
        return self._fit.tally["dropped"]

    @property
    def n_features_in_(self) -> int:
        return self._state.latest.recipe.width

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not (columns := self._state.latest.columns).has_names:
            raise AttributeError("This PCA was fitted without feature names.")
        return np.array(columns.recipe.names, object)

    @property
    def left_out_(self) -> dict[str, str]:
        """The columns that are not features, and the files that were not read, each with the reason."""
        columns = self._state.latest.columns
        return {**dict.fromkeys(columns.labels, "a label"), **columns.left_out, **self._state.skipped}

    @property
    def variance_(self) -> Any:
        """A pandas frame of every known component: sdev, variance, ratio, cumulative and retained."""
        return tables.variance(self._model).to_pandas().set_index("component")

    @property
    def loadings_(self) -> Any:
        """A pandas frame, features × components: `components_`, transposed and labelled."""
        return tables.by_feature(self._model.axes, self._state.latest.recipe.names).to_pandas().set_index("feature")

    @property
    def contributions_(self) -> Any:
        """A pandas frame by feature and component: correlation, cos2 and contribution (percent)."""
        table = tables.contributions(self._model, self._state.latest.recipe.names)
        return table.to_pandas().set_index(["feature", "component"])


def in_scikit_learns_words(error: TooFewRows) -> DataError:
    hint = "" if error.samples else " X is empty, every `sample_weight` is zero, or every row was dropped."
    return DataError(f"{error} That is n_samples={error.samples:g}.{hint}")


def _read_only(values: Array) -> Array:
    """Writing to it could not change what `transform` does, so it must fail."""
    view = values.view()
    view.flags.writeable = False
    return view
