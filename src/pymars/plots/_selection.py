"""The evidence on which the model's size was chosen."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from pymars._estimators.fitted import model_of
from pymars._inspection.summary import measure_name, shortest_with, trade
from pymars._model.model import Model
from pymars._model.records import PruningPath, Tuning
from pymars.plots._common import BLUE, GREY, RED, colour, styled


def selection(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """The criterion against the model's size, with the choice marked.

    That is GCV along the pruning path or the regularisation path, a tuned model's cross-validated
    loss for each size, or the loss after each round of boosting.

    Parameters
    ----------
    estimator : fitted estimator
    ax : Axes, optional
    """
    model, ax = model_of(estimator, "estimator"), styled(ax)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if model.stages:
        _draw_rounds(ax, model)
    elif model.frontier:
        _draw_frontier(ax, model)
    elif model.path is not None:
        _draw_pruning(ax, model, model.path)
    else:
        assert model.tuning is not None
        draw = _draw_folds if "mean_loss" in model.tuning.results else _draw_strengths
        draw(ax, model.tuning)
    _stretch_floor(ax)
    ax.legend(fontsize="x-small", edgecolor="none")
    return ax


def _draw_pruning(ax: Axes, model: Model, path: PruningPath) -> None:
    sizes = np.array(path.sizes)
    losses, scores = np.array([(s.selection.loss, s.selection.gcv) for s in path.subsets]).T
    # GCV soars as the terms use up the rows, which would flatten the part that matters.
    soars = (scores > 3 * abs(scores[0])) & (sizes > len(model.terms))
    ax.plot(sizes[~soars], scores[~soars], ".-", color=BLUE, label="GCV")
    ax.plot(sizes, losses / model.training.n_samples, "--", color=GREY, label="training")
    _mark(ax, len(model.terms), f"kept: {len(model.terms)}")
    ax.set(xlabel="terms", ylabel=_loss_label(model))


def _draw_rounds(ax: Axes, model: Model) -> None:
    # A round's record is of its small model before shrinking: what a full step would have reached.
    losses = [step.loss / model.training.n_samples for step in model.training.steps]
    ax.plot(losses, "--", color=GREY, label="training, before shrinking")
    if model.stages[0].validation_loss is not None:
        held_out = np.array([stage.validation_loss for stage in model.stages])
        ax.plot(held_out, color=BLUE, label="held out")
    _mark(ax, len(model.stages) - 1, f"kept: {len(model.stages) - 1}")
    ax.set(xlabel="boosting rounds", ylabel=_loss_label(model))


def _draw_strengths(ax: Axes, tuning: Tuning) -> None:
    results = pd.DataFrame(tuning.results)
    chosen = tuning.chosen["regularization"]
    strengths = results["regularization"]
    if chosen > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=min(strengths[strengths > 0], default=1.0))
    ax.plot(strengths, results["gcv"], ".-", color=BLUE, label="GCV")
    n_terms = results["n_terms"][(strengths - chosen).abs().idxmin()]
    _mark(ax, chosen, f"used: {chosen:.3g} ({n_terms} terms)")
    ax.invert_xaxis()  # so that models grow to the right, as in the other paths
    ax.set(xlabel="regularization", ylabel="GCV")


def _draw_frontier(ax: Axes, model: Model) -> None:
    frontier, kept = model.frontier, len(model.terms)
    sizes, loss, error = map(np.array, frontier.values())
    ax.plot(sizes, loss, ".-", color=BLUE, markersize=4)
    ax.fill_between(sizes, loss - error, loss + error, color=BLUE, alpha=0.15, linewidth=0)
    _mark(ax, kept, f"kept: {kept}")
    shorter = {shortest_with(frontier, share) for share in (0.9, 0.95)} - {1} if kept > 1 else ()
    for size, marker in zip(sorted(shorter), "os", strict=False):
        label = trade(frontier, size)
        ax.plot(size, loss[sizes == size], marker, color="black", fillstyle="none", label=label)
    ax.set(xlabel="terms", ylabel=f"held-out {measure_name(model)} ± standard error")


def _draw_folds(ax: Axes, tuning: Tuning) -> None:
    """For a tuned model of format 1, which has no frontier."""
    results = pd.DataFrame(tuning.results)
    for k, (degree, at_degree) in enumerate(results.groupby("max_degree")):
        best = at_degree.sort_values(["n_terms", "mean_loss"]).drop_duplicates("n_terms")
        sizes, loss, error = best[["n_terms", "mean_loss", "std_error"]].to_numpy(dtype=float).T
        ax.plot(sizes, loss, ".-", color=colour(k), markersize=4, label=f"degree {degree}")
        ax.fill_between(sizes, loss - error, loss + error, color=colour(k), alpha=0.15, linewidth=0)
    chosen = results
    for name in results.columns.intersection(list(tuning.chosen)):
        chosen = chosen[chosen[name] == tuning.chosen[name]]
    chosen = chosen.nsmallest(1, "mean_loss")
    ax.plot(chosen["n_terms"], chosen["mean_loss"], "*", color="black", ms=11, label="chosen")
    ax.set(xlabel="terms", ylabel="held-out loss ± standard error")


def _stretch_floor(ax: Axes) -> None:
    """Use a log scale where the first steps would dwarf the differences near the minimum."""
    low, high = ax.dataLim.intervaly
    if 0 < 5 * low < high < 1e6 * low:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1e3 * low else (1,)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_locator(NullLocator())


def _mark(ax: Axes, position: float, label: str) -> None:
    ax.axvline(position, color=RED, linewidth=1, label=label)


def _loss_label(model: Model) -> str:
    return "mean squared error" if model.response.loss == "squared_error" else "mean deviance"
