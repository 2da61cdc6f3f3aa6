"""One peer's fit, written as its users would: peers.py NAME FOLDER COMPONENTS [SCORES]. Prints the variances."""

import json
import sys
from pathlib import Path

import numpy as np


def in_memory(folder):
    import polars as pl

    frame = pl.read_parquet(f"{folder}/**/*.parquet", hive_partitioning=False)
    if frame.columns == ["emb"]:
        return frame["emb"].list.to_array(len(frame["emb"][0])).to_numpy()
    return frame.to_numpy()


def in_batches(folder):
    import pyarrow.parquet as pq

    for path in sorted(Path(folder).rglob("*.parquet")):
        for batch in pq.ParquetFile(path).iter_batches():
            if batch.schema.names == ["emb"]:
                yield np.asarray(batch["emb"].flatten()).reshape(len(batch), -1)
            else:
                yield np.asarray(batch.to_tensor(row_major=False))


def write(scores, path):
    import polars as pl

    pl.from_numpy(scores).write_parquet(path, compression="uncompressed", statistics=False)


def sklearn(folder, components, scores=None, solver="auto"):
    from sklearn.decomposition import PCA

    pca, x = PCA(components, svd_solver=solver), in_memory(folder)
    if scores:
        write(pca.fit_transform(x), scores)
    else:
        pca.fit(x)
    return pca.explained_variance_


def sklearn_full(folder, components):
    return sklearn(folder, components, solver="full")


def onedal(folder, components, scores=None):
    from sklearnex.preview.decomposition import IncrementalPCA

    pca = IncrementalPCA(components)
    for x in in_batches(folder):
        pca.partial_fit(x)
    if scores:
        write(np.concatenate([pca.transform(x) for x in in_batches(folder)]), scores)
    return pca.explained_variance_


if __name__ == "__main__":
    name, folder, components, *rest = sys.argv[1:]
    print(json.dumps(np.ravel(globals()[name](folder, int(components), *rest)).tolist()))
