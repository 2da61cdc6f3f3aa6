import json
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.clusters.servers import S3, Bucket, Cluster
from tests.oracle import awkward
from tests.support import write


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    from distributed import Client

    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        cluster.workers = [cluster.add_worker(), cluster.add_worker()]
        with Client(cluster.address, set_as_default=False, timeout=120) as cluster.client:
            yield cluster


@pytest.fixture
def cluster(_cluster):
    """Two workers. Any that an earlier test killed is replaced."""
    _cluster.workers = [worker if worker.poll() is None else _cluster.add_worker() for worker in _cluster.workers]
    _cluster.client.wait_for_workers(2, timeout=120)
    _cluster.flag = f"--scheduler={_cluster.address}"
    return _cluster


@pytest.fixture(scope="session")
def _s3():
    s3 = S3()
    yield s3
    s3.server.shutdown()


@pytest.fixture
def s3(_s3):
    """`s3.yaml` is a config that reaches it."""
    Path("s3.yaml").write_text(json.dumps({"storage_options": {"s3": _s3.options}}))
    _s3.requests.clear()
    return _s3


@pytest.fixture
def bucket(s3):
    return Bucket(s3, f"b{uuid.uuid4().hex[:12]}")


@pytest.fixture
def rows():
    """Written as data/0.parquet to data/7.parquet, with an `id`. Each file is one task of a fit."""
    rows = awkward(np.random.default_rng(0), 800, 3, offset=100)
    for index, ids in enumerate(np.split(np.arange(800), 8)):
        write(f"data/{index}.parquet", {"id": ids} | dict(zip("xyz", rows[ids].T, strict=True)))
    return rows
