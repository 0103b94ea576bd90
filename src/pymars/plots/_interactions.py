"""The shape of the model along two inputs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy.spatial import ConvexHull

from pymars._estimators.fitted import model_of
from pymars._inspection.curves import knots_of
from pymars._inspection.parts import at, total
from pymars._inspection.views import legible_views
from pymars._model.equation import Equation
from pymars._model.jumps import steps_of
from pymars._numeric.arrays import Floats
from pymars.plots._common import (
    GREY,
    PALETTE,
    Scale,
    legend,
    output_position,
    styled,
)
from pymars.plots._effects import UNPURIFIED, draw_curves, draw_rug, effect_label, subtitle, thinned


def interaction(
    estimator: Any,
    first: str | int,
    second: str | int,
    X: Any = None,
    *,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The joint effect of two inputs: their main effects plus their interaction.

    It is a heat map or, if one input is a category that falls into a few groups, a curve for each
    group. Other inputs are averaged over. An input with cycles is shown by the one that interacts
    most.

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
    model = model_of(estimator, "estimator")
    pair = (model.position(first, "first"), model.position(second, "second"))
    if pair[0] == pair[1]:
        raise ValueError(f"first and second must be different inputs; both are {first!r}.")
    k = output_position(model, output)
    table = None if X is None else model.encode(X, pair, warn=False)
    # Sums of terms are not averages, so there a third input must be held somewhere.
    members = (
        function.equation
        for inputs, function in model.functions.items()
        if set(inputs) <= set(pair) or (set(inputs) > set(pair) and not model.is_purified)
    )
    whole, ax = total(model, members), styled(ax)
    joint = Equation(model.columns, whole.terms, whole.coefficients[:, [k]])
    shared = total(
        model, (f.equation for inputs, f in model.functions.items() if set(inputs) == set(pair))
    )
    for j in pair:
        view = legible_views(shared if shared.used else joint, j)[0]
        joint = view.of(joint)
        if table is not None:
            table = table.copy()
            table[:, j] = view.values(table[:, j])
    if _draw_groups(ax, joint, pair, table) or _draw_groups(ax, joint, pair[::-1], table):
        ax.set_ylabel(effect_label(model, k))
    else:
        _draw_surface(ax, joint, pair, table, effect_label(model, k))
    if not model.is_purified:
        subtitle(ax, f"{UNPURIFIED}; others typical")
    return ax


def _draw_groups(ax: Axes, joint: Equation, pair: tuple[int, ...], table: Floats | None) -> bool:
    """Draw a curve along the first input for each group of the second's levels, if that suits."""
    knots = knots_of(joint, pair[0])
    across = Scale(joint.columns[pair[0]], knots, steps_of(joint.terms, pair[0]))
    levels = Scale(joint.columns[pair[1]])
    if across.is_discrete or not levels.is_discrete:
        return False
    groups: dict[tuple[float, ...], list[str]] = {}
    curves = _on_grid(joint, pair, across.values, levels.values)
    for label, curve in zip(levels.labels, curves, strict=True):
        groups.setdefault(tuple(curve), []).append(label)
    if len(groups) > len(PALETTE):
        return False
    handles = draw_curves(ax, across, np.array(list(groups)), knots)
    draw_rug(ax, across, None if table is None else table[:, pair[0]])
    legend(ax, handles, [", ".join(labels) for labels in groups.values()], levels.column.name)
    return True


def _draw_surface(
    ax: Axes, joint: Equation, pair: tuple[int, ...], table: Floats | None, label: str
) -> None:
    across, up = (Scale(joint.columns[j], steps=steps_of(joint.terms, j)) for j in pair)
    (xs, x_edges), (ys, y_edges) = across.cells(), up.cells()
    heights = _on_grid(joint, pair, xs, ys)
    # Corners without data can be extreme, so the colours follow the region that has data.
    if table is None:
        seen = _on_grid(joint, pair, _bulk(across), _bulk(up))
    else:
        table = thinned(table)
        seen = at(joint, {j: table[:, j] for j in pair})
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
        n_across, n_up = len(xs) - len(across.slots), len(ys) - len(up.slots)
        known = heights[:n_up, :n_across]
        steps = [z for z in np.linspace(-reach, reach, 10) if known.min() < z < known.max()]
        if steps:
            grid = (xs[:n_across], ys[:n_up], known)
            ax.contour(*grid, steps, colors="white", linewidths=0.5, linestyles="solid")
    if table is not None:
        spots = np.column_stack([across.place(table[:, pair[0]]), up.place(table[:, pair[1]])])
        spots = spots[np.isfinite(spots).all(axis=1)]
        if len(spots) and not (across.is_discrete or up.is_discrete):
            _veil(ax, spots, x_edges, y_edges)
        if not (across.is_discrete and up.is_discrete):
            ax.plot(*spots.T, ".", color="black", markersize=3, alpha=0.35, mew=0, rasterized=True)
    for edge in x_edges[-1 - len(across.slots) : -1]:
        ax.axvline(edge, color="white", linewidth=4)
    for edge in y_edges[-1 - len(up.slots) : -1]:
        ax.axhline(edge, color="white", linewidth=4)
    across.decorate(ax.xaxis)
    up.decorate(ax.yaxis)
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend="both")
    bar.set_label(label, fontsize="small")
    bar.ax.tick_params(color=GREY, labelsize="small")
    bar.outline.set_visible(False)


def _veil(ax: Axes, spots: Floats, x_edges: Floats, y_edges: Floats) -> None:
    """Hatch the map outside the rows' convex hull, where it shows only extrapolation."""
    origin = np.array([x_edges[0], y_edges[0]])
    size = np.array([np.ptp(x_edges), np.ptp(y_edges)])
    square = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])  # clockwise, so the hull is a hole
    padded = (((spots - origin) / size)[:, None] + 0.03 * square).reshape(-1, 2)
    rings = (2.0 * square, padded[ConvexHull(padded).vertices])
    paths = (Path(np.vstack([ring, ring[:1]]) * size + origin, closed=True) for ring in rings)
    outside = Path.make_compound_path(*paths)
    ax.add_artist(PathPatch(outside, fc=(1, 1, 1, 0.65), ec="white", lw=0, hatch="///"))


def _on_grid(joint: Equation, pair: tuple[int, ...], xs: Floats, ys: Floats) -> Floats:
    """The equation's one output at every combination, (len(ys), len(xs))."""
    given = {j: values.ravel() for j, values in zip(pair, np.meshgrid(xs, ys), strict=True)}
    return at(joint, given).reshape(len(ys), len(xs))


def _bulk(scale: Scale) -> Floats:
    return scale.values if scale.is_discrete else np.array(scale.column.quantiles[1:-1])
