"""`pymars fit`: fit a table, say how its columns were read, and score on rows held out."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import pymars
from pymars._cli import parts, streams
from pymars._cli.arguments import TASKS
from pymars._cli.problem import Roles, assign_roles, in_order, pose
from pymars._cli.splits import Holdout, choose_split
from pymars._cli.tables.names import counted
from pymars._data.cells import as_numbers
from pymars._data.columns import Column, as_datetime
from pymars._data.levels import named
from pymars._data.parts import Given, Parts
from pymars._data.survey import parts_of
from pymars._estimators.evaluation import evaluation_of
from pymars._estimators.fitted import model_of, with_model
from pymars._estimators.options import check_options
from pymars._inspection.evaluation import Evaluation, loss_in_words
from pymars._inspection.layout import Section, figure
from pymars._mars.progress import Progress
from pymars._model.model import Model

_SECTIONS = 3  # the facts, the equation and the importances; a tuned model's sizes come next
_PASSED_ON = ["max_degree", "max_terms", "penalty", "extrapolation", "weight_type"]
_PASSED_ON += ["loss", "quantile", "power", "criterion", "refine", "selection", "keep_terms"]
_PASSED_ON += ["shrinkage"]
# Under the other log links, an offset alone would weigh short exposures too heavily.
_OF_TOTALS = "poisson", "negative_binomial"
_LEVELS_SHOWN = 5
_MIN_ROWS = 10
_FEWEST_ERRORS = 20  # from which a 90% interval can be made


def fit(arguments: Namespace) -> None:
    if arguments.exposure and not (arguments.loss or arguments.task or arguments.ordinal):
        arguments.loss = "poisson"
    options = {name: value for name in _PASSED_ON if (value := vars(arguments)[name]) is not None}
    check_options(options)
    _check_combinations(arguments)
    streams.check_output(arguments.output, arguments.data)
    with parts.cluster(arguments):
        table = streams.open_data(arguments, [arguments.target])
        roles = assign_roles(table, arguments)
        task = "regression" if arguments.loss else arguments.task
        if arguments.ordinal is None:
            problem = pose(table, roles, task, arguments.zone)
        else:
            problem = pose(table, roles, "classification", arguments.zone)
            problem, options["ordinal"] = in_order(problem, roles.target, arguments.ordinal), True
        estimator = _estimator(arguments, roles, problem.classify, options)
        split = choose_split(problem.rows, roles, estimator, arguments.seed)
        with Progress(estimator.verbose, 2, "fit") as progress:
            with progress.lending():
                split.fit(estimator, problem.rows)
            estimator = with_model(estimator, model_of(estimator).with_merged(problem.merged))
            with progress.lending():
                scores = held_out_scores(estimator, problem.rows, split)

    # Saving comes first, so that a reader who closes the pipe early still gets the model.
    if arguments.output is None:
        ending = "To keep this model, add --output model.json."
    else:
        estimator.set_params(verbose=False).save(arguments.output)
        ending = f"Saved the model to {arguments.output}."
    model = model_of(estimator)
    opening = (
        f"Fitted {counted(model.training.n_rows, 'row')} from {table.source}.\n"
        f"Task: {TASKS[problem.classify]}, {problem.reason}."
    )
    columns = columns_read(model, roles)
    summary = estimator.summary()
    brief = replace(summary, sections=summary.sections[: _SECTIONS + arguments.auto])
    print(opening, columns.text(), brief, scores.text(), ending, sep="\n\n")


def _check_combinations(arguments: Namespace) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None}
    for conflict, message in (
        ("quantile" in given and arguments.loss != "quantile", "--quantile needs --loss quantile"),
        ("power" in given and arguments.loss != "tweedie", "--power needs --loss tweedie"),
        (("event" in given) != (arguments.loss == "cox"), "--loss cox and --event need each other"),
        (
            "exposure" in given and arguments.loss not in _OF_TOTALS,
            "--exposure needs --loss poisson or negative_binomial. For amounts, make the target a "
            "rate and give the exposure as --weights",
        ),
        ("start" in given and arguments.loss != "cox", "--start needs --loss cox"),
        (
            "ordinal" in given and (arguments.loss or arguments.task == "regression"),
            "--ordinal is for classes",
        ),
        ("weight_type" in given and "weights" not in given, "--weight-type needs --weights"),
        ("loss" in given and arguments.task == "classification", "--loss is for regression"),
        ("penalty" in given and arguments.auto, "--auto chooses the size, so takes no --penalty"),
        ("criterion" in given and arguments.auto, "--auto chooses the size without a --criterion"),
        ("refine" in given and arguments.auto, "--auto always refines, so takes no --refine"),
        ("shrinkage" in given and arguments.auto, "--auto chooses the shrinkage itself"),
        (None in arguments.special and any(arguments.special), "--special none takes no other"),
        ("selection" in given and not arguments.auto, "--selection needs --auto"),
    ):
        if conflict:
            raise ValueError(f"{message}.")


def _estimator(arguments: Namespace, roles: Roles, classify: bool, options: dict[str, Any]) -> Any:
    options = options | {
        "categorical_features": roles.categorical or None,
        "monotonic_cst": roles.monotone or None,
        "convex_cst": roles.convex or None,
        "keep_features": roles.kept or None,
        "periodic_features": roles.periodic or None,
        "step_features": roles.steps,
        "special_values": roles.specials,
        "verbose": sys.stderr.isatty(),
    }
    if arguments.auto:
        tuned = pymars.MARSClassifierCV if classify else pymars.MARSCV
        return tuned(**options, random_state=arguments.seed)
    return (pymars.MARSClassifier if classify else pymars.MARS)(**options)


def columns_read(model: Model, roles: Roles) -> Section:
    rows = [[_printable(column.name), column.kind, _contents(column)] for column in model.columns]
    others = [(roles.target, "target"), (roles.weights, "weights")]
    others += [(roles.offset, "exposure" if roles.is_exposure else "offset")]
    others += [(name, role) for role, name in roles.survival.items()]
    others += [(name, "left out") for name in roles.dropped]
    rows += [[_printable(name), role, ""] for name, role in others if name is not None]
    return Section("Columns", rows, "<<<")


def _contents(column: Column) -> str:
    in_days = "; in days" if column.timed == "duration" and not column.is_categorical else ""
    zone = "; with a time zone" if column.zone else ""
    codes = ", ".join(f"{code:.15g}" for code in column.specials)
    codes = codes and f"; special values {codes}"
    return _values(column) + in_days + zone + codes + ("; has gaps" if column.has_gaps else "")


def _values(column: Column) -> str:
    if column.is_categorical:
        levels = [_printable(str(level)) for level in column.levels if level is not None]
        shown = ", ".join(levels[:_LEVELS_SHOWN])
        if len(levels) > _LEVELS_SHOWN:
            shown += ", ..."
        return f"{counted(len(levels), 'level')}: {shown}" if levels else "no level occurs twice"
    ends = column.low, column.high
    if column.kind == "date":
        texts = [str(as_datetime(end).date()) for end in ends]
    elif column.timed == "duration":
        texts = [str(length) for length in named(pd.Series(pd.to_timedelta(ends, unit="D")))]
    elif column.kind == "boolean":
        texts = [str(bool(end)).lower() for end in ends]
    else:
        texts = [f"{end:.10g}" for end in ends]
    if len(set(texts)) == 2:
        return (" or " if column.kind == "boolean" else " to ").join(texts)
    # A model describes a column of nothing but gaps as a constant.
    return "one value at most" if column.has_gaps else f"only {texts[0]}"


def _printable(text: str) -> str:
    """Line breaks and colour codes in the user's text would wreck the layout."""
    return text if text.isprintable() else repr(text)


def held_out_scores(fitted: Any, rows: Any, split: Holdout) -> Section:
    """Fit again without a fifth of the rows, and score on that fifth."""
    heading, training = "Held-out score", model_of(fitted).training
    if training.n_rows < _MIN_ROWS:
        return Section(heading, [], "", note=f"None, since it needs {_MIN_ROWS} rows or more.")
    others, held_out = split.divide(rows)
    if not (n_held_out := len(held_out)):
        return Section(heading, [], "", note="None, since there are too few rows to hold any out.")
    trial, parts = clone(fitted), parts_of(Given(held_out)).map(_as_arguments, split.roles)
    try:
        with warnings.catch_warnings(action="ignore"):  # they would be of a model that nobody keeps
            split.fit(trial, others)
            found = evaluation_of(trial, parts, is_weighted=split.roles.weights is not None)
            scores = _scores(found, model_of(trial)) | _coverage(trial, parts)
    except ValueError as error:
        return Section(heading, [], "", note=f"None, since the rest cannot be fitted: {error}")
    heading = f"Tested on {split.describe(n_held_out)}, by a second fit without them"
    return Section(heading, [(f"Held-out {name}", text) for name, text in scores.items()], "<<")


def _as_arguments(part: Given, roles: Roles) -> Given:
    return Given(*roles.arguments(part.X))


def _scores(found: Evaluation, model: Model) -> dict[str, str]:
    metrics, scores = found.metrics, {}
    if "accuracy" in metrics:
        totals = found.lift(1)
        shares = (totals["actual"] / totals["weight"]).tolist()
        baseline = f"the commonest class alone gives {max(*shares, 1 - sum(shares)):.4f}"
        scores["accuracy"] = f"{metrics['accuracy']:.4f} ({baseline})"
    if "auc" in metrics:
        scores["AUC"] = f"{metrics['auc']:.4f}"
    if "c_index" in metrics:
        scores["C-index"] = f"{metrics['c_index']:.4f}"
    if "rmse" in metrics:
        is_defined = "r2" in metrics and not np.isnan(metrics["explained"])
        scores["R²"] = f"{metrics['r2']:.4f}" if is_defined else "undefined: the rows are all alike"
        scores["RMSE"] = figure(metrics["rmse"])
    if model.response.loss != "squared_error":
        scores[loss_in_words(model.response)] = figure(metrics["loss"])
    below = (name for name in metrics if name.startswith("below_"))
    return scores | {f"share {name.replace('_', ' ')}": figure(metrics[name]) for name in below}


def _coverage(estimator: Any, parts: Parts) -> dict[str, str]:
    intervals = model_of(estimator).intervals
    if intervals is None or intervals.n_errors < _FEWEST_ERRORS:
        return {}
    inside, total = np.sum(parts.results(_inside_intervals, estimator), axis=0)
    return {"share in 90% intervals": figure(inside / total)}


def _inside_intervals(part: Given, estimator: Any) -> tuple[float, float]:
    """The weight of the rows that their 90% intervals cover, and of all."""
    model, truth = model_of(estimator), as_numbers(part.y)
    weights = np.ones(len(truth)) if part.sample_weight is None else as_numbers(part.sample_weight)
    trials = weights if model.needs_trials else None
    lower, upper = estimator.predict_interval(part.X, 0.9, part.offset, sample_weight=trials).T
    return weights[(lower <= truth) & (truth <= upper)].sum(), weights.sum()
