"""One peer's fit, written as its users would: peers.py NAME FOLDER COMPONENTS [SCORES]. Prints the variances."""

import json
import os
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
        yield from map(as_matrix, pq.ParquetFile(path).iter_batches())


def as_matrix(batch):
    if batch.schema.names == ["emb"]:
        return np.asarray(batch["emb"].flatten()).reshape(len(batch), -1)
    return np.asarray(batch.to_tensor(row_major=False))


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


def faiss(folder, components):
    from threadpoolctl import threadpool_info

    for library in threadpool_info():  # faiss has an old OpenBLAS, which takes slow kernels on a new processor
        if library["internal_api"] == "openblas":
            os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])
    from faiss import PCAMatrix, vector_to_array

    x = np.ascontiguousarray(in_memory(folder), np.float32)
    pca = PCAMatrix(x.shape[1], components)
    pca.max_points_per_d = len(x)  # or it takes a sample
    pca.train(x)
    return vector_to_array(pca.eigenvalues)[:components] / (len(x) - 1)


def floor(folder, components):
    """Not a PCA: only the decoding and the uncentred products, on every core."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow as pa
    import pyarrow.parquet as pq
    from threadpoolctl import threadpool_limits

    def blocks(file, panel=20):
        names = file.schema_arrow.names
        if len(names) <= panel:
            return map(as_matrix, file.iter_batches(4096, use_threads=False))
        panels = (file.read(names[at : at + panel], use_threads=False) for at in range(0, len(names), panel))
        table = pa.table([column for each in panels for column in each.columns], names)
        return map(as_matrix, table.to_batches(4096))

    def multiply(paths):
        files = (pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) for path in paths)
        return sum(sum(float((x.T @ x)[0, 0]) for x in blocks(file)) for file in files)

    paths, cores = sorted(Path(folder).rglob("*.parquet")), os.cpu_count()
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(multiply, (paths[first::cores] for first in range(cores))))


if __name__ == "__main__":
    name, folder, components, *rest = sys.argv[1:]
    print(json.dumps(np.ravel(globals()[name](folder, int(components), *rest)).tolist()))
