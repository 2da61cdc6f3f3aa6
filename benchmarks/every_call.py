"""Times each Python call, and scikit-learn's where it has one: every_call.py ROWS COLUMNS FOLDER. Prints JSON."""

import json
import sys
import timeit
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.decomposition
from datasets import blocks

import streampca


def seconds(call):
    """The best of three, after a first call that does any imports."""
    number = max(1, int(0.05 / timeit.timeit(call, number=1)))
    return min(timeit.repeat(call, number=number, repeat=3)) / number


def shared_calls(kind, components, x, frame):
    pca, named = kind(components).fit(x), kind(components).fit(frame)
    scores = pca.transform(x)
    return {
        "`fit`": lambda: kind(components).fit(x),
        "`fit` of a data frame": lambda: kind(components).fit(frame),
        "`fit_transform`": lambda: kind(components).fit_transform(x),
        "`transform`": lambda: pca.transform(x),
        "`transform` of a data frame": lambda: named.transform(frame),
        "`inverse_transform`": lambda: pca.inverse_transform(scores),
        "`score_samples`": lambda: pca.score_samples(x),
        "`score`": lambda: pca.score(x),
    }


def own_calls(components, frame, folder):
    data, stores = folder / "data.parquet", (folder / str(number) for number in count())
    frame.to_parquet(data, row_group_size=250_000)
    pca, pipeline = streampca.PCA(components).fit(frame), {"input": {"path": str(data)}}
    pca.save(folder / "saved")
    return {
        "`fit` of a file": lambda: streampca.PCA(components).fit(data),
        "`transform` of a file, computed": lambda: pca.transform(data).compute(),
        "`run`, with scores": lambda: streampca.run(pipeline, {"output.path": str(next(stores))}),
        "`merge`": lambda: pca.merge(pca).components_,
        "`save`": lambda: pca.save(next(stores)),
        "`load`": lambda: streampca.load(folder / "saved").components_,
        "`figure`, a biplot": lambda: pca.figure("biplot", frame),
    }


def measure(rows, columns, folder):
    x = np.ascontiguousarray(next(blocks(files=1, rows=rows, columns=columns)))
    frame, components = pd.DataFrame(x).add_prefix("x"), min(10, columns // 2)
    ours = shared_calls(streampca.PCA, components, x, frame) | own_calls(components, frame, folder)
    theirs = shared_calls(sklearn.decomposition.PCA, components, x, frame)
    return {name: [seconds(call), seconds(theirs[name]) if name in theirs else None] for name, call in ours.items()}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))))
