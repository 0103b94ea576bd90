"""Columns of any supported table, as pandas series and as numbers."""

from typing import Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from pymars._core.arrays import Floats

Kind = Literal["number", "boolean", "date", "category", "ordered"]

_DAY = pd.Timedelta(days=1)
_INFERRED_KINDS: dict[str, Kind] = {
    "boolean": "boolean",
    "date": "date",
    "datetime": "date",
    "datetime64": "date",
    "decimal": "number",
    "empty": "number",
    "floating": "number",
    "integer": "number",
    "integer-na": "number",
    "mixed-integer-float": "number",
    "string": "category",
    "timedelta": "number",
    "timedelta64": "number",
}


def is_frame(table: Any) -> bool:
    """Whether this is a data frame in memory, from pandas, polars or Arrow."""
    return isinstance(table, pd.DataFrame) or nw.dependencies.is_into_dataframe(table)


def is_collection(table: Any) -> bool:
    """Whether this is a Dask array, frame or series. It does not need Dask to be installed."""
    return hasattr(table, "__dask_graph__") and hasattr(table, "npartitions")


def to_pandas(table: Any) -> pd.DataFrame:
    """A frame or a two-dimensional array as a pandas frame, without needing pyarrow."""
    if isinstance(table, pd.DataFrame):
        return table
    if not is_frame(table):
        return pd.DataFrame(table, copy=False)
    frame = nw.from_native(table, eager_only=True)
    return pd.DataFrame({name: _pandas_series(frame[name]) for name in frame.columns}, copy=False)


def kind_of(series: pd.Series) -> Kind | None:
    """How a column reads, or None for a mixture or a type that has no reading."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "ordered" if series.dtype.ordered else "category"
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.type is types.CategoricalDtype.type:
        return "ordered" if series.dtype.pyarrow_dtype.ordered else "category"
    inferred = types.infer_dtype(series, skipna=True)
    if inferred == "mixed":  # NaT among other objects is not skipped
        inferred = types.infer_dtype(series.dropna())
    return _INFERRED_KINDS.get(inferred)


def as_numbers(series: pd.Series) -> Floats:
    """Floats with NaN for gaps. Dates are days since 1970-01-01 UTC, and durations are days."""
    if series.dtype.kind not in "fiub":
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.astype(object)
        if kind_of(series) == "date":
            series = (pd.to_datetime(series, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / _DAY
        elif types.infer_dtype(series, skipna=True).startswith("timedelta"):
            series = pd.to_timedelta(series) / _DAY
    return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))


def numeric_matrix(table: Any) -> Floats:
    """A table as floats, with NaN throughout its columns of text."""
    if not is_frame(table):
        table = np.asarray(table)
        if table.ndim != 2:
            raise ValueError(f"X must have rows and columns; got shape {table.shape}.")
        if table.dtype.kind in "fiub":
            return table.astype(np.float64, copy=False)
    frame = to_pandas(table)
    matrix = np.full(frame.shape, np.nan, order="F")
    for position, (_, series) in enumerate(frame.items()):
        if kind_of(series) in ("number", "boolean", "date"):
            matrix[:, position] = as_numbers(series)
    return matrix


def _pandas_series(series: nw.Series[Any]) -> pd.Series:
    dtype = series.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Series(pd.Categorical(series.to_list(), dtype.categories, ordered=True))
    if dtype.is_numeric() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        return pd.Series(series.to_numpy())
    return pd.Series(series.to_list(), dtype=object)
