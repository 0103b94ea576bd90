"""The main plots of a model, on one figure."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pymars._estimators.fitted import model_of
from pymars._inspection import tables
from pymars._inspection.bands import Bootstrap
from pymars._inspection.parts import main_effect
from pymars._inspection.views import legible_views
from pymars.plots._common import new_figure
from pymars.plots._diagnostics import calibration, residuals
from pymars.plots._effects import effect
from pymars.plots._interactions import interaction
from pymars.plots._rankings import importances
from pymars.plots._selection import selection

Panel = Callable[..., Axes]  # draws on the axes that it is given as `ax`

_MAX_PANELS = 12
_CELL = (3.7, 2.9)  # inches


def overview(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    offset: Any = None,
    *,
    sample_weight: Any = None,
    bootstrap: Bootstrap | None = None,
    ratio: bool = False,
    sharey: bool = True,
    figure: Figure | None = None,
) -> Figure:
    """Up to twelve panels: the largest effects and interactions, importances and selection.

    Parameters
    ----------
    estimator : fitted estimator
    X : array or data frame, optional
        Rows for the rugs.
    y : array, optional
        With X, adds the residuals or the calibration.
    offset : array, optional
        Required with y, if `fit` had one.
    sample_weight : array, optional
        Weighs the residuals or the calibration.
    bootstrap : Bootstrap, optional
        Adds bands and knot intervals to the main effects.
    ratio : bool, default=False
        Show the main effects as odds, rate or hazard ratios.
    sharey : bool, default=True
        Give the main effects one vertical scale, to compare their sizes; or each its own, to read.
    figure : Figure, optional
        An empty figure to draw on.
    """
    model = model_of(estimator, "estimator")
    if y is not None and X is None:
        raise ValueError("y needs X, the rows that it belongs to.")
    for name, value in (("offset", offset), ("sample_weight", sample_weight)):
        if value is not None and y is None:
            raise ValueError(
                f"{name} is only used to compare predictions with y; pass X and y too."
            )
    closing: list[Panel] = [partial(importances, estimator), partial(selection, estimator)]
    if y is not None:
        diagnose = calibration if model.response.is_of_chances else residuals
        closing.append(partial(diagnose, estimator, X, y, offset, sample_weight=sample_weight))
    mains: list[Panel] = [
        partial(draw, ratio=ratio) for draw in effect_panels(estimator, X, bootstrap)
    ]
    room = _MAX_PANELS - len(closing)
    pairs = interaction_panels(estimator, X)[: max(room // 3, room - len(mains))]
    mains = mains[: room - len(pairs)]
    panels = [*mains, *pairs, *closing]

    n_rows = math.ceil(len(panels) / 4)
    n_columns = math.ceil(len(panels) / n_rows)
    if figure is None:
        figure = new_figure((_CELL[0] * n_columns, _CELL[1] * n_rows))
    # Each row is laid out alone, so that one panel's long labels do not narrow those above it.
    strips = figure.subfigures(n_rows, squeeze=False)[:, 0]
    slots = [slot for strip in strips for slot in strip.add_gridspec(1, n_columns)]
    axes = [
        draw(ax=strips[at // n_columns].add_subplot(slots[at])) for at, draw in enumerate(panels)
    ]
    match_heights(axes[: len(mains) * sharey])
    for at, ax in enumerate(axes[: len(mains)]):
        if at % n_columns and not ratio:  # a ratio's label names its reference
            ax.set_ylabel("")
        if at and (repeated := ax.get_legend()):
            repeated.remove()
    return figure


def effect_panels(estimator: Any, X: Any, bootstrap: Bootstrap | None) -> list[Panel]:
    """A panel for each main effect, the largest first, or for each of its cycles."""
    model = model_of(estimator, "estimator")
    names = tables.anova(model).query("degree == 1").index
    return [
        partial(effect, estimator, j, X, bootstrap=bootstrap, cycle=view.key)
        for j in (model.position(name, "column") for name in names)
        for view in legible_views(main_effect(model, j), j)
    ]


def interaction_panels(estimator: Any, X: Any) -> list[Panel]:
    """A panel for each pair that interacts, the strongest first."""
    pairs = tables.interaction_strengths(model_of(estimator, "estimator")).itertuples()
    return [partial(interaction, estimator, pair.first, pair.second, X) for pair in pairs]


def match_heights(axes: list[Axes]) -> None:
    """Give the axes one vertical range that covers them all."""
    limits = [limit for ax in axes for limit in ax.get_ylim()]
    for ax in axes:
        ax.set_ylim(min(limits), max(limits))
