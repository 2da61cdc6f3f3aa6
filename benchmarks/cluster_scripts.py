"""What the cluster suites run inside an environment: cluster_scripts.py NAME ARGUMENT..."""

import io
import json
import sys
from pathlib import Path


def wait(address, workers):
    from distributed import Client

    with Client(address) as client:
        client.wait_for_workers(int(workers), timeout=120)


def tasks(address):
    from distributed import Client

    with Client(address) as client:
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


def dask_ml(address, folder, components):
    import dask.dataframe as dd
    from dask_ml.decomposition import PCA
    from distributed import Client

    with Client(address):
        x = dd.read_parquet(folder).to_dask_array(lengths=True)
        return PCA(int(components), svd_solver="full").fit(x).explained_variance_.tolist()


def hollow(folder, files):
    """Sparse files: a hole as long as 200,000 × 20 values, then their footer."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = np.random.default_rng(0).standard_normal((20, 200_000))
    pq.write_table(pa.table({f"x{j}": x for j, x in enumerate(columns)}), whole := io.BytesIO(), use_dictionary=False)
    content = whole.getvalue()
    footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
    for index in range(int(files)):
        path = Path(folder, f"day={index // 100}", f"{index:06d}.parquet")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            file.seek(len(content) - len(footer))
            file.write(footer)
    Path(folder, "_done").touch()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
