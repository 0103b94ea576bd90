"""Compare predictions with what happened."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pymars._data import vectors
from pymars._inspection.summary import output_label
from pymars._numeric.arrays import Flags, Floats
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
    sample_weight: Any = None,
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
    sample_weight : array, optional
        Weighs the mean and the band. Rows of weight 0 are left out.
    output : str or int, optional
        The response to show, if there are several. The default is the first.
    ax : Axes, optional
    """
    model = model_of(estimator)
    if model.response.classes:
        raise ValueError("residuals is for regressors; for a classifier use plots.calibration.")
    k = output_position(model, output)
    predictions = estimator.predict(X, offset)
    n_rows, n_outputs = len(predictions), len(model.output_names)
    y = vectors.by_name(y, model.response.names)
    observed = vectors.read_numbers(y, "y", n_rows).reshape(n_rows, -1)
    if model.response.levels and observed.shape[1] == 1:
        observed = observed.repeat(len(model.response.levels), axis=1)
    if observed.shape[1] != n_outputs:
        raise ValueError(f"y must have {n_outputs} column(s), as in fit; got {observed.shape[1]}.")
    weights, kept = _weights(sample_weight, n_rows)
    vectors.require_finite(observed[kept], "y")
    fitted = predictions.reshape(n_rows, -1)[kept, k]
    errors, ax = observed[kept, k] - fitted, styled(ax)

    every = slice(None, None, 1 + n_rows // _MAX_POINTS)
    alpha = float(np.clip(12 / np.sqrt(n_rows), 0.2, 0.8))
    ax.plot(
        fitted[every], errors[every], ".", color=BLUE, alpha=alpha, ms=5, mew=0, rasterized=True
    )
    bins = _bins(fitted, weights)
    centres = _means(fitted, weights, bins)
    lower, upper = np.array(
        [_quantiles(errors[rows], weights[rows], [0.05, 0.95]) for rows in bins]
    ).T
    band = ax.fill_between(centres, lower, upper, color=RED, alpha=0.15, linewidth=0)
    (means,) = ax.plot(centres, _means(errors, weights, bins), ".-", color=RED)
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=1)
    legend(ax, [means, band], ["mean", "5% to 95%"])
    ax.set(xlabel=f"predicted {literal(output_label(model, k), 40)}", ylabel="observed - predicted")
    return ax


def calibration(
    estimator: Any,
    X: Any,
    y: Any,
    offset: Any = None,
    *,
    sample_weight: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """How often each class occurred, against the probability that a classifier gave it.

    Rows are grouped by that probability. The bars are 95% Wilson intervals.

    Parameters
    ----------
    estimator : fitted classifier
    X, y : the rows and their labels, preferably ones that were held out
    offset : array, optional
        Required if `fit` had one.
    sample_weight : array, optional
        Weighs the shares. The bars take them as counts of rows if the fit did, and otherwise use
        each group's effective number of rows.
    ax : Axes, optional
    """
    model = model_of(estimator)
    if not model.response.classes:
        raise ValueError("calibration is for classifiers; for a regressor use plots.residuals.")
    probabilities = estimator.predict_proba(X, offset)
    names = model.output_names
    weights, kept = _weights(sample_weight, len(probabilities))
    labels = vectors.read_labels(y, len(probabilities))[kept].tolist()
    probabilities, are_counts = probabilities[kept], model.training.weight_type == "frequency"
    codes = {label: code for code, label in enumerate(model.response.classes)}
    if unknown := [label for label in labels if label not in codes]:
        raise ValueError(f"y holds {unknown[0]!r}, which is not among the classes {list(codes)}.")
    observed = np.array([codes[label] for label in labels])
    handles = []
    ax = styled(ax)

    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    for k, code in enumerate(range(len(codes))[-len(names) :]):  # of two classes, the second
        bins = _bins(probabilities[:, code], weights)
        style = line_style(k)
        centres = _means(probabilities[:, code], weights, bins)
        rates = _means(observed == code, weights, bins)
        totals, squares = np.array(
            [(weights[rows].sum(), np.sum(weights[rows] ** 2)) for rows in bins]
        ).T
        lower, upper = _wilson(rates, totals if are_counts else totals**2 / squares)
        ax.vlines(centres, lower, upper, color=style["color"], alpha=0.5, linewidth=1)
        handles += ax.plot(centres, rates, marker="o", markersize=4, **style)
    if len(names) > 1:
        legend(ax, handles, names)
    subject = "" if len(names) > 1 else f" of {literal(output_label(model, 0), 30)}"
    ax.set(xlabel=f"predicted probability{subject}", ylabel="observed share")
    return ax


def _weights(sample_weight: Any, n_rows: int) -> tuple[Floats, Flags]:
    """The weights above 0, and which rows have them."""
    weights = vectors.read_weights(1.0 if sample_weight is None else sample_weight, n_rows)
    if not weights.any():
        raise ValueError("Every sample_weight is zero; give at least one row some weight.")
    return weights[weights > 0], weights > 0


def _means(values: Any, weights: Floats, bins: list[Any]) -> Floats:
    return np.array([np.average(values[rows], weights=weights[rows]) for rows in bins])


def _quantiles(values: Floats, weights: Floats, shares: Any) -> Floats:
    return np.asarray(np.quantile(values, shares, weights=weights, method="inverted_cdf"))


def _bins(values: Floats, weights: Floats) -> list[Any]:
    """Row numbers in groups of about equal weight, by rising value. Equal values stay together."""
    n_bins = int(np.clip(len(values) // _MIN_BIN_ROWS, 1, _MAX_BINS))
    codes = np.searchsorted(_quantiles(values, weights, np.arange(1, n_bins + 1) / n_bins), values)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _wilson(rates: Floats, counts: Floats, z: float = 1.96) -> tuple[Floats, Floats]:
    extra = z * z / counts
    half = np.sqrt(extra * rates * (1 - rates) + extra * extra / 4)
    return (rates + extra / 2 - half) / (1 + extra), (rates + extra / 2 + half) / (1 + extra)
