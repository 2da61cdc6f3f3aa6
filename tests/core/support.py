"""What the tests of summaries and of their solution share."""

import numpy as np
import pytest

from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise

forms = pytest.mark.parametrize("form", ["gram", "tsqr"])
offsets = pytest.mark.parametrize("offset", [0, 1e10])


def summary_of(rows, form="tsqr", weights=None):
    rows = np.asarray(rows, dtype=float)
    return summarise([Block(rows, weights)], rows.shape[1], form)
