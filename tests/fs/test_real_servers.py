"""A store's whole life, on servers that share no code with the mocks."""

import numpy as np
import pytest

from tests.fs.test_s3 import assert_is_pca_of
from tests.lake import counts
from tests.oracle import B, pca
from tests.real_servers import ACCOUNT_KEY, CONFIG
from tests.servers import SECRET
from tests.support import components, succeed


@pytest.fixture(params=["minio", "azurite"])
def bucket(request):
    return request.getfixturevalue(request.param)


def fit(bucket):
    return ["fit", f"{bucket.url}/data", "-o", f"{bucket.url}/store", *CONFIG]


def version_folders(bucket):
    return {key.split("/")[2] for key in bucket.contents("store/versions")}


def test_fit_refit_transform_twice_and_prune(bucket):
    store = f"{bucket.url}/store"
    transform = ["transform", store, f"{bucket.url}/data", "-o", f"{bucket.url}/out", *CONFIG]
    bucket.write("data/day=1/a b+c.parquet", B)
    bucket.write("data/day=2/a.parquet", B[:2] + 5)
    assert_is_pca_of(bucket, succeed(*fit(bucket)), np.vstack([B, B[:2] + 5]))
    assert succeed(*transform)["rows"] == 6

    bucket.write("data/day=2/a.parquet", B[:2] + 6)  # the same size: only its stamp tells
    rows, done = np.vstack([B, B[:2] + 6]), succeed(*fit(bucket))
    assert counts(done) == {"changed": 1, "read": 1}
    assert_is_pca_of(bucket, done, rows)
    assert succeed(*transform)["rows"] == 6
    axes = components(*bucket.tables(done["paths"]["loadings"]))
    scores = np.vstack([components(each) for each in bucket.tables("out")])
    np.testing.assert_allclose(scores, pca(rows).prepared @ axes, atol=1e-9)

    before = bucket.contents("store")
    pruned = succeed("prune", store, "--keep-versions", 1, *CONFIG)
    after = bucket.contents("store")
    assert pruned["bytes"] == sum(len(before[key]) for key in before.keys() - after.keys())
    assert len(version_folders(bucket)) == 1
    assert_is_pca_of(bucket, succeed("show", store, *CONFIG), rows)
    assert not [key for key, data in after.items() if SECRET.encode() in data or ACCOUNT_KEY.encode() in data]


def test_eight_runs_at_once_publish_once(bucket, forker):
    bucket.write("data/a.parquet", B)
    outcomes = forker.run(*[fit(bucket)] * 8)
    assert [each.status for each in outcomes] == [0] * 8, [each.stdout + each.stderr for each in outcomes]
    assert sorted(each["status"] for each in outcomes) == ["published", *["unchanged"] * 7]
    assert len(bucket.contents("store/log")) == len(version_folders(bucket)) == 1
    assert_is_pca_of(bucket, succeed("show", f"{bucket.url}/store", *CONFIG), B)
