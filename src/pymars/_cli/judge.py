"""`pymars evaluate` and `pymars report`, which show how a saved model does on some rows."""

import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

import pymars
from pymars._cli import matching, streams
from pymars._cli.tables.names import counted, listed, matches
from pymars._cli.tables.table import Table
from pymars._judging.evaluation import totals_section
from pymars._model.columns import Column
from pymars._model.records import Response


class _Rows(NamedTuple):
    estimator: Any
    table: Table
    X: pd.DataFrame
    y: Any  # None if the table has no response
    given: dict[str, Any]  # the weights and the offset


def evaluate(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model, arguments.data)
    estimator, table, X, y, given = _read(arguments, "evaluate")
    found = pymars.evaluate(estimator, X, y, **given)
    summary, groups = found._summary(), []
    for name in table.find_all(arguments.by):
        cells = (
            X[name] if name in matching.needed_names(estimator._model) else table.inferred(name, "")
        )
        groups.append(totals_section(f"By {name}", found.by(cells)))
    summary = replace(summary, sections=(*summary.sections, *groups))
    streams.write([f"{summary}\n".encode()], arguments.output)


def report(arguments: Namespace) -> None:
    from pymars._report import render  # Matplotlib is slow to import

    streams.check_output(arguments.output, arguments.model, arguments.data)
    streams.refuse_terminal(arguments, "report.html")
    resamples = arguments.bootstrap
    judge = "--bootstrap" if resamples is not None else arguments.weights and "--weights"
    estimator, _, X, y, given = _read(arguments, judge, every=resamples is not None)
    resampled = None if resamples is None else pymars.bootstrap(estimator, X, y, resamples, **given)
    page = render(estimator, X, y, given["offset"], given["sample_weight"], resampled)
    streams.write([page.encode()], arguments.output)


def _read(arguments: Namespace, judge: str | None, every: bool = False) -> _Rows:
    """`judge` names whatever needs the response, if anything does."""
    if arguments.data.is_dir():
        raise ValueError("This command needs its rows in memory: give one file from the folder.")
    estimator = pymars.load(arguments.model)
    model = estimator._model
    matching.check_offset(model, arguments.offset)
    table, y = _with_truth(
        streams.open_data(arguments, matching.needed_names(model)), model.response
    )
    if y is None:
        names = listed(model.response.names)
        if judge:
            raise ValueError(f"{judge} needs the target column, with values of {names}.")
        warnings.warn(f"With no values of {names}, the page does not judge the fit.", stacklevel=2)
    weights = None if arguments.weights is None else table.complete(arguments.weights, "weight")
    given = {"sample_weight": weights, "offset": matching.read_offset(table, arguments.offset)}
    return _Rows(estimator, table, matching.read_inputs(table, model, every), y, given)


def _with_truth(table: Table, response: Response) -> tuple[Table, Any]:
    """The rows whose response is known, and that response; or all the rows, and None."""
    like = Column("", "category", response.classes) if response.classes else Column("")
    truth, names = pd.DataFrame(), listed(response.names)
    if all(matches(name, table.names) for name in response.names):
        truth = pd.DataFrame({n: table.like(replace(like, name=n)) for n in response.names})
    known = (truth.isin(response.classes) if response.classes else truth.notna()).all(axis=1)
    if not known.any():
        return table, None
    if not known.all():
        left_out = counted(int((~known).sum()), "row")
        warnings.warn(f"Left out {left_out} with no known value of {names}.", stacklevel=2)
    y = truth[known].infer_objects()
    return table.where(known), y if len(response.names) > 1 else y.iloc[:, 0]
