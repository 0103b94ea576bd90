"""Read the inputs X: decide what each column is, and encode it as floats."""

import math
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from pymars._data.cells import (
    NO_ZONE,
    Kind,
    as_numbers,
    content_of,
    from_text,
    has_zone,
    holds_periods,
    is_collection,
    is_frame,
    kind_of,
    to_pandas,
)
from pymars._data.columns import FAR, Column, Notation
from pymars._data.cycles import from_clock, is_known_zone
from pymars._data.levels import MILLISECONDS_A_DAY, levels_of, match
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.memory import require_memory
from pymars.exceptions import ExtrapolationWarning, UnseenValueWarning

Inputs: TypeAlias = pd.DataFrame | Floats

_LEVELS_SHOWN = 3
_DENSE_BYTES = 19  # a cell, with the working copy that a fit or a prediction goes on to make


def read_inputs(X: Any) -> Inputs:
    """A pandas frame, or a matrix of floats where X holds only numbers and has no names."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X
    if is_collection(X):
        raise TypeError(
            "This needs rows in memory, and cannot take a Dask collection. Pass a sample, such as "
            "X.sample(frac=0.01).compute()."
        )
    if is_frame(X):
        frame = to_pandas(X)
        if 0 in frame.shape:
            raise ValueError(f"X needs at least one row and one column; got shape {frame.shape}.")
        return frame
    if sparse.issparse(X):
        require_memory(
            _DENSE_BYTES * math.prod(X.shape),
            f"a dense copy of the sparse matrix X, of shape {X.shape}",
            "Pass categories as they are, without one-hot encoding, or use fewer rows or columns.",
        )
        X = X.toarray()
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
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


def encode(
    inputs: Inputs, columns: Sequence[Column], needed: Collection[int] | None = None
) -> Floats:
    """The table as floats, in the way that `Column` describes. Never changes `inputs`.

    A column that is not `needed` is not looked at, so nothing in it can be an error.
    """
    positions = range(len(columns)) if needed is None else needed
    if isinstance(inputs, np.ndarray) and not any(column.levels for column in columns):
        table = inputs
    else:
        table = np.zeros(inputs.shape, order="F")
        for position in positions:
            series = column_at(inputs, position)
            column = columns[position]
            table[:, position] = (_codes if column.is_categorical else _amounts)(series, column)
    suspects = positions if np.isinf(table).any() else ()  # one look at the whole is far quicker
    if infinite := [columns[j].name for j in suspects if np.isinf(table[:, j]).any()]:
        raise ValueError(
            f"Column {infinite[0]!r} contains infinity; replace it with a finite number, or with "
            "NaN to mark it as missing."
        )
    return table


def warn_of_surprises(
    inputs: Inputs, table: Floats, columns: Sequence[Column], used: Iterable[int]
) -> None:
    """Say where new rows, encoded as `table`, can only be read by a guess."""
    far = []
    for position in used:
        column = columns[position]
        if not column.is_categorical:
            far += _far_values(table[:, position], column)
        else:
            codes, gap = table[:, position], len(column.levels) - 1
            unknown = codes > gap if column.has_gaps else codes >= gap
            if unknown.any():
                _warn_of_levels(column_at(inputs, position)[unknown], column)
    if far:
        warnings.warn(
            f"The model is extrapolating: {'; '.join(far)}. Replace any code for a missing value "
            "with NaN. out_of_range(X) flags the rows.",
            ExtrapolationWarning,
            stacklevel=2,
        )


def _far_values(values: Floats, column: Column) -> list[str]:
    """In words, how the values are unlike any in training, unless the user had them clipped."""
    found, values = [], column.marked(values) if column.specials else values
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    far = ends[column.is_beyond(ends, FAR)]
    if len(far) and column.limits != (column.low, column.high):
        written = partial(Notation([column]).value, 0)
        value, low, high = map(written, (float(far[0]), column.low, column.high))
        found.append(f"{column.name!r} has {value}, and ran from {low} to {high} in training")
    if any(column.unseen) and column.is_off_cycle(values).any():
        found.append(f"{column.name!r} falls in a part of its cycle that training lacked")
    return found


def _warn_of_levels(unknown: pd.Series, column: Column) -> None:
    codes, levels = levels_of(unknown)
    found = [levels[code] for code in pd.unique(codes)]
    shown = ", ".join("a gap" if level is None else repr(level) for level in found[:_LEVELS_SHOWN])
    more = f" and {len(found) - _LEVELS_SHOWN:,} more" if len(found) > _LEVELS_SHOWN else ""
    warnings.warn(
        f"Column {column.name!r} has levels that were rare or absent in training, which fall "
        f"outside every level set: {shown}{more}.",
        UnseenValueWarning,
        stacklevel=3,
    )


def _codes(series: pd.Series, column: Column) -> Integers:
    # Text is left as it is, since that is how the levels of times are written: in UTC.
    if column.zone is not None and content_of(series) == "date":
        milliseconds = np.round(_days(series, column) * MILLISECONDS_A_DAY)
        series = pd.Series(pd.to_datetime(milliseconds, unit="ms"))
    codes = match(series, column.levels, column.content, column.spellings)
    if column.content in ("number", "boolean"):
        written = {f"{level}{end}".lower() for level in column.levels[:-1] for end in ("", ".0")}
        for cell in series[codes == len(column.levels)].unique():
            if isinstance(cell, str) and cell.strip().lower() in written:
                raise ValueError(
                    f"Column {column.name!r} holds text such as {cell!r}, but its levels were "
                    "numbers or booleans in training; convert it to the same type."
                )
    return codes


def _amounts(series: pd.Series, column: Column) -> Floats:
    if column.kind == "date":
        return _days(series, column)
    if series.dtype.kind not in "fiub" and content_of(series) == "date" and series.notna().any():
        raise ValueError(f"Column {column.name!r} holds dates, but held numbers in training.")
    return _numbers(series, column.name)


def _days(series: pd.Series, column: Column) -> Floats:
    """Days since 1970 UTC. A time with no zone is read by the clock of the training zone."""
    name, zone = column.name, column.zone
    _refuse_periods(series, name)
    is_text = content_of(series) != "date"
    days = _numbers(from_text(series, "date") if is_text else series, name)
    is_present = ~np.isnan(days)
    if is_text and not (is_present | series.isna() | series.isin(["", "NaT"])).all():
        raise ValueError(
            f"Column {name!r} held dates in training; pass dates, or text such as 2024-03-31."
        )
    if zone is None or zone == "UTC":  # None is for a model that did not record it
        return days
    is_zoned = has_zone(series)
    if zone == NO_ZONE:
        if (is_present & is_zoned).any():
            raise ValueError(
                f"Column {name!r} has a time zone, but had none in training, so the clock that "
                "the model follows is unknown. Give the times by that clock and with no zone, as "
                ".dt.tz_localize(None) does."
            )
        return days
    is_local = is_present & ~is_zoned
    if not is_local.any():
        return days
    if not is_known_zone(zone):
        raise ValueError(f"Column {name!r} needs a time zone, as it had in training: {zone}.")
    return np.where(is_local, from_clock(days, zone), days)


def _refuse_periods(series: pd.Series, name: str) -> None:
    if holds_periods(series):
        raise TypeError(
            f"Column {name!r} holds periods. Convert them to dates with .dt.to_timestamp(), or "
            "list the column in categorical_features when fitting."
        )


def _numbers(series: pd.Series, name: str) -> Floats:
    _refuse_periods(series, name)
    if series.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}.")
    try:
        return as_numbers(series)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"Column {name!r} should hold numbers, but: {error}. Correct that cell, or list the "
            "column in categorical_features when fitting."
        ) from None
