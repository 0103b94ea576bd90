"""Results for each row of a Dask collection. Imported only when one is given."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from pymars._data.dask.alignment import is_cut_alike, pieces_alike
from pymars._data.dask.tasks import Sealed


def apply_lazily(method: Callable[..., Any], like: Any, X: Any, offset: Any, weights: Any) -> Any:
    """`method(X, offset, weights)` on each partition, given `like`, a result for no rows.

    A frame gives a series or a frame with the same index, unless the result has three axes. An
    array gives an array, unless the result is a frame.
    """
    vectors = {"offset": offset, "sample_weight": weights}
    is_frame = not isinstance(X, da.Array)
    task = Sealed(_apply, method, like)
    if like.ndim == 3 or not (is_frame or isinstance(like, pd.DataFrame)):
        tasks = task.over(*pieces_alike(X, **vectors))
        sizes = [np.nan] * len(tasks) if is_frame else X.chunks[0]
        shapes = [(rows, *like.shape[1:]) for rows in sizes]
        blocks = [da.from_delayed(*pair, like.dtype) for pair in zip(tasks, shapes, strict=True)]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)
    import dask.dataframe as dd

    if not is_frame:
        pieces = pieces_alike(X, **vectors)
        starts = np.cumsum([0, *np.nan_to_num(X.chunks[0][:-1])], dtype=int).tolist()
        return dd.from_delayed(task.over(*pieces, starts), like)
    # Dask must know how the result lines up with X, or it would join the two by partition number.
    meta = task(X._meta, None, None)
    apart = [
        name
        for name, values in vectors.items()
        if not (values is None or np.isscalar(values) or is_cut_alike(X, values))
    ]
    if not apart:
        return X.map_partitions(task, offset, weights, meta=meta, enforce_metadata=False)
    if not X.known_divisions:
        raise ValueError(
            f"{apart[0]} must be a number, or a column of X's own Dask frame, since Dask does not "
            f"know X's divisions. Store the {apart[0]} with X, or give X divisions with set_index."
        )
    return dd.from_delayed(task.over(*pieces_alike(X, **vectors)), meta, X.divisions)


def _apply(
    method: Callable[..., Any], like: Any, X: Any, offset: Any, weights: Any, first: int = 0
) -> Any:
    result = method(X, offset, weights) if len(X) else like
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(first, first + len(X))
    if isinstance(result, pd.DataFrame):
        return result.set_axis(index)
    if not isinstance(X, pd.DataFrame) or result.ndim == 3:
        return result
    if result.ndim == 1:
        return pd.Series(result, index, name="prediction")
    return pd.DataFrame(result, index)
