"""A model and its plots as one HTML page that needs no other file and no network."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymars import plots
from pymars._data.parts import Given, Parts
from pymars._estimators.evaluation import evaluation_of
from pymars._estimators.fitted import model_of
from pymars._inspection.bands import Bootstrap
from pymars._inspection.evaluation import Evaluation
from pymars._inspection.layout import Section
from pymars._numeric.arrays import Floats
from pymars.exceptions import UnseenValueWarning
from pymars.plots._diagnostics import is_of_chances
from pymars.plots._overview import Panel, effect_panels, interaction_panels, match_heights

_MAX_EFFECTS = 18
_MAX_PAIRS = 6
_SIZE, _WIDE = (4.4, 3.3), (6.4, 3.8)  # inches
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "pymars"}  # real text, the same every time

_MAX_OUTPUTS = 4  # that get a plot of their residuals
_MAX_KNOTS = 30
_MAX_DRAWN = 20_000  # rows from Dask
_SAMPLED = (
    "Plots of single rows show a random {:,} of the {:,}. Scores, drift, and actual against "
    "expected use them all."
)
_MAINS = (
    "What each input does on average: the largest first, on one scale. Circles are knots, dotted "
    "lines are steps, and diamonds are gaps and special values."
)
_BANDS = (
    " Bands, and the red bars for knots, come from repeating the search on halves of these rows."
    " The fainter a bar, the fewer of those fits bend there."
)

_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: white;
       max-width: 76rem; margin: 2rem auto; padding: 0 1.5rem; }
h2 { margin-top: 2.2rem; padding-bottom: .2rem; border-bottom: 1px solid #ddd; }
h4 { margin: 1.2rem 0 .4rem; }
p, small { color: #555; }
table { display: block; overflow-x: auto; border-collapse: collapse;
        font-variant-numeric: tabular-nums; }
th, td { padding: .12rem .9rem .12rem 0; vertical-align: top; }
th { border-bottom: 1px solid #999; }
.grid { display: grid; gap: 1rem 2rem;
        grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)); }
.grid.wide { grid-template-columns: repeat(auto-fit, minmax(min(30rem, 100%), 1fr)); }
img { width: 100%; max-width: 36rem; break-inside: avoid; }
</style>"""


def render(estimator: Any, parts: Parts, bootstrap: Bootstrap | None = None) -> str:
    """The page for a fitted estimator and some rows. Given `y`, it also judges the predictions."""
    model, summary = model_of(estimator, "estimator"), estimator.summary()
    n_rows, n_outside = np.sum(parts.results(_count, estimator), axis=0)
    share = min(1.0, _MAX_DRAWN / n_rows) if parts.is_distributed else 1.0
    X, y, sample_weight, offset, *_ = parts.map(_some, share).merged(_together)
    facts, equation, *tables = (section.html() for section in summary.sections)
    title = escape(summary.title)
    table = model.encode(X)
    linear, shift = model.linear(model.prepare(table)), model.read_offset(offset, len(table))
    linear = linear if shift is None else linear + shift
    body = [f"<h1>{title}</h1>", facts, "<h2>Equation</h2>", equation]
    if share < 1:
        body.append(f"<p>{_SAMPLED.format(len(X), n_rows)}</p>")
    with warnings.catch_warnings(), matplotlib.rc_context(_SVG):
        # The browser draws the text in its own fonts, and `encode` has given the warnings.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.simplefilter("ignore", UnseenValueWarning)
        mains = _drawn(effect_panels(estimator, X, bootstrap)[:_MAX_EFFECTS])
        match_heights(mains)
        pairs = _drawn(interaction_panels(estimator, X)[:_MAX_PAIRS])
        body += [
            _gallery("Main effects", _MAINS if bootstrap is None else _MAINS + _BANDS, mains),
            "" if bootstrap is None else _knots(bootstrap).html(),
            _gallery(
                "Interactions",
                "The strongest pairs, with their main effects. Veiled corners are extrapolation.",
                pairs,
            ),
            _fit(estimator, X, y, offset, sample_weight),
            _counts(n_rows, n_outside).html()
            if y is None
            else _judged(
                evaluation_of(estimator, parts, sample_weight is not None), estimator, n_outside
            ),
            _extremes(estimator, X, offset, linear[:, 0], share < 1) if model.used else "",
        ]
    if tables:
        cells = "".join(f"<div>{table}</div>" for table in tables)
        body += ["<h2>Tables</h2>", f'<div class="grid wide">{cells}</div>']
    head = ["<!doctype html>", '<html lang="en">', "<head>", _HEAD, f"<title>{title}</title>"]
    return "\n".join([*head, "</head>", "<body>", *filter(None, body), "</body>", "</html>\n"])


def _count(given: Given, estimator: Any) -> tuple[int, int]:
    outside = estimator.out_of_range(given.X)
    return len(outside), outside.sum()


def _some(given: Given, share: float) -> Given:
    if share == 1:
        return given
    is_drawn = np.random.default_rng(given.position).random(len(given.X)) < share
    fields: Sequence[Any] = given
    return Given._make(field if np.ndim(field) == 0 else field[is_drawn] for field in fields)


def _together(parts: Sequence[Given]) -> Given:
    """Several parts come from a folder, so they are of pandas."""
    if len(parts) == 1:
        return parts[0]
    fields = zip(*parts, strict=True)
    return Given._make(each[0] if np.ndim(each[0]) == 0 else pd.concat(each) for each in fields)


def _fit(estimator: Any, X: Any, y: Any, offset: Any, weights: Any) -> str:
    panels: list[Panel] = [
        partial(draw, estimator) for draw in (plots.importances, plots.selection)
    ]
    if y is not None and is_of_chances(model_of(estimator, "estimator")):
        panels.append(partial(plots.calibration, estimator, X, y, offset, sample_weight=weights))
    elif y is not None:
        panels += [
            partial(plots.residuals, estimator, X, y, offset, sample_weight=weights, output=n)
            for n in model_of(estimator, "estimator").output_names[:_MAX_OUTPUTS]
        ]
    return _gallery("Fit", "What matters, and how the size was chosen.", _drawn(panels))


def _knots(bootstrap: Bootstrap) -> Section:
    def cell(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else f"{value:%Y-%m-%d %H:%M}"

    knots = bootstrap.knots()
    surest = knots.nlargest(_MAX_KNOTS, "share").sort_index() if len(knots) else knots
    rows = [
        [name, cell(knot), cell(low), cell(high), f"{share:.0%}"]
        for name, knot, share, low, high in surest.itertuples(index=False)
    ]
    header = ["input", "knot", "from", "to", "resamples that bend near it"]
    note = f"90% intervals, for {len(rows)} of the {len(knots)} knots." if rows else "None."
    return Section("Knots", rows, "<>>>>", header if rows else (), note)


def _extremes(estimator: Any, X: Any, offset: Any, linear: Floats, is_sample: bool) -> str:
    """The reasons for the rows on which the first output is highest and lowest."""
    output = model_of(estimator, "estimator").output_names[0]
    rows = (int(linear.argmax()), int(linear.argmin()))
    panels = [partial(plots.reasons, estimator, X, row, offset, output=output) for row in rows]
    caption = (
        f"Why row {rows[0] + 1:,} scores highest for {output}, and row {rows[1] + 1:,} lowest "
        "(counting from 1)."
    )
    if is_sample:
        caption = f"Why one row of the sample scores highest for {output}, and another lowest."
    return _gallery("Reasons", caption, _drawn(panels, _WIDE), "grid wide")


def _outside(count: int) -> tuple[str, str]:
    return "Outside the training range", f"{count:,}"


def _counts(n_rows: int, n_outside: int) -> Section:
    return Section(
        "On the rows of this report", [("Rows", f"{n_rows:,}"), _outside(n_outside)], "<>"
    )


def _judged(found: Evaluation, estimator: Any, n_outside: int) -> str:
    names = estimator.importances().query("subsets > 0").index[:_MAX_PAIRS]
    panels: list[Panel] = [partial(draw, found) for draw in (plots.lift, plots.drift)]
    panels += [partial(plots.actual_expected, found, name) for name in names]
    caption = "Means by the prediction and by the main inputs. Grey bars are each group's weight."
    scores = found._scores()
    scores = replace(
        scores, heading="On the rows of this report", rows=[*scores.rows, _outside(n_outside)]
    )
    return _gallery("Actual against expected", caption, _drawn(panels)) + scores.html()


def _drawn(panels: Sequence[Panel], size: tuple[float, float] = _SIZE) -> list[Axes]:
    return [draw(ax=Figure(size, layout="constrained").add_subplot()) for draw in panels]


def _gallery(heading: str, caption: str, axes: list[Axes], style: str = "grid") -> str:
    if not axes:
        return ""
    images = "\n".join(map(_image, axes))
    return f'<h2>{heading}</h2>\n<p>{escape(caption)}</p>\n<div class="{style}">\n{images}\n</div>'


def _image(ax: Axes) -> str:
    assert isinstance(ax.figure, Figure)
    drawing = io.BytesIO()
    ax.figure.savefig(drawing, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
    description = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel()]))
    return f'<img alt="{escape(description)}" src="{source}">'
