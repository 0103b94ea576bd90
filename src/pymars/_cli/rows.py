"""A saved model, and rows with their responses as it reads them."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pymars
from pymars._cli import matching, streams
from pymars._cli.tables.names import counted, listed, matches
from pymars._cli.tables.table import Table
from pymars._data.columns import Column
from pymars._data.parts import Given, OnePart, Parts
from pymars._estimators.fitted import model_of, with_model
from pymars._model.model import Model
from pymars._model.survival import Survival
from pymars._numeric.arrays import Flags
from pymars.exceptions import InputWarning


class _Piece(NamedTuple):
    table: Table
    truth: pd.DataFrame
    is_known: Flags


class _Columns(NamedTuple):
    """Those to read, besides the inputs in use."""

    every: bool  # input
    further: Sequence[str]
    as_stored: bool  # since the parts of a folder must agree on their types


def load(path: Path) -> Any:
    return by_name(pymars.load(path))


def by_name(estimator: Any) -> Any:
    model = replace(model_of(estimator), named=True)  # a file's columns always go by name
    return with_model(estimator, model)


def open_for(model: Model, arguments: Namespace) -> Table:
    matching.check_offset(model, arguments)
    return streams.open_data(arguments, matching.needed_names(model))


def in_memory(table: Table, model: Model, arguments: Namespace, who: str) -> Given:
    """Every column of the rows whose response is known, as `who` needs them for a new fit."""
    rows = read(table, model, arguments, who, every=True)
    if not isinstance(rows, OnePart):
        raise ValueError(f"{who} needs the rows in memory: give one file, not a folder.")
    if arguments.weights is None and model.training.weight_type != "none":
        raise ValueError("This model was fitted with weights; name their column with --weights.")
    given: Given = rows.part
    return given


def read(
    table: Table,
    model: Model,
    arguments: Namespace,
    judge: str | None,
    by: Sequence[str] = (),
    every: bool = False,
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
    columns = _Columns(every, by, as_stored=pieces.is_distributed)
    return pieces.map(_as_given, model, arguments, n_known > 0, columns)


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
    piece: _Piece, model: Model, arguments: Namespace, has_y: bool, columns: _Columns
) -> Given | None:
    table, y = piece.table, None
    if has_y:
        if not piece.is_known.any():
            return None
        table = table.where(piece.is_known)
        y = piece.truth[piece.is_known].infer_objects()
        y = y if y.shape[1] > 1 else y.iloc[:, 0]
    X = matching.read_inputs(table, model, columns.every)
    for name in set(columns.further).difference(matching.needed_names(model)):
        X[name] = table.frame[name] if columns.as_stored else table.inferred(name, "")
    weights = None if arguments.weights is None else table.complete(arguments.weights, "weight")
    offset = matching.read_offset(table, arguments)
    groups = vars(arguments).get("groups")
    groups = None if groups is None else table.inferred(groups, "")
    return Given(X, y, weights, offset, groups, table.position)
