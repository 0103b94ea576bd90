"""`pymars summary`, `export` and `report`, which show a saved model in one form or another."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd

import pymars
from pymars._cli import matching, streams
from pymars._cli.tables.names import counted, listed, matches
from pymars._cli.tables.table import Table
from pymars._model.columns import Column
from pymars._model.records import Response

FORMATS = ("sql", "python", "c", "excel", "latex", "onnx")
DEFAULT_TABLE = "data"


def summary(arguments: Namespace) -> None:
    print(pymars.load(arguments.model).summary())


def export(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model)
    options = {n: value for n in ("table", "dialect") if (value := vars(arguments)[n]) is not None}
    if arguments.to == "sql":
        options.setdefault("table", DEFAULT_TABLE)
    elif options:
        raise ValueError(f"--{next(iter(options))} needs --to sql.")
    if arguments.to == "onnx":
        _refuse_terminal(arguments, "model.onnx")
    estimator = pymars.load(arguments.model)
    matching.check_offset(estimator._model, arguments.offset)
    exporter = getattr(pymars.export, f"to_{arguments.to}")
    result = exporter(estimator, offset=arguments.offset, **options)
    if isinstance(result, str):
        streams.write([f"{result.rstrip()}\n".encode()], arguments.output)
    else:
        streams.write([result.SerializeToString()], arguments.output)


def report(arguments: Namespace) -> None:
    from pymars._report import render  # Matplotlib is slow to import

    streams.check_output(arguments.output, arguments.model, arguments.data)
    _refuse_terminal(arguments, "report.html")
    if arguments.data.is_dir():
        raise ValueError("A report needs its rows in memory: give one file from the folder.")
    estimator = pymars.load(arguments.model)
    model = estimator._model
    matching.check_offset(model, arguments.offset)
    table = streams.open_data(arguments, matching.needed_names(model))
    table, y = _with_truth(table, model.response)
    X = matching.read_inputs(table, model, every=arguments.bootstrap is not None)
    offset = matching.read_offset(table, arguments.offset)
    weights = None if arguments.weights is None else table.complete(arguments.weights, "weight")
    if weights is not None and y is None:
        raise ValueError("--weights is only used to judge the fit, which needs the target column.")
    resampled = None
    if arguments.bootstrap is not None:
        if y is None:
            raise ValueError("--bootstrap repeats the fit, which needs the target column.")
        given = {"sample_weight": weights, "offset": offset}
        resampled = pymars.bootstrap(estimator, X, y, arguments.bootstrap, **given)
    streams.write([render(estimator, X, y, offset, weights, resampled).encode()], arguments.output)


def _refuse_terminal(arguments: Namespace, example: str) -> None:
    if arguments.output is None and sys.stdout.isatty():
        raise ValueError(f"This result is not for a terminal; add --output {example}.")


def _with_truth(table: Table, response: Response) -> tuple[Table, Any]:
    """The rows whose response is known, and that response; or all the rows, and None."""
    like = Column("", "category", response.classes) if response.classes else Column("")
    truth, names = pd.DataFrame(), listed(response.names)
    if all(matches(name, table.names) for name in response.names):
        truth = pd.DataFrame({n: table.like(replace(like, name=n)) for n in response.names})
    known = (truth.isin(response.classes) if response.classes else truth.notna()).all(axis=1)
    if not known.any():
        warnings.warn(f"With no values of {names}, the page does not judge the fit.", stacklevel=2)
        return table, None
    if not known.all():
        left_out = counted(int((~known).sum()), "row")
        warnings.warn(f"Left out {left_out} with no known value of {names}.", stacklevel=2)
    y = truth[known].infer_objects()
    return table.where(known), y if len(response.names) > 1 else y.iloc[:, 0]
