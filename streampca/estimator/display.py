"""A fitted model in a notebook: a table of its components."""

from html import escape

from streampca.core.model.model import Model
from streampca.errors import count, some
from streampca.fit.fit import Fit
from streampca.pipeline.result import strongest_loadings

SHOWN_COMPONENTS, SHOWN_LOADINGS = 10, 3


def html(title: str, fit: Fit, model: Model) -> str:
    names, shares, lines = fit.recipe.names, model.ratios, []
    for index, axis in enumerate(model.axes.T[:SHOWN_COMPONENTS]):
        strongest = strongest_loadings(axis, names, SHOWN_LOADINGS)
        loadings = escape(", ".join(f"{name} {loading:+.2f}" for name, loading in strongest.items()))
        cells = f"{model.variances[index]:.4g}", f"{shares[index]:.1%}", f"{shares[: index + 1].sum():.1%}"
        numbers = "".join(f"<td>{cell}</td>" for cell in cells)
        lines.append(f'<tr><th>PC{index + 1}</th>{numbers}<td style="text-align:left">{loadings}</td></tr>')
    facts = [
        f"{count(model.components, 'component')} of {count(len(names), 'feature')}, from "
        f"{count(fit.rows, 'row')}, hold {shares[: model.components].sum():.1%} of the variance."
    ]
    if dropped := fit.tally["dropped"]:
        facts.append(f"Dropped for missing values: {count(dropped, 'row')}.")
    if others := [*fit.columns.labels, *fit.columns.left_out]:
        facts.append(f"Not features: {some(others)}.")
    head = "".join(f"<th>{name}</th>" for name in ("", "variance", "share", "cumulative", "strongest loadings"))
    return (
        f"<div><p><code>{escape(title)}</code><br>{escape(' '.join(facts))}</p>"
        f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table></div>"
    )
