"""Exact principal component analysis of Parquet data of any length."""

from importlib import import_module
from typing import TYPE_CHECKING

from streampca.errors import DataError, GuardError, ResourceError, SettingsError, StoreError, StreampcaError

if TYPE_CHECKING:
    from streampca.estimator.pca import PCA, load
    from streampca.estimator.running import run
    from streampca.pipeline.result import Result

__version__ = "0.1.0"
__all__ = [
    "PCA",
    "DataError",
    "GuardError",
    "ResourceError",
    "Result",
    "SettingsError",
    "StoreError",
    "StreampcaError",
    "load",
    "run",
]

# Imported at their first use, so that the command starts at once.
_HOMES = {"PCA": "estimator.pca", "load": "estimator.pca", "run": "estimator.running", "Result": "pipeline.result"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
