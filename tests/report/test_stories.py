"""The shipped pipelines tell the stories that the tutorial says they do."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.report.support import own_part, report, words
from tests.support import ROOT, external, sets, succeed


def run(name):
    outcome = succeed(
        "run", ROOT / "pipelines" / f"{name}.yaml", *sets(output__path=Path("store").absolute().as_posix())
    )
    return outcome, own_part(outcome["paths"]["report"])


def test_crime_index():
    outcome, page = run("crime-index")
    assert "PC1 (78.6%) rises with Assault, Murder and Rape." in words(page)
    assert words(page, 'id="embedded"', "</li>") == "Their labels: State ."
    highest = outcome.table("scores").sort_by([("PC1", "descending")])["State"][:3]
    assert highest.to_pylist() == ["Florida", "Nevada", "Alaska"]


def test_wine_splits_by_colour_as_published(monkeypatch):
    monkeypatch.setenv("WINE", str(external("reference/wine.parquet")))
    published = json.loads(external("reference/expected.json").read_text())["published"]
    _, page = run("wine")
    assert "Along PC1 the rows fall into two groups, of 75.1% and 24.9%. They match “color” for 99.4%" in words(page)

    cells = words(report("--color", "color")[1], 'class="cross"', "</tbody>").replace(",", "").split()
    assert (cells[3], cells[6]) == ("red", "white")
    white_and_red = np.array([cells[7:9], cells[4:6]], int).T
    assert white_and_red == pytest.approx(np.array(published["wine13_pc1_two_gaussians_by_white_red"]), abs=5)


def test_beans_differ_by_variety(monkeypatch):
    monkeypatch.setenv("BEANS", str(external("reference/beans.parquet")))
    _, page = run("beans")
    assert "The first 4 components hold 95.0% of the variance of 16 features over 13,611 rows." in words(page)
    assert "The groups of “Class” differ most along PC1" in words(page)
    assert 'data-chart="rotated"' in page
