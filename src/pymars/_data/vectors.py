"""Check the arguments that have one entry a row: y, weights and offset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from pymars._data.cells import as_numbers, content_of, is_collection, is_frame, to_pandas, to_series
from pymars._numeric.arrays import Floats

NO_WEIGHT = "Every sample_weight is zero; give at least one row some weight."


def response_names(y: Any, n_responses: int) -> tuple[str, ...]:
    """The user's names for the responses, or y, or y0, y1, ..."""
    names = list(to_pandas(y).columns) if is_frame(y) else [getattr(y, "name", None)]
    if len(set(names)) == n_responses and all(isinstance(name, str) and name for name in names):
        return tuple(map(str, names))
    return ("y",) if n_responses == 1 else tuple(f"y{k}" for k in range(n_responses))


def order_of(y: Any) -> tuple[Any, ...]:
    """The labels of an ordered categorical, from the lowest; otherwise none."""
    if is_frame(y):
        y = to_pandas(y).iloc[:, 0]
    dtype = getattr(
        to_series(y) if hasattr(y, "dtype") and not isinstance(y, np.ndarray) else y, "dtype", None
    )
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    return tuple(dtype.categories.tolist()) if is_ordered else ()  # type: ignore[union-attr]


def by_name(y: Any, names: Sequence[str]) -> Any:
    """A frame of several responses, with its columns in the model's order.

    One that has none of the model's names is taken by position, as an array is.
    """
    y = to_pandas(y) if is_frame(y) else y
    given = list(getattr(y, "columns", ()))
    absent = [name for name in names if name not in given]
    if given == list(names) or len(absent) == len(names):
        return y
    if absent:
        raise ValueError(f"y lacks the response {absent[0]!r}; its columns are {given}.")
    return y[list(names)]


def read_numbers(values: Any, name: str, n_rows: int, remedy: str = "") -> Floats:
    """A vector or matrix of floats with `n_rows` rows. Durations are days, as in X."""
    values = _in_memory(values, name)
    array = values if isinstance(values, pd.Series | pd.DataFrame) else np.asarray(values)
    _require_rows(array, name, n_rows)
    if isinstance(array, np.ndarray) and array.dtype.kind in "fiub":
        return array.astype(np.float64, copy=False)
    columns = [series for _, series in pd.DataFrame(array).items()]
    if any(series.dtype.kind == "c" or content_of(series) == "date" for series in columns):
        raise ValueError(f"{name} must hold real numbers. Complex data not supported, nor dates.")
    try:
        return np.column_stack([*map(as_numbers, columns)]).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, but: {error}.{remedy}") from None


def read_labels(y: Any, n_rows: int) -> NDArray[Any]:
    """A vector of class labels."""
    labels = np.asarray(_in_memory(y, "y"))
    _require_rows(labels, "y", n_rows)
    return np.asarray(column_or_1d(labels, warn=True))


def read_weights(sample_weight: Any, n_rows: int) -> Floats:
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = read_numbers(sample_weight, "sample_weight", n_rows)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have one number a row; got shape {weights.shape}.")
    require_finite(weights, "sample_weight")
    if (weights < 0).any():
        raise ValueError("sample_weight has negative values; use 0 to leave a row out.")
    return weights


def read_offset(offset: Any, n_rows: int) -> Floats:
    """The offset as a matrix, with one column or one for each output."""
    if np.isscalar(offset):
        offset = np.full(n_rows, offset)
    array = read_numbers(offset, "offset", n_rows)
    return array if array.ndim == 2 else array[:, None]


def check_offset(offset: Floats, n_outputs: int, multinomial: bool) -> None:
    require_finite(offset, "offset")
    if offset.shape[1] != n_outputs and (multinomial or offset.shape[1] != 1):
        raise ValueError(
            f"offset must have {n_outputs} column(s), one for each response or, with three or more "
            f"classes, for each class; got {offset.shape[1]}."
        )


def require_finite(values: Floats, name: str) -> None:
    if not np.isfinite(values).all():
        problem = "NaN" if np.isnan(values).any() else "infinity"
        raise ValueError(f"{name} contains {problem}; correct or remove those rows.")


def _in_memory(values: Any, name: str) -> Any:
    if is_collection(values):
        raise TypeError(f"{name} is a Dask collection, so X must be one too; or compute {name}.")
    return to_pandas(values) if is_frame(values) else to_series(values)


def _require_rows(array: Any, name: str, n_rows: int) -> None:
    if array.ndim not in (1, 2) or len(array) != n_rows or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} must have one entry for each of the {n_rows} rows of X; got shape "
            f"{array.shape}."
        )
