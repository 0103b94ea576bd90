"""Two sets of predictions against each other."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pymars._inspection.comparison import SIDES, Comparison, change_labels
from pymars.plots._common import BLUE, GREY, RED, colour, legend, styled


def double_lift(
    comparison: Comparison, bins: int = 10, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """The actual mean, with 1.96 standard errors, and each prediction's, where the two disagree.

    Parameters
    ----------
    comparison : Comparison
        From `pymars.compare`.
    bins, output : optional
        As for its `double_lift`.
    ax : Axes, optional
    """
    totals, ax = _checked(comparison).double_lift(bins, output=output), styled(ax)
    means = totals.div(totals.get("exposure", totals["weight"]), axis=0)
    bars = 1.96 * means["std_error"]
    handles = [ax.errorbar(means.index, means["actual"], bars, fmt="o", color=RED, ms=5, lw=1)[0]]
    for side, shade in zip(SIDES, (BLUE, colour(2)), strict=True):
        handles += ax.plot(means.index, means[side], ".-", color=shade)
    legend(ax, handles, ["actual", *SIDES])
    ax.set_xticks(means.index[:: 1 + len(means) // 21])
    ax.set_xlabel("groups of rows, from where the second is lowest against the first")
    ax.set_ylabel("rate" if "exposure" in totals else "mean")
    return ax


def dislocation(
    comparison: Comparison, edges: Any = None, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """The share of the rows, or of the exposure, whose prediction moves by so much.

    Parameters
    ----------
    comparison : Comparison
        From `pymars.compare`.
    edges, output : optional
        As for its `dislocation`.
    ax : Axes, optional
    """
    totals, ax = _checked(comparison).dislocation(edges, output=output), styled(ax)
    shades = [BLUE if band.right <= 0 else RED if band.left >= 0 else GREY for band in totals.index]
    bars = ax.bar(np.arange(len(totals)), totals["share"], 0.8, color=shades)
    ax.bar_label(bars, fmt="{:.1%}", padding=2, fontsize="x-small")
    labels = change_labels(totals.index)
    ax.set_xticks(range(len(totals)), labels, rotation=40, ha="right", rotation_mode="anchor")
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.set_xlabel(f"{totals.index.name} from the first to the second")
    ax.set_ylabel(f"share of the {'exposure' if 'exposure' in totals else 'weight'}")
    return ax


def _checked(comparison: Any) -> Comparison:
    if not isinstance(comparison, Comparison):
        raise TypeError(
            f"comparison must be the result of pymars.compare; got {type(comparison).__name__}."
        )
    return comparison
