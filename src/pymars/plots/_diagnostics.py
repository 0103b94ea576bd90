"""Compare predictions with what happened."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pymars._core.arrays import Floats
from pymars._table import vectors
from pymars.plots._common import (
    BLUE,
    GREY,
    RED,
    legend,
    line_style,
    literal,
    model_of,
    output_position,
    styled,
)

_MAX_POINTS = 5000
_MAX_BINS = 12
_MIN_BIN_ROWS = 25


def residuals(
    estimator: Any,
    X: Any,
    y: Any,
    offset: Any = None,
    *,
    output: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A regressor's errors against its predictions, with their running mean and 5% to 95% band.

    Parameters
    ----------
    estimator : fitted regressor
    X, y : the rows and their responses, preferably ones that were held out
    offset : array, optional
        Required if `fit` had one.
    output : str or int, optional
        The response to show, if there are several. The default is the first.
    ax : Axes, optional
    """
    model = model_of(estimator)
    if model.response.classes:
        raise ValueError("residuals is for regressors; for a classifier use plots.calibration.")
    k, predictions = output_position(model, output), estimator.predict(X, offset)
    n_rows, n_outputs = len(predictions), len(model.output_names)
    observed = vectors.read_numbers(y, "y", n_rows).reshape(n_rows, -1)
    vectors.require_finite(observed, "y")
    if observed.shape[1] != n_outputs:
        raise ValueError(f"y must have {n_outputs} column(s), as in fit; got {observed.shape[1]}.")
    fitted = predictions.reshape(n_rows, -1)[:, k]
    errors, ax = observed[:, k] - fitted, styled(ax)

    every = slice(None, None, 1 + n_rows // _MAX_POINTS)
    alpha = float(np.clip(12 / np.sqrt(n_rows), 0.2, 0.8))
    ax.plot(
        fitted[every], errors[every], ".", color=BLUE, alpha=alpha, ms=5, mew=0, rasterized=True
    )
    bins = _bins(fitted)
    centres = [fitted[rows].mean() for rows in bins]
    lower, upper = np.array([np.quantile(errors[rows], [0.05, 0.95]) for rows in bins]).T
    band = ax.fill_between(centres, lower, upper, color=RED, alpha=0.15, linewidth=0)
    (means,) = ax.plot(centres, [errors[rows].mean() for rows in bins], ".-", color=RED)
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=1)
    legend(ax, [means, band], ["mean", "5% to 95%"])
    ax.set(xlabel=f"predicted {literal(model.output_names[k], 28)}", ylabel="observed - predicted")
    return ax


def calibration(
    estimator: Any, X: Any, y: Any, offset: Any = None, *, ax: Axes | None = None
) -> Axes:
    """How often each class occurred, against the probability that a classifier gave it.

    Rows are grouped by that probability. The bars are 95% Wilson intervals.

    Parameters
    ----------
    estimator : fitted classifier
    X, y : the rows and their labels, preferably ones that were held out
    offset : array, optional
        Required if `fit` had one.
    ax : Axes, optional
    """
    model = model_of(estimator)
    if not model.response.classes:
        raise ValueError("calibration is for classifiers; for a regressor use plots.residuals.")
    probabilities, names = estimator.predict_proba(X, offset), model.output_names
    labels = vectors.read_labels(y, len(probabilities)).tolist()
    codes = {label: code for code, label in enumerate(model.response.classes)}
    if unknown := [label for label in labels if label not in codes]:
        raise ValueError(f"y holds {unknown[0]!r}, which is not among the classes {list(codes)}.")
    observed, handles, ax = np.array([codes[label] for label in labels]), [], styled(ax)

    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    for k, code in enumerate(range(len(codes))[-len(names) :]):  # of two classes, the second
        bins, style = _bins(probabilities[:, code]), line_style(k)
        centres = [probabilities[rows, code].mean() for rows in bins]
        rates = np.array([np.mean(observed[rows] == code) for rows in bins])
        lower, upper = _wilson(rates, np.array([len(rows) for rows in bins], dtype=np.float64))
        ax.vlines(centres, lower, upper, color=style["color"], alpha=0.5, linewidth=1)
        handles += ax.plot(centres, rates, marker="o", markersize=4, **style)
    if len(names) > 1:
        legend(ax, handles, names)
    subject = "" if len(names) > 1 else f" of {literal(names[0], 20)}"
    ax.set(xlabel=f"predicted probability{subject}", ylabel="observed share")
    return ax


def _bins(values: Floats) -> list[Any]:
    """Row numbers in groups of about equal size, by rising value. Equal values stay together."""
    n_bins = int(np.clip(len(values) // _MIN_BIN_ROWS, 1, _MAX_BINS))
    codes = np.searchsorted(np.quantile(values, np.arange(1, n_bins) / n_bins), values)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _wilson(rates: Floats, counts: Floats, z: float = 1.96) -> tuple[Floats, Floats]:
    extra = z * z / counts
    half = np.sqrt(extra * rates * (1 - rates) + extra * extra / 4)
    return (rates + extra / 2 - half) / (1 + extra), (rates + extra / 2 + half) / (1 + extra)
