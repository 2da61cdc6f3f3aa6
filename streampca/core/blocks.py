"""From blocks of rows to one summary, in memory that does not depend on how many there are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.core.factors import Array, centred_factor, compress
from streampca.core.summary import Form, Summary, add_exactly, merge

SAMPLE_ROWS = 32
PENDING_BYTES = 16 * 2**20  # block summaries wait to be merged together, which is cheaper than in pairs
PENDING_MOST = 32


@dataclass(frozen=True, eq=False)
class Block:
    values: NDArray[Any]  # rows × features, never written to; NaN stands for "the mean"
    weights: Array | None = None
    tally: Counter[str] = field(default_factory=Counter)

    @classmethod
    def empty(cls, width: int, tally: Counter[str]) -> "Block":
        return cls(np.empty((0, width)), tally=tally)


def summarise(blocks: Iterable[Block], width: int, form: Form, block_rows: int = 0) -> Summary:
    """Folds the blocks, first joining those much shorter than `block_rows`."""
    pending = [Summary.empty(width)]
    for block in _joined(blocks, block_rows // 2):
        pending.append(_summarise_block(block, form))
        if len(pending) >= PENDING_MOST or sum(part.matrix.nbytes for part in pending[1:]) >= PENDING_BYTES:
            pending = [merge(pending)]
    return merge(pending)


def _joined(blocks: Iterable[Block], least: int) -> Iterator[Block]:
    waiting: list[Block] = []
    rows = 0
    for block in blocks:
        waiting.append(block)
        rows += max(len(block.values), 1)
        if rows >= least:
            yield _concatenate(waiting)
            waiting, rows = [], 0
    if waiting:
        yield _concatenate(waiting)


def _concatenate(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    weights = [block.weights for block in blocks if block.weights is not None]
    return Block(
        np.concatenate([block.values for block in blocks]),
        np.concatenate(weights) if weights else None,
        sum((block.tally for block in blocks), Counter()),
    )


def _summarise_block(block: Block, form: Form) -> Summary:
    values, weights = block.values, block.weights
    if weights is not None and not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        summary = Summary.empty(values.shape[1])
    else:
        with np.errstate(over="ignore", invalid="ignore"):  # the solve refuses what overflowed
            summary = _summarise_complete(values, weights, form) or _summarise_gappy(values, weights, form)
    return replace(summary, rows=len(block.values), tally=block.tally)


def _summarise_complete(values: NDArray[Any], weights: Array | None, form: Form) -> Summary | None:
    """None if the values hold a NaN."""
    each = np.ones(len(values)) if weights is None else weights
    weight = float(each.sum())
    # Taken about a real row, the shift of a constant column is that constant, to the last bit.
    sample = values[:: max(1, len(values) // SAMPLE_ROWS)].astype(np.float64)
    shift = sample[0] + (sample - sample[0]).mean(axis=0)
    shifted = np.subtract(values, shift)
    residual = each @ shifted / weight
    if np.isnan(residual).any() and np.isnan(values).any():
        return None
    if weights is not None:  # an unweighted sample may lie far from a weighted mean
        shift = shift + residual
        residual = each @ np.subtract(values, shift, out=shifted) / weight

    if form == "tsqr":
        matrix = compress(centred_factor(shifted, weights))
    else:
        matrix = _centred_gram(shifted, weights, residual, weight)
    return Summary(form, matrix, shift, residual, len(values), weight, float(each @ each))


def _centred_gram(shifted: Array, weights: Array | None, residual: Array, weight: float) -> Array:
    if weights is not None:
        shifted -= residual
        shifted *= np.sqrt(weights)[:, None]
        return shifted.T @ shifted
    gram = shifted.T @ shifted
    if (2 * weight * residual**2 > np.diag(gram)).any():  # the sample misled, and correcting would cancel
        shifted -= residual
        return shifted.T @ shifted
    correction = np.sqrt(weight) * residual
    gram -= np.outer(correction, correction)
    return gram


def _summarise_gappy(values: NDArray[Any], weights: Array | None, form: Form) -> Summary:
    """Fills each gap with the block's own observed mean, and summarises indicators beside the values."""
    length, width = values.shape
    each = np.ones(length) if weights is None else weights
    missing = np.isnan(values)
    gaps = np.flatnonzero(missing.any(axis=0))
    # Filling is done near zero, about a value of each column, where the mean has all its digits.
    origin = np.zeros(width + len(gaps))
    origin[:width] = np.nan_to_num(values[missing.argmin(axis=0), np.arange(width)])

    table = np.empty((length, len(origin)), order="F")
    filled, observed = table[:, :width], table[:, width:]
    np.subtract(values, origin[:width], out=filled)
    np.logical_not(missing[:, gaps], out=observed, casting="unsafe")
    columns, rows = np.divmod(np.flatnonzero(missing.T), length)
    filled[rows, columns] = 0
    evidence = np.ones(width)
    evidence[gaps] = each @ observed
    filled[rows, columns] = (each @ filled)[columns] / np.where(evidence > 0, evidence, 1)[columns]

    summary = _summarise_complete(table, weights, form)
    assert summary is not None
    shift, lost = add_exactly(origin, summary.shift)
    return replace(summary, shift=shift, residual=summary.residual + lost, gaps=gaps)
