"""The runner that a config asks for."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from streampca.engine.cluster import clients
from streampca.engine.runner import Progress, Runner
from streampca.fs.storage import Storage
from streampca.settings.config import Config
lazy from streampca.engine.cluster.runner import ClusterRunner

ADDRESS_VARIABLE = "DASK_SCHEDULER_ADDRESS"


@contextmanager
def running(config: Config, progress: Progress | None = None, *, use_active_client: bool = False) -> Iterator[Runner]:
    """With `use_active_client`, the caller's `distributed.Client` serves unless the config names a cluster."""
    storage = Storage(config.storage_options)
    runner = Runner(storage, config.workers, config.memory, progress, config.retries)
    if connect := _connection(config, use_active_client):
        runner = ClusterRunner(storage, connect, config.memory, progress, config.retries, config.worker_timeout)
    with closing(runner):
        yield runner


def _connection(config: Config, use_active_client: bool) -> clients.Connect | None:
    if config.cluster:
        return clients.started(config.cluster.kind, config.cluster.options, config.workers)
    if use_active_client and not config.scheduler and (client := clients.active_client()):
        return clients.borrowed(client)
    if address := config.scheduler or os.environ.get(ADDRESS_VARIABLE):
        files = config.tls.model_dump(exclude_none=True) if config.tls else {}
        return clients.at_address(address, {key: os.path.expanduser(path) for key, path in files.items()})
    return None
