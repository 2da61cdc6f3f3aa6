"""A report tells of its own version and those before it."""

import shutil
from pathlib import Path

import pytest

from tests.report.support import correlated, findings, fit, own_part, report, words
from tests.support import succeed, write


def grow(versions, *flags):
    for version in range(versions):
        write(f"data/{version}.parquet", correlated(50, 3, seed=version))
        yield fit(*flags)


def test_history_holds_each_versions_shares_and_drift_across_a_prune():
    outcomes = list(grow(3))
    succeed("prune", "store", "--keep-versions", 2)
    write("data/last.parquet", correlated(50, 3, seed=9))
    outcomes.append(fit())
    history = findings().history
    assert [(each.number, each.rows) for each in history] == [(1, 50), (2, 100), (3, 150), (4, 200)]
    assert [each.drift for each in history] == [outcome["drift"] for outcome in outcomes]
    assert history[0].ratios == []
    assert history[2].ratios == pytest.approx(outcomes[2].variances / outcomes[2].variances.sum())


def test_a_run_with_a_report_outlives_the_loss_of_earlier_versions():
    outcomes = list(grow(3, "--report"))
    Path("store/log/0000000001.json").unlink()
    shutil.rmtree(Path(outcomes[1]["paths"]["variance"]).parent)
    write("data/last.parquet", correlated(50, 3, seed=9))
    assert "Against version 3 there are 50 rows more" in words(own_part(fit("--report")["paths"]["report"]))
    assert [(each.number, len(each.ratios)) for each in findings().history] == [(2, 0), (3, 3), (4, 3)]


def test_report_of_an_earlier_version_ends_there():
    list(grow(3))
    outcome, page = report("--version", 2)
    assert (outcome["version"], outcome["rows_sampled"]) == (2, 100)
    assert "Against version 1 there are 50 rows more" in words(page)
    assert 'data-chart="drift"' not in report("--version", 1)[1]


def test_report_written_with_a_version_is_the_one_that_the_command_writes():
    *_, last = grow(2, "--report")
    assert own_part(last["paths"]["report"]) == report()[1]
