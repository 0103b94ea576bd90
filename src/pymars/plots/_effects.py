"""The shape of the model along one input."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from pymars._data.parts import Given
from pymars._estimators.fitted import model_of
from pymars._inspection.bands import Bootstrap
from pymars._inspection.curves import knots_of, read_reference
from pymars._inspection.parts import along, main_effect, partners, table_with
from pymars._inspection.scores import Errors, working_errors
from pymars._inspection.summary import link_scale
from pymars._inspection.views import Turn, View, legible_views, view_of
from pymars._model.equation import Equation
from pymars._model.jumps import steps_of, tabled_input
from pymars._model.links import LOG
from pymars._model.model import Model
from pymars._model.survival import Survival
from pymars._numeric.arrays import Floats, Integers
from pymars.plots._common import (
    GREY,
    RED,
    Scale,
    colour,
    legend,
    line_style,
    literal,
    remark,
    styled,
    value_label,
)

_MAX_MARKS = 1500  # rows in a rug or a scatter
_MAX_CURVES = 10
_MAX_BANDS, _BAND_ROWS, _FEWEST_ROWS = 10, 40, 5  # for what was observed
UNPURIFIED = "sums of terms, not purified"
_MAX_KNOTS = 15  # more would hide the curve


def effect(
    estimator: Any,
    column: str | int,
    X: Any = None,
    *,
    bootstrap: Bootstrap | None = None,
    coverage: float = 0.9,
    cycle: Any = None,
    ratio: bool = False,
    reference: Any = None,
    y: Any = None,
    offset: Any = None,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One input's main effect on the link scale, as in `explain`, with its knots.

    It holds all that the input does on average. Several outputs get a colour each.

    Parameters
    ----------
    estimator : fitted estimator
    column : str or int
        The input's name or position.
    X : array or data frame, optional
        Rows for the rug. Without them, the rug marks every fifth percentile of the training values.
    bootstrap : Bootstrap, optional
        From `pymars.bootstrap` of this model. Adds a band, and unless there is a
        reference, a bar for each knot's interval.
    coverage : float, default=0.9
        Of the band and the bars.
    cycle : optional
        For an input with cycles, one of its periods or "trend". The default is the largest.
    ratio : bool, default=False
        Show the odds, rate or hazard ratio against `reference`, on a logarithmic axis.
    reference : optional
        The value at which the effect is 0. The default for a ratio is `Bootstrap.contrast`'s.
    y, offset, sample_weight : optional
        With X, add what was observed in bands of the input, adjusted for the other inputs.
    ax : Axes, optional
    """
    model = model_of(estimator, "estimator")
    variable = model.position(column, "column")
    table = None if X is None else model.encode(X, [variable], warn=False)
    whole = main_effect(model, variable)
    view = legible_views(whole, variable)[0] if cycle is None else view_of(model, variable, cycle)
    equation, ax = view.of(whole), styled(ax)
    knots, steps = knots_of(view.of(model), variable), steps_of(equation.terms, variable)
    scale = Scale(view.column, knots, steps, _table_effects(equation, variable))
    n_outputs = len(model.output_names)
    is_many = len(model.output_names) > _MAX_CURVES
    if ratio and not model.response.link.is_of_ratios:
        raise ValueError("ratio=True needs a log or logit link, ordered classes or Cox's loss.")
    base, zero = None, np.zeros((n_outputs, 1))
    if ratio or reference is not None:
        reference, base = read_reference(model, view, reference)
        zero = along(equation, variable, base[:, variable]).T
    curves, shape = (
        along(equation, variable, scale.values).T - zero,
        np.exp if ratio else np.positive,
    )
    shown = np.argsort(-np.ptp(curves, axis=1))[:_MAX_CURVES] if is_many else np.arange(n_outputs)
    notes = [f"the {_MAX_CURVES} largest of {n_outputs} outputs"] if is_many else []
    handles = draw_curves(
        ax, scale, shape(curves[shown]), knots_of(equation, variable), ratio, bootstrap is None
    )
    if bootstrap is not None:
        _draw_uncertainty(ax, model, view, scale, shown, bootstrap, coverage, base, shape)
        notes.append(f"{coverage:.0%} intervals")
    elif coverage != 0.9:
        raise ValueError("coverage needs bootstrap, a result of pymars.bootstrap.")
    if y is not None and table is not None:
        errors = working_errors(
            model, estimator._loss(model.response), Given(X, y, sample_weight, offset)
        )
        values = view.values(table[errors.kept, variable])
        fitted = along(equation, variable, values).T - zero
        for k, output in enumerate(shown):
            x, middle, error = _observed(scale, values, fitted[output], errors, output)
            x = x + _dodged(scale, k, len(shown))[0] - scale.positions[0] + 0.15 * scale.is_discrete
            shade = colour(k) if len(shown) > 1 else "#444444"
            ax.vlines(
                x, shape(middle - 1.96 * error), shape(middle + 1.96 * error), shade, linewidth=0.7
            )
            ax.plot(x, shape(middle), "s", color=shade, markersize=3)
        notes.append("squares: observed")
    elif any(given is not None for given in (y, offset, sample_weight)):
        raise ValueError("To show what was observed, pass both X and y.")
    draw_rug(ax, scale, None if table is None else view.values(table[:, variable]))
    if len(handles) > 1:
        legend(ax, handles, [model.output_names[k] for k in shown])
    if partners(model, variable):
        notes.append("averaged over interactions" if model.is_purified else UNPURIFIED)
    if view.key and len(legible_views(whole, variable)) > 1:
        notes.append("the trend alone" if view.key == "trend" else "this cycle alone")
    subtitle(ax, "; ".join(notes))
    if variable not in model.used:
        remark(ax, "not in the model")
    label = _ratio_label(model) if ratio else effect_label(model, None)
    if base is not None:
        place = base[0, variable]
        is_amount = view.column.kind == "number" and not np.isnan(place)
        against = f"{place:.4g}" if is_amount else value_label(view.column, place)
        label += f", against {literal(against, 20)}"
    ax.set_ylabel(label)
    return ax


def _ratio_label(model: Model) -> str:
    if isinstance(model.response, Survival):
        return "hazard ratio"
    return "ratio of means" if model.response.link == LOG else "odds ratio"


def _observed(scale: Scale, values: Floats, fitted: Floats, errors: Errors, output: int) -> Floats:
    """For bands of an input: the position, the mean partial residual and its standard error."""
    positions = scale.place(values)
    edges = (
        scale.positions
        if scale.is_discrete
        else scale.positions[len(scale.positions) - len(scale.slots) :]
    )
    if not scale.is_discrete and (inside := positions <= scale.column.high).any():
        n_bands = int(np.clip(inside.sum() // _BAND_ROWS, 1, _MAX_BANDS))
        ends = np.quantile(positions[inside], np.arange(1, n_bands + 1) / n_bands, method="higher")
        edges = np.union1d(ends, edges)
    bands, found = edges.searchsorted(positions), []
    for band in np.unique(bands[~np.isnan(positions)]):
        pulls, weights = (
            sums[output, bands == band] for sums in (errors.gradients, errors.curvatures)
        )
        x, middle = (
            np.average(a[bands == band], weights=weights + 1e-300) for a in (positions, fitted)
        )
        if len(pulls) >= _FEWEST_ROWS:
            found.append(
                (x, middle + pulls.sum() / weights.sum(), np.linalg.norm(pulls) / weights.sum())
            )
    return np.reshape(found, (-1, 3)).T


def _table_effects(effect: Equation, variable: int) -> Floats | None:
    """If the effect has a table, its height at each level, on the output where that is largest."""
    if not any(tabled_input(term) is not None for term in effect.terms):
        return None
    codes = np.arange(len(effect.columns[variable].levels))
    heights = along(effect, variable, codes.astype(np.float64))
    return np.asarray(heights[codes, np.abs(heights).argmax(axis=1)])


def draw_curves(
    ax: Axes,
    scale: Scale,
    curves: Floats,
    knots: list[float],
    are_ratios: bool = False,
    has_stems: bool = True,
) -> list[Line2D]:
    """Draw each row of `curves`, which has a value for each of the scale's."""
    x, handles, level = scale.positions, [], float(are_ratios)
    if are_ratios:
        _as_ratios(ax)
    n_joined = len(x) - len(scale.slots)
    # The line breaks at each step, so that its circle is on the side that holds the knot.
    jumps = np.searchsorted(x[:n_joined], scale.steps)
    corners = np.searchsorted(x[:n_joined], knots if len(knots) <= _MAX_KNOTS else [])
    corners = (corners + jumps.searchsorted(corners, "right")).tolist()
    for k, y in enumerate(curves):
        if scale.is_discrete:
            dodged = _dodged(scale, k, len(curves))
            if has_stems:  # which would be taken for intervals, beside those
                ax.vlines(dodged, level, y, color=colour(k), linewidth=1.8)
            handles += ax.plot(dodged, y, "o", color=colour(k), markersize=6)
            ax.set_xlim(-0.6, len(x) - 0.4)
            continue
        dots = {"marker": "o", "markevery": corners, "markersize": 5, "markerfacecolor": "white"}
        line = (np.insert(values[:n_joined], jumps, np.nan) for values in (x, y))
        handles += ax.plot(*line, **line_style(k), **dots)
        if scale.slots:
            ax.plot(x[n_joined:], y[n_joined:], "D", color=colour(k), markersize=5)
        if scale.steps:
            ax.vlines(x[jumps], y[jumps - 1], y[jumps], colour(k), ":", linewidth=1, zorder=1)
    ax.axhline(level, color=GREY, linewidth=0.6, zorder=1)
    ax.set_ymargin(0.12)  # room for the rug
    if (curves == level).all():
        ax.update_datalim([(x[0], end) for end in ((0.8, 1.25) if are_ratios else (-0.2, 0.2))])
        ax.autoscale_view()
    scale.decorate(ax.xaxis)
    return handles


def _as_ratios(ax: Axes) -> None:
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(_RatioTicks())
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(ticker.NullLocator())


class _RatioTicks(ticker.Locator):
    """Round ratios, even over a range too short to hold a power of ten."""

    def __call__(self) -> Any:
        assert self.axis is not None
        low, high = self.axis.get_view_interval()
        if high < 2 * low:
            return ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
        multiples = [1.0, 2.0, 5.0] if high < 1000 * low else [1.0]
        multiples = [1.0, 1.5, 2.0, 3.0, 5.0, 7.0] if high < 10 * low else multiples
        return ticker.LogLocator(subs=multiples, numticks=12).tick_values(low, high)


def _draw_uncertainty(
    ax: Axes,
    model: Model,
    view: View,
    scale: Scale,
    outputs: Integers,
    bootstrap: Bootstrap,
    coverage: float,
    base: Floats | None,
    shape: np.ufunc,
) -> None:
    if not isinstance(bootstrap, Bootstrap) or bootstrap._model.terms != model.terms:
        raise ValueError("bootstrap must be the result of pymars.bootstrap for this same model.")
    table = table_with(model, {view.variable: scale.values})
    _, lower, upper = map(shape, bootstrap._band(view, table, coverage, base))
    n_joined = 0 if scale.is_discrete else len(scale.values) - len(scale.slots)
    for k, output in enumerate(outputs):
        band = np.array([_dodged(scale, k, len(outputs)), lower[:, output], upper[:, output]])
        ax.fill_between(*band[:, :n_joined], color=colour(k), alpha=0.18, linewidth=0)
        ax.vlines(*band[:, n_joined:], color=colour(k), alpha=0.25, linewidth=9)
    if scale.is_discrete or isinstance(view, Turn) or base is not None:
        return
    knots = bootstrap._knots(view.variable, coverage)
    if len(knots) > _MAX_KNOTS:
        return
    for k, (knot, share, low, high) in enumerate(knots):
        # The fainter a bar, the fewer resamples bend there.
        style: Any = {
            "color": RED,
            "alpha": 0.15 + 0.85 * share,
            "transform": ax.get_xaxis_transform(),
        }
        height = 0.98 - 0.025 * (k % 4)
        ax.plot([low, high], [height] * 2, linewidth=1.5, solid_capstyle="butt", **style)
        ax.plot(knot, height, "|", markersize=6, **style)
    ax.set_ymargin(0.16)


def _dodged(scale: Scale, k: int, n_curves: int) -> Floats:
    """The scale's positions for curve k, moved aside so that marks on levels do not overlap."""
    return scale.positions + scale.is_discrete * 0.6 * (k - (n_curves - 1) / 2) / n_curves


def draw_rug(ax: Axes, scale: Scale, values: Floats | None) -> None:
    """Show where the rows lie: ticks for numbers, and bars for the shares of levels."""
    column, along_bottom = scale.column, ax.get_xaxis_transform()
    marks = scale.place(np.array(column.quantiles) if values is None else values)
    if not scale.is_discrete:
        marks = thinned(np.sort(marks[np.isfinite(marks)]))
        ax.plot(
            marks,
            np.full(len(marks), 0.02),
            "|",
            transform=along_bottom,
            color="black",
            alpha=float(np.clip(6 / np.sqrt(len(marks) + 1), 0.1, 0.6)),
            markeredgewidth=0.6,
            rasterized=len(marks) > 100,
        )
        return
    counts = (marks[:, None] == scale.positions).sum(axis=0)
    if values is None and column.is_categorical:
        counts = np.array([*column.shares, 0.0])[scale.values.astype(int)]
    heights = 0.06 * counts / (counts.max() or 1)
    for x, height in zip(scale.positions, heights, strict=True):
        ax.axvspan(x - 0.3, x + 0.3, 0, height, color="#cccccc", linewidth=0, zorder=0)


def thinned(rows: Floats) -> Floats:
    """At most `_MAX_MARKS` rows, evenly spaced, with the first and the last."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_MARKS)).round().astype(int)]


def effect_label(model: Model, output: int | None) -> str:
    return f"effect on {literal(link_scale(model, output), 40)}"


def subtitle(ax: Axes, text: str) -> None:
    ax.set_title(literal(text, 80), loc="right", fontsize="x-small", color=GREY, pad=3)
