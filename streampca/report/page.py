"""The report: one HTML file that holds its data, its styles and plotly.js."""

from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from typing import Any

import numpy as np
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from streampca import errors
from streampca.core.model.choosing import TIE
from streampca.report import payload, story, style
from streampca.report.colouring import colouring
from streampca.report.components import MOST_ARROWS, MOST_BARS
from streampca.report.figures import FIGURES, Figure, has_rows
from streampca.report.findings import PLOTTED_COMPONENTS, Findings
from streampca.report.names import shortened
from streampca.report.rows import cross_table, mixture_of

MOST_LISTED = 100  # components in the variance table, and in the choice of loadings


@dataclass(frozen=True)
class Chart:
    """A figure drawn for every combination of its options, so that the page's script has only to pick one."""

    choices: dict[str, range]
    chosen: dict[str, int]
    variants: dict[str, style.Spec]  # by the options' values, joined with commas

    @classmethod
    def of(cls, figure: Figure, findings: Findings, **preferred: int) -> Chart:
        most = PLOTTED_COMPONENTS if len(figure.defaults) > 1 else MOST_LISTED
        choices = {option: figure.choices(findings, option)[:most] for option in figure.defaults}
        variants = {",".join(map(str, values)): figure.draw(findings, *values) for values in product(*choices.values())}
        return cls(choices, figure.defaults | preferred, variants)

    @property
    def is_coloured(self) -> bool:
        return has_rows(next(iter(self.variants.values())))


def render(findings: Findings, title: str) -> str:
    preferred = {"density": {"component": story.split_component(findings) or 1}}
    charts = {
        name: Chart.of(figure, findings, **preferred.get(name, {}))
        for name, figure in FIGURES.items()
        if not figure.lacks(findings)
    }
    colours = _colour_choices(findings)
    colourings = [colouring(findings, name) for name in colours]
    document = {
        "template": style.TEMPLATE,
        "charts": {
            name: {"options": list(chart.choices), "variants": chart.variants} for name, chart in charts.items()
        },
        "colourings": [{"codes": each.codes, "parts": each.parts, "layout": each.layout} for each in colourings],
    }
    environment = Environment(
        loader=PackageLoader("streampca.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=style.percent, number=_number, counted=errors.count, shortened=shortened, whole="{:,}".format
    )
    return environment.get_template("page.html").render(
        title=title,
        findings=findings,
        model=findings.model,
        story=story.story(findings),
        reaches={share: story.needed(findings, share) for share in (0.8, 0.9, 0.95, 0.99)},
        above_average=_above_average(findings),
        listed=min(len(findings.model.ratios), MOST_LISTED),
        most_bars=MOST_BARS,
        most_arrows=MOST_ARROWS,
        charts=charts,
        colours=colours,
        mixtures={
            component: (mixture_of(findings, component), cross_table(findings, component))
            for component in (charts["density"].choices["component"] if findings.sample else ())
        },
        features=_feature_rows(findings),
        payload=payload.encode(document),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
    )


def _colour_choices(findings: Findings) -> list[str | None]:
    """The chosen colour comes first."""
    if not findings.sample:
        return []
    labels = [name for name in findings.sample.labels.column_names if name != findings.label]
    features = [findings.names[feature] for feature in findings.plotted()]
    return list(dict.fromkeys([findings.color, None, *labels, *features]))


def _above_average(findings: Findings) -> int | None:
    """Kaiser's count, unless components that are not known might add to it."""
    ratios, width = findings.model.ratios, np.count_nonzero(findings.model.spread)
    above = int(np.count_nonzero(ratios * width > 1 + TIE))
    return above if 0 < above < len(ratios) else None


def _feature_rows(findings: Findings) -> list[dict[str, Any]]:
    model = findings.model
    return [
        {
            "name": findings.names[feature],
            "mean": _beside(model.mean[feature], model.sdev[feature]),
            "sdev": model.sdev[feature],
            "explained": min((findings.ties[feature] ** 2).sum(), 1),
        }
        for feature in np.sort(findings.shown)
    ]


def _beside(mean: float, sdev: float) -> str:
    """With enough digits to show the spread, at any offset."""
    return _number(mean, int(np.clip(np.log10(abs(mean) / sdev) + 3, 4, 16)) if mean and sdev else 4)


def _number(value: float, digits: int = 4) -> str:
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return format(value, ",.0f" if is_whole else f"z,.{digits}g").replace("-", "−")
