"""What the report says, and the file that holds it."""

import base64
import hashlib
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from pymars._addresses import public
from pymars._data.parts import Given, Parts
from pymars._data.survey import parts_of
from pymars._estimators.evaluation import evaluation_of
from pymars._estimators.fitted import model_of
from pymars._inspection.bands import Bootstrap
from pymars._inspection.evaluation import Evaluation, Scored, model_columns, named
from pymars._inspection.layout import Section, figure
from pymars._inspection.summary import link_scale, training_metrics
from pymars._model.model import Model
from pymars._numeric.arrays import Floats
from pymars._report import charts
from pymars._report.calculator import calculator_of
from pymars._report.charts import Chart
from pymars._storage import FilePath, write_atomically
from pymars.exceptions import ExtrapolationWarning, UnseenValueWarning

_MOST_EFFECTS, _MOST_PAIRS, _MOST_OUTPUTS, _MOST_JUDGED = 60, 12, 4, 12
_MOST_KNOTS, _MOST_NAMES = 30, 500
_MOST_DOTS = 2000
_NO_DRIFT = 1e-6  # a PSI that only the training rows themselves have

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:"
_EFFECTS = (
    "What each input adds to {} on average, the largest first, on one scale. Grey bars are the "
    "training rows. Hover for values, drag to zoom, and double-click to see any long tails."
)
_BANDS = " Bands and bars are 90% intervals, from repeating the search on halves of the rows."
_PAIRS = "The strongest pairs, with their main effects. Corners that no rows reach are guesses."
_JUDGED = (
    "Red bars are 1.96 standard errors of the actual mean, and grey bars are each group's size. "
    f"Groups of under {charts.FEWEST_ROWS} rows are pooled."
)


@public("pymars")
class Report:
    """What `pymars.report` made. It shows in a notebook."""

    def __init__(self, page: str) -> None:
        self._page = page

    def save(self, path: FilePath) -> None:
        """Write the page as one HTML file, which is replaced whole or not at all."""
        write_atomically(path, [self._page.encode()])

    def __repr__(self) -> str:
        return "<Report: call save(path), or show it in a notebook>"

    def _repr_html_(self) -> str:
        # The frame keeps the page's script and style apart from the notebook's.
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 50rem; border: 0"'
        return f'<iframe {frame} title="report" srcdoc="{escape(self._page)}"></iframe>'


def report(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    training: Evaluation | None = None,
    bootstrap: Bootstrap | None = None,
    show_rows: bool = False,
) -> Report:
    """One page with the equation, charts to explore and a calculator. It loads nothing.

    Parameters
    ----------
    model : fitted estimator
    X, y, sample_weight, offset : optional
        Rows to judge the model on, as for `evaluate`; preferably ones that it has not seen.
    training : Evaluation, optional
        From `evaluate` on the training rows, to set every score beside its held-out value. Without
        it, the page has those that the model remembers.
    bootstrap : Bootstrap, optional
        Adds bands to the effects, and a table of the knots.
    show_rows : bool, default=False
        Also show single rows of X: their errors, and the cases with the highest and the lowest
        prediction. Share such a page only as you would the data.

    Returns
    -------
    Report
    """
    model_of(model)
    if X is None and (y is not None or show_rows):
        raise ValueError(f"{'show_rows' if show_rows else 'y'} needs X.")
    if y is None and not (sample_weight is None and offset is None):
        raise ValueError(f"{'sample_weight' if offset is None else 'offset'} needs y.")
    if training is not None and not _is_of(training, Evaluation, model):
        raise ValueError("training must be the result of pymars.evaluate, for the same model.")
    if bootstrap is not None and not _is_of(bootstrap, Bootstrap, model):
        raise ValueError("bootstrap must be the result of pymars.bootstrap, for the same model.")
    parts = None if X is None else parts_of(Given(X, y, sample_weight, offset))
    found = None
    if parts is not None and y is not None:
        found = evaluation_of(model, parts, sample_weight is not None)
    return Report(render(model, parts, found, training, bootstrap, show_rows))


def _is_of(result: Any, kind: type[Evaluation | Bootstrap], estimator: Any) -> bool:
    if not isinstance(result, kind):
        return False
    theirs, own = result._model, model_of(estimator)
    return theirs.terms == own.terms and np.array_equal(theirs.coefficients, own.coefficients)


def render(
    estimator: Any,
    parts: Parts | None,
    found: Evaluation | None,
    training: Evaluation | None,
    bootstrap: Bootstrap | None,
    show_rows: bool,
) -> str:
    """`found` is the evaluation on `parts`, if those have responses."""
    model, summary, page = model_of(estimator), estimator.summary(), _Page()
    facts, equation, *tables = summary.sections
    page.add(f"<h1>{escape(summary.title)}</h1>")
    with warnings.catch_warnings():  # the page counts such rows itself
        for category in (UnseenValueWarning, ExtrapolationWarning):
            warnings.simplefilter("ignore", category)
        page.section("Scores", tables=[_scores(model, parts, found, training)])
        page.section("How it was fitted", tables=[facts, *_unused(model)])
        page.section("Equation", tables=[equation])
        cases = _extreme_cases(model, parts) if parts and show_rows else []
        page.calculator(None if model.has_custom_factors else calculator_of(estimator), cases)
        effects = charts.effects(model, bootstrap, _MOST_EFFECTS)
        knots = [_knots(bootstrap)] if bootstrap else []
        note = _EFFECTS.format(f"the {link_scale(model)}") + _BANDS * bool(bootstrap)
        page.section("Main effects", note, effects, knots)
        page.section("Interactions", _PAIRS, charts.interactions(model, _MOST_PAIRS))
        if found:
            page.section(
                "Actual against expected", _JUDGED, _judged(estimator, found), found._risks()
            )
        checks = [charts.importances(model) if model.used else None, charts.sizes(model)]
        checks += [charts.drift(found)] if found and model.used else []
        checks += _errors(found) if found and show_rows else []
        page.section("What matters", "", filter(None, checks), tables[1:])
    return page.html(summary.title)


class _Page:
    def __init__(self) -> None:
        self._body: list[str] = []
        self._data: dict[str, Any] = {"charts": []}

    def add(self, html: str) -> None:
        self._body.append(html)

    def section(
        self,
        heading: str,
        note: str = "",
        drawn: Iterable[Chart] = (),
        tables: Sequence[Section] = (),
    ) -> None:
        """Left out if it has nothing to show."""
        figures = []
        for title, data, layout in drawn:
            self._data["charts"].append({"data": data, "layout": layout})
            caption = f"<figcaption>{escape(title)}</figcaption>"
            figures.append(f'<figure>{caption}<div class="chart"></div></figure>')
        if figures or tables:
            self.add(f"<h2>{heading}</h2>" + (note and f"<p>{escape(note)}</p>"))
            self._body += figures
            self._body += [f'<div class="table">{table.html()}</div>' for table in tables]

    def calculator(self, calculator: dict[str, Any] | None, cases: list[Any]) -> None:
        self.add("<h2>Calculator</h2>")
        if calculator is None:
            self.add("<p>There is none, since only Python can run a custom factor.</p>")
            return
        self._data["calculator"] = calculator | {"cases": cases}
        self.add(_asset("calculator.html"))

    def html(self, title: str) -> str:
        scripts = get_plotlyjs(), _asset("page.js")
        digests = (base64.b64encode(hashlib.sha256(one.encode()).digest()) for one in scripts)
        allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
        policy = f"{_POLICY}; script-src {allowed}"
        data = json.dumps(self._data, separators=(",", ":"), allow_nan=False)
        data = data.replace("<", r"\u003c")  # or a name could end the script
        return "\n".join(
            [
                '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
                f"<title>{escape(title)}</title>\n<style>\n{_asset('page.css')}</style>",
                "</head>\n<body>",
                *self._body,
                f'<script type="application/json" id="data">{data}</script>',
                *(f"<script>{script}</script>" for script in scripts),
                "</body>\n</html>\n",
            ]
        )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _scores(
    model: Model, parts: Parts | None, found: Evaluation | None, training: Evaluation | None
) -> Section:
    n_trained = model.training.n_rows
    remembered = named(model, n_trained, training_metrics(model))
    columns = {"training": training._figures() if training else remembered}
    note = "Training figures flatter a model."
    if parts is not None:
        n_rows, n_outside = np.sum(parts.results(_count, model), axis=0)
        heading, figures = "these rows", found._figures() if found else {"Rows": f"{n_rows:,}"}
        stopped_early = any(stage.validation_loss for stage in model.stages)  # on some of its rows
        if found and found._n_rows == n_trained and not found.drift()["psi"].max() > _NO_DRIFT:
            note += " These rows seem to be the training rows, so nothing here is held out."
        elif found and not (n_rows > n_trained and stopped_early):
            heading = "held out"
            note += " The other rows are taken to be held out, since they differ from those."
        note += f" Their figures are {found._weighing().lower()}." if found else ""
        columns[heading] = figures | {"Outside the training range": f"{n_outside:,}"}
    labels = dict.fromkeys(label for figures in [*columns.values()][::-1] for label in figures)
    rows = [[label, *(own.get(label, "") for own in columns.values())] for label in labels]
    return Section("", rows, "<" + ">" * len(columns), ["", *columns], note)


def _count(given: Given, model: Model) -> tuple[int, int]:
    outside = model.outside(model.encode(model_columns(given.X, model), warn=False))
    return len(outside), int(outside.any(axis=1).sum())


def _unused(model: Model) -> list[Section]:
    names = [column.name for j, column in enumerate(model.columns) if j not in model.used]
    more = f", and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    rows = [[", ".join(names[:_MOST_NAMES]) + more]]
    note = "An input can be dropped because another says the same, and not for want of an effect."
    return [Section("Inputs that were dropped", rows, "<", note=note)] if names else []


def _knots(bootstrap: Bootstrap) -> Section:
    def cell(value: Any) -> str:
        return figure(value) if isinstance(value, float) else f"{value:%Y-%m-%d %H:%M}"

    knots = bootstrap.knots()
    surest = knots.nlargest(_MOST_KNOTS, "share").sort_index() if len(knots) else knots
    rows = [
        [name, cell(knot), cell(low), cell(high), f"{share:.0%}"]
        for name, knot, share, low, high in surest.itertuples(index=False)
    ]
    header = ["input", "knot", "from", "to", "resamples that bend near it"]
    note = f"90% intervals, for {len(rows)} of the {len(knots)} knots." if rows else "None."
    return Section("Knots", rows, "<>>>>", header if rows else (), note)


def _judged(estimator: Any, found: Evaluation) -> Iterator[Chart]:
    for output in range(min(len(found._ranked), _MOST_OUTPUTS)):
        yield charts.lift(found, output)
    for name in estimator.importances().query("subsets > 0").index[:_MOST_JUDGED]:
        yield charts.actual_expected(found, name)


def _errors(found: Evaluation) -> list[Chart]:
    if found._model.response.is_of_chances:
        return []
    step = -(-found._n_rows // _MOST_DOTS)
    return [charts.errors(*np.hstack(found._parts.results(_thinned, step)))]


def _thinned(part: Scored, step: int) -> Floats:
    response, sample = part.model.response, part.sample
    predicted = response.link.inverse(sample.table[::step, : response.n_outputs])
    return np.array([predicted[:, 0], sample.y[::step, 0]])


def _extreme_cases(model: Model, parts: Parts) -> list[Any]:
    """The encoded rows on which the first output is highest and lowest, with None for a gap."""
    table = np.vstack(parts.results(_extremes, model))
    rows = _highest_and_lowest(model, table)
    cells = ({j: None if np.isnan(row[j]) else row[j] for j in model.used} for row in rows)
    return list(zip(("The highest row", "The lowest row"), cells, strict=True))


def _extremes(given: Given, model: Model) -> Floats:
    return _highest_and_lowest(model, model.encode(model_columns(given.X, model), warn=False))


def _highest_and_lowest(model: Model, table: Floats) -> Floats:
    linear = model.linear(model.prepare(table, warn=False))[:, 0]
    return table[[linear.argmax(), linear.argmin()]]
