"""However a file is decoded, and however small files are joined, the rows are the same."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streampca.engine.budget import LIBRARIES, fit_budget
from streampca.engine.memory_estimate import TASK_SLACK, summary_demand
from streampca.errors import ResourceError
from streampca.features.reading import read_prepared
from streampca.features.recipe import FeatureColumn, Recipe
from streampca.fs.storage import Storage
from streampca.sources.discovery.listing import open_inputs
from streampca.sources.long_text import TEXT_BYTES
from streampca.sources.parquet import decoding, text
from streampca.sources.part import Query, Reading
from tests.support import refuse, sets, succeed, write

ROOMY = 2**30
MEASURE = """import pickle, sys, pyarrow
cores, pieces, query, how = pickle.load(sys.stdin.buffer)
pyarrow.set_cpu_count(cores)
sum(len(rows) for piece in pieces for rows in piece.part.read(piece, query, how))
print(pyarrow.default_memory_pool().max_memory())"""


def piece_of(path):
    return open_inputs([str(path.absolute())], Storage())[0].whole()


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
    block_rows, threads = int(rng.integers(5, 200)), 1 + seed % 2
    for section_bytes in (0, ROOMY):
        blocks = list(
            piece.part.read(
                piece, Query(tuple(names)), Reading(Storage(), block_rows, threads, section_bytes=section_bytes)
            )
        )
        assert [number for block in blocks for number in block.numbers] == list(range(len(table)))
        assert max(map(len, blocks)) <= block_rows
        for name in names:
            assert pa.chunked_array([block.column(name) for block in blocks]) == table[name]


@pytest.mark.parametrize("numbers", [0, 2, 12])
@pytest.mark.parametrize("kind", ["dictionary", "plain", "prefixes", "struct", "list"])
def test_long_text_comes_in_short_blocks_beside_its_own_rows(kind, numbers):
    rng = np.random.default_rng(0)
    long = pa.array([None if row % 7 == 0 else "x" * 10_000 * (row > 1000) + str(row % 5) for row in range(5000)])
    nested = {
        "struct": pa.StructArray.from_arrays([pa.array(np.arange(5000)), long], ["n", "text"]),
        "list": pa.ListArray.from_arrays(np.arange(5001, dtype=np.int32), long),
    }
    table = pa.table({f"x{j}": rng.random(5000) for j in range(numbers)} | {"label": nested.get(kind, long)})
    options = {
        "plain": {"use_dictionary": False},
        "prefixes": {"use_dictionary": False, "column_encoding": {"label": "DELTA_BYTE_ARRAY"}},
    }
    piece = piece_of(write("x.parquet", table, **options.get(kind, {})))
    *features, label = table.column_names
    blocks = list(piece.part.read(piece, Query(tuple(features), (label,)), Reading(Storage(), 3333)))
    assert [number for block in blocks for number in block.numbers] == list(range(len(table)))
    assert max(block.batch.nbytes for block in blocks) < 1.5 * TEXT_BYTES
    for name in table.column_names:
        assert pa.chunked_array([block.column(name) for block in blocks]) == table[name]


@pytest.mark.parametrize(("distinct", "room"), [(5, 0), (100_000, 0), (600_000, ROOMY)])
def test_short_labels_are_read_in_whole_blocks(distinct, room, monkeypatch):
    labels = pa.array(np.arange(max(distinct, 100_000)) % distinct + 10**17).cast(pa.string())
    piece = piece_of(write("x.parquet", {"label": labels}))
    monkeypatch.setattr(text, "beside", None)
    blocks = piece.part.read(piece, Query((), ("label",)), Reading(Storage(), 50_000, text_bytes=room))
    assert {len(block) for block in blocks} == {50_000}


def test_a_footer_with_too_many_entries_is_refused_as_that():
    table = pa.table({"x": [1.0, 2, 4], "y": [3.0, 1, 2]})
    with pq.ParquetWriter("x.parquet", table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(dict.fromkeys(map(str, range(1_000_001)), ""))
    assert "over a million columns, row groups or keys" in refuse("fit", "x.parquet", "-o", "store")


def test_one_row_group_is_held_at_a_time(monkeypatch):
    x = np.random.default_rng(0).random((3 * 20_001, 100))
    piece = piece_of(write("x.parquet", x, row_group_size=20_001, use_dictionary=False))
    held, by_panels = [], decoding.by_panels

    def watched(*arguments):
        held.append(pa.total_allocated_bytes())
        return by_panels(*arguments)

    monkeypatch.setattr(decoding, "by_panels", watched)
    recipe, how = (
        Recipe(tuple(FeatureColumn(f"x{j}") for j in range(100))),
        Reading(Storage(), 1000, section_bytes=ROOMY),
    )
    assert sum(len(each.block) for each in read_prepared([piece], recipe, how)) == len(x)
    assert len(held) == 3
    assert max(held) - held[0] < x.nbytes / 3 / 4


def assert_decodes_within_budget(pieces, cores, limit=None):
    """Without a limit, at the least that is accepted. Arrow's peak cannot be reset, so a fresh process reads."""
    recipe = Recipe(tuple(map(FeatureColumn, pieces[0].part.schema.columns)))
    demand = summary_demand([piece.part for piece in pieces], recipe, 1, "gram", 10**6, 0)
    with pytest.raises(ResourceError) as refusal:
        fit_budget(demand, cores, 0, 0)
    budget = fit_budget(demand, cores, limit or refusal.value.needed + 10**6, 0)
    job = pickle.dumps((cores, pieces, recipe.query, budget.reading(Storage())))
    peak = int(subprocess.run([sys.executable, "-c", MEASURE], input=job, stdout=subprocess.PIPE, check=True).stdout)
    assert 0 < peak <= budget.peak - LIBRARIES - TASK_SLACK - budget.block_rows * demand.per_row


def test_threads_decode_no_more_panels_than_were_budgeted():
    x = np.random.default_rng(0).random((20_000, 80))
    assert_decodes_within_budget([piece_of(write("x.parquet", x))], 32)


def test_small_integers_are_budgeted_at_the_width_that_decoding_them_takes():
    x = np.random.default_rng(0).integers(0, 99, (12, 2_000_000), np.int8).T
    assert_decodes_within_budget([piece_of(write("x.parquet", x, row_group_size=len(x)))], 1, ROOMY)


def test_a_file_that_must_be_streamed_takes_no_room_from_one_that_must_be_held():
    x = np.random.default_rng(0).random((20_000, 80), np.float32)
    decimals = {f"x{j}": pa.array(x[:7000, j]).cast(pa.decimal128(18, 9)) for j in range(80)}
    files = write("floats.parquet", x), write("decimals.parquet", decimals, use_dictionary=False)
    assert_decodes_within_budget(list(map(piece_of, files)), 1)


@pytest.mark.parametrize("columns", [3, 12])
@pytest.mark.parametrize(("place", "count"), [(2, b"\x80\x00"), (-1, b"\x98\x11")], ids=["0 values", "1100 rows"])
def test_a_row_group_shorter_than_its_footer_says_is_refused(columns, place, count):
    x = np.random.default_rng(0).random((1000, columns))
    path = write("x.parquet", x, write_statistics=False)
    content = bytearray(path.read_bytes())
    start = len(content) - piece_of(path).part.footer_bytes
    # Thrift's 1000: the rows of the file, the values of each column, then the rows of the group.
    at = list(re.compile(b"\x16\xd0\x0f").finditer(content, start))[place].end()
    content[at - 2 : at] = count
    path.write_bytes(content)
    assert "x.parquet could not be read: a row group holds fewer rows" in refuse("fit", path, "-o", "store")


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


def test_a_damaged_column_name_is_blamed_on_its_file():
    path = write("x.parquet", {"height": [1.0, 2, 4], "width": [3.0, 1, 2]}, store_schema=False)
    path.write_bytes(path.read_bytes().replace(b"height", b"he\xffght"))
    assert "x.parquet could not be read" in refuse("fit", path, "-o", "store")
