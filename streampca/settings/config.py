"""A config says where to compute. It never changes a result, and is never stored."""

import re
from typing import Any

from pydantic import ConfigDict, Field, ValidationInfo, field_validator
lazy import fsspec

from streampca.settings.documents import typed
from streampca.settings.sections import Section
from streampca.settings.values import Bytes, Duration

ADDRESS = re.compile(r"(?!https?:)[^@\s]+")  # not the dashboard's, and with no password
TEXT_OPTIONS = {"key", "secret", "username", "password", "account", "account_name", "account_key", "project", "queue"}


def _options(given: Any) -> Any:
    """For another library. A password or an account stays text, even if it is all digits."""
    if not isinstance(given, dict):
        return given
    return {
        key: str(each) if key in TEXT_OPTIONS and isinstance(each, str) else typed(each) for key, each in given.items()
    }


class Cluster(Section):
    kind: str = Field(alias="class", description="A Dask cluster class, such as dask_jobqueue.SLURMCluster.")
    options: dict[str, Any] = Field({}, repr=False, description="Its keyword arguments.")

    _typed = field_validator("options", mode="before")(_options)


class Tls(Section):
    ca_file: str = Field(description="The certificate of the authority that signed the cluster's.")
    cert: str = Field(description="This client's certificate.")
    key: str | None = Field(None, description="Its private key, if that is in a file of its own.")


class Config(Section):
    """A streampca config."""

    model_config = ConfigDict(hide_input_in_errors=True)

    workers: int | None = Field(None, ge=1, description="Local threads; with `cluster`, the workers to ask for.")
    memory: Bytes | None = Field(None, description="The peak for this process, or for each worker.")
    scheduler: str | None = Field(None, description="The address of a running Dask scheduler: tcp://… or tls://….")
    tls: Tls | None = Field(None, description="Certificates for a tls:// scheduler.")
    cluster: Cluster | None = Field(None, description="A cluster to start for the run, and close after it.")
    worker_timeout: Duration = Field(600.0, gt=0, description="How long to go without any worker.")
    retries: int = Field(2, ge=0, le=100, description="How often a task is tried again after the storage fails.")
    storage_options: dict[str, dict[str, Any]] = Field({}, repr=False, description="For fsspec, by protocol.")

    @field_validator("storage_options", mode="before")
    @classmethod
    def _by_protocol(cls, options: Any) -> Any:
        """A misspelt protocol would lose its endpoint, and send the requests to the public service."""
        if not options or not isinstance(options, dict):
            return options
        if unknown := sorted(options.keys() - {*fsspec.available_protocols(), *fsspec.registry}):
            raise ValueError(f"has the key {unknown[0]!r}, but takes protocols, such as `s3`, with options under each")
        return {protocol: _options(each or {}) for protocol, each in options.items()}

    @field_validator("scheduler")
    @classmethod
    def _an_address(cls, address: str) -> str:
        if not ADDRESS.fullmatch(address):
            raise ValueError("should be an address such as tcp://host:8786, the one that `dask scheduler` prints")
        return address

    @field_validator("cluster", mode="before")
    @classmethod
    def _one_cluster(cls, cluster: Any, info: ValidationInfo) -> Any:
        if cluster and info.data.get("scheduler"):
            raise ValueError("starts a cluster, so it cannot go with `scheduler`, which names a running one")
        return cluster or None
