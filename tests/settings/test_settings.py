"""Pipelines and configs as people type and save them."""

import re
from datetime import date
from pathlib import Path

import pytest

from streampca.errors import SettingsError
from streampca.settings.loading import load_config, load_pipeline
from tests.oracle import B
from tests.support import ROOT, refuse, succeed, write

PATHS = "input:\n  path: data\noutput:\n  path: model\n"
SHIPPED = sorted([*ROOT.glob("pipelines/*.yaml"), *ROOT.glob("configs/*.yaml"), *ROOT.glob("streampca/**/*.yaml")])
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t\n").replace("\n \t", "\n ").encode(),
    "wider indent": lambda text: re.sub(r"(?m)^ +", r"\g<0>\g<0>", text).encode(),
    "pasted from a page": lambda text: re.sub(r"(?m)^ +|(?<=:) ", lambda m: "\xa0" * len(m[0]), text).encode(),
    "document markers": lambda text: f"%YAML 1.2\n---\n{text}\n...\n".encode(),
}


def save(text, name="pipeline.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def with_input(lines):
    return save(f"output: {{path: model}}\ninput:\n  path: data\n  {lines}\n")


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_shipped_files_mean_the_same_however_they_are_saved(path, monkeypatch):
    text, load = path.read_text("utf-8"), load_config if path.parent.name == "configs" else load_pipeline
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "1")
    expected = load(save(text))
    for way, saved in SAVED.items():
        assert load(save(saved(text))) == expected, way


@pytest.mark.parametrize("way", ["notepad", "powershell"])
def test_names_dates_and_variables_as_typed(way, monkeypatch):
    names = ["no", "on", "2024", "007", "1.10", "2026-01-31", "Größe"]
    rows = [[at * column % 5 for column in range(1, 8)] for at in range(4)]
    days = [date(2026, 1, day) for day in (1, 2, 31, 31)]
    write("project/data/a.parquet", dict(zip(names, zip(*rows, strict=True), strict=True)) | {"day": days})
    monkeypatch.setenv("DAY", "2026-01-02")
    text = f"""
        input:
          path: data
          columns: [{", ".join(names)}]
          keep: day
          filter: [[day, ">=", ${{DAY}}], [day, "<=", 2026-01-31]]
        model:
          components: 95%
          scale: no
        refit:
          # window: {{by: day, last: ${{UNSET}}}}
        output:
          path: ${{OUT:-out}}/model
    """
    result = succeed("run", save(SAVED[way](text), "project/pipeline.yaml"))
    result.assert_is_pca_of(rows[1:])
    assert result["columns"]["features"] == names
    assert result["store"] == str(Path("project/out/model").absolute())


def test_a_tilde_is_the_home_folder_and_flags_are_relative_to_the_shell(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    write("home/data/a.parquet", B)
    save(PATHS.replace("data", "~/data"), "home/pipeline.yaml")
    result = succeed("run", "~/pipeline.yaml", "--set", "output.path=here")
    assert (result["rows"], result["store"]) == (4, str(Path("here").absolute()))


@pytest.mark.parametrize(
    ("text", "value"), [("3", 3), ("1", 1), ("1.0", 1.0), (".9", 0.9), ("95%", 0.95), ("99.9 %", 0.999), ("All", "all")]
)
def test_components(text, value):
    found = load_pipeline(save(f"{PATHS}model:\n  components: {text}")).model.components
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "value"), [("4GB", 4e9), ("4 GiB", 4 * 2**30), ("1.5g", 1.5e9), ("512Mi", 2**29), ("2e9", 2e9)]
)
def test_sizes(text, value):
    assert load_config(save(f"memory: {text}")).memory == value


@pytest.mark.parametrize(("text", "value"), [("90", 90), ("10m", 600), ("1h30m", 5400), ("2 days", 172_800)])
def test_durations(text, value):
    assert load_pipeline(with_input(f"min_age: {text}")).input.min_age == value


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("[${A}, b]", ["a: [#1", "b"]),
        ("x${UNSET:-y}${EMPTY:-z}${UNSET:-}", ["xyz"]),
        ("['${UNSET:-a, b}', $A, '$${A}']", ["a, b", "$A", "${A}"]),
    ],
)
def test_a_variables_value_stays_text(text, names, monkeypatch):
    monkeypatch.setenv("A", "a: [#1")
    monkeypatch.setenv("EMPTY", "")
    assert load_pipeline(with_input(f"columns: {text}")).input.columns == names


def test_anchors_and_merges():
    text = "refit:\n  window: {<<: [&by {by: day}, {by: hour, last: 3}], last: 5}\n  half_life: {<<: *by, after: 2}"
    refit = load_pipeline(save(PATHS + text)).refit
    assert (refit.window.by, refit.window.last, refit.half_life.by) == (["day"], 5, ["day"])


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("colums: [a]", "line 4: `input.colums` is not a setting. Did you mean 'columns'?"),
        ("scale: true", "It belongs at `model.scale`."),
        ("path: other", "line 4: the key 'path' is repeated. It first stands at pipeline.yaml, line 3."),
        ("missing: skip", "line 4: `input.missing` should be 'error', 'drop' or 'mean', not 'skip'."),
        ("min_age: soon", "such as 90s"),
        ("columns: [a, null]", "needs quotes"),
        ("columns: ${UNSET}", "line 4: the environment variable UNSET is unset or empty"),
        ("columns: ${UNSET-a}", "write a variable as ${NAME} or ${NAME:-default}"),
        ("columns: [${UNSET:-a,b}]", "in quotes if the default has a comma"),
        ("exclude: *_raw", "needs single quotes"),
        ("filter: [[x, >, 1]]", "needs single quotes"),
        ("filter: [[x, !=, 1]]", "needs single quotes"),
        ("filter: x > 1", "[column, operator, value]"),
        ('keep: "C:\\data"', "a Windows path"),
        ("keep: a\n\tlog: b", "Indent with spaces"),
        ("keep: ü\n```", "line 5: this is not valid YAML ('`' cannot start a key or a value)"),
        ("keep: !!python/name:os.getcwd", "tags are not allowed"),
        ("keep: a\n---\nmodel: {}", "a second YAML document"),
        ("keep: a\x1a", "U+001A"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(lines, cause):
    assert cause in refuse("run", with_input(lines), status=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "`input.path` is required"),
        (b"input:data", "a space after each colon"),
        (b"input: data\noutput: {path: model}", "`input` takes keys of its own, such as `path: …`"),
        ((PATHS + "# Größe").encode("cp1252"), "Save it as UTF-8"),
        (b"PAR1\x15", "is Parquet, not YAML"),
    ],
)
def test_a_file_that_is_no_pipeline(content, cause):
    assert cause in refuse("run", save(content), status=2)


@pytest.mark.parametrize("text", ["memory: 4", "memory: lots", "workers: 0"])
def test_a_config_value_that_cannot_be_meant(text):
    with pytest.raises(SettingsError, match=f"line 1: `{text.partition(':')[0]}` should be"):
        load_config(save(text))


@pytest.mark.parametrize("text", ["storage_options: {s3: hunter2}", "storage_options: {s3: {secret: 'hunter2}}"])
def test_a_mistake_in_a_config_never_shows_a_secret(text):
    with pytest.raises(SettingsError) as raised:
        load_config(save(text))
    assert "hunter2" not in str(raised.value)


def doubling(first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


PAST_A_LIMIT = {
    "limit of 4 MiB for settings": "#" * (4 * 2**20 + 1),
    "limit of 20 levels": "a: " + "[" * 21,
    "limit of 250,000 values": doubling("x"),
    "limit of 4 MiB, counting aliases": doubling("x" * 100_000),
    "not a known alias": "a: &a [*a]",
}


@pytest.mark.parametrize("cause", PAST_A_LIMIT)
def test_limits(cause):
    assert cause in refuse("run", save(PAST_A_LIMIT[cause]), status=2)


def test_the_limits_leave_room_for_a_list_of_every_gene():
    names = [f"ENSG{number:011d}" for number in range(60_000)]
    source = load_pipeline(with_input(f"columns: &all [{', '.join(names)}]\n  log1p: *all")).input
    assert source.columns == source.log1p == names
