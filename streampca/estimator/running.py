"""`streampca run`, as a function."""

from collections.abc import Mapping
from typing import Any

from streampca.estimator.inputs import Settings, runner_for
from streampca.pipeline import refit
from streampca.pipeline.result import Result


def run(
    pipeline: Settings,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: Settings | None = None,
    dry_run: bool = False,
    full_refresh: bool = False,
    accept: bool = False,
) -> Result:
    """Brings a store up to date with a pipeline, and returns what `--json` prints.

    `pipeline` and `config` are YAML files or mappings. `overrides` are settings by dotted name, such as
    `{"model.components": 5}`. It computes on the active Dask client, unless the config names a cluster.
    """
    request = refit.request_to_run(pipeline, overrides or {}, full_refresh=full_refresh, accept=accept)
    with runner_for(config) as runner:
        return refit.run(request, runner, dry_run)
