"""People send the page on, so it holds only the labels that it lists. Any label can colour or name the rows."""

import datetime as dt
import os
import re
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from streampca.report import figure
from tests.report.support import columns, correlated, findings, fit, report, words
from tests.support import refuse, sets, write


def test_only_labels_asked_for_or_of_few_values_are_embedded():
    rows = 60_000
    labels = {
        "fifty": [f"fifty-{row % 50}" for row in range(rows)],
        "more": [f"secret-{row * 51 // rows}" for row in range(rows)],
        "email": [f"secret-{row}@example.org" if row % 1000 == 0 else None for row in range(rows)],  # few in a sample
        "name": [f"person-{row}" for row in range(rows)],
    }
    table = pa.table(columns(correlated(rows, 3)) | labels)
    for part in range(3):
        write(f"data/{part}.parquet", table.slice(part * 20_000, 20_000))
    fit("-k", 2, "--outliers")

    outcome, page = report()
    assert outcome["embedded"] == ["fifty"]
    assert "fifty-" in page
    assert "secret-" not in page
    assert "person-" not in page

    outcome, page = report("--label", "name")
    assert outcome["embedded"] == ["name", "fifty"]
    assert words(page, 'id="embedded"', "</li>") == "Their labels: name , fifty ."
    assert 10_000 <= len(set(re.findall(r"person-\d+", page))) <= 10_010  # the sample and the worst rows
    assert "secret-" not in page


def test_no_folder_or_many_valued_partition_key_is_given_away():
    for customer in range(51):
        write(f"data/customer=secret{customer}/year=2026/a.parquet", correlated(4, 3, seed=customer) ** 3)
    fit("-k", 2, "--outliers")
    _, page = report()
    assert "of customer=…/year=2026/a.parquet" in page
    assert "secret" not in page
    assert os.getcwd() not in page


def test_excluded_label_is_embedded_only_when_asked_for():
    write("data/a.parquet", columns(correlated(60, 3)) | {"diagnosis": ["secret-a", "secret-b"] * 30})
    fit("--exclude", "diagnosis")
    assert "secret-" not in report()[1]
    assert "secret-a" in report("--color", "diagnosis")[1]


LABELS = {
    "category": (pa.array(["b", "a", None]).dictionary_encode(), ["(missing)", "a", "b"]),
    "view": (pa.array(["b", "a", "é"], pa.string_view()), ["a", "b", "é"]),
    "numbered": (pa.array(["10", "9", "2"]), ["2", "9", "10"]),
    "flag": (pa.array([True, False, None]), ["false", "true", "(missing)"]),
    "half": (pa.array(np.array([0.5, 1, 2], np.float16)), ["0.5", "1", "2"]),
    "money": (pa.array([Decimal("1.50"), Decimal("0.25"), Decimal("1.50")]), ["0.25", "1.50"]),
    "day": (
        pa.array([dt.date(2026, 1, 2), dt.date(2026, 1, 1), dt.date.max]),
        ["2026-01-01", "2026-01-02", "9999-12-31"],
    ),
    "time": (pa.array([0, 0, 10**9], pa.timestamp("ns", "UTC")), ["1970-01-01 00:00:00Z", "1970-01-01 00:00:01Z"]),
    "uuid": (pa.array([uuid.UUID(int=1).bytes] * 3, pa.uuid()), ["000000000000…00000000001"]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_label_of_any_type_colours_and_names_rows(kind):
    values, groups = LABELS[kind]
    write("data/a.parquet", columns(correlated(30, 3)) | {"label": pa.concat_arrays([values] * 10)})
    fit("--columns", "x*", "--keep", "label", "-k", 2, *sets(output__outliers={"confidence": 0.5}))
    assert findings().sample.labels.column_names == ["label"] * (len(groups) > 1)
    traces = figure(findings("label", "label"), "biplot").data
    assert [trace.name for trace in traces] == groups
    assert sum(len(trace.text) for trace in traces) == 30


def test_many_numbers_or_dates_become_a_scale_and_many_names_share_a_group():
    days = [str(dt.date(2026, 1, 1) + dt.timedelta(row % 30)) for row in range(90)]
    rows = correlated(90, 3)
    write("data/a.parquet", columns(rows) | {"day": days, "town": [f"town {row % 30}" for row in range(90)]})
    fit()
    (trace,) = figure(findings("x1"), "biplot").data
    assert sorted(trace.marker.color) == sorted(rows[:, 1])
    assert figure(findings("day"), "biplot").layout.coloraxis.colorbar.ticktext == ("2026-01-01", "2026-01-30")
    traces = figure(findings("town"), "biplot").data
    assert (len(traces), traces[0].name, len(traces[0].x)) == (20, "(11 others)", 33)


def test_any_element_of_a_vector_can_be_the_colour():
    rows = correlated(200, 60) * np.r_[np.ones(59), 1e-3]
    write("data/a.parquet", {"emb": rows.tolist()})
    fit()
    assert sorted(figure(findings("emb[59]"), "biplot").data[0].marker.color) == sorted(rows[:, 59])
    assert "holds lists of numbers" in refuse("report", "store", "-o", "r.html", "--color", "emb", status=2)


def test_wrong_names_and_outputs_are_refused_and_nothing_is_lost():
    source = write("data/a.parquet", columns(correlated(20, 3)) | {"species": ["a", "b"] * 10, "tags": [["a"]] * 20})
    before = source.read_bytes()
    fit()
    assert "Did you mean 'species'?" in refuse("report", "store", "-o", "r.html", "--color", "Specis", status=2)
    assert "--label names 'tags', which holds" in refuse("report", "store", "-o", "r.html", "--label", "tags", status=2)
    assert "is a folder" in refuse("report", "store", "-o", "data", status=2)
    assert "would overwrite" in refuse("report", "store", "-o", source, status=2)
    assert source.read_bytes() == before
    assert not Path("r.html").exists()


def test_page_stays_under_10_mb_at_its_fullest():
    """Values that need float64, long labels of the characters that cost most to escape, and every colour."""
    random, rows = np.random.default_rng(0), 11_000
    labels = {f"label{at}": random.integers(50, size=rows).astype(str) for at in range(25)}
    labels["name"] = [f"{row}{'<' * 50}{chr(34) * 50}{'😀' * 50}" for row in range(rows)]
    features = {f"{'a long name, ' * 8}{name}": column for name, column in columns(correlated(rows, 110) + 1e9).items()}
    write("data/a.parquet", features | labels | {"id": np.arange(rows) + 10**15})
    fit("-k", 105, "--outliers")
    report("--label", "name", "--color", "id")
    assert os.path.getsize("report.html") < 10_000_000
