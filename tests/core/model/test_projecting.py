"""Scores are finite, or refused."""

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from streampca.core.model.model import Options
from streampca.core.model.projecting import within_range
from streampca.core.solve.solving import solve
from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise
from streampca.errors import DataError


@pytest.mark.parametrize("row", [0, -1])
@pytest.mark.parametrize("kind", ["single", "double", "gaps", "sparse"])
def test_an_overflow_is_refused_on_whichever_thread_it_happens(kind, row):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((4000, 1)) + rng.standard_normal((4000, 200))).astype("f4" if kind == "single" else "f8")
    model = solve(summarise([Block(x[:500])], 200, "gram"), Options(3))
    x[row] = np.finfo(x.dtype).min
    with threadpool_limits(2), pytest.raises(DataError, match="so large"), within_range("the input"):
        model.scores(sparse.csr_array(x) if kind == "sparse" else x, kind == "gaps", kind == "single")
