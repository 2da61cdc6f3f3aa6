"""The manual's links lead somewhere, it names every flag and setting, and its examples run."""

import json
import re
import shlex
import shutil

import pandas as pd
import pytest

from streampca.cli.commands import cli
from tests.support import ROOT, call

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_commands(example):
    for line in example.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        outcome = call(*arguments)
        assert (program, outcome.status) == ("streampca", 0), outcome.stderr
    return outcome


@pytest.fixture
def _in_a_clone():
    shutil.copytree(ROOT / "pipelines", "pipelines", ignore=shutil.ignore_patterns("sensors"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text(page)):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_command_and_flag_is_named():
    manual = " ".join(text(page) for page in ("commands.md", "report.md", "refits.md"))
    words = set(re.findall(r"[\w-]+", manual))
    for name, command in cli.commands.items():
        assert f"`{name}" in text("commands.md")
        for option in command.params:
            assert option.param_type_name == "argument" or words & set(option.opts), option.opts


def test_every_setting_is_in_its_reference():
    pipeline, config = (json.loads(call("schema", *flags).stdout) for flags in ([], ["--config"]))
    sections = [pipeline["$defs"][each["$ref"].split("/")[-1]] for each in pipeline["properties"].values()]
    for page, schemas in {"pipeline.md": sections, "clusters.md": [config]}.items():
        named = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?`) \|", text(page), re.MULTILINE)))
        assert set(named) >= {key for schema in schemas for key in schema["properties"]}


@pytest.mark.usefixtures("_in_a_clone")
def test_the_tutorial_prints_what_it_shows():
    assert examples("tutorial.md", "text")[0] in run_commands(examples("tutorial.md", "sh")[0]).stdout
    exec(examples("tutorial.md", "python")[0], names := {})
    assert list(names["scores"].nlargest(3, "PC1")["State"]) == ["Florida", "Nevada", "Alaska"]


@pytest.mark.usefixtures("_in_a_clone")
def test_scoring_without_streampca_gives_its_scores():
    run_commands(examples("diagnostics.md", "sh")[0])
    exec("\n".join(examples("outputs.md", "python")), names := {})
    pd.testing.assert_frame_equal(names["scores"], pd.read_parquet("out/usarrests/latest/scores")[["PC1", "PC2"]])


def test_the_examples_of_stores_in_python_run():
    exec("\n".join(examples("python-stores.md", "python")), names := {})
    assert names["loaded"].n_samples_ == names["result"].rows
