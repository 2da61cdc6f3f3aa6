"""What a fitted estimator knows. Asking for any of it solves the model, if rows have come since the last solve."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from streampca.core.factors import Array
from streampca.core.model.model import Model
from streampca.errors import DataError
from streampca.estimator.fit import Fit
from streampca.estimator.likelihood import noise_variance
from streampca.store import tables


class Unsolved(DataError, NotFittedError):  # type: ignore[misc]
    """The rows so far give no model. To scikit-learn, and to `hasattr`, the estimator is not fitted yet."""


class Fitted:
    _fit: Fit

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    @property
    def _state(self) -> Fit:
        if "_fit" not in vars(self):
            raise NotFittedError("This PCA instance is not fitted yet. Call `fit` or `partial_fit` first.")
        return self._fit

    @property
    def _model(self) -> Model:
        try:
            return self._state.model
        except DataError as error:
            raise Unsolved(str(error)) from None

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
        return np.sqrt(self.explained_variance_ * self._state.divisor)

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that are not retained."""
        return noise_variance(self._model, max(self._state.samples, self._state.contents.total.rows))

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
        return int(samples) if (samples := self._state.samples) == int(samples) else samples

    n_samples_seen_ = n_samples_

    @property
    def n_samples_dropped_(self) -> int:
        """The rows that `missing="drop"` left out."""
        return self._state.contents.total.tally["dropped"]

    @property
    def n_features_in_(self) -> int:
        return self._state.contents.recipe.width

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if not (contents := self._state.contents).has_names:
            raise AttributeError("This PCA was fitted without feature names.")
        return np.array(contents.recipe.names, object)

    @property
    def left_out_(self) -> dict[str, str]:
        """The columns that are not features, and the files that were not read, each with the reason."""
        contents = self._state.contents
        return dict.fromkeys(contents.labels, "a label") | contents.left_out | contents.skipped

    @property
    def variance_(self) -> Any:
        """A pandas frame of every known component: sdev, variance, ratio, cumulative and retained."""
        return tables.variance(self._model).to_pandas().set_index("component")

    @property
    def loadings_(self) -> Any:
        """A pandas frame, features × components: `components_`, transposed and labelled."""
        return tables.by_feature(self._model.axes, self._state.contents.recipe.names).to_pandas().set_index("feature")

    @property
    def contributions_(self) -> Any:
        """A pandas frame by feature and component: correlation, cos2 and contribution (percent)."""
        table = tables.contributions(self._model, self._state.contents.recipe.names)
        return table.to_pandas().set_index(["feature", "component"])


def _read_only(values: Array) -> Array:
    """Writing to it could not change what `transform` does, so it must fail."""
    view = values.view()
    view.flags.writeable = False
    return view
