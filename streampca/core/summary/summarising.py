"""From blocks of rows to one summary, in memory that does not depend on how many there are."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, centred_factor, compress, stacked
from streampca.core.summary.blocks import Block, joined
from streampca.core.summary.moments import add_exactly
from streampca.core.summary.scatter import LEAST_SHAPE, FactorScatter, GramScatter, SingleScatter
from streampca.core.summary.summary import Form, Summary, merge

SAMPLE_ROWS = 32
PENDING_BYTES = 16 * 2**20  # block summaries wait to be merged together, which is cheaper than in pairs
PENDING_MOST = 32


def summarise(blocks: Iterable[Block], width: int, form: Form, block_rows: int = 0) -> Summary:
    """Folds the blocks, first joining those much shorter than `block_rows`."""
    scatter = {"gram32": SingleScatter, "gram": GramScatter, "tsqr": FactorScatter}[form]()
    pending = [Summary.empty(width)]
    long_enough = math.ceil(LEAST_SHAPE * width) if form == "tsqr" and 2 * width <= block_rows else 0
    dense = (part for each in blocks for part in each.dense(block_rows))
    for block in joined(dense, max(block_rows // 2, long_enough)):
        pending.append(_summarise_block(block, scatter))
        waiting = sum(part.matrix.nbytes for part in pending[1:])
        # Merging a stack of few, wide rows would only copy it.
        is_stack = waiting >= PENDING_BYTES and sum(len(part.matrix) for part in pending) < width
        if not is_stack and (waiting >= PENDING_BYTES or len(pending) >= PENDING_MOST):
            pending = [_drained(merge(pending), scatter)]
    return _drained(merge(pending), scatter)


def _drained(summary: Summary, scatter: GramScatter) -> Summary:
    """Adds what the blocks left with `scatter`. They had no gaps, so it has no part in the indicators."""
    if (held := scatter.drain()) is None:
        return summary
    gaps = len(summary.gaps)
    if isinstance(scatter, FactorScatter):
        return replace(summary, matrix=stacked([summary.matrix, np.pad(held, [(0, 0), (0, gaps)])]))
    held = np.pad(held, (0, gaps)) if gaps else held
    if len(summary.matrix):
        held += summary.gram()
    return replace(summary, form="gram", matrix=held, noise=scatter.noise)


def _summarise_block(block: Block, scatter: GramScatter) -> Summary:
    values, weights = block.values, block.weights
    if weights is not None and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        summary = Summary.empty(values.shape[1])
    else:
        with np.errstate(over="ignore", invalid="ignore"):  # the solve refuses what overflowed
            found = _summarise_single(values, scatter) if weights is None and values.dtype == np.float32 else None
            summary = found or _summarise_complete(values, weights, scatter) or _gappy(values, weights, scatter)
    return replace(summary, rows=len(block.values), tally=block.tally)


def _sample(values: NDArray[Any]) -> tuple[Array, Array]:
    """A guess at the mean, and some rows less the first. For a constant column it is that constant, to the last bit."""
    sample = values[:: max(1, len(values) // SAMPLE_ROWS)] if len(values) >= 4 * SAMPLE_ROWS else values[:1]
    offsets = np.subtract(sample, sample[0], dtype=np.float64)
    return sample[0] + offsets.mean(axis=0), offsets


def _summarise_single(values: NDArray[np.float32], scatter: GramScatter) -> Summary | None:
    """None if float32 products are not asked for, or do not suit these values."""
    if not isinstance(scatter, SingleScatter) or len(values) < 4 * SAMPLE_ROWS:
        return None
    guess, offsets = _sample(values)
    # On a coarse grid, the shift leaves ratings and counts exact, where rounding would push them all one way.
    grid = np.ldexp(1.0, np.frexp(np.abs(offsets).max(axis=0))[1] - 6)
    shift = np.where(offsets.any(axis=0), np.round(guess / grid) * grid, guess).astype(np.float32)
    shifted, length = values - shift, len(values)
    residual = (np.ones(length, np.float32) @ shifted).astype(np.float64) / length
    if not scatter.absorb_single(shifted, np.sqrt(length) * residual):
        return None
    counts = length, float(length), float(length)
    return Summary("tsqr", np.empty((0, len(shift))), shift.astype(np.float64), residual, *counts)


def _summarise_complete(values: NDArray[Any], weights: Array | None, scatter: GramScatter) -> Summary | None:
    """None if the values hold a NaN."""
    each, (shift, offsets) = np.ones(len(values)) if weights is None else weights, _sample(values)
    if np.isnan(offsets).any():
        return None
    shifted = np.subtract(values, shift)
    residual = each @ shifted / each.sum()
    if np.isnan(residual).any() and np.isnan(values).any():
        return None
    if weights is not None:  # an unweighted sample may lie far from a weighted mean
        shift = shift + residual
        residual = each @ np.subtract(values, shift, out=shifted) / each.sum()
    return _summarise_shifted(shifted, shift, residual, weights, scatter)


def _summarise_shifted(
    shifted: Array, shift: Array, residual: Array, weights: Array | None, scatter: GramScatter
) -> Summary:
    """What `scatter` takes in is not in the result."""
    if weights is None:
        counts = float(len(shifted)), float(len(shifted))
        is_taken = scatter.absorb(shifted, np.sqrt(len(shifted)) * residual)
    else:
        counts = float(weights.sum()), float(weights @ weights)
        is_taken = scatter.absorb((shifted - residual) * np.sqrt(weights)[:, None], np.zeros_like(residual))
    matrix = np.empty((0, len(shift))) if is_taken else compress(centred_factor(shifted, weights))
    return Summary("tsqr", matrix, shift, residual, len(shifted), *counts)


def _gappy(values: NDArray[Any], weights: Array | None, like: GramScatter) -> Summary:
    """Fills each gap with the block's own observed mean, and summarises indicators beside the values."""
    length, width = values.shape
    each, missing = np.ones(length) if weights is None else weights, np.isnan(values)
    gaps, holes = np.flatnonzero(missing.any(axis=0)), np.flatnonzero(missing.T)
    # Filling is done near zero, about a value of each column, where the mean has all its digits.
    origin = np.zeros(width + len(gaps))
    origin[:width] = np.nan_to_num(values[missing.argmin(axis=0), np.arange(width)])

    table = np.empty((length, len(origin)), order="F")
    filled, observed = table[:, :width], table[:, width:]
    np.subtract(values, origin[:width], out=filled)
    np.logical_not(missing[:, gaps], out=observed, casting="unsafe")
    filled.T.put(holes, 0)
    sums, evidence = each @ table, np.full(len(origin), each.sum())
    evidence[gaps] = sums[width:]
    mean = sums / np.where(evidence > 0, evidence, 1)
    table -= mean
    filled.T.put(holes, 0)

    scatter = FactorScatter(may_turn=False) if isinstance(like, FactorScatter) else GramScatter()
    shift, lost = add_exactly(origin, mean)
    summary = _drained(_summarise_shifted(table, shift, each @ table / each.sum(), weights, scatter), scatter)
    return replace(summary, residual=summary.residual + lost, gaps=gaps)
