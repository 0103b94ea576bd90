"""Any supported table as a pandas frame, with nothing lost on the way."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from pymars._data.cells import as_numbers, kind_of
from pymars._numeric.arrays import Floats


def is_frame(table: Any) -> bool:
    """Whether this is a data frame in memory, from pandas, polars or Arrow."""
    return isinstance(table, pd.DataFrame) or nw.dependencies.is_into_dataframe(table)


def is_collection(table: Any) -> bool:
    """Whether this is a Dask array, frame or series. It does not need Dask to be installed."""
    return hasattr(table, "__dask_graph__") and hasattr(table, "npartitions")


def require_table(collection: Any) -> None:
    if collection.ndim != 2:
        raise ValueError("With Dask, X must be a Dask frame or a two-dimensional Dask array.")


def to_pandas(table: Any) -> pd.DataFrame:
    """A frame or a two-dimensional array as a pandas frame."""
    if isinstance(table, pd.DataFrame):
        return table
    if not is_frame(table):
        return pd.DataFrame(table, copy=False)
    frame = nw.from_native(table, eager_only=True)
    return pd.DataFrame({name: _pandas_series(frame[name]) for name in frame.columns}, copy=False)


def to_series(vector: Any) -> Any:
    """A series from polars or Arrow as a pandas one. Anything else is returned as it is."""
    if isinstance(vector, pd.Series) or not nw.dependencies.is_into_series(vector):
        return vector
    return _pandas_series(nw.from_native(vector, series_only=True))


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
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        return series.to_native().to_pandas()  # which keeps the order of the levels
    if dtype.is_integer() and series.null_count():
        # NumPy would hold these as floats, which merge codes above 2^53.
        return pd.Series(pd.array(series.fill_null(0).to_numpy())).mask(series.is_null().to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.Series(instants).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype.is_integer() or dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        return pd.Series(series.to_numpy())
    return pd.Series(series.to_list(), dtype=object)
