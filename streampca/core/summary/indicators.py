"""Where few values are missing, the products of their indicators are sparse, and cost far less than dense ones."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from streampca.core.factors import Array
from streampca.core.summary.summary import Summary

MOST_SHARE = 0.04  # of the values in the columns that have gaps
LEAST_WORK = 1e7  # rows × features × columns with gaps, below which dense products are as quick


def are_few(counts: NDArray[np.intp], rows: int, width: int) -> bool:
    """`counts` (g,) are of the missing values in each column that has any. Sums over most of the rows would cancel."""
    is_sparse = counts.sum() <= MOST_SHARE * rows * len(counts) and 2 * counts.max() <= rows
    return bool(is_sparse) and rows * width * len(counts) >= LEAST_WORK


def appended(summary: Summary, filled: Array, mean: Array, rows: NDArray[np.intp], counts: NDArray[np.intp]) -> Summary:
    """Adds the indicators to the Gram summary of `filled`, (n, d), whose rows weigh 1 and have this `mean`.

    `rows` lists where values were missing, column by column, and `counts` (g,) how many of them each column has.
    """
    length = len(filled)
    missing = sparse.csr_array((np.ones(len(rows)), rows, np.append(0, counts.cumsum())), (len(counts), length))
    # An indicator is 1 less a row of `missing`, so its scatter with a feature has the opposite sign.
    across = np.outer(counts, mean) - missing @ filled
    within = (missing @ missing.T).toarray() - np.outer(counts, counts) / length
    return replace(
        summary,
        matrix=np.block([[summary.matrix, across.T], [across, within]]),
        shift=np.append(summary.shift, np.ones(len(counts))),
        residual=np.append(summary.residual, -counts / length),
    )
