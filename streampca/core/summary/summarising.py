"""Reduces blocks of rows to one summary, in memory that does not depend on their number.

An estimate of the mean, the shift, is subtracted from each block before it is multiplied, so that large offsets do not
cancel. The block's scatter then goes to an accumulator or, if that declines it, through a Householder QR.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, centred_factor, compress, stacked
from streampca.core.summary import indicators
from streampca.core.summary.blocks import Block, joined
from streampca.core.summary.moments import add_exactly
from streampca.core.summary.scatter import MIN_ASPECT_RATIO, CholeskyQRAccumulator, GramAccumulator
from streampca.core.summary.single import Float32Accumulator
from streampca.core.summary.summary import Form, Summary, merge

SAMPLE_ROWS = 32  # their mean is typically a fifth of a standard deviation from the block's, which is near enough
PENDING_BYTES = 16 * 2**20  # block summaries wait until they fill this, as one merge of many is cheaper than pairs
MAX_PENDING = 32  # or until there are this many, which bounds the overhead of small ones


class _Centred(NamedTuple):
    """The mean of a block, and what remains of its scatter."""

    factor: Array  # (m, d); it has no rows if the accumulator took the scatter
    shift: Array
    residual: Array


def summarise(blocks: Iterable[Block], width: int, form: Form, block_rows: int = 0) -> Summary:
    """The summary of all the blocks, each (n, `width`). Blocks much shorter than `block_rows` are joined first."""
    accumulator = {"gram32": Float32Accumulator, "gram": GramAccumulator, "tsqr": CholeskyQRAccumulator}[form]()
    merged: list[Summary] = []  # the summary of earlier blocks, once there is one
    pending: list[Summary] = []
    tall_enough = math.ceil(MIN_ASPECT_RATIO * width) if form == "tsqr" and 2 * width <= block_rows else 0
    dense = (part for each in blocks for part in each.dense(block_rows))
    for block in joined(dense, max(block_rows // 2, tall_enough)):
        pending.append(_summarise_block(block, accumulator))
        waiting = sum(part.matrix.nbytes for part in pending)
        # With fewer rows in all than columns, a merge could not compress the factors, and would only copy them.
        is_stack = waiting >= PENDING_BYTES and sum(len(part.matrix) for part in merged + pending) < width
        if not is_stack and (waiting >= PENDING_BYTES or len(pending) >= MAX_PENDING):
            merged, pending = [_flush_into(merge(merged + pending), accumulator)], []
    return _flush_into(merge(merged + pending or [Summary.empty(width)]), accumulator)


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
    summary = replace(summary, form="gram", matrix=accumulated)
    if not isinstance(accumulator, Float32Accumulator) or not accumulator.noise:
        return summary
    rounding = accumulator.flush_rounding() + (summary.rounding if len(summary.rounding) else np.zeros(summary.width))
    return replace(summary, noise=accumulator.noise, rounding=rounding)


@np.errstate(over="ignore", invalid="ignore")  # the solve refuses what overflowed
def _summarise_block(block: Block, accumulator: GramAccumulator) -> Summary:
    values, weights, rows = block.values, block.weights, len(block)
    if weights is not None and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return replace(Summary.empty(values.shape[1]), rows=rows, tally=block.tally)
    weight, squared_weight = map(float, (rows, rows) if weights is None else (weights.sum(), weights @ weights))
    centred = _centre_single(values, accumulator) if weights is None and values.dtype == np.float32 else None
    if centred := centred or _centre_complete(values, weights, weight, accumulator):
        return Summary("tsqr", *centred, rows, weight, squared_weight, tally=block.tally)
    summary = _summarise_with_gaps(values, weights, accumulator)
    return replace(summary, rows=rows, weight=weight, squared_weight=squared_weight, tally=block.tally)


def _estimate_mean(values: NDArray[Any]) -> tuple[Array, Array]:
    """Returns the (d,) mean of evenly spaced rows (of a short block, its first), and those rows less the first.

    For a constant column the estimate is that constant to the last bit, so its variance comes out as exactly 0.
    """
    sample = values[:: max(1, len(values) // SAMPLE_ROWS)] if len(values) >= 4 * SAMPLE_ROWS else values[:1]
    offsets = np.subtract(sample, sample[0], dtype=np.float64)
    return sample[0] + offsets.sum(axis=0) / len(sample), offsets


def _centre_single(values: NDArray[np.float32], accumulator: GramAccumulator) -> _Centred | None:
    """None if float32 products are not asked for, or do not suit these values."""
    if not isinstance(accumulator, Float32Accumulator) or len(values) < 4 * SAMPLE_ROWS:
        return None
    estimate, offsets = _estimate_mean(values)
    # The shift is a multiple of a power of two near 1/64 of the range. Ratings and counts then subtract exactly,
    # where an arbitrary shift would round every copy of a value in the same direction.
    grid = np.ldexp(1.0, np.frexp(ranges := np.abs(offsets).max(axis=0))[1] - 6)
    shift = np.where(ranges > 0, np.round(estimate / grid) * grid, estimate).astype(np.float32)
    if _has_nan(ranges) or (residual := accumulator.try_add_single(values - shift, ranges)) is None:
        return None
    return _Centred(np.empty((0, len(shift))), shift.astype(np.float64), residual)


def _centre_complete(
    values: NDArray[Any], weights: Array | None, total_weight: float, accumulator: GramAccumulator
) -> _Centred | None:
    """None if the values hold a NaN. It would spread to the means, so those are checked in place of every value."""
    shift, _ = _estimate_mean(values)
    if _has_nan(shift):
        return None
    each = np.ones(len(values)) if weights is None else weights
    shifted = np.subtract(values, shift)
    residual = np.dot(each, shifted) / total_weight
    if _has_nan(residual) and _has_nan(values):
        return None
    if weights is not None:  # an unweighted sample may lie far from a weighted mean
        shift = shift + residual
        residual = np.dot(each, np.subtract(values, shift, out=shifted)) / total_weight
    return _Centred(_accumulate_or_factor(shifted, residual, weights, accumulator), shift, residual)


def _has_nan(values: NDArray[Any]) -> bool:
    return bool(np.count_nonzero(np.isnan(values)))  # it has less overhead than `any`


def _accumulate_or_factor(
    shifted: Array, residual: Array, weights: Array | None, accumulator: GramAccumulator
) -> Array:
    """Offers the accumulator the scatter of `shifted` (n, d), whose mean is `residual`.

    Returns a factor of no rows if it accepts. Otherwise it overwrites `shifted`, and returns a factor of the scatter.
    """
    if weights is None:
        is_added = accumulator.try_add(shifted, math.sqrt(len(shifted)) * residual)
    else:
        is_added = accumulator.try_add((shifted - residual) * np.sqrt(weights)[:, None], np.zeros_like(residual))
    return np.empty((0, len(residual))) if is_added else compress(centred_factor(shifted, weights))


def _summarise_with_gaps(values: NDArray[Any], weights: Array | None, like: GramAccumulator) -> Summary:
    """Imputes missing values with the block's own observed mean, and summarises indicators beside the features.

    The indicators make the block wider than others, so it gets an accumulator of its own, of the same form as `like`.
    The caller fills in the counts.
    """
    length, width = values.shape
    each, missing = np.ones(length) if weights is None else weights, np.isnan(values)
    holes = np.flatnonzero(missing.T)
    counts = np.bincount(holes // length, minlength=width)
    gaps, is_tsqr = np.flatnonzero(counts), isinstance(like, CholeskyQRAccumulator)
    are_few = not is_tsqr and weights is None and indicators.are_few(counts[gaps], length, width)
    # An observed value of each column is subtracted first, so that the imputed mean loses no digits to an offset.
    origin = np.zeros(width if are_few else width + len(gaps))
    firsts: Array = values[missing.argmin(axis=0), range(width)]
    origin[:width] = np.nan_to_num(firsts)

    augmented = np.empty((length, len(origin)), order="F")
    filled, observed_weight = augmented[:, :width], np.full(len(origin), each.sum())
    np.subtract(values, origin[:width], out=filled)
    filled.T.put(holes, 0)
    if not are_few:
        np.logical_not(missing[:, gaps], out=augmented[:, width:], casting="unsafe")
    sums = np.dot(each, augmented)
    observed_weight[gaps] = length - counts[gaps] if are_few else sums[width:]
    mean = sums / np.where(observed_weight > 0, observed_weight, 1)
    augmented -= mean
    filled.T.put(holes, 0)

    accumulator = CholeskyQRAccumulator(may_precondition=False) if is_tsqr else GramAccumulator()
    shift, rounding_error = add_exactly(origin, mean)
    residual = np.dot(each, augmented) / each.sum()
    factor = _accumulate_or_factor(augmented, residual, weights, accumulator)
    # The accumulator may hold the indicators too, so it is flushed before they are marked as such.
    summary = _flush_into(Summary("tsqr", factor, shift, residual + rounding_error), accumulator)
    if are_few:
        summary = indicators.appended(summary, filled, residual, holes % length, counts[gaps])
    return replace(summary, gaps=gaps)
