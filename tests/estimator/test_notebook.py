"""Tables, figures and the display; and that the library keeps to itself."""

import re
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr
from threadpoolctl import threadpool_info, threadpool_limits

from streampca import PCA, SettingsError, report
from streampca.engine.blas import BLAS
from tests.estimator.checks import assert_close, some_rows
from tests.support import ROOT, succeed

TABLE = pd.DataFrame(some_rows(90), columns=list("abcd")).assign(kind=["p", "q", "r"] * 30)


def test_the_tables_are_those_of_a_store():
    TABLE.to_parquet("data.parquet")
    fitted, pca = succeed("fit", "data.parquet", "-o", "model", "-k", 2), PCA(2).fit(TABLE)
    for name in ["variance", "loadings", "contributions"]:
        pd.testing.assert_frame_equal(getattr(pca, f"{name}_").reset_index(), fitted.table(name).to_pandas())


def test_every_figure_of_one_model_is_drawn():
    pca = PCA(3).fit(TABLE)
    for name in report.FIGURES.keys() - {"shares", "drift"}:
        assert pca.figure(name, TABLE, color="kind", label="a").data
    assert pca.figure("loadings", component=2).data
    assert pca.figure("biplot", TABLE.values[:, :4], color="b").data
    with pytest.raises(SettingsError, match="needs rows"):
        pca.figure("biplot")


@pytest.mark.parametrize("kind", ["values", "pandas", "Polars", "Dask", "path"])
def test_a_sampled_row_keeps_its_own_colour(kind, monkeypatch):
    monkeypatch.setattr(report, "SAMPLE_ROWS", 30)
    pca = PCA(2, missing="drop").fit(TABLE)
    table = TABLE.assign(
        kind=np.where(pca.transform(TABLE)[:, 0] > 0, "right", "left"), d=TABLE.d.shift(0).mask(TABLE.index < 5)
    )
    table.to_parquet("data.parquet", row_group_size=20)
    data = {
        "values": table[list("abcd")].values,
        "pandas": table,
        "Polars": pl.from_pandas(table),
        "Dask": dd.from_pandas(table, 4),
        "path": "data.parquet",
    }
    figure = pca.figure("biplot", data[kind], color=table.kind if kind == "values" else "kind")
    sides = {trace.name: np.sign(np.asarray(trace.x)) for trace in figure.data if trace.name in ("left", "right")}
    assert_close(np.concatenate([-sides["left"], sides["right"]]), np.ones(30))


def test_a_colour_may_differ_in_type_between_files():
    for name, kind in {"a": 1, "b": "two", "c": None}.items():
        TABLE.assign(kind=kind).to_parquet(f"{name}.parquet")
    figure = PCA(2).fit(TABLE).figure("biplot", "*.parquet", color="kind")
    assert [len(trace.x) for trace in figure.data if trace.name in ("1", "two")] == [90, 90]


def test_the_display_shows_components_and_keeps_names_as_text():
    pca = PCA(2, exclude=["<i>*"]).fit(TABLE.rename(columns={"a": "<b>", "kind": "<u>"}))
    page = pca._repr_mimebundle_()["text/html"]
    assert f"{pca.explained_variance_ratio_[0]:.1%}" in page
    assert "Not features: &lt;u&gt;" in page
    assert not re.search("<[biu]>", page)
    for other in PCA(), PCA().partial_fit(TABLE[:1]):
        assert "PCA" in other._repr_html_()
    assert "PCA" in estimator_html_repr(make_pipeline(pca))


def test_overlapping_fits_restore_the_thread_limit():
    with threadpool_limits(2, "blas"):
        before, first, second = threadpool_info(), BLAS.limited(1), BLAS.limited(1)
        for step in first.__enter__, second.__enter__:
            step()
        for limit in first, second:
            limit.__exit__(None, None, None)
        assert threadpool_info() == before


QUIET = """
import sys, streampca
assert not {"numpy", "pyarrow", "sklearn", "dask"} & set(sys.modules)

import gc, logging, os, signal, threading, warnings
import dask, dask.array, dask.dataframe, distributed, numpy as np, pyarrow, sklearn.base, threadpoolctl

def state():
    return list(map(repr, [
        os.environ, gc.get_threshold(), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM),
        logging.root.handlers, warnings.filters, np.geterr(), np.random.get_state(), dask.config.config,
        sklearn.get_config(), pyarrow.cpu_count(), sys.meta_path,
        sorted((each["filepath"], each["num_threads"]) for each in threadpoolctl.threadpool_info()),
    ]))

before = state()
rows = np.random.default_rng(0).random((500_000, 8))
streampca.PCA().fit(rows).partial_fit(dask.array.from_array(rows, 200_000)).transform(rows)
streampca.run(sys.argv[1], {"output.path": "model", "output.report": False})
streampca.load("model").transform(sys.argv[2]).compute()
assert state() == before, set(state()) ^ set(before)
"""


def test_it_prints_nothing_and_changes_no_global_state():
    files = ROOT / "pipelines/usarrests.yaml", ROOT / "pipelines/data/usarrests.parquet"
    done = subprocess.run([sys.executable, "-c", QUIET, *files], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_examples_in_the_docs_run():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(examples) > 3
    exec("\n".join(examples), {})
