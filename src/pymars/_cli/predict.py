"""`pymars predict`."""

import os
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pymars
from pymars._cli import matching, results, streams
from pymars._cli.extrapolation import FarRows, clipped
from pymars._cli.tables.table import Table
from pymars.exceptions import ExtrapolationWarning, InputWarning


def predict(arguments: Namespace) -> None:
    write = _writer(arguments)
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
    need_trials = arguments.interval and model.intervals.need_trials(model.response.link)
    if need_trials and arguments.weights is None:
        raise ValueError("--interval needs each row's trials; name their column with --weights.")
    if arguments.weights is not None and not need_trials:
        raise ValueError("--weights is only for the --interval of a model of shares of trials.")
    if arguments.clip:
        estimator._adopt(clipped(model))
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
    as_bytes = results.writer_for(output)
    return lambda frames: streams.write(as_bytes(frames), output)


def _frames(estimator: Any, table: Table, arguments: Namespace) -> Iterator[pd.DataFrame]:
    """The result for each part of the table."""
    ids = table.find_all(arguments.id)
    far_rows = FarRows(estimator._model)
    for part in table.parts():
        X = matching.read_inputs(part, estimator._model)
        offset = matching.read_offset(part, arguments.offset)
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
    response = estimator._model.response
    if response.classes:
        names = [f"probability_{label}" for label in response.classes]
        labels = {"prediction": estimator.predict(X, offset)}
        return labels | dict(zip(names, estimator.predict_proba(X, offset).T, strict=True))
    estimates = {"prediction": estimator.predict(X, offset)}
    if coverage is not None:
        bounds = estimator.predict_interval(X, coverage, offset, sample_weight=trials)
        estimates |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    outputs = estimator._model.output_names
    suffixes = [f"_{name}" for name in outputs] if len(outputs) > 1 else [""]
    return {
        f"{name}{suffix}": np.reshape(values, (len(X), -1))[:, k]
        for k, suffix in enumerate(suffixes)
        for name, values in estimates.items()
    }
