"""The page in a real browser."""

import re
import shutil
from contextlib import chdir, contextmanager
from itertools import combinations

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from streampca.report import FIGURES
from tests.report.support import correlated
from tests.support import components, sets, succeed, write

PATIENCE = 120_000  # milliseconds
QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]

NAMES = ["<b>bold</b>", "</script><!--", "%{x} & $a$ &lt;", "<a href='x'>a</a>"]
GROUPS = ["<i>one</i>", "<img src=x onerror=a()>"]
COLOUR, LABEL = "<u>kind</u>", "<s>name</s>"
ROWS = 1_200  # enough to be drawn by WebGL


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A store of two versions with every option on, and markup in every name."""
    folder, rows = tmp_path_factory.mktemp("browser"), correlated(ROWS, len(NAMES))
    rows[-1] = 30
    with chdir(folder):
        for part, numbers in enumerate(np.split(np.arange(ROWS), 2)):
            labels = {COLOUR: np.array(GROUPS)[numbers % 2], LABEL: [f"<em>{number}</em>" for number in numbers]}
            write(f"data/<hr>{part}.parquet", dict(zip(NAMES, rows[numbers].T, strict=True)) | labels)
            outcome = succeed("fit", "data", "-o", "<q>", "-k", 3, *sets(output__outliers=True, model__varimax=True))
        succeed("report", "<q>", "-o", "report.html", "--color", COLOUR, "--label", LABEL)
    return (folder / "report.html").as_uri(), components(outcome.table("scores"))


@contextmanager
def opened(url, width, flags):
    """Fails afterwards if the page logged an error or asked for anything."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET + flags, timeout=PATIENCE)
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(PATIENCE)
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        settle(page)
        yield page
        browser.close()
    assert errors == []
    assert [each for each in requests if not each.startswith(("data:", "blob:"))] == [url]


def settle(page):
    expect(page.locator("[data-chart]:not([data-drawn])")).to_have_count(0, timeout=PATIENCE)


def plot(page, name):
    return page.locator(f'[data-chart="{name}"] .plot')


def choose(page, name, **choices):
    for menu, label in choices.items():
        page.locator(f'[data-chart="{name}"] select[name="{menu}"]').select_option(label=label)
    settle(page)


def test_on_a_desktop(fitted):
    url, scores = fitted
    with opened(url, 1200, SOFTWARE_WEBGL) as page:
        check_markup_shows_as_text(page)
        check_menus_redraw(page, scores)
        check_every_figure_draws(page)  # last, as taking a picture of a plot dismantles it


def check_every_figure_draws(page):
    assert sorted(page.locator("[data-chart]").evaluate_all("all => all.map(f => f.dataset.chart)")) == sorted(FIGURES)
    colourful = """async (plot) => {
        const image = new Image();
        image.src = await Plotly.Snapshot.svgToImg({svg: Plotly.Snapshot.toSVG(plot), format: "png", promise: true,
            canvas: document.createElement("canvas"), width: plot.clientWidth, height: plot.clientHeight});
        await image.decode();
        const pen = new OffscreenCanvas(image.width, image.height).getContext("2d");
        pen.drawImage(image, 0, 0);
        const pixels = pen.getImageData(0, image.height / 5, image.width, image.height).data;  // below the legend
        return pixels.filter((red, at) => at % 4 === 0 && Math.abs(red - pixels[at + 2]) > 50).length;
    }"""
    for name in FIGURES:
        assert plot(page, name).evaluate(colourful) > 200, name


def check_markup_shows_as_text(page):
    assert page.locator("h1").inner_text() == "<q>"
    assert (
        page.locator("main :is(img, u, s, em, hr, q, a), header :is(b, i, u, em, a), .plot :is(a, [href])").count() == 0
    )
    assert page.locator("#feature-table tbody th").all_inner_texts() == NAMES
    assert sorted(plot(page, "loadings").locator(".ytick").all_text_contents()) == sorted(NAMES)
    assert set(NAMES) <= set(plot(page, "circle").locator(".annotation-text").all_text_contents())
    assert plot(page, "biplot").locator(".legendtitletext, .legendtext").all_text_contents() == [COLOUR, *GROUPS]
    assert f"<em>{ROWS - 1}</em>\nrow 600 of <hr>1.parquet" in page.locator("#worst tbody tr").first.inner_text()

    ring = plot(page, "outliers").locator(".point").first
    ring.scroll_into_view_if_needed()
    box = ring.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(plot(page, "outliers").locator(".hovertext")).to_contain_text(f"<em>{ROWS - 1}</em>", timeout=PATIENCE)


def check_menus_redraw(page, scores):
    choose(page, "biplot", x="PC3", y="PC1")
    for group, (x, y, names) in enumerate(plot(page, "biplot").evaluate("p => p.data.map(t => [t.x, t.y, t.text])")):
        rows = np.array([int(re.search(r"\d+", name)[0]) for name in names])
        assert sorted(rows) == list(range(group, ROWS, 2))
        np.testing.assert_allclose(np.c_[x, y], scores[rows][:, [2, 0]], rtol=1e-6)
    choose(page, "biplot", colour=NAMES[0])
    assert plot(page, "biplot").locator(".cbtitle").text_content() == NAMES[0]
    choose(page, "biplot", colour="(none)")
    choose(page, "density", component="PC2")
    assert page.locator("[data-beside]:visible h3").all_inner_texts() == ["The mixture on PC2"]


def test_on_a_phone_without_webgl(fitted):
    with opened(fitted[0], 360, ["--disable-3d-apis"]) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert plot(page, "biplot").locator(".scatterlayer .point").count() == ROWS
        assert "needs WebGL" in plot(page, "scores_3d").inner_text()
        names = plot(page, "circle").locator(".annotation-text").filter(has_text=re.compile("."))
        boxes = [name.bounding_box() for name in names.all()]
        assert len(boxes) == len(NAMES)
        assert all(box["x"] > 0 and box["x"] + box["width"] < 360 for box in boxes)
        for one, other in combinations(sorted(boxes, key=lambda box: box["x"]), 2):
            assert one["x"] + one["width"] < other["x"] or abs(one["y"] - other["y"]) > one["height"] - 2
