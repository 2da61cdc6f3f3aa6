"""Fitting a store, and reading its report without a browser."""

import html
import re
from pathlib import Path

import numpy as np

from streampca.engine.runner import Runner
from streampca.fs.paths import absolute
from streampca.fs.storage import Storage
from streampca.pipeline.reporting import gather
from streampca.store.store import Store
from tests.support import succeed


def correlated(rows, width, seed=0):
    random = np.random.default_rng(seed)
    return random.standard_normal((rows, width)) @ random.standard_normal((width, width))


def columns(rows):
    return {f"x{index}": column for index, column in enumerate(rows.T)}


def fit(*flags, source="data"):
    return succeed("fit", source, "-o", "store", "--no-scores", *flags)


def findings(color=None, label=None, workers=None):
    runner = Runner(Storage(), workers, None, None)
    return gather(Store(absolute("store"), runner.storage).open(), runner, color, label)


def report(*flags):
    """What the command printed, and the page without plotly.js."""
    outcome = succeed("report", "store", "-o", "report.html", *flags)
    return outcome, own_part(outcome["paths"]["report"])


def own_part(path):
    return Path(path).read_text(encoding="utf-8").partition("<script>")[0]


def words(page, start='id="story"', end="</ul>"):
    """The text of a part of the page."""
    part = page.partition(start)[2].partition(">")[2].partition(end)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split())
