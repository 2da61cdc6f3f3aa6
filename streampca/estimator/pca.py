"""The estimator."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import estimator_html_repr

from streampca.core.factors import Array
from streampca.core.model.likelihood import Gaussian
from streampca.engine.folding import added_up, fold_blocks
from streampca.errors import DataError, SettingsError, TooFewRows
from streampca.estimator import display, mapping, storing
from streampca.estimator.attributes import Attributes, in_scikit_learns_words
from streampca.estimator.inputs import Path, Settings, input_of, local_runner, parts_of, runner_for
from streampca.estimator.parameters import Parameters, WrongParameter, parameters_of
from streampca.features.prepare import Prepared
from streampca.fit.survey import survey
from streampca.held.held import HeldFit
from streampca.ledger.request import Action, Request
from streampca.pipeline import figures
from streampca.settings.sections import Pipeline, Rewrites
from streampca.sources.part import Part


class PCA(Parameters, Attributes, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """Exact principal component analysis of data of any length, in place of scikit-learn's or dask-ml's PCA.

    X may be a file, folder, glob or URL of Parquet or Arrow, or a list of them; a Dask array or dataframe; a NumPy
    array, memory map or SciPy sparse matrix; a pandas, Polars or Arrow table; or an Arrow batch reader.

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
    nodata : list of float, dict or None
        Values that mean missing, for all features or by pattern. By default a common marker such as -9999 stops the
        fit if it stands far from all other values; [] takes every value as it is.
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
        held = self._first(X, sample_weight, "run")
        self._solved(held)
        self._held = held
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, rewrites: Rewrites | None = None
    ) -> Self:
        """Adds rows, however few. The result is that of one `fit` on all the rows so far.

        `rewrites` says what files hold that may repeat earlier ones: the same rows ("replace"), or others ("add").
        """
        if rewrites not in (None, "stop", "replace", "add"):
            raise WrongParameter(f"`rewrites` must be 'stop', 'replace' or 'add', not {rewrites!r}.")
        if not self.__sklearn_is_fitted__():
            self._held = self._first(X, sample_weight, "update")
            return self
        (column, weights), before = _column_or_numbers(sample_weight), self._held.latest
        pipeline, recipe = self._next_pipeline(before.pipeline, before.recipe.width), before.recipe
        if (column and column != recipe.weights) or (weights is not None and not pipeline.options.counts):
            weighed = f"by the column {recipe.weights!r}" if recipe.weights else "by no column"
            raise SettingsError(f"This model's rows are weighed {weighed}, and `sample_weight` cannot change that now.")
        request = _request(pipeline, "update", input_of(X, weights))
        request.rewrites = rewrites
        with runner_for(self.config, has_files=not request.part) as runner:
            self._held = self._held.added(request, runner)
        return self

    def merge(self, other: PCA) -> Self:
        """A new estimator, with this one's parameters, that equals a fit on the rows of both."""
        if not isinstance(other, PCA):
            raise TypeError(f"Only a streampca.PCA can be merged, not {type(other).__name__}.")
        merged, before = copy.copy(self), self._state.latest
        with runner_for(self.config) as runner:
            pipeline = self._next_pipeline(before.pipeline, before.recipe.width)
            merged._held = self._held.merged(other._state, pipeline, runner)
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
        model, runner = self._model, local_runner(self.config)
        return mapping.of_features(
            X, self._held.latest, model.scores, mapping.score_names(model.components), output, runner
        )

    def inverse_transform(self, X: Any) -> Any:
        """The rows that scores stand for, in the features' own units."""
        model, runner = self._model, local_runner(self.config)
        return mapping.reconstructed(X, self._fit, model, runner)

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row under probabilistic PCA."""
        density, runner = self._gaussian().log_density, local_runner(self.config)
        return mapping.of_features(X, self._fit, density, ["log_likelihood"], "vector", runner)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`, over the rows that have one."""
        work, parts = partial(_summed, self._gaussian()), parts_of(X, self._fit, local_runner(self.config))
        with runner_for(self.config, has_files=bool(parts[0].file)) as runner:
            total, rows = fold_blocks(
                "scoring", parts, mapping.recipe_for(parts, self._fit, runner), work, added_up, runner
            )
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
                if not set(self._fit.recipe.columns) <= set(input_features):
                    raise DataError("input_features is not equal to feature_names_in_.")
            elif len(input_features) != self.n_features_in_:
                raise DataError(f"input_features should have length equal to the features, {self.n_features_in_}.")
        return np.array(mapping.score_names(self._model.components), object)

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
        with runner_for(self.config) as runner:
            parts = [] if X is None else parts_of(X, self._fit, runner)
            return figures.figure(self._fit, name, parts, {"color": color, "label": label}, options, runner)

    def save(self, store: Path, *, features: str | Sequence[str] | None = None, accept: bool = False) -> int:
        """Publishes the model as a store's next version, and returns its number. Earlier versions stay.

        `features` names the features of a model that was fitted on arrays: a column for each, or one vector
        column. `accept` passes the guards, one of which stops it if the store has gained a version meanwhile.
        """
        runner, model = local_runner(self.config), None if storing.has_one_row(self._fit) else self._model
        return storing.save(self._held, model, storing.store_at(store, runner), features, accept, runner)

    def _first(self, data: Any, sample_weight: Any, action: Action) -> HeldFit:
        column, weights = _column_or_numbers(sample_weight)
        request = _request(self._first_pipeline(column), action, input_of(data, weights))
        with runner_for(self.config, has_files=not request.part) as runner:
            found, wanted = survey(request, None, runner), request.pipeline.model.components
            if isinstance(wanted, int) and wanted > (width := found.columns.recipe.width):
                raise DataError(f"n_components={wanted} must be between 1 and n_features={width}.")
            try:
                return HeldFit.first(found, runner)
            except TooFewRows as error:
                raise in_scikit_learns_words(error) from None

    def _gaussian(self) -> Gaussian:
        return Gaussian.of(self._model, self.noise_variance_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "error"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        if self.__sklearn_is_fitted__():  # so that a pickle holds a summary, not the last few rows
            self._fit  # noqa: B018
        return dict(super().__getstate__())

    def _repr_html_(self) -> str | None:
        if get_config()["display"] == "text":
            return None
        if not hasattr(self, "n_components_"):
            return estimator_html_repr(self)
        return display.html(repr(self), self._fit, self._model)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        page = self._repr_html_()
        return {"text/plain": repr(self)} | ({"text/html": page} if page else {})


def load(store: Path, version: int | None = None, *, config: Settings | None = None) -> PCA:
    """The estimator of a store's current version, or of an earlier one, whether Python or a command made it."""
    source = storing.store_at(store, local_runner(config))
    head = source.head()
    held = HeldFit.of(source.open(version, head), head.version.folder)
    pca = PCA(**parameters_of(held.fit.pipeline, held.fit.recipe.width), config=config)
    pca._held = held
    return pca


def _request(pipeline: Pipeline, action: Action, given: Part | list[str]) -> Request:
    """The first paths that a model is given are its input, as they would be for `streampca fit`."""
    if not isinstance(given, list):
        return Request(pipeline, action, part=given)
    return Request(
        pipeline if pipeline.input.path else pipeline.with_inputs(given), action, given * (action == "update")
    )


def _summed(gaussian: Gaussian, blocks: Iterator[Prepared]) -> Array:
    """The sum of the log densities, and the number of rows."""
    each = (gaussian.log_density(prepared.block.values, prepared.has_gaps) for prepared in blocks)
    return sum((np.array([values.sum(), len(values)]) for values in each), np.zeros(2))


def _column_or_numbers(sample_weight: Any) -> tuple[str | None, Any]:
    return (sample_weight, None) if isinstance(sample_weight, str) else (None, sample_weight)
