"""Google Cloud Storage, through gcsfs and a mock."""

import io

import numpy as np
import pyarrow.parquet as pq
import pytest

from streampca.fs import remote
from tests.fs.fake_gcs import FakeGcs
from tests.fs.test_s3 import assert_is_pca_of
from tests.lake import counts
from tests.oracle import B
from tests.real_servers import CONFIG, configure
from tests.servers import serving
from tests.support import refuse, succeed, write

# Too large for its sample to prove it the same, whatever its stamp.
MANY = np.random.default_rng(0).standard_normal((20_000, 2))
FIT = ["fit", "gs://lake/team/data", "-o", "store", *CONFIG]
TRANSFORM = ["transform", "store", "gs://lake/team/data", "-o", "scores", *CONFIG]


class Lake(FakeGcs):
    def __init__(self):
        super().__init__()
        self.forbidden = []

    def __call__(self, request):
        if (response := super().__call__(request)).status_code == 403:
            self.forbidden.append(request.full_path)
        return response

    def write(self, key, rows, **options):
        self.put(key, write("upload.parquet", rows, compression="none").read_bytes(), **options)

    def tables(self, url):
        found = [data for key, (data, _) in sorted(self.objects.items()) if f"gs://lake/{key}".startswith(url)]
        return [pq.read_table(io.BytesIO(data)) for data in found]


@pytest.fixture
def gcs():
    with serving(lake := Lake()) as port:
        configure("gcs", {"token": "anon", "project": "none", "endpoint_url": f"http://127.0.0.1:{port}"})
        yield lake


@pytest.mark.parametrize("source", ["team/data", "team", "team/data/*.parquet"])
def test_credentials_that_reach_only_a_prefix(gcs, source):
    gcs.reach = "team/"
    fit = ["fit", f"gs://lake/{source}", "-o", "gs://lake/team/store", "--set", "output.keep_versions=1", *CONFIG]
    for name, rows in (("a", B), ("b", B + 1)):
        gcs.write(f"team/data/{name}.parquet", rows)
        done = succeed(*fit)
    assert gcs.forbidden
    assert_is_pca_of(gcs, done, np.vstack([B, B + 1]))
    assert len({key.split("/")[3] for key in gcs.objects if "/versions/" in key}) == 1
    assert succeed("transform", fit[3], fit[1], "-o", "gs://lake/team/scores", *CONFIG)["rows"] == 8


def test_an_input_beyond_the_credentials_is_refused_and_not_taken_for_absent(gcs):
    gcs.write("team/data/a.parquet", B)
    gcs.reach = "other/"
    assert "Check the credentials" in refuse(*FIT)


@pytest.mark.parametrize("is_composite", [False, True])
def test_new_metadata_is_no_change_and_new_content_is(gcs, is_composite):
    gcs.write("team/data/a.parquet", MANY, is_composite=is_composite)
    succeed(*FIT)
    succeed(*TRANSFORM)
    gcs.change_metadata("team/data/a.parquet")
    assert (succeed(*FIT)["status"], succeed(*TRANSFORM)["status"]) == ("unchanged", "unchanged")

    gcs.write("team/data/a.parquet", MANY[::-1] * [1, -1], is_composite=is_composite)
    done = succeed(*FIT, "--accept")
    assert counts(done) == {"changed": 1, "read": 1}
    done.assert_is_pca_of(MANY * [1, -1])


def test_a_recorded_etag_is_accepted_and_then_replaced(gcs, monkeypatch):
    gcs.write("team/data/a.parquet", MANY)
    with monkeypatch.context() as as_released:
        as_released.setattr(remote, "content_stamp_of", lambda info: "")
        ledger = succeed(*FIT)["paths"]["loadings"].replace("loadings", "state/ledger")
        succeed(*TRANSFORM)
    assert pq.read_table(ledger)["stamp"].to_pylist() == [gcs.resource("team/data/a.parquet")["etag"]]
    assert (succeed(*FIT)["status"], succeed(*TRANSFORM)["status"]) == ("unchanged", "unchanged")
    gcs.change_metadata("team/data/a.parquet")
    assert succeed(*FIT)["status"] == "unchanged"
