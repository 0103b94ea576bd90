"""What a column holds, and the numbers that its cells stand for.

Every route into a model, from NumPy, pandas, polars or Arrow, ends here as a pandas series with
nothing lost on the way, so this is the one place that decides.
"""

import datetime
from typing import Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from pymars._data.cycles import zone_name
from pymars._numeric.arrays import Flags, Floats

Timed = Literal["date", "duration"]
Content = Literal["number", "boolean", "text", Timed]
Kind = Literal["number", "boolean", "date", "category", "ordered"]  # how a model treats it

NO_ZONE = ""

_DAY = pd.Timedelta(days=1).as_unit("s")
_CONTENTS: dict[str, Content] = {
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
    "string": "text",
    "time": "duration",  # since midnight
    "timedelta": "duration",
    "timedelta64": "duration",
}
_KINDS: dict[Content | None, Kind] = {
    "number": "number",
    "boolean": "boolean",
    "date": "date",
    "duration": "number",
    "text": "category",
}
_ENDS_IN_ZONE = r"[T ][\d:.,]+\s?(?:Z|[-+][\d:]+)\s*$"


def content_of(series: pd.Series) -> Content | None:
    """What the cells are, or None for a mixture or a type that has no reading."""
    return _CONTENTS.get(_inferred(_distinct_if_categorical(series)))


def kind_of(series: pd.Series) -> Kind | None:
    """How a column reads unless the user says otherwise, or None if it cannot be read."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "ordered" if series.dtype.ordered else "category"
    if _is_dictionary(series):
        return "ordered" if series.dtype.pyarrow_dtype.ordered else "category"
    return _KINDS.get(content_of(series))


def zone_of(series: pd.Series) -> str | None:
    """The time zone of dates, or of ISO text: `NO_ZONE` if they have none, and None if no cell
    says. Where cells differ it is that of the first with a zone.
    """
    present = _distinct_if_categorical(series).dropna()
    if not len(present):
        return None
    if content_of(present) == "text":
        return "UTC" if has_zone(present).any() else NO_ZONE
    cells = present if present.dtype == object else present.iloc[:1]
    zones = (getattr(cell, "tzinfo", None) for cell in cells)
    return next((zone_name(zone) for zone in zones if zone is not None), NO_ZONE)


def has_zone(series: pd.Series) -> Flags:
    """For each date, or ISO text, whether it states a time zone or an offset."""
    if series.dtype.kind == "M":
        return np.full(len(series), bool(zone_of(series)))
    return np.asarray(series.astype("string").str.contains(_ENDS_IN_ZONE, na=False), dtype=bool)


def as_numbers(series: pd.Series) -> Floats:
    """Floats with NaN for gaps. Dates are days since 1970-01-01 UTC, and durations are days."""
    if series.dtype.kind not in "fiub":
        if isinstance(series.dtype, pd.CategoricalDtype) or _is_dictionary(series):
            series = series.astype(object)
        content = content_of(series)
        if content == "date":
            if series.dtype.type is datetime.date:  # Arrow's, which pandas converts cell by cell
                series = series.astype("timestamp[ms][pyarrow]").astype("datetime64[ms]")
            series = (pd.to_datetime(series, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / _DAY
        elif content == "duration":
            if _inferred(series) == "time":
                series = series.astype(object).map(_since_midnight, na_action="ignore")
            series = pd.to_timedelta(series) / _DAY
    return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))


def holds_periods(series: pd.Series) -> bool:
    return _inferred(series) == "period"


def from_text(texts: pd.Series, content: Content) -> pd.Series:
    """Dates from ISO 8601, or durations as pandas writes them. Any other cell becomes a gap."""
    texts = texts.astype("string")
    if content == "date":
        return pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    return pd.to_timedelta(texts.where(texts.str.contains(":", na=False)), errors="coerce")


def _inferred(series: pd.Series) -> str:
    inferred: str = types.infer_dtype(series, skipna=True)
    if inferred in ("mixed", "unknown-array"):  # NaT among other objects is not skipped
        inferred = types.infer_dtype(series.dropna().astype(object))
    return inferred


def _is_dictionary(series: pd.Series) -> bool:
    dtype = series.dtype
    return isinstance(dtype, pd.ArrowDtype) and dtype.type is types.CategoricalDtype.type


def _distinct_if_categorical(series: pd.Series) -> pd.Series:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.categories.to_series()
    return series.astype(object) if _is_dictionary(series) else series


def _since_midnight(time: datetime.time) -> datetime.timedelta:
    return datetime.timedelta(0, time.second, time.microsecond, 0, time.minute, time.hour)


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
