"""The report's charts, as the data and layouts that Plotly draws."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars._inspection import tables
from pymars._inspection.bands import Bootstrap
from pymars._inspection.curves import knots_of
from pymars._inspection.evaluation import Evaluation, label_of
from pymars._inspection.parts import main_effect, table_with, total
from pymars._inspection.scores import Totals, in_groups
from pymars._inspection.summary import measure_name
from pymars._inspection.views import View, legible_views
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._numeric.arrays import Floats
from pymars._report.axes import MOST_LEVELS, Axis, plain

FEWEST_ROWS = 10  # in a group whose totals are shown
_PALETTE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_BLUE, _RED = _PALETTE[:2]
_MOST_BARS = 20
# An axis for grey bars along the foot of a chart, whose tallest is 1.
_BACKDROP = {"overlaying": "y", "range": [0, 6], "visible": False, "fixedrange": True}

Spec = dict[str, Any]


class Chart(NamedTuple):
    title: str
    data: list[Spec]
    layout: Spec


def effects(model: Model, bootstrap: Bootstrap | None, most: int) -> list[Chart]:
    """The main effects, the largest first, on one scale."""
    inputs = (
        model.position(name, "column") for name in tables.anova(model).query("degree == 1").index
    )
    views = [view for j in inputs for view in legible_views(main_effect(model, j), j)]
    drawn = [_effect(model, view, bootstrap) for view in views[:most]]
    heights = np.concatenate([[0.0], *(seen for _, seen in drawn)])
    margin = 0.1 * np.ptp(heights) or 1.0
    for chart, _ in drawn:
        chart.layout["yaxis"]["range"] = [heights.min() - 2 * margin, heights.max() + margin]
    return [chart for chart, _ in drawn]


def _effect(model: Model, view: View, bootstrap: Bootstrap | None) -> tuple[Chart, Floats]:
    """And the heights that are in view at first."""
    j, column = view.variable, view.column
    equation = view.of(main_effect(model, j))
    codes = np.arange(len(column.levels), dtype=np.float64)
    sizes = np.abs(_at(equation, {j: codes})).max(axis=1) if column.is_categorical else None
    axis = Axis(column, 101, knots_of(equation, j), sizes)
    values = np.append(axis.line, axis.points)
    heights = _at(equation, {j: values})
    ends = bootstrap._band(view, table_with(equation, {j: values}), 0.9)[1:] if bootstrap else None
    data = [_training_rows(axis)]
    for shade, k in zip(_PALETTE, np.argsort(-np.ptp(heights, axis=0)), strict=False):
        band = np.array(ends)[:, :, k] if ends else None
        name = {"name": plain(model.output_names[k], 24), "legendgroup": str(k), "type": "scatter"}
        data += (name | trace for trace in _line(model, axis, heights[:, k], band, shade))
        data += (name | trace for trace in _points(model, axis, heights[:, k], band, shade))
    layout: Spec = {"xaxis": _ticks(axis.names), "yaxis": {"title": {"text": "effect"}}}
    layout |= {"yaxis2": _BACKDROP, "showlegend": len(model.output_names) > 1}
    if len(axis.line):  # any points go on an axis of their own, to its right
        room = min(0.3, 0.12 * len(axis.points))
        slots = {"domain": [1 - 0.8 * room, 1], "fixedrange": True, "tickangle": -90}
        layout["xaxis2"] = layout["xaxis"] | slots
        layout["xaxis"] = {"domain": [0, 1 - room], "range": axis.shown(axis.view)}
        heights = heights[np.append(axis.is_in_view(axis.line), np.ones(len(axis.points), bool))]
    is_cut = np.count_nonzero(column.shares) > MOST_LEVELS
    title = f"{column.name} (the {MOST_LEVELS} largest effects)" if is_cut else column.name
    return Chart(title, data, layout), heights.ravel()


def _line(
    model: Model, axis: Axis, heights: Floats, band: Floats | None, shade: str
) -> Iterator[Spec]:
    """`heights` are of the line and then of the points, as are the two rows of `band`."""
    if not (count := len(axis.line)):
        return
    along: Spec = {"x": axis.shown(axis.line), "mode": "lines"}
    if band is not None:
        edge = along | {"line": {"width": 0}, "showlegend": False, "hoverinfo": "y"}
        yield edge | {"y": _listed(band[0, :count])}
        yield edge | {"y": _listed(band[1, :count]), "fill": "tonexty", "fillcolor": f"{shade}30"}
    yield along | _hover(model, "%{x}", heights[:count]) | {"line": {"color": shade}}


def _points(
    model: Model, axis: Axis, heights: Floats, band: Floats | None, shade: str
) -> Iterator[Spec]:
    if not len(axis.points):
        return
    first = len(axis.line)
    dots = _hover(model, "%{text}", heights[first:]) | {"text": [*map(plain, axis.names)]}
    dots |= {"mode": "markers", "marker": {"color": shade, "size": 8}}
    if first:
        dots |= {"xaxis": "x2", "showlegend": False}
    if band is not None:
        lower, upper = (band - heights)[:, first:]
        dots["error_y"] = _bars(upper, shade) | {"arrayminus": _listed(-lower)}
    yield dots


def _backdrop(x: Any, sizes: Floats, texts: Sequence[str]) -> Spec:
    bars = {"type": "bar", "x": x, "y": _listed(sizes / (sizes.max(initial=0) or 1)), "yaxis": "y2"}
    look = {"marker": {"color": "#777777", "opacity": 0.2}, "showlegend": False}
    return bars | look | {"hovertext": texts, "hoverinfo": "text"}


def _training_rows(axis: Axis) -> Spec:
    if len(axis.line):
        middles, shares = axis.histogram()
        texts = [f"about {share:.0%} of the training rows" for share in shares]
        return _backdrop(axis.shown(middles), shares, texts)
    shares = np.array([axis.column.shares[int(code)] for code in axis.points if axis.column.shares])
    texts = [f"{share:.1%} of the training rows" for share in shares]
    return _backdrop([*range(len(shares))], shares, texts)


def _hover(model: Model, place: str, heights: Floats) -> Spec:
    found: Spec = {"y": _listed(heights), "hovertemplate": f"{place}: %{{y:+.4~g}}"}
    if model.response.link.is_of_ratios:
        found["customdata"] = _listed(np.exp(heights.clip(-700, 700)))
        found["hovertemplate"] += ", or %{customdata:.3~g} times"
    found["hovertemplate"] += "<extra></extra>" * (len(model.output_names) == 1)
    return found


def interactions(model: Model, most: int) -> Iterator[Chart]:
    """The strongest pairs with their main effects, for the first output."""
    for pair in tables.interaction_strengths(model)[:most].itertuples():
        inputs = [model.position(name, "column") for name in (pair.first, pair.second)]
        within = (f.equation for own, f in model.functions.items() if set(own) <= set(inputs))
        equation = total(model, within)
        for j in inputs:
            equation = legible_views(equation, j)[0].of(equation)
        axes = [Axis(equation.columns[j], 41) for j in inputs]
        values = [a.line[a.is_in_view(a.line)] if len(a.line) else a.points for a in axes]
        grids = (grid.ravel() for grid in np.meshgrid(*values))
        heights = _at(equation, dict(zip(inputs, grids, strict=True)))[:, 0]
        cells: Spec = {"type": "heatmap", "z": [*map(_listed, heights.reshape(len(values[1]), -1))]}
        cells |= {"zmid": 0, "colorscale": [[0, _BLUE], [0.5, "white"], [1, _RED]]}
        cells |= {
            "colorbar": {"thickness": 10},
            "hovertemplate": "%{x}, %{y}: %{z:+.4~g}<extra></extra>",
        }
        layout = {}
        for side, axis, own in zip("xy", axes, values, strict=True):
            cells[side] = axis.shown(own) if len(axis.line) else [*range(len(own))]
            ticks = {} if len(axis.line) else _ticks(axis.names, slants=side == "x")
            layout[f"{side}axis"] = ticks | {"title": {"text": plain(axis.column.name, 36)}}
        yield Chart(f"{pair.first} and {pair.second}", [cells], layout)


def importances(model: Model) -> Chart:
    shares = tables.importances(model).query("subsets > 0")["share"]
    return _ranking("Importance", shares, "share of the variance of the effects", ".1%")


def drift(found: Evaluation) -> Chart:
    indices = found.drift().query("used")["psi"].fillna(0)
    chart = _ranking(
        "Drift from training", indices, "PSI: under 0.1 is stable, over 0.25 not", ".3f"
    )
    chart.layout["xaxis"]["range"] = [0, 1.1 * max([0.25, *indices])]
    return chart


def _ranking(title: str, values: pd.Series, measure: str, digits: str) -> Chart:
    names = [*values.index[:_MOST_BARS]]
    bars: Spec = {"type": "bar", "orientation": "h", "x": _listed(values.to_numpy()[:_MOST_BARS])}
    bars |= {"customdata": [*map(plain, names)], "marker": {"color": _BLUE}}
    bars["hovertemplate"] = f"%{{customdata}}: %{{x:{digits}}}<extra></extra>"
    layout = {"xaxis": {"title": {"text": measure}, "tickformat": "~%" * digits.endswith("%")}}
    return Chart(
        title, [bars], layout | {"yaxis": _ticks(names, slants=False) | {"range": [len(names), -1]}}
    )


def sizes(model: Model) -> Chart | None:
    """The evidence on which the number of terms was chosen, if it was."""
    curve: Spec = {"type": "scatter", "marker": {"color": _BLUE}}
    if model.frontier:
        counts, losses, errors = model.frontier.values()
        curve["error_y"] = _bars(np.array(errors), _BLUE)
        measure = f"cross-validated {measure_name(model)}"
    elif model.path and not model.training.edits:
        counts, measure = model.path.sizes, "criterion"
        losses = [subset.selection.gcv for subset in model.path.subsets]
    else:
        return None
    # The criterion soars as the terms use up the rows, which would flatten the part that matters.
    shown = np.where(np.array(losses) <= 3 * abs(losses[0]), losses, np.nan)
    curve |= {
        "x": counts,
        "y": _listed(shown),
        "hovertemplate": "%{x} terms: %{y:.5~g}<extra></extra>",
    }
    kept = {"type": "line", "x0": len(model.terms), "x1": len(model.terms), "line": {"color": _RED}}
    layout = {"xaxis": {"title": {"text": "terms"}}, "yaxis": {"title": {"text": measure}}}
    shapes = [kept | {"yref": "paper", "y0": 0, "y1": 1}]
    return Chart(f"The choice of {len(model.terms)} terms", [curve], layout | {"shapes": shapes})


def lift(found: Evaluation, output: int) -> Chart:
    count = int(np.clip(found._n_rows // (2 * FEWEST_ROWS), 1, 10))
    names = [str(k) for k in range(1, count + 1)]
    totals = in_groups(found._ranked[output], count)
    return _means("By rising prediction", found, output, totals, names, count)


def actual_expected(found: Evaluation, name: str) -> Chart:
    """For the first output."""
    by_output, labels = found._totals_by(name, 10)
    names = [_band_name(label, k, labels) for k, label in enumerate(labels)]
    column = found._model.columns[found._model.position(name, "column")]
    n_ordered = sum(not (isinstance(x, str) or x in column.specials) for x in labels)
    return _means(f"By {name}", found, 0, by_output[0], names, 0 if column.levels else n_ordered)


def _band_name(label: Any, position: int, labels: pd.Index) -> str:
    if not isinstance(label, pd.Interval) or label.left == label.right:
        return label_of(label)
    start, _, end = label_of(label).partition(" to ")
    if position == 0:  # the outer ends are single rows' values
        return f"under {end}"
    return f"from {start}" if label.closed_right else f"{start} to {end}"


def _means(
    title: str, found: Evaluation, output: int, totals: Totals, names: list[str], n_ordered: int
) -> Chart:
    """The actual and the expected mean. Small groups are pooled, or else left out.

    The first `n_ordered` groups are joined by a line.
    """
    heaviest = np.argsort(-totals.exposure, kind="stable")[:MOST_LEVELS]
    own = np.sort(heaviest[totals.rows[heaviest] >= FEWEST_ROWS])
    columns = np.array(totals)
    shown, rest = columns[:, own], np.delete(columns, own, axis=1).sum(axis=1)
    names, n_ordered = [names[k] for k in own], int(np.count_nonzero(own < n_ordered))
    if Totals(*rest).rows >= FEWEST_ROWS:
        shown, names = np.column_stack([shown, rest]), [*names, "(the rest)"]
    totals = Totals(*shown)
    sizes, response = totals.exposure, found._response
    common: Spec = {"type": "scatter", "text": [*map(plain, names)], "mode": "markers"}
    actual = common | {"name": "actual", "y": _listed(totals.actual / sizes)}
    actual |= {"error_y": _bars(1.96 * found._std_errors(totals) / sizes, _RED)}
    actual |= {"marker": {"color": _RED, "size": 7}, "hovertemplate": "%{text}: %{y:.4~g}"}
    expected = common | {"name": "expected", "y": _listed(totals.expected / sizes)}
    dash = {"symbol": "line-ew-open", "color": _BLUE, "size": 12, "line": {"width": 2}}
    expected |= {"marker": dash, "hovertemplate": "%{text}: %{y:.4~g}"}
    curve: Spec = {
        "type": "scatter",
        "mode": "lines",
        "y": expected["y"][:n_ordered],
        "hoverinfo": "skip",
    }
    curve |= {"line": {"color": _BLUE, "width": 1}, "showlegend": False}
    rows = _backdrop([*range(len(names))], sizes, [f"{count:,.0f} rows" for count in totals.rows])
    measure = "share of" if response.classes else "rate of" if found._is_exposed else "mean"
    label = f"{measure} {plain(response.output_label(output), 32)}"
    label = "relative hazard" if response.loss == "cox" else label
    layout: Spec = {
        "xaxis": _ticks(names),
        "yaxis": {"title": {"text": label}},
        "yaxis2": _BACKDROP,
    }
    title += f", for {response.output_names[output]}" * response.is_matrix
    return Chart(title, [rows, curve, expected, actual], layout | {"showlegend": True})


def errors(predicted: Floats, actual: Floats) -> Chart:
    dots: Spec = {"type": "scatter", "mode": "markers", "marker": {"color": _BLUE, "opacity": 0.4}}
    dots |= {"x": _listed(predicted), "y": _listed(actual - predicted), "hoverinfo": "x+y"}
    titles = {"xaxis": "predicted", "yaxis": "observed - predicted"}
    return Chart("Single rows", [dots], {k: {"title": {"text": t}} for k, t in titles.items()})


def _at(equation: Equation, given: dict[int, Floats]) -> Floats:
    return equation.linear(equation.prepare(table_with(equation, given), warn=False))


def _ticks(names: Sequence[Any], slants: bool = True) -> Spec:
    """Plotly would sort, parse or merge the names if they were the values themselves."""
    texts = [plain(name, 18) for name in names]
    ticks = {"tickvals": [*range(len(names))], "ticktext": texts, "range": [-0.5, len(names) - 0.5]}
    is_crowded = slants and len(texts) * max(map(len, texts), default=0) > 50
    angle = (-40 if len(texts) <= 14 else -90) * is_crowded
    look = {"tickangle": angle, "ticklabeloverflow": "allow", "showgrid": False}
    return ticks | look | {"type": "linear", "zeroline": False}


def _bars(lengths: Floats, shade: str) -> Spec:
    return {"array": _listed(lengths), "color": shade, "thickness": 1, "width": 0}


def _listed(values: Floats) -> list[float | None]:
    return [float(f"{x:.9g}") if np.isfinite(x) else None for x in values]
