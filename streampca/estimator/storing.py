"""An estimator's side of a store: what it saves, and which versions it has seen."""

import os
from collections.abc import Sequence
from dataclasses import replace

from streampca.core.model.model import Model
from streampca.core.solve.solving import solve
from streampca.core.summary.summary import merge
from streampca.data.recipe import Source
from streampca.errors import SettingsError
from streampca.estimator.fit import Fit
from streampca.estimator.running import Settings
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.pipeline import saving
from streampca.pipeline.contents import Contents
from streampca.settings.loading import load_config
from streampca.store.store import Store

Path = str | os.PathLike[str]


def store_at(path: Path, config: Settings | None) -> Store:
    return Store(paths.absolute(path), Storage(load_config(config).storage_options))


def save(fit: Fit, target: Store, features: str | Sequence[str] | None, accept: bool) -> int:
    """Returns the version's number. A model that is current there already is not published again."""
    head = target.log.head()
    if head and head.version.folder in fit.saved_to and features is None:
        return head.version.number
    model = _model_to_keep(fit)
    contents = fit.contents if features is None else _named(fit.contents, features)
    after = None if accept else fit.seen.get(target.path)
    version = saving.save(target, contents, model, fit.options, fit.method, after).version
    fit.seen, fit.saved_to = fit.seen | {target.path: version.folder}, fit.saved_to | {version.folder}
    return version.number


def _model_to_keep(fit: Fit) -> Model:
    """One row gives no model, but is worth keeping: twice over, it has its own mean and no variance."""
    total = fit.contents.total
    if total.rows == 1 and fit.samples <= 1:
        return solve(merge([total, total]), replace(fit.options, counts=False))
    return fit.model


def _named(contents: Contents, features: str | Sequence[str]) -> Contents:
    width = contents.recipe.width
    if contents.has_names:
        raise SettingsError("This model's features have names already, so `features` cannot give them any.")
    if isinstance(features, str):
        return contents.named((Source(features, length=width),))
    names = [str(name) for name in features]
    if not len(names) == len(set(names)) == width:
        raise SettingsError(f"`features` must be {width:,} different names, or the name of one vector column.")
    return contents.named(tuple(map(Source, names)))
