"""Makes one data set and its true variances. It runs as a process of its own, to keep the timer small."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def blocks(**spec):
    return enlarged(**spec) if "sample" in spec else made_up(**spec)


def enlarged(files, rows, sample, **_):
    """Averages of three real embeddings, at length 1. They keep the sample's spectrum and its dead dimensions."""
    column = next(each for each in pq.read_table(sample).columns if hasattr(each.type, "value_type"))
    real, random = np.stack(column.to_numpy()), np.random.default_rng(0)
    for _ in range(files):
        x = sum(real[random.integers(len(real), size=rows)] * random.random((rows, 1), np.float32) for _ in range(3))
        yield x / np.linalg.norm(x, axis=1, keepdims=True)


def made_up(files, rows, columns, dtype="float64", decay=0.5, missing=0.0, seed=0, rank=None, offset=50, **_):
    """Correlated Gaussian columns with different means. Component i has a spread of about i^-decay."""
    random = np.random.default_rng(seed)
    rank = rank or (columns if columns <= 1000 else 200)
    mixing = np.linalg.qr(random.standard_normal((columns, rank)))[0].T
    mixing *= 10 * np.arange(1, rank + 1)[:, None] ** -float(decay)
    means = random.uniform(-offset, offset, columns)
    for _ in range(files):
        x = (mixing.T @ random.standard_normal((rank, rows))).T
        if rank < columns:
            x += 0.05 * random.standard_normal((columns, rows), np.float32).T
        x += means
        x = (x.round() if "int" in dtype else x).astype(dtype, copy=False)
        if missing:
            x[missing > random.random((columns, rows), np.float32).T] = np.nan
        yield x


def table_of(x, vector):
    if vector:
        offsets = np.arange(0, x.size + 1, x.shape[1], dtype=np.int32)
        return pa.table({"emb": pa.ListArray.from_arrays(offsets, x.ravel())})
    return pa.table({f"x{j}": pa.array(x[:, j], from_pandas=True) for j in range(x.shape[1])})


def true_variances(spec, fill):
    """Two passes in float64: the mean, then a QR of the centred rows (or, for many columns, their products)."""

    def usable():
        for x in blocks(**spec):
            yield (x[~np.isnan(x).any(axis=1)] if spec.get("missing") and not fill else x).astype(np.float64)

    sums, seen = np.sum([(np.nansum(x, axis=0), (~np.isnan(x)).sum(axis=0)) for x in usable()], axis=0)
    if spec["columns"] > 3000:
        return leading_variances(np.concatenate([x - sums / seen for x in usable()]))
    by_qr, rows = spec.get("decay", 0.5) > 1, 0
    total = np.zeros((spec["columns"],) * 2)
    for x in usable():
        centred, rows = np.nan_to_num(x - sums / seen, copy=False), rows + len(x)
        total = np.linalg.qr(np.vstack([total, centred]), mode="r") if by_qr else total + centred.T @ centred
    values = np.linalg.svd(total, compute_uv=False) ** 2 if by_qr else np.linalg.eigvalsh(total)[::-1]
    return (values / (rows - 1)).tolist()


def leading_variances(centred):
    """By ARPACK, to full precision."""
    from scipy.sparse.linalg import svds

    return (np.sort(svds(centred, 10, return_singular_vectors=False))[::-1] ** 2 / (len(centred) - 1)).tolist()


def save(table, path, writer="pyarrow", **options):
    if writer == "polars":
        import polars as pl

        pl.from_arrow(table).write_parquet(path, **options)
    elif writer == "duckdb":
        import duckdb

        duckdb.from_arrow(table).write_parquet(str(path), **options)
    else:
        pq.write_table(table, path, **options)


def make(folder, spec):
    for index, x in enumerate(blocks(**spec)):
        path = folder / "data" / (f"day={index}/part.parquet" if spec.get("hive") else f"{index:05d}.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        save(table_of(x, spec.get("vector")), path, **spec.get("writing", {}))
    truth = {}
    if spec.get("truth", True):
        truth = {"drop": true_variances(spec, fill=False)}
        truth |= {"mean": true_variances(spec, fill=True)} if spec.get("missing") else {}
    (folder / "truth.json").write_text(json.dumps(truth))


if __name__ == "__main__":
    make(Path(sys.argv[1]), json.loads(sys.argv[2]))
