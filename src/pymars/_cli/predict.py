"""`pymars predict`."""

import re
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import pymars
from pymars._cli import matching, streams
from pymars._cli.tables.table import Table
from pymars._core.levels import plain_level

# A spreadsheet would run these cells. A signed number, or a sign alone, is harmless.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[-+](?![\d.,]*(?:[eE][-+]?\d+)?$))")


def predict(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model, arguments.data)
    estimator = pymars.load(arguments.model)
    model = estimator._model
    matching.check_offset(model, arguments.offset)
    if arguments.interval is not None:
        if model.intervals is None:
            raise ValueError("--interval needs a regression model that was fitted with --auto.")
        if not 0 < arguments.interval < 1:
            raise ValueError("--interval takes a coverage between 0 and 1, such as 0.9.")
    table = streams.open_data(arguments, matching.needed_names(model))
    streams.write(_csv_pieces(estimator, table, arguments), arguments.output)


def _csv_pieces(estimator: Any, table: Table, arguments: Namespace) -> Iterator[bytes]:
    ids = table.find_all(arguments.id)
    for position, part in enumerate(table.parts()):
        outputs = _outputs(estimator, part, arguments)
        for name in set(ids).intersection(outputs):
            raise ValueError(f"--id {name} would clash with the output's own column {name!r}.")
        frame = pd.DataFrame({name: part.frame[name] for name in ids} | outputs)
        for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
            frame[name] = frame[name].astype(object).map(_as_text, na_action="ignore")
        header = position == 0 and [*map(_as_text, frame.columns)]
        yield frame.to_csv(index=False, header=header, lineterminator="\n").encode()


def _outputs(estimator: Any, table: Table, arguments: Namespace) -> dict[str, Any]:
    """The result's columns, named as the exporters name theirs."""
    response = estimator._model.response
    X = matching.read_inputs(table, estimator._model)
    offset = matching.read_offset(table, arguments.offset)
    if response.classes:
        names = [f"probability_{label}" for label in response.classes]
        labels = {"prediction": estimator.predict(X, offset)}
        return labels | dict(zip(names, estimator.predict_proba(X, offset).T, strict=True))
    results = {"prediction": estimator.predict(X, offset)}
    if arguments.interval is not None:
        bounds = estimator.predict_interval(X, coverage=arguments.interval, offset=offset)
        results |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    suffixes = [f"_{name}" for name in response.names] if len(response.names) > 1 else [""]
    return {
        f"{name}{suffix}": np.reshape(values, (len(X), -1))[:, k]
        for k, suffix in enumerate(suffixes)
        for name, values in results.items()
    }


def _as_text(value: Any) -> str:
    text = str(plain_level(value))
    return f"'{text}" if _FORMULA.match(text) else text
