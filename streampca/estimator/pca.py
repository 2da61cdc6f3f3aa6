"""The estimator."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import estimator_html_repr

from streampca.core.factors import Array
from streampca.errors import DataError, SettingsError
from streampca.estimator import display, figures, mapping, storing
from streampca.estimator.attributes import Fitted
from streampca.estimator.fit import Fit
from streampca.estimator.inputs import first_contents, matched, recipe_for, source_of
from streampca.estimator.likelihood import Gaussian
from streampca.estimator.parameters import Parameters, parameters_of
from streampca.estimator.running import Settings
from streampca.estimator.source import Fold
from streampca.estimator.storing import Path
from streampca.pipeline import saving
from streampca.pipeline.contents import Contents
from streampca.settings.sections import Pipeline


class PCA(Parameters, Fitted, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """Exact principal component analysis of data of any length, in place of scikit-learn's or dask-ml's PCA.

    X may be a Parquet path, folder, glob or URL, or a list of them; a Dask array or dataframe; a NumPy array,
    memory map or SciPy sparse matrix; a pandas, Polars or Arrow table; or an Arrow batch reader.

    Parameters
    ----------
    n_components : int, float, "mle", "kaiser" or None
        A count, the share of the variance to reach, a rule, or None for min(n_samples, n_features).
    whiten : bool
        Give every component's scores a variance of 1.
    scale : bool
        Divide each feature by its standard deviation.
    center : bool
        Subtract each feature's mean.
    missing : "error", "drop" or "mean"
        What to do with a row that holds a null or NaN.
    method : "auto", "tsqr", "gram" or "krylov"
        "auto" keeps a summary that can take more rows, unless the data is so wide that "krylov" is far cheaper.
        "gram" never checks its error, and can lose the smallest components of ill-conditioned data.
    columns, exclude : list of str or None
        The features of a table, and the columns that are not, as names or shell patterns. By default the
        features are the numeric columns that are not identifiers.
    config : path, mapping or None
        Where to compute: `workers`, `memory`, `scheduler`, `storage_options` and the rest of a config file.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted so that existing code runs. They have no effect: X is never changed, and the result is exact.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits X alone. `sample_weight` says how many times each row occurs: numbers, or the name of a column."""
        fit = self._first_fit(X, sample_weight, is_partial=False)
        fit.model  # noqa: B018  solved now, so that a failure leaves the estimator as it was
        self._fit = fit
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Adds rows, however few. The result is that of one `fit` on all the rows so far."""
        if not self.__sklearn_is_fitted__():
            self._fit = self._first_fit(X, sample_weight, is_partial=True)
            return self
        column, weights = _column_or_numbers(sample_weight)
        fit = self._continued(self._fit.contents)
        contents, source = fit.contents, source_of(X, self.config)
        if (column and column != contents.recipe.weights) or (weights is not None and contents.has_relative_weights):
            held = f"by the column {contents.recipe.weights!r}" if contents.recipe.weights else "by no column"
            raise SettingsError(f"This model's rows are weighed {held}, and `sample_weight` cannot change that now.")
        if (recipe := matched(source, contents.recipe, contents.has_names)) is not contents.recipe:
            fit.contents = contents.named(recipe.sources)
        fit.add(source, weights, is_partial=True)
        self._fit = fit
        return self

    def merge(self, other: "PCA") -> Self:
        """A new estimator, with this one's parameters, that equals a fit on the rows of both."""
        if not isinstance(other, PCA):
            raise TypeError(f"Only a streampca.PCA can be merged, not {type(other).__name__}.")
        merged = copy.copy(self)
        merged._fit = self._continued(self._state.contents.merged(other._state.contents))
        merged._fit.seen = other._fit.seen | merged._fit.seen
        return merged

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        if hasattr(X, "read_next_batch"):
            raise DataError(
                "A batch reader can be read only once. Give `fit` and `transform` one each, or X.read_all()."
            )
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X: Any) -> Any:
        """The scores. Dask input gives a lazy result of its kind, and a path gives a lazy Dask dataframe."""
        output = vars(self).get("_sklearn_output_config", {}).get("transform") or get_config()["transform_output"]
        model, source = self._model, source_of(X, self.config)
        names = mapping.score_names(model)
        return mapping.of_features(source, self._fit.contents, model.scores, names, output, takes_sparse=True)

    def inverse_transform(self, X: Any) -> Any:
        """The rows that scores stand for, in the features' own units."""
        model = self._model
        return mapping.reconstructed(source_of(X, self.config), model, self._fit.contents.recipe)

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row under probabilistic PCA."""
        gaussian, source = self._gaussian(), source_of(X, self.config)
        return mapping.of_features(source, self._fit.contents, gaussian.log_density, ["log_likelihood"], "vector")

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`, over the rows that have one."""
        gaussian, source = self._gaussian(), source_of(X, self.config)
        total, rows = source.fold(Fold(recipe_for(source, self._fit.contents), gaussian.summed, sum))
        if not rows:
            raise DataError("X has no usable row to score.")
        return float(total / rows)

    def get_covariance(self) -> Array:
        """The features' covariance under probabilistic PCA."""
        return self._gaussian().covariance()

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return self._gaussian().precision()

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        if input_features is not None:
            if hasattr(self, "feature_names_in_") and not np.array_equal(input_features, self.feature_names_in_):
                # In a pipeline, the step before names every column that it passed on, labels too.
                if not set(self._fit.contents.recipe.columns) <= set(input_features):
                    raise DataError("input_features is not equal to feature_names_in_.")
            elif len(input_features) != self.n_features_in_:
                raise DataError(f"input_features should have length equal to the features, {self.n_features_in_}.")
        return np.array(mapping.score_names(self._model), object)

    def set_output(self, *, transform: Literal["default", "pandas", "polars"] | None = None) -> Self:
        """What `transform` returns. Lazy results stay lazy: with "pandas", a Dask array gives a Dask dataframe."""
        if transform not in (None, "default", "pandas", "polars"):
            raise SettingsError(f"`transform` must be 'default', 'pandas' or 'polars', not {transform!r}.")
        if transform:
            self._sklearn_output_config = {"transform": transform}  # the name under which `clone` copies it
        return self

    def figure(self, name: str, X: Any = None, *, color: Any = None, label: Any = None, **options: Any) -> Any:
        """One of the report's figures, for Plotly. Those that show rows draw a sample of X.

        `color` and `label` name a column of X, or hold a value for each of its rows.
        """
        self._model  # noqa: B018
        return figures.figure(self._fit, name, None if X is None else source_of(X, self.config), color, label, options)

    def save(self, store: Path, *, features: str | Sequence[str] | None = None, accept: bool = False) -> int:
        """Publishes the model as a store's next version, and returns its number. Earlier versions stay.

        `features` names the features of a model that was fitted on arrays: a column for each, or one vector
        column. `accept` saves although the store has gained a version since this model was loaded or saved.
        """
        return storing.save(self._state, storing.store_at(store, self.config), features, accept)

    def _first_fit(self, data: Any, sample_weight: Any, is_partial: bool) -> Fit:
        options = self._options(counts=True)
        column, weights = _column_or_numbers(sample_weight)
        source = source_of(data, self.config)
        contents = first_contents(source, self._wishes(column), self.missing)
        if isinstance(options.components, int) and options.components > (width := contents.recipe.width):
            raise DataError(f"n_components={options.components} must be between 1 and n_features={width}.")
        fit = Fit(contents, options, self.method, self.config)
        fit.add(source, weights, is_partial)
        return fit

    def _continued(self, contents: Contents) -> Fit:
        """For more rows. The model takes the parameters as they are now, but the rows so far were read already."""
        before, options = self._fit, self._options(self._fit.options.counts)
        wishes, chosen = self._wishes(), contents.wishes
        is_same_choice = wishes.columns == chosen.columns and list(wishes.exclude) == list(chosen.exclude)
        if not is_same_choice or self.missing != contents.recipe.missing:
            raise SettingsError(
                "`missing`, `columns` and `exclude` cannot change once rows are fitted. Call `fit` again."
            )
        refit = contents.origin.settings["refit"] if contents.origin else {}
        if ageing := next((name for name in ("window", "half_life") if refit.get(name)), None):
            raise SettingsError(
                f"This model has a `{ageing}`, so new rows change what the old ones count for. Add them to its store, "
                "with `streampca.run` or `streampca update`."
            )
        return Fit(contents, options, self.method, self.config, before.loaded, seen=before.seen)

    def _gaussian(self) -> Gaussian:
        return Gaussian.of(self._model, self.noise_variance_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "error"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        if self.__sklearn_is_fitted__():  # so that a pickle holds a summary, not the last few rows
            self._fit.contents = self._fit.contents.settled()
        return dict(super().__getstate__())

    def _repr_html_(self) -> str | None:
        if get_config()["display"] == "text":
            return None
        return display.html(repr(self), self._fit) if hasattr(self, "n_components_") else estimator_html_repr(self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        page = self._repr_html_()
        return {"text/plain": repr(self)} | ({"text/html": page} if page else {})


def load(store: Path, version: int | None = None, *, config: Settings | None = None) -> PCA:
    """The estimator of a store's current version, or of an earlier one, whether Python or a command made it."""
    source = storing.store_at(store, config)
    head = source.head()
    snapshot = source.open(version, head)
    pipeline, contents = Pipeline.model_validate(snapshot.state.settings), saving.contents_of(snapshot)
    pca = PCA(**parameters_of(pipeline, contents.recipe.width), config=config)
    options = pca._options(counts=not contents.has_relative_weights)
    seen, saved_to = {source.path: head.version.folder}, {snapshot.version.folder}
    pca._fit = Fit(contents, options, pca.method, config, snapshot.model, snapshot.model, seen, saved_to)
    return pca


def _column_or_numbers(sample_weight: Any) -> tuple[str | None, Any]:
    return (sample_weight, None) if isinstance(sample_weight, str) else (None, sample_weight)
