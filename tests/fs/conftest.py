import pytest

from tests import real_servers
from tests.real_servers import Container, azure_options


@pytest.fixture(scope="session")
def _minio(tmp_path_factory):
    with real_servers.minio(tmp_path_factory.mktemp("minio")) as options:
        yield options


@pytest.fixture(scope="session")
def azurite_port(tmp_path_factory):
    with real_servers.azurite(tmp_path_factory.mktemp("azurite")) as port:
        yield port


@pytest.fixture
def minio(_minio):
    return Container("s3", _minio)


@pytest.fixture
def azurite(azurite_port):
    return Container("az", azure_options(azurite_port))
