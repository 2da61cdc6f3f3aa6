"""Inputs and stores in an object store."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streampca
from streampca.engine import runner as runner_module
from streampca.engine.running import running
from streampca.fs.storage import Storage
from streampca.ledger.request import Request
from streampca.pipeline import refit
from streampca.settings.config import Config
from streampca.settings.loading import load_pipeline
from tests.oracle import B, assert_exact, pca
from tests.servers import KEY, SECRET, failure
from tests.support import call, components, refuse, succeed

S3 = ("-c", "s3.yaml")


def assert_is_pca_of(bucket, done, rows):
    assert done["rows"] == len(rows)
    (variance,), (loadings,) = (bucket.tables(done["paths"][name]) for name in ("variance", "loadings"))
    assert_exact(variance["variance"].to_numpy(), components(loadings), pca(rows))
    if done["paths"]["scores"]:
        scores = components(pa.concat_tables(bucket.tables(done["paths"]["scores"])))
        np.testing.assert_allclose(scores, pca(rows).prepared @ components(loadings), atol=1e-9)


def fit(bucket, *flags, source="data"):
    return ["fit", f"{bucket.url}/{source}", "-o", f"{bucket.url}/store", *S3, *flags]


def without_own_retries(s3):
    options = s3.options | {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    Path("s3.yaml").write_text(json.dumps({"storage_options": {"s3": options}}))


def test_fit_refit_transform_and_prune(bucket):
    store = f"{bucket.url}/store"
    bucket.put("data/")  # as a console makes a folder
    for index in range(1100):  # these fill the listing's first page
        bucket.put(f"data/.{index}.crc", b"x")
    bucket.write("data/day=1/a b+c.parquet", B)
    assert_is_pca_of(bucket, succeed(*fit(bucket)), B)

    bucket.write("data/day=2/a.parquet", B[:2] + 5)
    second = succeed(*fit(bucket))
    assert (second["version"], second["files"]["read"]) == (2, 1)
    assert_is_pca_of(bucket, second, np.vstack([B, B[:2] + 5]))

    bucket.write("data/day=2/a.parquet", B[:2] + 6)  # the same size: only its ETag tells
    third = succeed(*fit(bucket))
    assert_is_pca_of(bucket, third, np.vstack([B, B[:2] + 6]))

    transform = ["transform", store, f"{bucket.url}/data", "-o", f"{bucket.url}/out", *S3]
    assert succeed(*transform)["rows"] == 6
    assert [components(each).tolist() for each in bucket.tables("out/")] == [
        components(each).tolist() for each in bucket.tables(third["paths"]["scores"])
    ]
    assert [key.rpartition("/")[2][0] for key in bucket.contents("out/")] == ["_", "0", "0"]
    assert succeed(*transform)["status"] == "unchanged"

    succeed("prune", store, "--keep-versions", 1, *S3)
    assert len({key.split("/")[2] for key in bucket.contents("store/versions/")}) == 1
    assert_is_pca_of(bucket, succeed("show", store, *S3), np.vstack([B, B[:2] + 6]))


def test_a_cluster_works_on_a_bucket_and_shows_no_credential(cluster, bucket):
    bucket.write("data/a.parquet", B[:2])
    bucket.write("data/b.parquet", B[2:])
    done = succeed(*fit(bucket, cluster.flag))
    assert_is_pca_of(bucket, done, B)
    assert not [key for key in bucket.contents() if "/." in key]

    bucket.write("data/c.parquet", [[1, np.nan]])
    failed = call(*fit(bucket, cluster.flag, "--json", "--debug"))
    assert "missing value" in failed["error"]
    history = cluster.client.run_on_scheduler(lambda dask_scheduler: repr(dask_scheduler.transition_log))
    events = repr(cluster.client.get_events())
    said = [
        done.stdout,
        done.stderr,
        failed.stdout,
        failed.stderr,
        cluster.log,
        history,
        events,
        repr(bucket.contents()),
    ]
    assert not [text for text in said if KEY in text or SECRET in text]


def test_a_report_made_on_a_cluster_is_the_local_one(cluster, bucket, rows):
    bucket.upload("data")
    assert succeed(*fit(bucket, "-k", 2, "--outliers", "--report", cluster.flag))["paths"]["report"].startswith(
        bucket.url
    )
    report = ["report", f"{bucket.url}/store", "--label", "id", *S3, "-o"]
    succeed(*report, "local.html")
    assert succeed(*report, f"{bucket.url}/report.html", cluster.flag)["rows_sampled"] == 800
    assert bucket.contents()["report.html"] == Path("local.html").read_bytes()


def test_a_server_that_repeats_the_credentials_is_not_quoted(s3, bucket):
    with s3.spoiling(lambda request, *_: failure(403, "AccessDenied", f"{KEY} may not sign with {SECRET}")):
        bucket.write("data/a.parquet", B)
        done = call(*fit(bucket, "--json", "--debug"))
    assert done.status == 1
    assert "Check the credentials" in done["error"]
    assert KEY not in done.stdout + done.stderr
    assert SECRET not in done.stdout + done.stderr


def test_racing_updates_each_publish_once(s3, bucket):
    parts = [B, B + 1, B * 2, B - 7]
    for index, part in enumerate(parts):
        bucket.write(f"data/{index}.parquet", part)
    succeed(*fit(bucket, "--no-scores", source="data/0.parquet"))

    def update(index):
        with running(Config(storage_options={"s3": s3.options})) as runner:
            return refit.amend(f"{bucket.url}/store", "update", [f"{bucket.url}/data/{index}.parquet"], runner).version

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(update, [1, 2, 3])) == [2, 3, 4]
    assert_is_pca_of(bucket, succeed("show", f"{bucket.url}/store", *S3), np.vstack(parts))


def test_a_run_that_loses_the_commit_to_the_same_run_adds_nothing(s3, bucket):
    bucket.write("data/a.parquet", B)
    request = Request(
        load_pipeline({"input": {"path": f"{bucket.url}/data"}, "output": {"path": f"{bucket.url}/store"}})
    )

    def run():
        with running(Config(storage_options={"s3": s3.options})) as runner:
            return refit.run(request, runner).status

    statuses = []

    def overtake(request, *_):
        if request.method == "PUT" and "/log/" in request.path:
            s3.spoil = None
            statuses.append(run())

    with s3.spoiling(overtake):
        statuses.append(run())
    assert statuses == ["published", "unchanged"]
    assert (
        len(bucket.contents("store/log/")) == len({key.split("/")[2] for key in bucket.contents("store/versions")}) == 1
    )


@pytest.mark.parametrize("own_retries", [True, False])
def test_a_lost_reply_to_the_commit_neither_loses_nor_doubles_it(s3, bucket, own_retries):
    def lose_reply(request, environ, answer):
        if request.method == "PUT" and "/log/" in request.path:
            s3.spoil = None
            answer()
            return failure(500, "InternalError")
        return None

    if not own_retries:
        without_own_retries(s3)
    bucket.write("data/a.parquet", B)
    with s3.spoiling(lose_reply):
        done = succeed(*fit(bucket))
        assert s3.spoil is None
    assert (done["status"], done["version"], len(bucket.contents("store/log/"))) == ("published", 1, 1)
    assert_is_pca_of(bucket, done, B)


def test_tasks_outlast_server_errors(s3, bucket, monkeypatch):
    monkeypatch.setattr(runner_module, "FIRST_PAUSE", 0)
    without_own_retries(s3)
    bucket.write("data/a.parquet", B)
    pending = ["bytes=4-", "/summaries/", "/scores/"]

    def fail_once(request, environ, _):
        text = request.path if request.method == "PUT" else environ.get("HTTP_RANGE", "")
        if pending and pending[0] in text:
            pending.pop(0)
            return failure(500, "InternalError")
        return None

    with s3.spoiling(fail_once):
        assert_is_pca_of(bucket, succeed(*fit(bucket)), B)
    assert not pending


def test_a_failure_at_any_write_leaves_the_store_whole(s3, bucket):
    without_own_retries(s3)
    bucket.write("data/a.parquet", B)
    succeed(*fit(bucket, "--no-scores"))
    bucket.write("data/b.parquet", B + 1)
    for place in ("/loadings.parquet", "/log/"):

        def fail(request, *_, place=place):
            return request.method == "PUT" and place in request.path and failure(500, "InternalError")

        with s3.spoiling(fail):
            assert "Could not write" in refuse(*fit(bucket, "--no-scores"))
        assert_is_pca_of(bucket, succeed("show", f"{bucket.url}/store", *S3), B)
    done = succeed(*fit(bucket, "--no-scores"))
    assert (done["version"], done["files"]["read"]) == (2, 0)
    assert_is_pca_of(bucket, done, np.vstack([B, B + 1]))


def test_a_server_that_ignores_conditions_cannot_hold_a_store(s3, bucket):
    bucket.write("data/a.parquet", B)
    with s3.spoiling(lambda request, environ, _: environ.pop("HTTP_IF_NONE_MATCH", None) and None):
        assert "ignores conditional writes" in refuse(*fit(bucket))


def test_a_store_that_was_copied_to_such_a_server_takes_no_commit(s3, bucket):
    for name, rows in (("a", B), ("b", B + 1)):
        bucket.write(f"data/{name}.parquet", rows)
        succeed(*fit(bucket, "--no-scores"))
    bucket.write("data/c.parquet", B + 2)
    store, before = f"{bucket.url}/store", bucket.contents()
    with s3.spoiling(lambda request, environ, _: environ.pop("HTTP_IF_NONE_MATCH", None) and None):
        for command in (fit(bucket), ["rollback", store, 1, *S3], ["prune", store, "--keep-versions", 1, *S3]):
            assert "ignores conditional writes" in refuse(*command)
    assert bucket.contents() == before


def test_a_prune_frees_space_on_a_server_that_is_full(s3, bucket):
    for rows in (B, B + 1):
        bucket.write("data/a.parquet", rows)
        succeed(*fit(bucket))

    def full(request, *_):
        is_full = request.method == "PUT" and len(bucket.contents("store/summaries/")) > 1
        return is_full and failure(507, "XMinioStorageFull")

    with s3.spoiling(full):
        assert succeed("prune", f"{bucket.url}/store", "--keep-versions", 1, *S3)["versions"] == [1]
    assert_is_pca_of(bucket, succeed("show", f"{bucket.url}/store", *S3), B + 1)


@pytest.mark.parametrize(("count", "width", "group"), [(40_000, 12, 10_000), (12_000, 160, None)])
def test_only_the_needed_columns_are_fetched(s3, bucket, count, width, group):
    rows = np.random.default_rng(1).standard_normal((count, width))
    bucket.write("data/a.parquet", rows, row_group_size=group, use_dictionary=False, compression="none")
    metadata = pq.read_metadata("upload.parquet")
    chosen = [index for index in range(width) if index % 20 > 1]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    needed = sum(each.column(index).total_compressed_size for each in groups for index in chosen)

    done = succeed(*fit(bucket, "--no-scores", *(f"--columns=x{index}" for index in chosen)))
    assert_is_pca_of(bucket, done, rows[:, chosen])
    assert needed <= sum(request.sent for request in s3.requests) <= 1.1 * needed


def test_python_transforms_a_bucket_in_a_few_requests(s3, bucket):
    rows = np.random.default_rng(1).standard_normal((10_000, 40))
    bucket.write("a.parquet", rows, row_group_size=5_000)
    model = streampca.PCA(2, config="s3.yaml").fit(rows)
    lazy = model.transform(f"{bucket.url}/a.parquet")
    s3.requests.clear()
    np.testing.assert_allclose(lazy.compute(), pca(rows).prepared @ model.components_.T, atol=1e-9)
    assert len(s3.requests) < 10
    assert sum(request.sent for request in s3.requests) <= 1.1 * Path("upload.parquet").stat().st_size


def test_learning_a_vectors_length_fetches_little(s3, bucket):
    rows = np.random.default_rng(1).standard_normal((30_000, 64))
    bucket.write("data/a.parquet", {"emb": pa.FixedSizeListArray.from_arrays(rows.ravel(), 64)}, compression="none")
    assert_is_pca_of(bucket, succeed(*fit(bucket, "--no-scores")), rows)
    assert sum(request.sent for request in s3.requests) <= 1.1 * Path("upload.parquet").stat().st_size


@pytest.mark.parametrize("source", ["data", "data/day=*", "data/*/*.parquet", "data/**/*.parquet"])
def test_with_nothing_to_do_requests_do_not_grow_with_the_files(s3, bucket, source):
    def requests_with(days):
        for day in days:
            bucket.write(f"data/day={day}/a.parquet", B + day)
        assert succeed(*fit(bucket, "--no-scores", source=source))["rows"] == 4 * days.stop
        s3.requests.clear()
        assert succeed(*fit(bucket, "--no-scores", source=source))["status"] == "unchanged"
        assert not [request for request in s3.requests if "day=0" in request.path + request.query]
        return len(s3.requests)

    assert requests_with(range(5)) == requests_with(range(5, 8))


def test_removal_takes_names_literally(s3, bucket):
    for key in ("m[1]/a", "m[1]/b/c", "m1/a", "m[1]x", "f*", "fx"):
        bucket.put(key, b"x")
    Storage({"s3": s3.options}).at(bucket.url).remove(f"{bucket.url}/{name}" for name in ("m[1]", "f*", "absent"))
    assert list(bucket.contents()) == ["fx", "m1/a", "m[1]x"]


@pytest.mark.parametrize("size", [10, 17 * 2**20])
def test_an_object_appears_whole_or_not_at_all(s3, bucket, size):
    system, content = Storage({"s3": s3.options}).at(bucket.url), bytes(size)
    with system.writing(f"{bucket.url}/a") as file:
        file.write(content)

    def interrupted():
        with system.writing(f"{bucket.url}/a") as file:
            file.write(content + b"more")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert bucket.contents() == {"a": content}
    assert not s3.backend.get_bucket(bucket.name).multiparts


def test_a_missing_bucket_and_a_wrong_option_are_named(s3, bucket):
    assert "s3://absent/data does not exist" in refuse("fit", "s3://absent/data", "-o", "store", *S3)
    bucket.write("data/a.parquet", B)
    assert "bucket does not exist" in refuse("fit", f"{bucket.url}/data", "-o", "s3://absent/store", *S3)
    Path("s3.yaml").write_text(json.dumps({"storage_options": {"s3": s3.options | {"endpont": "x"}}}))
    assert "'endpont'" in refuse(*fit(bucket), status=2)
