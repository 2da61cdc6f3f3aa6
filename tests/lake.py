"""A folder of Parquet files that remembers its rows, and a pipeline over it."""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np

from tests.oracle import assert_exact, pca
from tests.support import components, refuse, sets, succeed, write

STORE = "store"
LONG_AGO = 1_600_000_000
MIXING = np.array([[3.0, 1, 0], [0, 2, 1], [0.5, 0, 0.7]])


class Lake:
    """Files are named below `data/`, without their extension: "day=1/a"."""

    def __init__(self, **settings):
        self.settings = {"output__scores": False} | settings
        self.files = {}
        self.rng, self.clock = np.random.default_rng(0), count(LONG_AGO)

    @staticmethod
    def path(name):
        return Path(f"data/{name}.parquet").absolute()

    def draw(self, rows=10):
        return self.rng.standard_normal((rows, 3)) @ MIXING + 1e6

    def put(self, name, rows=10, **options):
        """Each write gets a time of its own, long ago, however coarse the file system's clock."""
        self.files[name] = self.draw(rows) if isinstance(rows, int) else np.asarray(rows, dtype=float)
        os.utime(write(self.path(name), self.files[name], **options), (moment := next(self.clock), moment))
        return self.path(name)

    def put_days(self, *days):
        for day in days:
            self.put(f"day={day}/a")

    def delete(self, *names):
        """Returns the rows that went."""
        for name in names:
            self.path(name).unlink()
        return np.vstack([self.files.pop(name) for name in names])

    def compact(self, names, into):
        return self.put(into, self.delete(*names))

    def rows(self, *names):
        return np.vstack([self.files[name] for name in names or sorted(self.files)])

    def days(self, *days):
        return self.rows(*(f"day={day}/a" for day in days))

    def command(self, *flags, **settings):
        return ["fit", "data", "-o", STORE, *sets(**self.settings | settings), *map(str, flags)]

    def run(self, *flags, **settings):
        return succeed(*self.command(*flags, **settings))

    def refused(self, *flags, status=1, **settings):
        """Returns the message, having checked that nothing was published."""
        before = entries()
        message = refuse(*self.command(*flags, **settings), status=status)
        assert entries() == before
        return message

    def stopped(self, *flags, **settings):
        return self.refused(*flags, status=3, **settings)


def entries():
    return sorted(Path(STORE).glob("log/*.json"))


def counts(outcome):
    return {name: number for name in ("added", "changed", "removed", "read") if (number := outcome["files"][name])}


def assert_whole(outcome, rows):
    """The version is of these rows, and every one of its outputs is there."""
    outcome.assert_is_pca_of(rows)
    tables = {name: outcome.table(name) for name, path in outcome["paths"].items() if path}
    if "scores" in tables:
        assert_scores(components(tables["scores"]), rows, outcome.axes, rows)


def assert_scores(scores, rows, axes, fitted):
    np.testing.assert_allclose(scores, (rows - fitted.mean(axis=0)) @ axes, atol=1e-7)


def assert_weighted(outcome, parts, weights, **settings):
    truth = pca(np.vstack(parts), weights=np.repeat(weights, [len(part) for part in parts]), **settings)
    assert outcome["rows"] == sum(map(len, parts))
    assert_exact(outcome.variances, outcome.axes, truth)


def restore(folder, copy):
    shutil.rmtree(folder, ignore_errors=True)
    if Path(copy).exists():
        shutil.copytree(copy, folder, symlinks=True)
