"""`pymars fit`."""

import sys
from argparse import Namespace
from dataclasses import replace
from typing import Any

import pymars
from pymars._cli import parts, streams
from pymars._cli.arguments import TASKS
from pymars._cli.describe import columns_read
from pymars._cli.holdout import held_out_scores
from pymars._cli.problem import Roles, assign_roles, pose
from pymars._cli.splits import choose_split
from pymars._cli.tables.names import counted
from pymars._estimators.options import check_options

_SECTIONS = 3  # the facts, the equation and the importances; a tuned model's sizes come next
_PASSED_ON = ["max_degree", "max_terms", "penalty", "extrapolation", "weight_type"]
_PASSED_ON += ["loss", "quantile", "power", "criterion", "refine", "selection", "keep_terms"]


def fit(arguments: Namespace) -> None:
    options = {name: value for name in _PASSED_ON if (value := vars(arguments)[name]) is not None}
    check_options(options)
    _check_combinations(arguments)
    streams.check_output(arguments.output, arguments.data)
    with parts.cluster(arguments):
        table = streams.open_data(arguments, [arguments.target])
        roles = assign_roles(table, arguments)
        problem = pose(
            table, roles, "regression" if arguments.loss else arguments.task, arguments.zone
        )
        estimator = _estimator(arguments, roles, problem.classify, options)
        split = choose_split(problem.rows, roles, estimator, arguments.seed)
        split.fit(estimator, problem.rows)
        estimator._adopt(estimator._model.with_merged(problem.merged))
        scores = held_out_scores(estimator, problem.rows, split)

    # Saving comes first, so that a reader who closes the pipe early still gets the model.
    if arguments.output is None:
        ending = "To keep this model, add --output model.json."
    else:
        estimator.set_params(verbose=False).save(arguments.output)
        ending = f"Saved the model to {arguments.output}."
    model = estimator._model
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
        ("weight_type" in given and "weights" not in given, "--weight-type needs --weights"),
        ("loss" in given and arguments.task == "classification", "--loss is for regression"),
        ("penalty" in given and arguments.auto, "--auto chooses the size, so takes no --penalty"),
        ("criterion" in given and arguments.auto, "--auto chooses the size without a --criterion"),
        ("refine" in given and arguments.auto, "--auto always refines, so takes no --refine"),
        ("selection" in given and not arguments.auto, "--selection needs --auto"),
    ):
        if conflict:
            raise ValueError(f"{message}.")


def _estimator(arguments: Namespace, roles: Roles, classify: bool, options: dict[str, Any]) -> Any:
    options = options | {
        "categorical_features": roles.categorical or None,
        "monotonic_cst": roles.monotone or None,
        "periodic_features": roles.periodic or None,
        "verbose": sys.stderr.isatty(),
    }
    if arguments.auto:
        tuned = pymars.MARSClassifierCV if classify else pymars.MARSCV
        return tuned(**options, random_state=arguments.seed)
    return (pymars.MARSClassifier if classify else pymars.MARS)(**options)
