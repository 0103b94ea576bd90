"""`pymars predict`."""

import os
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pymars
from pymars._cli import matching, streams
from pymars._cli.tables.names import counted
from pymars._cli.tables.table import Table
from pymars._data.cells import as_numbers
from pymars._data.inputs import encode
from pymars._estimators.fitted import model_of, with_model
from pymars._model.model import Model
from pymars.exceptions import ExtrapolationWarning, InputWarning

_FAR = 0.1  # of the training range; new rows from the same source often stray a little


def predict(arguments: Namespace) -> None:
    write = _writer(arguments)
    estimator = pymars.load(arguments.model)
    model = model_of(estimator)
    matching.check_offset(model, arguments)
    if arguments.interval is not None:
        if model.intervals is None:
            raise ValueError(
                "--interval needs a regression model that was fitted with --auto, and without "
                "several quantiles."
            )
        if not 0 < arguments.interval < 1:
            raise ValueError("--interval takes a coverage between 0 and 1, such as 0.9.")
    need_trials = arguments.interval and model.needs_trials
    if need_trials and arguments.weights is None:
        raise ValueError("--interval needs each row's trials; name their column with --weights.")
    if arguments.weights is not None and not need_trials:
        raise ValueError("--weights is only for the --interval of a model of shares of trials.")
    if arguments.clip:
        estimator = with_model(estimator, clipped(model))
    table = streams.open_data(arguments, matching.needed_names(model))
    write(_frames(estimator, table, arguments))


def _writer(arguments: Namespace) -> Callable[[Iterator[pd.DataFrame]], None]:
    """Checks the destination before any work is done."""
    output = None if arguments.output is None else Path(arguments.output)
    if output is not None and (output.is_dir() or arguments.output.endswith(("/", os.sep))):
        streams.check_folder(output, arguments.data)
        return lambda frames: streams.write_folder(frames, output)
    streams.check_output(output, arguments.model, arguments.data)
    if output is not None and arguments.data.is_dir() and not (output.suffix or output.exists()):
        warnings.warn(
            f"{output} will be one CSV file. For a folder of Parquet files, give {output}/.",
            InputWarning,
            stacklevel=2,
        )
    as_bytes = streams.writer_for(output)
    return lambda frames: streams.write(as_bytes(frames), output)


def _frames(estimator: Any, table: Table, arguments: Namespace) -> Iterator[pd.DataFrame]:
    """The result for each part of the table."""
    ids = table.find_all(arguments.id)
    far_rows = FarRows(model_of(estimator))
    for part in table.parts():
        X = matching.read_inputs(part, model_of(estimator))
        offset = matching.read_offset(part, arguments)
        trials = None if arguments.weights is None else part.complete(arguments.weights, "weight")
        # `far_rows` gives one warning for all the parts.
        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            outputs = _outputs(estimator, X, offset, arguments.interval, trials)
        if clashes := [name for name in ids if name in outputs]:
            raise ValueError(f"--id {clashes[0]} would clash with the output's own column.")
        far_rows.count(X)
        yield pd.DataFrame({name: part.frame[name] for name in ids} | outputs)
    far_rows.warn(is_clipped=arguments.clip)


def _outputs(
    estimator: Any, X: pd.DataFrame, offset: Any, coverage: float | None, trials: Any
) -> dict[str, Any]:
    """The result's columns, named as the exporters name theirs."""
    response = model_of(estimator).response
    if response.classes:
        names = [f"probability_{label}" for label in response.classes]
        labels = {"prediction": estimator.predict(X, offset)}
        return labels | dict(zip(names, estimator.predict_proba(X, offset).T, strict=True))
    estimates = {"prediction": estimator.predict(X, offset)}
    if coverage is not None:
        bounds = estimator.predict_interval(X, coverage, offset, sample_weight=trials)
        estimates |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    outputs = model_of(estimator).output_names
    suffixes = [f"_{name}" for name in outputs] if len(outputs) > 1 else [""]
    return {
        f"{name}{suffix}": np.reshape(values, (len(X), -1))[:, k]
        for k, suffix in enumerate(suffixes)
        for name, values in estimates.items()
    }


def clipped(model: Model) -> Model:
    columns = (
        replace(column, clipped=not (column.is_categorical or column.cycles), reach=None)
        for column in model.columns
    )
    return replace(model, columns=tuple(columns))


class FarRows:
    """A count that is kept over the parts of a table, so that there is one warning for all."""

    def __init__(self, model: Model) -> None:
        used = {j: model.columns[j] for j in model.used}
        self._columns = {
            j: column for j, column in used.items() if column.quantiles and not column.cycles
        }
        self._repeating = {j: column for j, column in used.items() if any(column.unseen)}
        self._off_cycle: Counter[str] = Counter()
        self._n_rows = 0
        self._by_column: Counter[int] = Counter()

    def count(self, X: pd.DataFrame) -> None:
        in_any = np.zeros(len(X), dtype=bool)
        for position, column in self._columns.items():
            far = column.is_beyond(as_numbers(X.iloc[:, position]), _FAR)
            self._by_column += Counter({position: int(far.sum())})
            in_any |= far
        self._n_rows += int(in_any.sum())
        for position, column in self._repeating.items():
            values = encode(X.iloc[:, [position]], [column])[:, 0]
            self._off_cycle += Counter({column.name: int(column.is_off_cycle(values).sum())})

    def warn(self, is_clipped: bool) -> None:
        for name, count in self._off_cycle.items():
            warnings.warn(
                f"Predicted {counted(count, 'row')} in a part of the cycle of {name!r} that "
                "training lacked.",
                ExtrapolationWarning,
                stacklevel=2,
            )
        if is_clipped or not self._n_rows:
            return
        counts = [(self._columns[j], count) for j, count in self._by_column.most_common()]
        where = ", ".join(f"{column.name!r} ({count:,})" for column, count in counts)
        if all(column.limits == (column.low, column.high) for column, _ in counts):
            outcome = "The model holds these inputs to that range."
        else:
            limit = ", as far as it trusts them" * any(column.clipped for column, _ in counts)
            outcome = (
                f"The model extends its straight lines there{limit}. To hold the inputs to that "
                "range, add --clip, or fit with --extrapolation clip."
            )
        warnings.warn(
            f"Predicted {counted(self._n_rows, 'row')} far outside the training range of {where}. "
            f"{outcome}",
            ExtrapolationWarning,
            stacklevel=2,
        )
