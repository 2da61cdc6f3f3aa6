"""Many summaries share a file."""

from pathlib import Path

import numpy as np
import pytest

from streampca.core.summary.blocks import Block
from streampca.core.summary.summarising import summarise
from streampca.fs.storage import Storage
from streampca.ledger.entries import StoredSummary
from streampca.store import packs
from streampca.store.packs import Record
from tests.lake import STORE, assert_whole, counts
from tests.oracle import awkward


def test_many_small_partitions_cost_few_files_and_still_leave_one_by_one(lake):
    lake.put_days(*range(200))
    lake.run()
    assert len(list(Path(STORE).glob("summaries/*/*"))) <= 4
    lake.delete("day=77/a")
    assert_whole(outcome := lake.run(), lake.rows())
    assert counts(outcome) == {"removed": 1}


@pytest.mark.parametrize("form", ["gram", "tsqr"])
def test_a_square_matrix_is_stored_as_one_triangle_and_comes_back_to_the_bit(form):
    summary = summarise([Block(awkward(np.random.default_rng(0), 900, 200))], 200, form)
    packs.write_pack(path := str(Path("pack").absolute()), [Record("key", summary)], Storage())
    assert Path(path).stat().st_size < 0.55 * summary.matrix.nbytes
    (loaded,) = packs.load([StoredSummary(path, "key")], Storage())
    np.testing.assert_array_equal(loaded.matrix, summary.matrix)


def test_a_chunk_may_have_a_summary_for_each_group():
    rows, groups = awkward(np.random.default_rng(0), 90, 3, offset=1e6), [("a/b",), ("",), (None,)]
    parts = [summarise([Block(part)], 3, "tsqr") for part in np.split(rows, 3)]
    records = [Record("key", part, group=group) for part, group in zip(parts, groups, strict=True)]
    packs.write_pack(path := str(Path("pack").absolute()), records, Storage())
    assert [record.group for record in packs.read_pack(path, Storage())["key"]] == groups
    (total,) = packs.load([StoredSummary(path, "key")], Storage())
    np.testing.assert_allclose(total.gram() / 89, np.cov(rows.T), rtol=1e-9)
