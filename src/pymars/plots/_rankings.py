"""Bar charts of what matters: to the whole model, and to one row."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pymars._estimators.fitted import model_of
from pymars._inspection import parts, tables
from pymars._inspection.summary import link_scale
from pymars._model.links import CUMULATIVE, IDENTITY, ORDERED
from pymars._model.model import Model
from pymars._numeric.arrays import Floats
from pymars.plots._common import (
    BLUE,
    GREY,
    RED,
    literal,
    output_position,
    remark,
    styled,
    value_label,
)

_MAX_BARS = 12


def importances(estimator: Any, by: str = "share", *, ax: Axes | None = None) -> Axes:
    """The inputs that the model uses, ranked. Only the first twelve are drawn.

    Parameters
    ----------
    estimator : fitted estimator
    by : {"share", "rss", "gcv", "subsets"}, default="share"
        A column of the estimator's `importances()`.
    ax : Axes, optional
    """
    labels = {
        "share": "share of the variance of the effects",
        "rss": "share of the loss explained",
        "gcv": "share of the fall in GCV",
        "subsets": "nested models that use the input",
    }
    if by not in labels:
        raise ValueError(f"by must be one of {list(labels)}; got {by!r}.")
    used = tables.importances(model_of(estimator, "estimator")).query("subsets > 0")[by]
    shown = used.sort_values(ascending=False, kind="stable")[:_MAX_BARS]
    ax = styled(ax)
    bars = ax.barh(range(len(shown)), shown, 0.7, color=BLUE)
    ax.bar_label(bars, fmt="{:.0f}" if by == "subsets" else "{:.1%}", padding=3, fontsize="x-small")
    label_rows(ax, [literal(name, 24) for name in shown.index])
    ax.set_xlim(0, 1.2 * max(shown, default=0) or 1)
    if by != "subsets":
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.set_xticks([tick for tick in ax.get_xticks() if tick <= min(1, ax.get_xlim()[1])])
    if used.empty:
        remark(ax, "the model uses no input")
    hidden = f" (first {len(shown)} of {len(used)})" if len(shown) < len(used) else ""
    ax.set_xlabel(labels[by] + hidden)
    return ax


def reasons(
    estimator: Any,
    X: Any,
    row: int = 0,
    offset: Any = None,
    *,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A waterfall from the baseline to one row's prediction, on the link scale.

    The bars are that row of `explain`, the largest first, with the smallest added together. A
    dotted line marks the baseline, and a triangle the total.

    Parameters
    ----------
    estimator : fitted estimator
    X : array or data frame
    row : int, default=0
        The row's position in X.
    offset : array, optional
        For every row of X. Required if `fit` had one.
    output : optional
        The response or class to show. The default is the first response, or the likeliest class.
    ax : Axes, optional
    """
    model = model_of(estimator, "estimator")
    table = model.encode(X, warn=False)
    if not (isinstance(row, Integral) and -len(table) <= row < len(table)):
        raise ValueError(f"row must be a position among the {len(table)} rows of X; got {row!r}.")
    shift = model.read_offset(offset, len(table))
    frame = parts.explain(
        model, model.prepare(table[[row]]), None if shift is None else shift[[row]], "effect"
    )
    amounts = frame.to_numpy().reshape(-1, len(model.output_names))
    totals = amounts.sum(axis=0)
    k = output_position(model, output)
    if output is None and model.response.link.couples_outputs:
        k = int(totals.argmax())

    labels = [_describe(model, inputs, table[row]) for inputs in model.functions]
    steps = pd.Series(amounts[1:, k], [*labels, *frame.columns.unique(0)[1 + len(labels) :]])
    steps = steps.sort_values(key=abs, ascending=False, kind="stable")
    if len(steps) > _MAX_BARS:
        rest = steps.iloc[_MAX_BARS - 1 :]
        steps = pd.concat(
            [steps.iloc[: _MAX_BARS - 1], pd.Series({f"{len(rest)} others": rest.sum()})]
        )
    ax = styled(ax)
    _draw_waterfall(ax, amounts[0, k], steps)
    ax.set_xlabel(literal(link_scale(model, k)))
    noun = "probability" if model.response.classes else "prediction"
    total = "" if model.response.link in (IDENTITY, ORDERED) else f", total {totals[k]:.4g}"
    outcome = model.response.link.inverse(totals)[k]
    ending = "" if model.response.link == CUMULATIVE else f", {noun} {outcome:.4g}"
    ax.set_title(f"baseline {amounts[0, k]:.4g}{total}{ending}", fontsize="medium")
    return ax


def _draw_waterfall(ax: Axes, baseline: float, steps: pd.Series) -> None:
    ends = baseline + np.cumsum([0.0, *steps])
    rows = np.arange(len(steps))
    bars = ax.barh(rows, steps, 0.7, left=ends[:-1], color=[RED if s > 0 else BLUE for s in steps])
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=3, fontsize="x-small")
    ax.vlines(ends[1:-1], rows[:-1] + 0.35, rows[:-1] + 0.65, color=GREY, linewidth=0.8)
    ax.axvline(baseline, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    ax.plot(ends[-1], 0, "^", color="black", transform=ax.get_xaxis_transform(), clip_on=False)
    margin = 0.25 * (np.ptp(ends) or abs(baseline) or 1.0)
    ax.set_xlim(ends.min() - margin, ends.max() + margin)
    label_rows(ax, [literal(label) for label in steps.index])


def label_rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 4) - 0.4, -0.6)  # a few bars keep their thickness
    ax.tick_params(axis="y", length=0)


def _describe(model: Model, variables: tuple[int, ...], row: Floats) -> str:
    """`age = 28` for a main effect. An interaction has only its name."""
    label = parts.function_label(model, variables)
    if len(variables) > 1:
        return label
    return f"{label} = {value_label(model.columns[variables[0]], row[variables[0]])}"
