"""What `save` gives a store: the model, with names for its features."""

from collections.abc import Sequence
from dataclasses import replace

from streampca.core.model.model import Model
from streampca.core.solve.solving import solve
from streampca.core.summary.summary import Summary, merge
from streampca.engine.runner import Runner
from streampca.errors import SettingsError
from streampca.estimator.inputs import Path
from streampca.features.recipe import FeatureColumn
from streampca.fit.fit import Fit
from streampca.fs import paths
from streampca.held.held import HeldFit
from streampca.held.merging import named
from streampca.pipeline import saving
from streampca.store.store import Store

Features = str | Sequence[str]  # the name of one vector column, or a name for each feature


def store_at(path: Path, runner: Runner) -> Store:
    return Store(paths.absolute(path), runner.storage)


def has_one_row(fit: Fit) -> bool:
    """That gives no model, but is worth keeping."""
    return isinstance(fit.total, Summary) and fit.total.rows == 1 and fit.total.weight <= 1


def save(
    held: HeldFit, model: Model | None, store: Store, features: Features | None, accept: bool, runner: Runner
) -> int:
    """Returns the version's number. A model that is current there already is not published again."""
    head = store.log.head()
    if head and head.version.folder in held.saved_to and features is None:
        saving.amend(store, held, head)
        return head.version.number
    if not model:  # twice over, one row has its own mean and no variance
        total = held.fit.total
        assert isinstance(total, Summary)
        model = solve(merge([total, total]), replace(held.fit.pipeline.options, counts=False))
    fit = replace(held.fit, model=model)
    return saving.save(store, held, fit if features is None else _named(fit, features), accept, runner)


def _named(fit: Fit, features: Features) -> Fit:
    width = fit.recipe.width
    if fit.columns.has_names:
        raise SettingsError("This model's features have names already, so `features` cannot give them any.")
    if isinstance(features, str):
        return named(fit, (FeatureColumn(features, length=width),))
    names = [str(name) for name in features]
    if not len(names) == len(set(names)) == width:
        raise SettingsError(f"`features` must be {width:,} different names, or the name of one vector column.")
    return named(fit, tuple(map(FeatureColumn, names)))
