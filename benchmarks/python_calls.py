"""Times one call inside a process, as a notebook would make it: python_calls.py TASK LIBRARY ROWS. Prints JSON."""

import json
import sys
import timeit
import tracemalloc
from importlib import import_module

import numpy as np
from datasets import blocks, true_variances

COMPONENTS, COLUMNS, PARTS, BATCH_ROWS = 10, 100, 20, 1000
CLASSES = {
    "streampca": ("streampca", "PCA", {}),
    "sklearn": ("sklearn.decomposition", "PCA", {}),
    "arpack": ("sklearn.decomposition", "PCA", {"svd_solver": "arpack", "random_state": 0}),
    "incremental": ("sklearn.decomposition", "IncrementalPCA", {}),
    "dask-ml": ("dask_ml.decomposition", "PCA", {"svd_solver": "full"}),
}


def in_memory(make, x):
    return lambda: make(COMPONENTS).fit(x)


def dask_array(make, x):
    import dask.array as da

    array = da.from_array(x, (len(x) // PARTS, -1), name=False).persist()
    return lambda: make(COMPONENTS).fit(array)


def in_batches(make, x):
    def call():
        pca = make(COMPONENTS)
        for start in range(0, len(x), BATCH_ROWS):
            pca.partial_fit(x[start : start + BATCH_ROWS])
        pca.explained_variance_  # noqa: B018  streampca solves only when it is asked
        return pca

    return call


def sparse_fit(make, x):
    return lambda: make(50).fit(x)


def counts_of_words(rows, topics=100, density=0.01):
    """Each row draws half of its words from one of some topics of unequal size, and half from all words."""
    from scipy import sparse

    random, columns = np.random.default_rng(0), rows * 3 // 20
    each = int(columns * density)
    vocabularies = random.integers(columns, size=(topics, 5 * each), dtype=np.int32)
    shares = np.arange(1, topics + 1) ** -0.7
    topic = random.choice(topics, (rows, 1), p=shares / shares.sum())
    words = random.integers(columns, size=(rows, each), dtype=np.int32)
    words[:, ::2] = vocabularies[topic, random.integers(5 * each, size=words[:, ::2].shape, dtype=np.int32)]
    ends = np.arange(0, words.size + 1, each, dtype=np.int32)
    x = sparse.csr_array((np.ones(words.size), words.ravel(), ends), (rows, columns))
    x.sum_duplicates()
    return x


def measure(task, library, rows):
    module, name, options = CLASSES[library]
    kind = getattr(import_module(module), name)
    spec = {"files": PARTS, "rows": rows // PARTS, "columns": COLUMNS}
    is_sparse = task == "sparse_fit"
    x = counts_of_words(rows) if is_sparse else np.ascontiguousarray(np.concatenate(list(blocks(**spec))))
    call = globals()[task](lambda components: kind(components, **options), x)

    tracemalloc.start()  # this call also does any imports that were put off
    found, allocated = call().explained_variance_, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = timeit.timeit(call, number=1)
    truth = None if is_sparse else true_variances(spec, fill=False)
    return {"seconds": seconds, "allocated": allocated, "variances": found.tolist(), "truth": truth}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
