"""What `pymars.evaluate` found."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pymars._evaluation.evaluation import Evaluation, label_of
from pymars._inspection.summary import output_label
from pymars.plots._common import BLUE, GREY, RED, legend, literal, output_position, remark, styled
from pymars.plots._rankings import label_rows

_MAX_GROUPS = 24  # the heaviest are shown
_MAX_BARS = 12
_LIMITS = 0.1, 0.25  # of the PSI, where custom says that an input has moved a little, and much


def lift(evaluation: Evaluation, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """The actual and the expected mean, in ten groups of rows by rising prediction.

    Parameters
    ----------
    evaluation : Evaluation
        From `pymars.evaluate`.
    output : optional
        The response or class to show, if there are several. The default is the first.
    ax : Axes, optional
    """
    ax = _draw_totals(evaluation, _checked(evaluation).lift(), output, styled(ax))
    ax.set_xlabel("groups of rows, by rising prediction")
    return ax


def actual_expected(
    evaluation: Evaluation, column: Any, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """The actual and the expected mean by any column, over bars for the weight of each group.

    Parameters
    ----------
    evaluation : Evaluation
        From `pymars.evaluate`.
    column : str, int or array
        As for the evaluation's `by`.
    output : optional
        The response or class to show, if there are several. The default is the first.
    ax : Axes, optional
    """
    return _draw_totals(evaluation, _checked(evaluation).by(column), output, styled(ax))


def drift(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The population stability index of the inputs in use. Only the first twelve are drawn.

    Parameters
    ----------
    evaluation : Evaluation
        From `pymars.evaluate`.
    ax : Axes, optional
    """
    shown = _checked(evaluation).drift().query("used")["psi"][:_MAX_BARS]
    ax = styled(ax)
    bars = ax.barh(
        range(len(shown)), shown, 0.7, color=[RED if x > _LIMITS[1] else BLUE for x in shown]
    )
    ax.bar_label(bars, fmt="{:.3f}", padding=3, fontsize="x-small")
    for limit in _LIMITS:
        ax.axvline(limit, color=GREY, linewidth=0.6, linestyle=":")
    label_rows(ax, [literal(name, 24) for name in shown.index])
    ax.set(xlim=(0, 1.2 * max([*shown, _LIMITS[1]])), xlabel="drift from training (PSI)")
    if shown.empty:
        remark(ax, "the model uses no input")
    return ax


def _checked(evaluation: Any) -> Evaluation:
    if not isinstance(evaluation, Evaluation):
        raise TypeError(
            f"evaluation must be the result of pymars.evaluate; got {type(evaluation).__name__}."
        )
    return evaluation


def _draw_totals(evaluation: Evaluation, totals: Any, output: Any, ax: Axes) -> Axes:
    model = evaluation._model
    k = output_position(model, output)
    name = model.output_names[k]
    totals = totals.xs(name, level="output") if model.response.is_matrix else totals
    sizes = totals.get("exposure", totals["weight"]).to_numpy()
    n_groups = len(totals)
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_GROUPS])
    totals = totals.iloc[kept]
    sizes = sizes[kept]
    x = np.arange(len(kept))
    for position, height in zip(x, 0.2 * sizes / sizes.max(), strict=True):
        ax.axvspan(position - 0.35, position + 0.35, 0, height, color="#dddddd", lw=0, zorder=0)
    is_ordered = np.array([not isinstance(label, str) for label in totals.index])
    means = totals["expected"].to_numpy() / sizes
    ax.plot(x[is_ordered], means[is_ordered], color=BLUE, linewidth=1.5)
    handles = ax.plot(
        x, totals["actual"].to_numpy() / sizes, "o", color=RED, markersize=5, zorder=3
    )
    handles += ax.plot(x, means, "_", color=BLUE, markersize=12, markeredgewidth=1.8)
    legend(ax, handles, ["actual", "expected"])
    labels = [literal(label_of(label), 24) for label in totals.index]
    crowded = len(labels) * max(map(len, labels)) > 36
    slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor", "fontsize": "x-small"}
    ax.set_xticks(x, labels, **slant if crowded else {})
    hidden = f" ({len(kept)} of {n_groups} levels)" if len(kept) < n_groups else ""
    ax.set_xlabel(literal(str(totals.index.name or ""), 36) + hidden)
    measure = (
        "share of" if model.response.classes else "rate of" if "exposure" in totals else "mean"
    )
    ax.set_ylabel(f"{measure} {literal(output_label(model, k), 32)}")
    ax.set_ymargin(0.25)
    return ax
