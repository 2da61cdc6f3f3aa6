"""Exact principal component analysis of data of any length."""

from streampca.errors import DataError, GuardError, ResourceError, SettingsError, StoreError, StreampcaError
from streampca.version import __version__
lazy from streampca.estimator.pca import PCA, load
lazy from streampca.estimator.running import run
lazy from streampca.pipeline.result import Result

__all__ = [
    "PCA",
    "DataError",
    "GuardError",
    "ResourceError",
    "Result",
    "SettingsError",
    "StoreError",
    "StreampcaError",
    "__version__",
    "load",
    "run",
]
