"""The configs that ship, and what a wrong one is told."""

import inspect
import json
import os
import pkgutil
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml

from streampca.engine.running import running
from streampca.fs.secrets import hidden
from streampca.settings.loading import load_config
from tests.engine.test_cluster import TINY
from tests.oracle import B
from tests.servers import until
from tests.support import ROOT, call, refuse, succeed

CONFIGS = ROOT / "configs"
FIT = ("fit", "data", "-o", "store", "-c", "config.yaml")


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_each_fits_the_schema_and_is_documented(path, monkeypatch):
    monkeypatch.setenv("STREAMPCA_IMAGE", "image")
    monkeypatch.setenv("S3_ENDPOINT", "http://127.0.0.1:1")
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(call("schema", "--config").stdout))
    load_config(path)
    assert f"`{path.name}`" in (ROOT / "docs/clusters.md").read_text()


def test_the_kubernetes_options_are_its_classs_own():
    pytest.importorskip("dask_kubernetes")
    cluster = yaml.safe_load((CONFIGS / "kubernetes.yaml").read_text())["cluster"]
    assert cluster["options"].keys() <= inspect.signature(pkgutil.resolve_name(cluster["class"])).parameters.keys()


def test_the_laptop_config(rows):
    succeed("fit", "data", "-o", "store", "-c", CONFIGS / "local.yaml").assert_is_pca_of(rows)


def test_the_s3_config_takes_credentials_from_the_environment(s3, bucket, monkeypatch):
    names = {"S3_ENDPOINT": "endpoint_url", "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    for variable, option in names.items():
        monkeypatch.setenv(variable, s3.options[option])
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    bucket.write("b.parquet", B)
    succeed("fit", f"{bucket.url}/b.parquet", "-o", "store", "-c", CONFIGS / "s3.yaml").assert_is_pca_of(B)


def test_a_cluster_of_processes_is_started_on_loopback_and_closed(rows):
    def listening():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {each.laddr for process in family for each in process.net_connections() if each.status == "LISTEN"}

    before = listening()
    with running(load_config(CONFIGS / "processes.yaml", workers=1)) as runner:
        assert runner.budget(TINY).workers == 1
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    assert listening() <= before


def slurm(monkeypatch, sbatch):
    """The shipped config, kept on loopback, with shell scripts in the place of SLURM's commands."""
    config = yaml.safe_load((CONFIGS / "slurm.yaml").read_text())
    config["cluster"]["options"]["scheduler_options"]["host"] = "127.0.0.1"
    config["cluster"]["options"]["worker_extra_args"] = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    config["cluster"]["options"]["nanny"] = False
    Path("config.yaml").write_text(json.dumps(config))
    for name, script in {"sbatch": sbatch, "scancel": "kill -KILL $1"}.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)


def test_slurm_jobs_are_submitted_and_cancelled(rows, monkeypatch):
    slurm(monkeypatch, 'cp "$1" job; sh -c "exec $(grep dask_worker job)" >job.log 2>&1 & echo $! | tee pid')
    succeed(*FIT, "--workers", 1).assert_is_pca_of(rows)
    assert "--cpus-per-task=8" in Path("job").read_text()
    job = int(Path("pid").read_text())
    until(lambda: not psutil.pid_exists(job) or psutil.Process(job).status() == psutil.STATUS_ZOMBIE)


def test_a_refused_job_ends_the_run_at_once(rows, monkeypatch):
    slurm(monkeypatch, "echo invalid partition >&2; exit 1")
    Path("config.yaml").write_text(Path("config.yaml").read_text().replace('"2h"', '"10s"'))
    assert "invalid partition" in refuse(*FIT, "--workers", 1)


def test_the_scheduler_flag_beats_a_configs_cluster(cluster, rows):
    Path("config.yaml").write_text("cluster: {class: no.SuchCluster}")
    succeed(*FIT, "--no-scores", cluster.flag).assert_is_pca_of(rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scheduler: tcp://127.0.0.1:1\ncluster: {class: distributed.LocalCluster}", "cannot go with `scheduler`"),
        ("cluster: {class: distributed.LocalClustre}", "cannot be imported"),
        ("cluster: {class: os.system}", "not a Dask cluster class"),
        ("cluster: {options: {cores: 1}}", "`cluster.class` is required"),
        ("cluster: distributed.LocalCluster", "`cluster` takes keys"),
        ("storage_options: {S3: {secret: hunter22}}", "takes protocols"),
        ("storage_options: {secret: hunter22}", "takes protocols"),
        ("storage_options: {s3: hunter22}", "`storage_options.s3`"),
        ("scheduler: tcp://me:hunter22@127.0.0.1:1", "`scheduler` should be an address"),
        ("scheduler: http://127.0.0.1:8787/status", "`scheduler` should be an address"),
        ("scheduler: tls://127.0.0.1:1\ntls: {ca_file: absent.pem, cert: absent.pem}", "absent.pem"),
        ("worker_timeout: soon", "a duration"),
        ("retries: -1", "`retries`"),
    ],
)
def test_a_wrong_config_is_explained_without_its_secrets(rows, text, message):
    Path("config.yaml").write_text(text)
    assert message in refuse(*FIT, status=2)
    assert "hunter22" not in call(*FIT, "--debug").stderr


class Talkative:
    """A cluster class that repeats what it was given."""

    scale = __exit__ = None

    def __init__(self, private_key):
        raise ValueError(f"could not sign with {private_key}")


def test_a_secret_of_several_lines_is_hidden_when_a_cluster_fails_to_start(rows):
    cluster = {"class": f"{__name__}.Talkative", "options": {"private_key": "hunter22\nhunter23."}}
    Path("config.yaml").write_text(json.dumps({"cluster": cluster}))
    assert "(ValueError: could not sign with ***)" in refuse(*FIT)


def test_a_password_of_digits_stays_text():
    Path("config.yaml").write_text("storage_options: {s3: {secret: 12345678, anon: false, max_concurrency: 4}}")
    config = load_config("config.yaml")
    assert config.storage_options == {"s3": {"secret": "12345678", "anon": False, "max_concurrency": 4}}
    assert "12345678" not in repr(config)


def test_secrets_are_hidden_however_they_are_spelled(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-the-environment")
    options = {"client_kwargs": {"aws_secret_access_key": "a/b+c\n"}, "endpoint_url": "http://minio"}
    text = "a/b+c a%2Fb%2Bc%0A 'a/b+c\\n' from-the-environment http://u:p@minio/x?sig=abc&se=1 abfs://box@account"
    assert hidden(text, options) == "*** *** '***' *** http://***@minio/x?*** abfs://box@account"
