import json
import os
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from streampca.fs.disk import Disk
from tests.forking import Forker
from tests.lake import Lake
from tests.oracle import awkward
from tests.servers import S3, Bucket, Cluster
from tests.support import write

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "DASK_", "GOOGLE_", "MINIO_"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GCSFS_NO_TELEMETRY"] = "1"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # or gcsfs uses gRPC too, which no mock serves


@pytest.fixture(autouse=True, scope="session")
def _on_one_core():
    """Every core has a process of tests already."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path_factory, monkeypatch):
    """Tests use short relative paths. The folder's name is neutral, as any `a=b` in it would be a Hive key."""
    monkeypatch.chdir(tmp_path_factory.mktemp("case"))


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell, and these tests make thousands of commits."""
    monkeypatch.setattr(os, "fsync", lambda handle: None)


@pytest.fixture
def lake():
    return Lake()


@pytest.fixture
def opened(monkeypatch):
    """The input files that were opened for their rows, whatever the result claims, as a Lake names them."""
    names, open_file = [], Disk.open

    def recording(self, path, size):
        names.append(os.path.relpath(path, "data").removesuffix(".parquet"))
        return open_file(self, path, size)

    monkeypatch.setattr(Disk, "open", recording)
    return names


@pytest.fixture
def meanwhile(monkeypatch):
    """meanwhile(method, part, action): does it once, just before the disk is asked about a path with that part."""

    def arrange(method, part, action):
        original, waiting = getattr(Disk, method), [action]

        def interposed(self, path, *arguments):
            if part in path and waiting:
                waiting.pop()()
            return original(self, path, *arguments)

        monkeypatch.setattr(Disk, method, interposed)
        return waiting

    return arrange


@pytest.fixture(scope="session")
def forker(tmp_path_factory):
    with Forker(tmp_path_factory.mktemp("forker")) as started:
        yield started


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
