import os

import pytest

from streampca.fs.disk import Disk
from tests.refits.forking import Forker
from tests.refits.lake import Lake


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
