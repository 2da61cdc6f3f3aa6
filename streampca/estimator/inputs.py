"""What X may be, and the runner that an estimator's `config` asks for."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from streampca.engine.runner import Runner
from streampca.engine.running import running
from streampca.errors import DataError
from streampca.fit.fit import Fit
from streampca.fs import paths
from streampca.fs.storage import Storage
from streampca.settings.config import Config
from streampca.settings.loading import load_config
from streampca.sources.discovery.listing import open_inputs
from streampca.sources.memory.objects import classes_of, part_of, unwrapped
from streampca.sources.part import Part
lazy from streampca.engine.collections import DaskArray, DaskFrame

Path = str | os.PathLike[str]
Settings = Path | Mapping[str, Any]  # a YAML file, or what it would hold

_DEFAULT_CONFIG, _LOCAL = Config.model_construct(), Storage()


def input_of(data: Any, weights: Any = None) -> Part | list[str]:
    """Paths are absolute."""
    if isinstance(data, np.ndarray):
        return part_of(data, weights)
    data = unwrapped(data)
    every = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(each, str | os.PathLike) for each in every):
        if weights is not None:
            raise DataError("For files, `sample_weight` must be the name of a column.")
        return [paths.absolute(path) for path in every]
    if (classes := classes_of(data)) & {("dask", "Array"), ("dask", "DataFrame")}:
        return (DaskArray if ("dask", "Array") in classes else DaskFrame)(data, weights)
    return part_of(data, weights)


def parts_of(data: Any, fit: Fit, runner: Runner) -> list[Part]:
    """To apply the fit to."""
    given = input_of(data)
    return open_inputs(given, runner.storage, fit.pipeline.input.format) if isinstance(given, list) else [given]


def local_runner(settings: Settings | None) -> Runner:
    if not settings:
        return Runner(_LOCAL, None, None, None)
    config = load_config(settings)
    return Runner(Storage(config.storage_options), config.workers, config.memory, None, config.retries)


def runner_for(settings: Settings | None, has_files: bool = True) -> AbstractContextManager[Runner]:
    """Only files can be read on a cluster."""
    if not has_files:
        return nullcontext(local_runner(settings))
    return running(load_config(settings) if settings else _DEFAULT_CONFIG, use_active_client=True)
