"""However a file is decoded, and however small files are joined, the rows are the same."""

import numpy as np
import pyarrow as pa
import pytest

from streampca.data import decoding, reader
from streampca.data.footers import read_footers
from streampca.data.listing import list_inputs
from streampca.data.prepare import read_blocks
from streampca.data.reader import Piece, Reading
from streampca.data.recipe import Recipe, Source
from streampca.data.storage import Storage
from tests.support import refuse, sets, succeed, write

ROOMY = 2**30


def piece_of(path):
    (footer,) = read_footers(list_inputs([str(path.absolute())], Storage()).files, Storage()).values()
    return Piece.whole(footer)


def mixed_table(rng, rows):
    kinds = ["float64", "float32", "float16", "int8", "uint64", "bool"]
    columns = {
        f"n{index}": pa.array(rng.uniform(0, 100, rows).astype(kinds[index % 6]), mask=rng.random(rows) < 0.1)
        for index in range(30)
    }
    others = {
        "text": pa.array(rng.choice(["a", "bb", "ccc"], rows)),
        "list": pa.array([[1.0] * length for length in rng.integers(0, 4, rows)]),
        "at": pa.array([{"x": float(value), "y": int(value)} for value in rng.uniform(0, 9, rows)]),
    }
    table = pa.table(columns | others)
    return table.select(rng.permutation(table.column_names).tolist())


@pytest.mark.parametrize("seed", range(12))
def test_panels_and_blocks_give_the_files_own_rows(seed, monkeypatch):
    monkeypatch.setattr(decoding, "PANEL_VALUES", 1)
    rng = np.random.default_rng(seed)
    table = mixed_table(rng, int(rng.integers(1, 600)))
    piece = piece_of(write("x.parquet", table, row_group_size=int(rng.integers(20, 400))))
    names = [name for name in rng.permutation(table.column_names).tolist() if rng.random() < 0.7]
    block_rows = int(rng.integers(5, 200))
    for group_bytes in (0, ROOMY):
        blocks = list(reader.read(piece, names, Reading(Storage(), block_rows, seed % 2, group_bytes=group_bytes)))
        assert [number for block in blocks for number in block.numbers] == list(range(len(table)))
        assert max(map(len, blocks)) <= block_rows
        for name in names:
            assert pa.chunked_array([block.column(name) for block in blocks]) == table[name]


def test_one_row_group_is_held_at_a_time(monkeypatch):
    x = np.random.default_rng(0).random((3 * 20_001, 100))
    piece = piece_of(write("x.parquet", x, row_group_size=20_001, use_dictionary=False))
    held, by_panels = [], decoding.by_panels

    def watched(*arguments):
        held.append(pa.total_allocated_bytes())
        return by_panels(*arguments)

    monkeypatch.setattr(decoding, "by_panels", watched)
    recipe, how = Recipe(tuple(Source(f"x{j}") for j in range(100))), Reading(Storage(), 1000, group_bytes=ROOMY)
    assert sum(map(len, read_blocks([piece], recipe, how, lambda rows: None))) == len(x)
    assert len(held) == 3
    assert max(held) - held[0] < x.nbytes / 3 / 4


def test_small_files_of_several_kinds_equal_their_rows():
    rng, parts = np.random.default_rng(0), []
    for number in range(90):  # too many for each to have a summary
        x = rng.integers(0, 50, (int(rng.integers(1, 9)), 12))
        columns = {f"x{j}": x[:, j].astype(float if number % 7 else np.int16) for j in range(12)}
        write(f"data/day={number % 2}/{number}.parquet", columns if number % 5 else dict(reversed(columns.items())))
        parts.append(np.column_stack([x, np.full(len(x), number % 2)]))
    x = np.concatenate(parts)
    flags = [f"--columns={name}" for name in [*(f"x{j}" for j in range(12)), "day"]]
    result = succeed("fit", "data", "-o", "store", *flags, *sets(input__filter=[["x0", ">", 4]]))
    result.assert_is_pca_of(x[x[:, 0] > 4])
    assert result["rows_filtered"] == np.count_nonzero(x[:, 0] <= 4)


def test_a_fault_among_small_files_is_placed_in_its_own():
    for number in range(70):
        x = np.random.default_rng(number).random((5, 3))
        x[3, 1] = np.inf if number == 41 else 0
        write(f"data/{number:02d}.parquet", x)
    assert "row 4 of" in (message := refuse("fit", "data", "-o", "store"))
    assert "41.parquet" in message
