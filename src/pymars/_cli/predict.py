"""`pymars predict`."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import pymars
from pymars._cli import matching, results, streams
from pymars._cli.extrapolation import FarRows, clipped
from pymars._cli.tables.table import Table


def predict(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model, arguments.data)
    as_bytes = results.writer_for(arguments.output)
    estimator = pymars.load(arguments.model)
    model = estimator._model
    matching.check_offset(model, arguments.offset)
    if arguments.interval is not None:
        if model.intervals is None:
            raise ValueError(
                "--interval needs a regression model that was fitted with --auto, and without "
                "several quantiles."
            )
        if not 0 < arguments.interval < 1:
            raise ValueError("--interval takes a coverage between 0 and 1, such as 0.9.")
    if arguments.clip:
        estimator._adopt(clipped(model))
    table = streams.open_data(arguments, matching.needed_names(model))
    streams.write(as_bytes(_frames(estimator, table, arguments)), arguments.output)


def _frames(estimator: Any, table: Table, arguments: Namespace) -> Iterator[pd.DataFrame]:
    """The result for each part of the table."""
    ids, far_rows = table.find_all(arguments.id), FarRows(estimator._model)
    for part in table.parts():
        X = matching.read_inputs(part, estimator._model)
        offset = matching.read_offset(part, arguments.offset)
        outputs = _outputs(estimator, X, offset, arguments.interval)
        for name in set(ids).intersection(outputs):
            raise ValueError(f"--id {name} would clash with the output's own column {name!r}.")
        far_rows.count(X)
        yield pd.DataFrame({name: part.frame[name] for name in ids} | outputs)
    if not arguments.clip:
        far_rows.warn()


def _outputs(
    estimator: Any, X: pd.DataFrame, offset: Any, coverage: float | None
) -> dict[str, Any]:
    """The result's columns, named as the exporters name theirs."""
    response = estimator._model.response
    if response.classes:
        names = [f"probability_{label}" for label in response.classes]
        labels = {"prediction": estimator.predict(X, offset)}
        return labels | dict(zip(names, estimator.predict_proba(X, offset).T, strict=True))
    estimates = {"prediction": estimator.predict(X, offset)}
    if coverage is not None:
        bounds = estimator.predict_interval(X, coverage=coverage, offset=offset)
        estimates |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    outputs = estimator._model.output_names
    suffixes = [f"_{name}" for name in outputs] if len(outputs) > 1 else [""]
    return {
        f"{name}{suffix}": np.reshape(values, (len(X), -1))[:, k]
        for k, suffix in enumerate(suffixes)
        for name, values in estimates.items()
    }
