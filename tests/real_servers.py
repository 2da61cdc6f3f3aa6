"""MinIO and Azurite, each a process of its own on the loopback interface."""

import base64
import io
import json
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest

from tests.servers import KEY, SECRET, until
from tests.support import write

ACCOUNT, ACCOUNT_KEY = "onlyforthistest", base64.b64encode(SECRET.encode()).decode()
CONFIG = ("-c", "server.yaml")


@dataclass
class Container:
    """A new bucket. `server.yaml` is a config that reaches it."""

    protocol: str
    options: dict

    def __post_init__(self):
        self.name = f"b{uuid.uuid4().hex[:12]}"
        self.url = f"{self.protocol}://{self.name}"
        self.system = fsspec.filesystem(self.protocol, use_listings_cache=False, **self.options)
        self.system.mkdir(self.name)
        configure(self.protocol, self.options)

    def write(self, key, data):
        self.system.pipe_file(f"{self.url}/{key}", write("upload.parquet", data).read_bytes())

    def contents(self, prefix):
        folder = f"{self.name}/{prefix.removeprefix(f'{self.url}/')}"
        return {key.partition("/")[2]: self.system.cat_file(key) for key in self.system.find(folder)}

    def tables(self, prefix):
        return [pq.read_table(io.BytesIO(data)) for key, data in self.contents(prefix).items() if ".parquet" in key]


def configure(protocol, options):
    Path(CONFIG[1]).write_text(json.dumps({"storage_options": {protocol: options}}))


@contextmanager
def minio(folder):
    """Yields the options that reach it."""
    port, console = _free_ports(2)
    flags = ["server", folder / "data", "--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console}"]
    flags += ["--certs-dir", folder / "certs"]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with _running("minio", flags, settings, folder, lambda: _status(port, "/minio/health/cluster") == 200):
        region = {"region_name": "us-east-1"}
        yield {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET, "client_kwargs": region}


@contextmanager
def azurite(folder):
    """Yields its port."""
    [port] = _free_ports(1)
    flags = ["--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--silent"]
    flags += ["--disableTelemetry", "--skipApiVersionCheck"]
    with _running(
        "azurite-blob", flags, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}, folder, lambda: _status(port)
    ):
        yield port


def azure_options(port):
    account = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT}"
    return {"connection_string": f"DefaultEndpointsProtocol=http;{account};"}


@contextmanager
def _running(program, flags, settings, folder, is_ready):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("STREAMPCA_NEEDS_SERVERS") else pytest.skip)(f"{program} is not on the path")
    with open(folder / "log", "w") as log:
        command = [program, *map(str, flags)]
        process = subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log)
    try:
        until(lambda: process.poll() is not None or is_ready())
        assert process.poll() is None, (folder / "log").read_text()
        yield
    finally:
        process.kill()
        process.wait()


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def _status(port, path="/"):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except OSError:
        return None
    finally:
        connection.close()
