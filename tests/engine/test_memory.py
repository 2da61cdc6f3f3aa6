import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from streampca.engine import machine
from tests.oracle import pca
from tests.support import COMMAND, refuse, vectors, write

# A child's peak starts at its parent's size, so a small process in between does the measuring.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def peak(*arguments, action="fit"):
    command = [sys.executable, "-c", MEASURE, *COMMAND, action, *map(str, arguments)]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def test_the_peak_does_not_grow_with_files_or_row_groups():
    x = np.random.default_rng(0).integers(0, 9, (100_000, 40)).astype(float)
    for name, files in (("few", 12), ("many", 48)):  # enough for both threads to reach their peaks at once
        for number in range(files):
            write(f"{name}/{number}.parquet", x[:50_000])
    write("groups.parquet", np.tile(x, (15, 1)), row_group_size=7_500)
    write("huge.parquet", np.tile(x, (15, 1)), row_group_size=1_500_000)  # 480 MB when decoded
    few, *others = (
        peak(name, "-o", f"{name}.store", "-k", 3, "--memory", "450MB", "--workers", 2)
        for name in ("few", "many", "groups.parquet", "huge.parquet")
    )
    assert max(others) < min(450e6, 1.3 * few)


@pytest.mark.parametrize(
    ("shape", "flags"),
    [
        ((3000, 1500), ["--method=gram"]),
        ((5000, 1200), ["--method=tsqr"]),
        ((60, 100_000), []),
        ((60, 100_000), ["--missing=mean"]),
        ((2500, 4000), ["--method=krylov"]),
    ],
)
def test_the_amount_that_a_refusal_names_is_enough(shape, flags):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((shape[0], 5)) @ rng.standard_normal((5, shape[1])) + rng.random(shape)
    if "--missing=mean" in flags:
        x[rng.random(shape) < 0.05] = np.nan
    write("x.parquet", vectors(x), use_dictionary=False)
    assert_named_amount_is_enough("-k", "3", *flags)


def test_a_summary_of_gaps_in_every_column_is_budgeted():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 600), np.float32)
    x[rng.random(x.shape) < 0.01] = np.nan
    write("x.parquet", vectors(x))
    assert peak("x.parquet", "-o", "auto", "--missing=mean", "--memory=300MB") < 300e6
    assert_named_amount_is_enough("--missing=mean", "--method=gram")


def assert_named_amount_is_enough(*flags):
    command = [*COMMAND, "fit", "x.parquet", "-o", "store", *flags, "--memory"]
    refusal = subprocess.run([*command, "100MB"], capture_output=True, text=True).stderr
    amount = int(re.search(r"--memory (\d+)MB", refusal)[1])
    assert peak(*command[len(COMMAND) + 1 :], f"{amount}MB") < amount * 1e6


def test_a_footer_with_a_huge_attribute_is_read_and_budgeted():
    x = np.random.default_rng(0).random((100, 3))
    table = pa.table(dict(zip("xyz", x.T, strict=True)))
    with pq.ParquetWriter("x.parquet", table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"r": "A" * 100_000_001})  # a byte past PyArrow's own limit
    assert_named_amount_is_enough()
    assert pq.read_table("store/latest/variance.parquet")["variance"].to_numpy() == pytest.approx(pca(x).variances)


def long_labels(kind):
    """The distinct labels, and which of them each row has. Spelled out, they take more than the limit."""
    if kind == "in the last rows":
        return ["a", *(f"{n:05d}" * 2000 for n in range(30_000))], np.r_[np.zeros(300_000, int), 1:30_001]
    return ["x" * 20_000 + str(n) for n in range(20)], np.random.default_rng(0).integers(20, size=25_000)


@pytest.mark.parametrize("kind", ["repeated", "in the last rows", "categories in an Arrow file"])
def test_long_labels_are_scored_and_reported_within_the_limit(kind):
    values, codes = long_labels(kind)
    x = np.random.default_rng(0).random((len(codes), 3))
    labels = pa.DictionaryArray.from_arrays(codes.astype(np.int32), values)
    columns = dict(zip("xyz", x.T, strict=True)) | {
        "label": labels if kind != "in the last rows" else labels.cast("str")
    }
    if is_arrow := "Arrow" in kind:
        feather.write_feather(pa.table(columns), path := "x.arrow")
    else:
        write(path := "x.parquet", columns, store_schema=False)  # so that the labels are read as plain text
    assert peak(path, "-o", "store", "--report", "--memory", "400MB") < 400e6
    folders = ["store/latest/scores"]
    if kind == "repeated":
        assert peak("store", path, "-o", "out", "--memory", "400MB", action="transform") < 400e6
        folders.append("out")
    for folder in folders:
        (file,) = Path(folder).glob("*.parquet")
        assert pq.read_schema(file).field("label").type == (labels.type if is_arrow else pa.string())
        scores = pq.read_table(file, read_dictionary=["label"])
        places = [pc.index_in(each.dictionary, labels.dictionary).take(each.indices) for each in scores["label"].chunks]
        assert np.array_equal(pa.chunked_array(places), codes)
        expected = (x - x.mean(axis=0)) @ np.linalg.svd(x - x.mean(axis=0), full_matrices=False).Vh[0]
        np.testing.assert_allclose(np.abs(scores["PC1"]), np.abs(expected), atol=1e-9)


def test_what_no_method_can_hold_is_refused_before_it_is_read():
    write("x.parquet", vectors(np.zeros((3, 50_000), np.int8)))
    assert re.search(r"needs about [\d.]+ GB", refuse("fit", "x.parquet", "-o", "s", "--method=gram", "--memory=8GB"))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000", "pod/memory.max": "123000000"},
        ),
        (
            "3:cpu,cpuacct:/docker/abc\n2:memory:/docker/abc",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "123000000",
            },
        ),
    ],
)
def test_a_containers_limits_are_the_default(tmp_path, monkeypatch, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    assert (machine.cores(), machine.memory()) == (1, 123_000_000)
