"""Python and the commands share one store, in both directions."""

import json
import pickle
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streampca
from streampca import PCA, DataError, GuardError, SettingsError, StoreError
from tests.estimator.checks import assert_close, assert_is_pca_of, some_rows
from tests.oracle import B
from tests.servers import S3, Bucket
from tests.support import sets, succeed, write

ROWS = some_rows(offset=1e6)


def test_a_model_of_arrays_is_scored_and_extended_by_the_commands():
    pca = PCA(2, scale=True, whiten=True).fit(ROWS[:30])
    assert pca.save("model") == 1
    write("new.parquet", ROWS[30:50])
    assert_close(succeed("transform", "model", "new.parquet", "-o", "scores").scores, pca.transform(ROWS[30:50]))
    assert_close(pca.inverse_transform("scores").compute(), pca.inverse_transform(pca.transform(ROWS[30:50])))
    succeed("update", "model", "new.parquet").assert_is_pca_of(ROWS[:50], scale=True)

    streampca.load("model").partial_fit("new.parquet").partial_fit(ROWS[50:55]).save("model")
    succeed("prune", "model", "--keep-versions", 1)
    succeed("update", "model", write("last.parquet", ROWS[55:])).assert_is_pca_of(ROWS, scale=True)
    succeed("forget", "model", "model/python").assert_is_pca_of(np.vstack([ROWS[30:50], ROWS[55:]]), scale=True)


def test_a_model_of_files_knows_them():
    for day in range(3):
        write(f"data/day={day}/part.parquet", ROWS[20 * day : 20 * day + 20])
    PCA().fit(["data/day=0", "data/day=1"]).save("model")
    assert succeed("update", "model", "data/day=2")["files"]["read"] == 1
    succeed("update", "model", "data").assert_is_pca_of(ROWS)
    succeed("forget", "model", "data/day=0").assert_is_pca_of(ROWS[20:])
    assert_is_pca_of(streampca.load("model").partial_fit("data"), ROWS[20:])
    assert_is_pca_of(streampca.load("model").partial_fit("data/day=0"), ROWS)


def test_files_may_vanish_once_they_are_fitted():
    PCA().fit(write("a/a.parquet", ROWS[:20])).partial_fit(write("a/b.parquet", ROWS[20:40])).save("model")
    shutil.rmtree("a")
    succeed("update", "model", write("c.parquet", ROWS[40:])).assert_is_pca_of(ROWS)


def test_counts_keep_their_divisor():
    counts = np.arange(30) % 4
    PCA().fit(ROWS[:30], sample_weight=counts).save("model")
    updated = succeed("update", "model", write("new.parquet", ROWS[30:]))
    repeated = np.vstack([ROWS[:30].repeat(counts, axis=0), ROWS[30:]])
    assert_close(updated.variances, np.linalg.eigvalsh(np.cov(repeated.T))[::-1])
    assert_is_pca_of(streampca.load("model"), repeated)


def test_a_table_keeps_its_choice_of_columns_and_an_array_can_be_named():
    table = pd.DataFrame(ROWS, columns=list("abcd")).assign(id=range(60))
    table[30:].to_parquet("table.parquet")
    write("vectors.parquet", {"emb": ROWS[30:].tolist()})
    PCA(exclude=["d"]).fit(table[:30]).save("chosen")
    succeed("update", "chosen", "table.parquet").assert_is_pca_of(ROWS[:, :3])
    PCA().fit(ROWS[:30]).save("plain")
    pca = streampca.load("plain")
    assert not hasattr(pca, "feature_names_in_")
    for features, name in [(list("abcd"), "table"), ("emb", "vectors")]:
        pca.save(name, features=features)
        succeed("update", name, f"{name}.parquet").assert_is_pca_of(ROWS)
    with pytest.raises(SettingsError, match="4 different names"):
        pca.save("wrong", features=list("aabc"))


def test_a_store_of_the_commands_loads_with_its_preparation():
    values = np.exp(some_rows(40, 2))
    table = pd.DataFrame(
        {"u": values[:, 0], "v": values[:, 1], "kind": list("abcb") * 10, "w": np.arange(40) % 3 + 1.0}
    )
    table[:30].to_parquet("old.parquet")
    table[30:].to_parquet("new.parquet")
    settings = sets(input__log=["u"], input__one_hot={"kind": ["a"]}, input__weights="w", input__filter=[["v", "<", 9]])
    fitted = succeed("fit", "old.parquet", "-o", "model", *settings)
    pca, kept = streampca.load("model"), table[:30].query("v < 9")
    assert list(pca.feature_names_in_) == ["u", "v", "kind=a"]
    assert_close(pca.transform(kept), fitted.scores)
    assert_close(pca.inverse_transform(fitted.scores)[:, :2], kept[["u", "v"]])
    with pytest.raises(DataError, match="must be a table"):
        pca.transform(np.ones((1, 3)))
    with pytest.raises(SettingsError, match="weighed by the column 'w'"):
        pca.partial_fit(table, sample_weight=2)

    updated = succeed("update", "model", "new.parquet")
    assert_close(pca.partial_fit(table[30:]).explained_variance_, updated.variances)
    assert_close(pca.components_.T, updated.axes)
    assert streampca.load("model", 1).n_samples_ == len(kept)


def test_signs_carry_over_only_from_a_store():
    first, second = np.array([[101.0, -100], [-101, 100], [1, 1], [-1, -1]]), [[100, -105], [-100, 105]]
    PCA().fit(first).save("model")
    assert PCA().fit(first).partial_fit(second).components_[0, 0] < 0
    loaded = streampca.load("model").partial_fit(second)
    assert loaded.components_[0, 0] > 0
    loaded.save("model")
    assert_close(succeed("show", "model").axes, loaded.components_.T)


def test_a_stored_gram_matrix_is_read_again_when_it_is_not_enough():
    rows = some_rows(500, 5, condition=1e7)
    succeed("fit", write("data.parquet", rows[:400]), "-o", "model", "-k", 1, "--method", "gram")
    assert_is_pca_of(streampca.load("model").set_params(n_components=5, method="auto").partial_fit(rows[400:]), rows)
    Path("data.parquet").unlink()
    with pytest.raises(DataError, match="more precision"):
        streampca.load("model").set_params(n_components=5, method="auto").partial_fit(rows[400:]).transform(rows)


def test_saving_makes_a_version_and_loses_none():
    pca = PCA().fit(ROWS[:20])
    assert [pca.save("model"), pca.save("model"), streampca.load("model").save("model")] == [1, 1, 1]
    succeed("update", "model", write("new.parquet", ROWS[20:40]))
    with pytest.raises(GuardError, match="moved on to version 2"):
        pca.partial_fit(ROWS[40:]).save("model")
    assert pca.save("model", accept=True) == 3
    assert PCA().fit(B).save("model") == 4
    assert_is_pca_of(streampca.load("model", version=2), ROWS[:40])
    assert_close(pd.read_parquet("model/latest/loadings.parquet")[["PC1", "PC2"]], PCA().fit(B).components_.T)
    with pytest.raises(StoreError, match="not a streampca store"):
        pca.save(".")
    with pytest.raises(StoreError, match="no model"):
        streampca.load("absent")


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_loaded_model_can_be_saved_elsewhere(is_gone):
    succeed("fit", write("a.parquet", ROWS[:20]), write("b.parquet", ROWS[20:40]), "-o", "model")
    pca = pickle.loads(pickle.dumps(streampca.load("model")))
    if is_gone:
        shutil.rmtree("model")
    pca.partial_fit(ROWS[40:]).save("copy")
    shutil.rmtree("model", ignore_errors=True)
    succeed("forget", "copy", "a.parquet").assert_is_pca_of(ROWS[20:])


def test_models_that_grew_from_one_store_share_its_rows():
    PCA().fit(ROWS[:20]).save("model")
    one, other = (streampca.load("model").partial_fit(part) for part in (ROWS[20:40], ROWS[40:]))
    assert_is_pca_of(one.merge(other), ROWS)


def test_a_window_is_left_to_the_commands():
    write("data/day=1/part.parquet", ROWS)
    succeed("fit", "data", "-o", "model", *sets(refit__window={"by": "day", "last": 1}))
    with pytest.raises(SettingsError, match="window"):
        streampca.load("model").partial_fit(ROWS)


def test_run_gives_what_the_command_prints():
    write("data/a.parquet", ROWS[:10])
    write("data/b.parquet", ROWS[10:])
    Path("pipeline.yaml").write_text("input: {path: data}\noutput: {path: model}\n")
    assert streampca.run("pipeline.yaml", dry_run=True).status == "planned"
    result = streampca.run(Path("pipeline.yaml"), {"model.components": 2}, config={"workers": 1})
    assert isinstance(result, streampca.Result)
    assert (result.status, result.rows, result.components) == ("published", 60, 2)
    again = succeed("run", "pipeline.yaml", "--set", "model.components=2")
    assert asdict(streampca.run("pipeline.yaml", {"model.components": 2})) == json.loads(again.stdout)

    Path("data/b.parquet").unlink()
    with pytest.raises(GuardError) as stopped:
        streampca.run("pipeline.yaml")
    assert list(stopped.value.guards) == ["max_shrink"]
    assert streampca.run("pipeline.yaml", accept=True).rows == 10
    with pytest.raises(SettingsError, match="scael"):
        streampca.run("pipeline.yaml", {"model.scael": True})


def test_urls_are_read_and_written_with_the_config_and_no_secret_is_stored():
    s3 = S3()
    try:
        bucket, config = Bucket(s3, "from-python"), {"storage_options": {"s3": s3.options}}
        bucket.write("data/a.parquet", ROWS[:40])
        PCA(config=config).fit(f"{bucket.url}/data").partial_fit(ROWS[40:]).save(f"{bucket.url}/model")
        pca = streampca.load(f"{bucket.url}/model", config=config).partial_fit(f"{bucket.url}/data")
        assert_is_pca_of(pca, ROWS)
        assert_close(pca.transform(f"{bucket.url}/data").compute(), pca.transform(ROWS[:40]))
        assert not any(s3.options["secret"].encode() in content for content in bucket.contents().values())
    finally:
        s3.server.shutdown()


def test_a_model_of_arrays_is_not_merged_with_one_of_logarithms():
    succeed("fit", write("data.parquet", B + 20), "-o", "model", *sets(input__log=["x"]))
    logged, plain = streampca.load("model"), PCA().fit(B + 20)
    for one, other in (logged, plain), (plain, logged):
        with pytest.raises(DataError, match="prepare their rows differently"):
            one.merge(other)


@pytest.mark.parametrize("type", [pl.String, pl.Categorical, pl.Enum(["a", "b"])], ids=["text", "categories", "enum"])
def test_one_hot_applies_to_every_kind_of_polars_text(type):
    table = pl.DataFrame({"x": B[:, 0], "kind": pl.Series(list("abba"), dtype=type)})
    table.write_parquet("data.parquet")
    fitted = succeed("fit", "data.parquet", "-o", "model", *sets(input__one_hot={"kind": ["a"]}))
    fitted.assert_is_pca_of(np.column_stack([B[:, 0], [1, 0, 0, 1]]))
    for data in table, table.lazy():
        assert_close(streampca.load("model").transform(data), fitted.scores)
