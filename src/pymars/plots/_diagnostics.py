"""Compare predictions with what happened."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pymars._data import vectors
from pymars._estimators.evaluation import evaluate
from pymars._estimators.fitted import model_of
from pymars._inspection.evaluation import Evaluation, label_of, require_known, specials_of
from pymars._model.survival import Survival
from pymars._numeric.arrays import Flags, Floats
from pymars.plots._common import (
    BLUE,
    GREY,
    RED,
    legend,
    line_style,
    literal,
    output_position,
    remark,
    styled,
)
from pymars.plots._rankings import label_rows

_MAX_POINTS = 5000
_MAX_BINS = 12
_MIN_BIN_ROWS = 25
_MAX_GROUPS = 24  # the heaviest are shown
_MAX_BARS = 12
_LIMITS = 0.1, 0.25  # of the PSI, where custom says that an input has moved a little, and much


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
    model = model_of(estimator, "estimator")
    if model.response.is_of_chances:
        raise ValueError(
            "residuals is for regressors; for classes or survival use plots.calibration."
        )
    k = output_position(model, output)
    predictions = estimator.predict(X, offset)
    n_rows = len(predictions)
    weights, kept = _weights(sample_weight, n_rows)
    observed = model.response.encode(model.response.read(y, n_rows, kept))
    fitted = predictions.reshape(n_rows, -1)[kept, k]
    errors, ax = observed[:, k] - fitted, styled(ax)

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
    ax.set(
        xlabel=f"predicted {literal(model.response.output_label(k), 40)}",
        ylabel="observed - predicted",
    )
    return ax


def calibration(
    estimator: Any,
    X: Any,
    y: Any,
    offset: Any = None,
    *,
    sample_weight: Any = None,
    horizon: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """How often each class occurred, against the probability that a classifier gave it.

    Rows are grouped by that probability. The bars are 95% Wilson intervals. For a survival model,
    it is Kaplan and Meier's risk of an event by the horizon, with 1.96 standard errors.

    Parameters
    ----------
    estimator : fitted classifier or survival model
    X, y : the rows and their labels, preferably ones that were held out
    offset : array, optional
        Required if `fit` had one.
    sample_weight : array, optional
        Weighs the shares. The bars take them as counts of rows if the fit did, and otherwise use
        each group's effective number of rows.
    horizon : float, optional
        As for `pymars.evaluate`.
    ax : Axes, optional
    """
    model = model_of(estimator, "estimator")
    if not model.response.is_of_chances:
        raise ValueError("calibration is for classifiers; for a regressor use plots.residuals.")
    if horizon is not None or isinstance(model.response, Survival):
        found = evaluate(
            estimator, X, y, sample_weight=sample_weight, offset=offset, horizon=horizon
        )
        return _draw_risks(found, styled(ax))
    response = model.response.judged
    probabilities = estimator.predict_proba(X, offset)
    names = response.output_names
    weights, kept = _weights(sample_weight, len(probabilities))
    observed = response.encode(response.read(y, len(kept), kept))
    require_known(model.response, y, observed, kept)
    probabilities = probabilities[kept, -len(names) :]  # of two classes, the second
    are_counts = model.training.weight_type == "frequency"
    handles = []
    ax = styled(ax)

    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    for k in range(len(names)):
        bins = _bins(probabilities[:, k], weights)
        style = line_style(k)
        centres = _means(probabilities[:, k], weights, bins)
        rates = _means(observed[:, k], weights, bins)
        totals, squares = np.array(
            [(weights[rows].sum(), np.sum(weights[rows] ** 2)) for rows in bins]
        ).T
        lower, upper = _wilson(rates, totals if are_counts else totals**2 / squares)
        ax.vlines(centres, lower, upper, color=style["color"], alpha=0.5, linewidth=1)
        handles += ax.plot(centres, rates, marker="o", markersize=4, **style)
    if len(names) > 1:
        legend(ax, handles, names)
    subject = "" if len(names) > 1 else f" of {literal(model.response.output_label(0), 30)}"
    ax.set(xlabel=f"predicted probability{subject}", ylabel="observed share")
    return ax


def _draw_risks(found: Evaluation, ax: Axes) -> Axes:
    _, predicted, observed, errors = found.calibration().to_numpy().T
    top = min(1.0, 1.1 * max(*predicted, *(observed + 1.96 * errors)))
    ax.plot([0, top], [0, top], color=GREY, linewidth=0.6)
    ends = ((observed + z * errors).clip(0, 1) for z in (-1.96, 1.96))
    ax.vlines(predicted, *ends, color=BLUE, alpha=0.5, linewidth=1)
    ax.plot(predicted, observed, marker="o", markersize=4, **line_style(0))
    ax.set(xlabel=f"predicted risk by {found.metrics['horizon']:.4g}", ylabel="observed risk")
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
    totals = _checked(evaluation).by(column)
    apart = specials_of(evaluation._model, column, totals.index.names[0])
    return _draw_totals(evaluation, totals, output, styled(ax), apart)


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


def _draw_totals(
    evaluation: Evaluation, totals: Any, output: Any, ax: Axes, apart: tuple[float, ...] = ()
) -> Axes:
    model = evaluation._model
    model = replace(model, response=model.response.judged)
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
    is_ordered = np.array(
        [not (isinstance(label, str) or label in apart) for label in totals.index]
    )
    means = totals["expected"].to_numpy() / sizes
    ax.plot(x[is_ordered], means[is_ordered], color=BLUE, linewidth=1.5)
    actual, error = (totals[name].to_numpy() / sizes for name in ("actual", "std_error"))
    ax.vlines(x, actual - 1.96 * error, actual + 1.96 * error, color=RED, alpha=0.5, linewidth=1)
    handles = ax.plot(x, actual, "o", color=RED, markersize=5, zorder=3)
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
    label = f"{measure} {literal(model.response.output_label(k), 32)}"
    ax.set_ylabel("relative hazard" if isinstance(model.response, Survival) else label)
    ax.set_ymargin(0.25)
    return ax
