"""`pymars evaluate` and `pymars report`, which show how a saved model does on some rows."""

import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pymars
from pymars._cli import matching, parts, streams
from pymars._cli.tables.names import counted, listed, matches
from pymars._cli.tables.table import Table
from pymars._data.columns import Column
from pymars._data.parts import Given, OnePart, Parts
from pymars._estimators.evaluation import evaluation_of
from pymars._estimators.fitted import model_of, with_model
from pymars._inspection.evaluation import totals_section
from pymars._model.model import Model
from pymars._model.survival import Survival
from pymars._numeric.arrays import Flags
from pymars.exceptions import InputWarning


class _Piece(NamedTuple):
    table: Table
    truth: pd.DataFrame
    is_known: Flags


def evaluate(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model, arguments.data)
    with parts.cluster(arguments):
        estimator, table = _open(arguments)
        names = table.find_all(arguments.by)
        rows = _read(table, model_of(estimator), arguments, "evaluate", names)
        found = evaluation_of(estimator, rows, arguments.weights is not None, arguments.horizon)
        summary = found._summary()
        groups = [totals_section(f"By {name}", found.by(name)) for name in names]
    summary = replace(summary, sections=(*summary.sections, *groups))
    streams.write([f"{summary}\n".encode()], arguments.output)


def report(arguments: Namespace) -> None:
    from pymars.plots._report import render  # Matplotlib is slow to import

    streams.check_output(arguments.output, arguments.model, arguments.data)
    streams.refuse_terminal(arguments, "report.html")
    resamples, resampled = arguments.bootstrap, None
    if resamples is not None and arguments.data.is_dir():
        raise ValueError("--bootstrap needs the rows in memory: give one file, not a folder.")
    if resamples is None and arguments.groups is not None:
        raise ValueError("--groups needs --bootstrap.")
    judge = "--bootstrap" if resamples is not None else arguments.weights and "--weights"
    with parts.cluster(arguments):
        estimator, table = _open(arguments)
        rows = _read(table, model_of(estimator), arguments, judge, [])
        if resamples is not None:
            assert isinstance(rows, OnePart)
            resampled = _bootstrap(estimator, rows.part, resamples)
        page = render(estimator, rows, resampled)
    streams.write([page.encode()], arguments.output)


def _bootstrap(estimator: Any, given: Given, n_resamples: int) -> pymars.Bootstrap:
    training = model_of(estimator).training
    if given.sample_weight is None and training.weight_type != "none":
        raise ValueError("This model was fitted with weights; name their column with --weights.")
    if given.groups is None and training.has_groups:
        raise ValueError("This model was fitted with a column's groups; name it with --groups.")
    return pymars.bootstrap(
        estimator,
        given.X,
        given.y,
        n_resamples,
        sample_weight=given.sample_weight,
        offset=given.offset,
        groups=given.groups,
    )


def _open(arguments: Namespace) -> tuple[Any, Table]:
    estimator = pymars.load(arguments.model)
    model = replace(model_of(estimator), named=True)  # a file's columns always go by name
    estimator = with_model(estimator, model)
    matching.check_offset(model, arguments.offset)
    return estimator, streams.open_data(arguments, matching.needed_names(model))


def _read(
    table: Table, model: Model, arguments: Namespace, judge: str | None, by: list[str]
) -> Parts:
    """The rows whose response is known, or else all. `judge` names whatever needs a response."""
    targets = _targets(table, model, arguments)
    pieces, names = table.in_parts().map(_with_truth, model, targets), listed([*targets.values()])
    n_rows, n_known = np.sum(pieces.results(lambda p: (len(p.is_known), p.is_known.sum())), axis=0)
    if not n_known and judge:
        raise ValueError(f"{judge} needs the target column, with values of {names}.")
    if not n_known:
        warnings.warn(
            f"With no values of {names}, the page does not judge the fit.",
            InputWarning,
            stacklevel=2,
        )
    elif n_known < n_rows:
        left_out = counted(int(n_rows - n_known), "row")
        warnings.warn(
            f"Left out {left_out} with no known value of {names}.", InputWarning, stacklevel=2
        )
    return pieces.map(_as_given, model, arguments, n_known > 0, by, pieces.is_distributed)


def _targets(table: Table, model: Model, arguments: Namespace) -> dict[str, str]:
    """For each column of y, the table's."""
    given = {role: name for role in ("time", "event", "start") if (name := vars(arguments)[role])}
    if isinstance(model.response, Survival):
        usual = "time", "event", *["start"] * bool(matches("start", table.names))
        return {role: role for role in usual} | {role: table.find(n) for role, n in given.items()}
    if given:
        raise ValueError(f"--{next(iter(given))} is for a model that was fitted with --loss cox.")
    return {name: name for name in model.response.names}


def _with_truth(table: Table, model: Model, targets: dict[str, str]) -> _Piece:
    names, classes = list(targets), model.response.classes
    if not all(matches(name, table.names) for name in targets.values()):
        return _Piece(table, pd.DataFrame(), np.zeros(len(table.frame), dtype=bool))
    like = Column("", "category", classes) if classes else Column("")
    kinds = {"event": Column("", "boolean")} if isinstance(model.response, Survival) else {}
    columns = {n: replace(kinds.get(n, like), name=own) for n, own in targets.items()}
    truth = pd.DataFrame({name: table.like(column) for name, column in columns.items()})
    is_known = truth.notna().all(axis=1)
    if classes and len(unknown := truth[is_known & ~truth[names[0]].isin(classes)]):
        raise ValueError(
            f"{names[0]!r} holds {unknown.iloc[0, 0]!r}, which is not among the model's classes: "
            f"{listed([*map(str, classes)])}. Correct or remove those rows."
        )
    return _Piece(table, truth, is_known.to_numpy(dtype=bool))


def _as_given(
    piece: _Piece, model: Model, arguments: Namespace, has_y: bool, by: list[str], as_stored: bool
) -> Given | None:
    table, y = piece.table, None
    if has_y:
        if not piece.is_known.any():
            return None
        table = table.where(piece.is_known)
        y = piece.truth[piece.is_known].infer_objects()
        y = y if y.shape[1] > 1 else y.iloc[:, 0]
    X = matching.read_inputs(table, model, every=vars(arguments).get("bootstrap") is not None)
    for name in set(by).difference(matching.needed_names(model)):
        X[name] = table.frame[name] if as_stored else table.inferred(name, "")
    weights = None if arguments.weights is None else table.complete(arguments.weights, "weight")
    offset = matching.read_offset(table, arguments.offset)
    groups = vars(arguments).get("groups")
    groups = None if groups is None else table.inferred(groups, "")
    return Given(X, y, weights, offset, groups, table.position)
