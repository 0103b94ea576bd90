"""The shape of the model along one input, or two."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy.spatial import ConvexHull

from pymars._core.arrays import Floats
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._reading.parts import along, centred, main_effect, partners, table_with
from pymars._reading.segments import knots_of
from pymars._reading.summary import link_scale
from pymars.plots._common import (
    GREY,
    PALETTE,
    colour,
    legend,
    line_style,
    literal,
    model_of,
    output_position,
    remark,
    styled,
)
from pymars.plots._scale import Scale

_MAX_MARKS = 1500  # rows in a rug or a scatter
_MAX_KNOTS = 15  # more would hide the curve


def effect(estimator: Any, column: str | int, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """One input's main effect on the link scale, centred as in `explain`, with its knots.

    If the input is in interactions, a dashed line adds them, with every other input at its median
    or commonest level. Several outputs get a colour each.

    Parameters
    ----------
    estimator : fitted estimator
    column : str or int
        The input's name or position.
    X : array or data frame, optional
        Rows for the rug. Without them, the rug marks every fifth percentile of the training values.
    ax : Axes, optional
    """
    model, variable = model_of(estimator), estimator._position(column, "column")
    table = None if X is None else estimator._encode(X, [variable], warn=False)
    equation, ax = main_effect(model, variable), styled(ax)
    scale = Scale(model.columns[variable], knots_of(model, variable))
    curves = along(equation, variable, scale.values).T
    handles = _draw_curves(ax, scale, curves, knots_of(equation, variable))
    _draw_rug(ax, scale, None if table is None else table[:, variable])
    if len(handles) > 1:
        legend(ax, handles, model.output_names)
    if partners(model, variable):
        _draw_slice(ax, model, equation, variable, scale)
    elif variable not in model.used:
        remark(ax, "not in the model")
    ax.set_ylabel(_effect_label(model, None))
    return ax


def interaction(
    estimator: Any,
    first: str | int,
    second: str | int,
    X: Any = None,
    *,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The joint effect of two inputs: their main effects plus every term that holds both.

    It is a heat map or, if one input is a category that falls into a few groups, a curve for each
    group. Any third input in those terms is held at its median or commonest level.

    Parameters
    ----------
    estimator : fitted estimator
    first, second : str or int
        The inputs' names or positions.
    X : array or data frame, optional
        Rows to mark. The map is hatched beyond them, and its colours span their values.
        Without them, the colours span the middle 90% of each input.
    output : optional
        The response or class to show, if there are several. The default is the first.
    ax : Axes, optional
    """
    model = model_of(estimator)
    pair = (estimator._position(first, "first"), estimator._position(second, "second"))
    if pair[0] == pair[1]:
        raise ValueError(f"first and second must be different inputs; both are {first!r}.")
    k = output_position(model, output)
    table = None if X is None else estimator._encode(X, pair, warn=False)
    members = [
        m
        for m, term in enumerate(model.terms)
        if term.degree and (set(term.variables) <= set(pair) or set(term.variables) >= set(pair))
    ]
    whole, ax = centred(model, members), styled(ax)
    joint = Equation(model.columns, whole.terms, whole.coefficients[:, [k]])
    if _draw_groups(ax, joint, pair, table) or _draw_groups(ax, joint, pair[::-1], table):
        ax.set_ylabel(_effect_label(model, k))
    else:
        _draw_surface(ax, joint, pair, table, _effect_label(model, k))
    if set(joint.used) - set(pair):
        _subtitle(ax, "other inputs at typical values")
    return ax


def _draw_curves(ax: Axes, scale: Scale, curves: Floats, knots: list[float]) -> list[Line2D]:
    """Draw each row of `curves`, which has a value for each of the scale's."""
    x, handles = scale.positions, []
    n_joined = len(x) - scale.has_gap_slot
    corners = np.searchsorted(x, knots).tolist() if len(knots) <= _MAX_KNOTS else []
    for k, y in enumerate(curves):
        if scale.is_discrete:
            dodged = _dodged(scale, k, len(curves))
            ax.vlines(dodged, 0, y, color=colour(k), linewidth=1.8)
            handles += ax.plot(dodged, y, "o", color=colour(k), markersize=6)
            ax.set_xlim(-0.6, len(x) - 0.4)
            continue
        dots = {"marker": "o", "markevery": corners, "markersize": 5, "markerfacecolor": "white"}
        handles += ax.plot(x[:n_joined], y[:n_joined], **line_style(k), **dots)  # type: ignore[arg-type]
        if scale.has_gap_slot:
            ax.plot(x[-1], y[-1], "D", color=colour(k), markersize=5)
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=1)
    ax.set_ymargin(0.12)  # room for the rug
    if not curves.any():
        ax.set_ylim(-1, 1)
    scale.decorate(ax.xaxis)
    return handles


def _draw_slice(ax: Axes, model: Model, main: Equation, variable: int, scale: Scale) -> None:
    """Draw the whole model along one input, shifted to the main effect's average height."""
    excess = along(model, variable, _bulk(scale)) - along(main, variable, _bulk(scale))
    curves = (along(model, variable, scale.values) - excess.mean(axis=0)).T
    n_joined = 0 if scale.is_discrete else len(scale.values) - scale.has_gap_slot
    if len(main.terms) > 1:
        ax.set_ylim(ax.get_ylim())  # among correlated inputs a slice can run wild
    elif np.ptp(curves, axis=1).any():
        ax.autoscale(axis="y")
    for k, y in enumerate(curves):
        x, shade = _dodged(scale, k, len(curves)), colour(k) if len(curves) > 1 else GREY
        ax.plot(x[:n_joined], y[:n_joined], "--", color=shade, linewidth=1.1, zorder=1.5)
        ax.plot(x[n_joined:], y[n_joined:], "_", color=shade, markersize=14, zorder=1.5)
    _subtitle(ax, "dashes: with its interactions, others typical")


def _dodged(scale: Scale, k: int, n_curves: int) -> Floats:
    """The scale's positions for curve k, moved aside so that marks on levels do not overlap."""
    return scale.positions + scale.is_discrete * 0.6 * (k - (n_curves - 1) / 2) / n_curves


def _draw_rug(ax: Axes, scale: Scale, values: Floats | None) -> None:
    """Show where the rows lie: ticks for numbers, and bars for the shares of levels."""
    column, along_bottom = scale.column, ax.get_xaxis_transform()
    marks = scale.place(np.array(column.quantiles) if values is None else values)
    if not scale.is_discrete:
        marks = _some(np.sort(marks[np.isfinite(marks)]))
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


def _draw_groups(ax: Axes, joint: Equation, pair: tuple[int, ...], table: Floats | None) -> bool:
    """Draw a curve along the first input for each group of the second's levels, if that suits."""
    knots = knots_of(joint, pair[0])
    across, levels = Scale(joint.columns[pair[0]], knots), Scale(joint.columns[pair[1]])
    if across.is_discrete or not levels.is_discrete:
        return False
    groups: dict[tuple[float, ...], list[str]] = {}
    curves = _on_grid(joint, pair, across.values, levels.values)
    for label, curve in zip(levels.labels, curves, strict=True):
        groups.setdefault(tuple(curve), []).append(label)
    if len(groups) > len(PALETTE):
        return False
    handles = _draw_curves(ax, across, np.array(list(groups)), knots)
    _draw_rug(ax, across, None if table is None else table[:, pair[0]])
    legend(ax, handles, [", ".join(labels) for labels in groups.values()], levels.column.name)
    return True


def _draw_surface(
    ax: Axes, joint: Equation, pair: tuple[int, ...], table: Floats | None, label: str
) -> None:
    across, up = (Scale(joint.columns[j]) for j in pair)
    (xs, x_edges), (ys, y_edges) = across.cells(), up.cells()
    heights = _on_grid(joint, pair, xs, ys)
    # Corners without data can be extreme, so the colours follow the region that has data.
    if table is None:
        seen = _on_grid(joint, pair, _bulk(across), _bulk(up))
    else:
        table = _some(table)
        seen = joint.linear(table_with(joint, {j: table[:, j] for j in pair}))
    reach = float(np.quantile(np.abs(seen), 0.99)) or float(np.abs(heights).max()) or 1.0
    mesh = ax.pcolormesh(
        x_edges,
        y_edges,
        heights,
        cmap="RdBu_r",
        norm=CenteredNorm(0, 1.15 * reach),
        rasterized=True,
    )
    if not (across.is_discrete or up.is_discrete):
        known = heights[np.ix_(np.isfinite(ys), np.isfinite(xs))]
        steps = [z for z in np.linspace(-reach, reach, 10) if known.min() < z < known.max()]
        if steps:
            grid = (xs[np.isfinite(xs)], ys[np.isfinite(ys)], known)
            ax.contour(*grid, steps, colors="white", linewidths=0.5, linestyles="solid")
    if table is not None:
        spots = np.column_stack([across.place(table[:, pair[0]]), up.place(table[:, pair[1]])])
        spots = spots[np.isfinite(spots).all(axis=1)]
        if len(spots) and not (across.is_discrete or up.is_discrete):
            _veil(ax, spots, x_edges, y_edges)
        if not (across.is_discrete and up.is_discrete):
            ax.plot(*spots.T, ".", color="black", markersize=3, alpha=0.35, mew=0, rasterized=True)
    if across.has_gap_slot:
        ax.axvline(x_edges[-2], color="white", linewidth=4)
    if up.has_gap_slot:
        ax.axhline(y_edges[-2], color="white", linewidth=4)
    across.decorate(ax.xaxis)
    up.decorate(ax.yaxis)
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend="both")
    bar.set_label(label, fontsize="small")
    bar.ax.tick_params(color=GREY, labelsize="small")
    bar.outline.set_visible(False)


def _veil(ax: Axes, spots: Floats, x_edges: Floats, y_edges: Floats) -> None:
    """Hatch the map outside the rows' convex hull, where it shows only extrapolation."""
    origin, size = np.array([x_edges[0], y_edges[0]]), np.array([np.ptp(x_edges), np.ptp(y_edges)])
    square = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])  # clockwise, so the hull is a hole
    padded = (((spots - origin) / size)[:, None] + 0.03 * square).reshape(-1, 2)
    rings = (2.0 * square, padded[ConvexHull(padded).vertices])
    paths = (Path(np.vstack([ring, ring[:1]]) * size + origin, closed=True) for ring in rings)
    outside = Path.make_compound_path(*paths)
    ax.add_artist(PathPatch(outside, fc=(1, 1, 1, 0.65), ec="white", lw=0, hatch="///"))


def _on_grid(joint: Equation, pair: tuple[int, ...], xs: Floats, ys: Floats) -> Floats:
    """The equation's one output at every combination, (len(ys), len(xs))."""
    given = {j: values.ravel() for j, values in zip(pair, np.meshgrid(xs, ys), strict=True)}
    return joint.linear(table_with(joint, given)).reshape(len(ys), len(xs))


def _bulk(scale: Scale) -> Floats:
    return scale.values if scale.is_discrete else np.array(scale.column.quantiles[1:-1])


def _some(rows: Floats) -> Floats:
    """At most `_MAX_MARKS` rows, evenly spaced, with the first and the last."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_MARKS)).round().astype(int)]


def _effect_label(model: Model, output: int | None) -> str:
    return f"effect on {literal(link_scale(model, output), 30)}"


def _subtitle(ax: Axes, text: str) -> None:
    ax.set_title(literal(text), loc="right", fontsize="x-small", color=GREY, pad=3)
