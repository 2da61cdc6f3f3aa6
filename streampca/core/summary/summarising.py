"""Reduces blocks of rows to one summary, in memory that does not depend on their number.

An estimate of the mean, the shift, is subtracted from each block before it is multiplied, so that large offsets do not
cancel. The block's scatter then goes to an accumulator or, if that declines it, through a Householder QR.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, centred_factor, compress, stacked
from streampca.core.summary.blocks import Block, joined
from streampca.core.summary.moments import add_exactly
from streampca.core.summary.scatter import MIN_ASPECT_RATIO, CholeskyQRAccumulator, Float32Accumulator, GramAccumulator
from streampca.core.summary.summary import Form, Summary, merge

SAMPLE_ROWS = 32  # their mean is typically a fifth of a standard deviation from the block's, which is near enough
PENDING_BYTES = 16 * 2**20  # block summaries wait until they fill this, as one merge of many is cheaper than pairs
MAX_PENDING = 32  # or until there are this many, which bounds the overhead of small ones


def summarise(blocks: Iterable[Block], width: int, form: Form, block_rows: int = 0) -> Summary:
    """The summary of all the blocks, each (n, `width`). Blocks much shorter than `block_rows` are joined first."""
    accumulator = {"gram32": Float32Accumulator, "gram": GramAccumulator, "tsqr": CholeskyQRAccumulator}[form]()
    pending = [Summary.empty(width)]
    tall_enough = math.ceil(MIN_ASPECT_RATIO * width) if form == "tsqr" and 2 * width <= block_rows else 0
    dense = (part for each in blocks for part in each.dense(block_rows))
    for block in joined(dense, max(block_rows // 2, tall_enough)):
        pending.append(_summarise_block(block, accumulator))
        waiting = sum(part.matrix.nbytes for part in pending[1:])
        # With fewer rows in all than columns, a merge could not compress the factors, and would only copy them.
        is_stack = waiting >= PENDING_BYTES and sum(len(part.matrix) for part in pending) < width
        if not is_stack and (waiting >= PENDING_BYTES or len(pending) >= MAX_PENDING):
            pending = [_flush_into(merge(pending), accumulator)]
    return _flush_into(merge(pending), accumulator)


def _flush_into(summary: Summary, accumulator: GramAccumulator) -> Summary:
    """Adds the accumulated scatter to `summary`. It came from blocks without gaps, so its indicators are 0."""
    if (accumulated := accumulator.flush()) is None:
        return summary
    gaps = len(summary.gaps)
    if isinstance(accumulator, CholeskyQRAccumulator):
        return replace(summary, matrix=stacked([summary.matrix, np.pad(accumulated, [(0, 0), (0, gaps)])]))
    accumulated = np.pad(accumulated, (0, gaps)) if gaps else accumulated
    if len(summary.matrix):
        accumulated += summary.gram()
    return replace(summary, form="gram", matrix=accumulated, noise=accumulator.noise)


def _summarise_block(block: Block, accumulator: GramAccumulator) -> Summary:
    values, weights = block.values, block.weights
    if weights is not None and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        summary = Summary.empty(values.shape[1])
    else:
        with np.errstate(over="ignore", invalid="ignore"):  # the solve refuses what overflowed
            found = _summarise_single(values, accumulator) if weights is None and values.dtype == np.float32 else None
            summary = (
                found
                or _summarise_complete(values, weights, accumulator)
                or _summarise_with_gaps(values, weights, accumulator)
            )
    return replace(summary, rows=len(block.values), tally=block.tally)


def _estimate_mean(values: NDArray[Any]) -> tuple[Array, Array]:
    """Returns the (d,) mean of evenly spaced rows (of a short block, its first), and those rows less the first.

    For a constant column the estimate is that constant to the last bit, so its variance comes out as exactly 0.
    """
    sample = values[:: max(1, len(values) // SAMPLE_ROWS)] if len(values) >= 4 * SAMPLE_ROWS else values[:1]
    offsets = np.subtract(sample, sample[0], dtype=np.float64)
    return sample[0] + offsets.mean(axis=0), offsets


def _summarise_single(values: NDArray[np.float32], accumulator: GramAccumulator) -> Summary | None:
    """None if float32 products are not asked for, or do not suit these values."""
    if not isinstance(accumulator, Float32Accumulator) or len(values) < 4 * SAMPLE_ROWS:
        return None
    estimate, offsets = _estimate_mean(values)
    # The shift is a multiple of a power of two near 1/64 of the range. Ratings and counts then subtract exactly,
    # where an arbitrary shift would round every copy of a value in the same direction.
    grid = np.ldexp(1.0, np.frexp(np.abs(offsets).max(axis=0))[1] - 6)
    shift = np.where(offsets.any(axis=0), np.round(estimate / grid) * grid, estimate).astype(np.float32)
    shifted, length = values - shift, len(values)
    residual = (np.ones(length, np.float32) @ shifted).astype(np.float64) / length
    if not accumulator.try_add_single(shifted, np.sqrt(length) * residual):
        return None
    counts = length, float(length), float(length)
    return Summary("tsqr", np.empty((0, len(shift))), shift.astype(np.float64), residual, *counts)


def _summarise_complete(values: NDArray[Any], weights: Array | None, accumulator: GramAccumulator) -> Summary | None:
    """None if the values hold a NaN."""
    each, (shift, offsets) = np.ones(len(values)) if weights is None else weights, _estimate_mean(values)
    if np.isnan(offsets).any():
        return None
    shifted = np.subtract(values, shift)
    residual = each @ shifted / each.sum()
    if np.isnan(residual).any() and np.isnan(values).any():
        return None
    if weights is not None:  # an unweighted sample may lie far from a weighted mean
        shift = shift + residual
        residual = each @ np.subtract(values, shift, out=shifted) / each.sum()
    return _summarise_shifted(shifted, shift, residual, weights, accumulator)


def _summarise_shifted(
    shifted: Array, shift: Array, residual: Array, weights: Array | None, accumulator: GramAccumulator
) -> Summary:
    """Summarises rows less `shift`, which it may overwrite. The matrix is empty if the accumulator took the scatter."""
    if weights is None:
        counts = float(len(shifted)), float(len(shifted))
        is_added = accumulator.try_add(shifted, np.sqrt(len(shifted)) * residual)
    else:
        counts = float(weights.sum()), float(weights @ weights)
        is_added = accumulator.try_add((shifted - residual) * np.sqrt(weights)[:, None], np.zeros_like(residual))
    matrix = np.empty((0, len(shift))) if is_added else compress(centred_factor(shifted, weights))
    return Summary("tsqr", matrix, shift, residual, len(shifted), *counts)


def _summarise_with_gaps(values: NDArray[Any], weights: Array | None, like: GramAccumulator) -> Summary:
    """Imputes missing values with the block's own observed mean, and summarises indicators beside the features.

    The indicators make the block wider than others, so it gets an accumulator of its own, of the same form as `like`.
    """
    length, width = values.shape
    each, missing = np.ones(length) if weights is None else weights, np.isnan(values)
    gaps, holes = np.flatnonzero(missing.any(axis=0)), np.flatnonzero(missing.T)
    # An observed value of each column is subtracted first, so that the imputed mean loses no digits to an offset.
    origin = np.zeros(width + len(gaps))
    origin[:width] = np.nan_to_num(values[missing.argmin(axis=0), np.arange(width)])

    augmented = np.empty((length, len(origin)), order="F")
    filled, observed = augmented[:, :width], augmented[:, width:]
    np.subtract(values, origin[:width], out=filled)
    np.logical_not(missing[:, gaps], out=observed, casting="unsafe")
    filled.T.put(holes, 0)
    sums, observed_weight = each @ augmented, np.full(len(origin), each.sum())
    observed_weight[gaps] = sums[width:]
    mean = sums / np.where(observed_weight > 0, observed_weight, 1)
    augmented -= mean
    filled.T.put(holes, 0)

    accumulator = (
        CholeskyQRAccumulator(may_precondition=False) if isinstance(like, CholeskyQRAccumulator) else GramAccumulator()
    )
    shift, rounding_error = add_exactly(origin, mean)
    summary = _flush_into(
        _summarise_shifted(augmented, shift, each @ augmented / each.sum(), weights, accumulator), accumulator
    )
    return replace(summary, residual=summary.residual + rounding_error, gaps=gaps)
