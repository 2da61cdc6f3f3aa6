"""`filter`, on columns of every type and on partition keys."""

import operator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.oracle import B
from tests.support import refuse, sets, succeed, write

FIT = ("fit", "data", "-o", "model")
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}
COMPARISONS |= {">=": operator.ge}
DAYS = [date(2026, 1, day) for day in (9, 10, 31)]
HOURS = [datetime(2026, 1, 31, hour, tzinfo=UTC) for hour in (6, 7, 8)]
CENTS = [Decimal(text) for text in ("0.10", "0.20", "1.50")]

# Three rising values, their type, what the user types, and where that falls among them.
CASES = [
    ([1, 2, 10], pa.int8(), "2", 1),
    ([1, 2, 10], pa.int8(), "2.5", 1.5),
    ([1, 2, 10], pa.uint8(), "-1e3", -1),
    ([10**18 - 1, 10**18, 10**18 + 1], pa.int64(), "1e18", 1),
    ([0, 2**63, 2**64 - 1], pa.uint64(), "0.5", 0.5),
    ([-1, -0.0, 1], pa.float64(), "0", 1),
    ([0, 0.1, 1], pa.float32(), "0.1", 1),
    ([0, 0.5, 1], pa.float16(), "0.5", 1),
    (CENTS, pa.decimal32(5, 2), "0.2", 1),
    (CENTS, pa.decimal128(5, 2), "0.125", 0.5),
    (["a", "no", "süd"], pa.string_view(), "no", 1),
    (["a", "b", "c"], pa.dictionary(pa.int8(), pa.string()), "b", 1),
    (["20260109", "20260110", "20260131"], pa.string(), "20260110", 1),
    (DAYS, pa.date32(), "2026-01-10", 1),
    (HOURS, pa.timestamp("ns"), "2026-01-31 07:00", 1),
    (HOURS, pa.timestamp("ms", "Europe/Paris"), "2026-01-31T08:00:00", 1),
    (HOURS, pa.timestamp("us", "Asia/Tokyo"), "2026-01-31T07:00:00Z", 1),
    ([time(6), time(7), time(8)], pa.time64("us"), "07:00", 1),
    ([UUID(int=each).bytes for each in (1, 2, 3)], pa.uuid(), str(UUID(int=2)), 1),
]


def passing(*conditions):
    """The ids of the rows that pass. Each is there twice, as a fit needs two rows."""
    result = succeed(*FIT, *sets(input__filter=list(conditions)), "--accept")
    assert result["rows"] == result.table("scores").num_rows
    return sorted(set(result.table("scores")["id"].to_pylist()))


def write_values(values, type=None, **options):
    twice = pa.array([value for value in values for _ in range(2)], type)
    write("data/a.parquet", {"id": np.arange(len(twice)) // 2, "x": np.arange(len(twice)), "v": twice}, **options)


@pytest.mark.parametrize(("values", "type", "text", "place"), CASES, ids=str)
def test_a_value_means_what_its_columns_type_needs(values, type, text, place):
    """In row groups of one value each, so that their statistics decide too."""
    write_values([*values, None], type, row_group_size=2)
    for name in ("==", "!=", "<=", ">"):
        arguments = (*FIT, "--exclude", "v", *sets(input__filter=[["v", name, text]]))
        if expected := [at for at in range(3) if COMPARISONS[name](at, place)]:
            result = succeed(*arguments)
            assert result.table("scores")["id"].to_pylist() == np.repeat(expected, 2).tolist(), name
            assert result["rows_filtered"] == 8 - 2 * len(expected)
        else:
            assert "`filter` left out 8" in refuse(*arguments)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (["v", "in", ["a", "c", "z"]], [0, 2]),
        (["v", "not in", ["a", "c"]], [1]),
        (["v", "in", ["a", None]], [0, 3]),
        (["v", "==", None], [3]),
        (["v", "is not", None], [0, 1, 2]),
        (["v", "<", "b"], [0]),
        (["v", ">=", "b"], [1, 2]),
    ],
)
@pytest.mark.parametrize("as_key", [False, True])
def test_lists_and_nulls_work_alike_on_columns_and_keys(condition, expected, as_key):
    for at, value in enumerate(["a", "b", "c", None]):
        folder, column = (f"v={value or '__HIVE_DEFAULT_PARTITION__'}", {}) if as_key else (".", {"v": [value] * 2})
        write(f"data/{folder}/{at}.parquet", {"id": [at] * 2, "x": [0.0, at + 1]} | column)
    result = succeed(*FIT, *sets(input__filter=[condition]))
    files = pq.ParquetDataset(result["paths"]["scores"], partitioning=None).read()
    assert sorted(set(files["id"].to_pylist())) == expected


def test_booleans_may_be_typed_as_yes_and_no():
    write_values([True, False])
    assert (passing(["v", "==", "yes"]), passing(["v", "==", False])) == ([0], [1])


def test_row_groups_and_partitions_that_cannot_pass_are_not_read():
    path = write("data/day=9/a.parquet", {"x": [*B[:, 0], *[77.0] * 4], "y": [*B[:, 1]] * 2}, row_group_size=4)
    start = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    content = path.read_bytes()
    path.write_bytes(content[:start] + b"\xff" * 30 + content[start + 30 :])
    write("data/day=10/a.parquet", B).write_bytes(b"never opened")
    result = succeed(*FIT, *sets(input__filter=[["x", "<", 50], ["day", "<=", 9]]))
    result.assert_is_pca_of(B)
    assert result["rows_filtered"] == 4
    assert "could not be read" in refuse(*FIT, *sets(input__filter=[["x", "<", 99], ["day", "<=", 9]]))


def test_rows_that_are_filtered_out_may_hold_anything():
    write("data/a.parquet", {"x": [*B[:, 0] + 20, np.inf, None, -1], "y": [*B[:, 1], 0, 0, 0], "ok": [1] * 4 + [0] * 3})
    result = succeed(*FIT, "--exclude", "ok", *sets(input__filter=["ok", "==", 1], input__log="x"))
    result.assert_is_pca_of(np.column_stack([np.log(B[:, 0] + 20), B[:, 1]]))


@pytest.mark.parametrize(
    ("keys", "condition", "expected"),
    [
        (["01", "2", "10"], ["in", [1, 10]], [0, 2]),
        (["01", "2", "10"], [">", 1], [1, 2]),
        (["1.1", "1.10", "1.2"], ["==", "1.10"], [1]),
        (["20260109", "20260110", "20260201"], ["in", ["2026-01-10"]], [1]),
        (["2026-1-9", "2026-1-10", "2026-2-1"], ["<=", "2026-01-10"], [0, 1]),
        (["true", "false"], ["==", "True"], [0]),
    ],
)
def test_keys_compare_as_numbers_or_dates(keys, condition, expected):
    for at, key in enumerate(keys):
        write(f"data/k={key}/a.parquet", {"id": [at] * 2, "x": [0.0, 1]})
    assert passing(["k", *condition]) == expected


@pytest.mark.parametrize(
    ("condition", "cause", "status"),
    [
        (["x", ">", "high"], "'high' cannot be compared with column 'x'", 2),
        (["seen", ">", "31/01/2026"], "Write times as 2026-01-31", 2),
        (["day", "<=", "31.01.2026"], "cannot be compared with the partition day=2026-01-31", 2),
        (["age", ">", 9], "10 comes before 9", 1),
        (["sean", "==", 1], "Did you mean 'seen'?", 2),
        (["x", "~", 1], "not one of ==", 2),
        (["x", "==", [1, 2]], "for several, use `in`", 2),
    ],
)
def test_a_comparison_that_would_mislead_is_refused(condition, cause, status):
    write("data/day=2026-01-31/a.parquet", {"x": [1, 2], "seen": DAYS[:2], "age": ["10", "11"]})
    assert cause in refuse(*FIT, *sets(input__filter=[condition]), status=status)


@pytest.mark.parametrize("start", ["2026-11-01T04:00", "2026-03-08T05:00"])
@pytest.mark.parametrize("comparison", ["<", ">=", "=="])
@pytest.mark.parametrize("minute", [65, 120, 145])
def test_zoned_times_are_instants_when_the_clocks_change(start, comparison, minute):
    times = np.datetime64(start, "us") + np.arange(240).repeat(2) * np.timedelta64(1, "m")
    rows = np.random.default_rng(0).standard_normal((480, 2))
    zoned = pa.array(times).cast(pa.timestamp("us", "America/New_York"))
    write("data/a.parquet", {"at": zoned, "x": rows[:, 0], "y": rows[:, 1]}, row_group_size=20)
    result = succeed(*FIT, *sets(input__filter=["at", comparison, f"{times[2 * minute]}Z"]))
    result.assert_is_pca_of(rows[COMPARISONS[comparison](times, times[2 * minute])])
