"""Read the inputs X: decide what each column is, and encode it as floats."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from pymars._core.arrays import Floats, Integers
from pymars._core.frames import Kind, as_numbers, is_collection, is_frame, kind_of, to_pandas
from pymars._model.columns import Column, Level

Inputs: TypeAlias = pd.DataFrame | Floats


def read_inputs(X: Any, min_rows: int = 1) -> Inputs:
    """A pandas frame, or a matrix of floats where X holds only numbers and has no names."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X
    if is_collection(X):
        raise TypeError(
            "Only fit, transform and the predict methods take a Dask collection. For this one, "
            "pass a sample in memory, such as X.head(10_000)."
        )
    if is_frame(X):
        frame = to_pandas(X)
        if len(frame) < min_rows or not frame.shape[1]:
            raise ValueError(f"X needs at least one row and one column; got shape {frame.shape}.")
        return frame
    array = check_array(
        X, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows, input_name="X"
    )
    if array.dtype.kind in "fiub":
        return np.asarray(array, dtype=np.float64)
    return pd.DataFrame(np.array(X, dtype=object) if isinstance(X, list | tuple) else array)


def column_names(inputs: Inputs) -> tuple[tuple[str, ...], bool]:
    """The columns' names, and whether they are the user's own."""
    labels = list(inputs.columns) if isinstance(inputs, pd.DataFrame) else []
    if not any(isinstance(label, str) for label in labels):
        return tuple(f"x{j}" for j in range(inputs.shape[1])), False
    if not all(isinstance(label, str) for label in labels):
        raise TypeError("X mixes text and other column names; use X.columns.astype(str).")
    if len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(f"X has more than one column named {repeated!r}; rename one.")
    return tuple(map(str, labels)), True


def column_at(inputs: Inputs, position: int) -> pd.Series:
    if isinstance(inputs, pd.DataFrame):
        return inputs.iloc[:, position]
    return pd.Series(inputs[:, position], copy=False)


def column_kind(series: pd.Series, name: str, marked: bool) -> Kind:
    """What a column is. `marked` says that the user listed it in `categorical_features`."""
    kind = kind_of(series)
    if marked:
        return "ordered" if kind == "ordered" else "category"
    if kind is None:
        _numbers(series, name)  # explains the mixture, unless every cell does read as a number
    return kind or "number"


def factorize(series: pd.Series) -> tuple[Integers, list[Level]]:
    """Codes and the plain Python values that they stand for, with None for a gap."""
    codes, found = pd.factorize(series)
    return np.where(codes < 0, len(found), codes), [*map(plain_level, found), None]


def plain_level(value: Any) -> Level:
    """A level as text, a boolean or a number. Whole numbers are integers, whatever their type."""
    if isinstance(value, np.bool_ | np.number | np.str_):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | bool | int | float) else str(value)


def encode(inputs: Inputs, columns: Sequence[Column]) -> Floats:
    """The table as floats, in the way that `Column` describes. Never changes `inputs`."""
    if isinstance(inputs, np.ndarray) and not any(column.levels for column in columns):
        table = inputs
    else:
        table = np.empty(inputs.shape, order="F")
        for position, column in enumerate(columns):
            series = column_at(inputs, position)
            encoder = _codes if column.is_categorical else _matching_numbers
            table[:, position] = encoder(series, column)
    if np.isinf(table).any():
        name = columns[int(np.isinf(table).any(axis=0).argmax())].name
        raise ValueError(
            f"Column {name!r} contains infinity; replace it with a finite number, or with NaN to "
            "mark it as missing."
        )
    return table


def _codes(series: pd.Series, column: Column) -> Floats:
    codes, found = factorize(series)
    known = [level for level in column.levels if level is not None]
    if known and all(isinstance(level, str) for level in known):
        found = [None if level is None else str(level) for level in found]
    elif known and any(isinstance(level, str) for level in found):
        raise ValueError(
            f"Column {column.name!r} holds text, but its levels were numbers or booleans in "
            "training; convert it to the same type."
        )
    positions = {level: position for position, level in enumerate(column.levels)}
    return np.array([positions.get(level, len(positions)) for level in found], dtype=float)[codes]


def _matching_numbers(series: pd.Series, column: Column) -> Floats:
    if column.kind == "date" and kind_of(series) != "date" and series.notna().any():
        try:
            series = pd.to_datetime(series.astype("string"), format="ISO8601", utc=True)
        except ValueError as error:
            raise ValueError(
                f"Column {column.name!r} held dates in training; pass dates, or text such as "
                "2024-03-31."
            ) from error
    elif column.kind != "date" and series.dtype.kind == "M":
        raise ValueError(f"Column {column.name!r} holds dates, but held numbers in training.")
    return _numbers(series, column.name)


def _numbers(series: pd.Series, name: str) -> Floats:
    if series.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}.")
    try:
        return as_numbers(series)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"Column {name!r} should hold numbers, but: {error}. Correct that cell, or list the "
            "column in categorical_features when fitting."
        ) from None
