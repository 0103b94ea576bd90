"""Dask collections as the arguments of `fit` and `predict`. Imported only when one is given."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from pymars._rows.distributed import DaskRows
from pymars._rows.shard import Shard, cut_shard, shard_slices
from pymars._rows.tasks import Kept, Sealed, reduce_tasks
from pymars._table.encoding import MAX_LEVELS, Encoding
from pymars._table.pieces import is_cut_alike, pieces_alike
from pymars._table.survey import Chunk, Survey, merge_surveys, read_chunk, take_survey

_MAX_TALLY = 20 * MAX_LEVELS  # levels that a partition reports, so that an identifier stays put


class Partitions:
    """The arguments of `fit`, cut alike."""

    def __init__(self, X: Any, classify: bool, **others: Any) -> None:
        _require_table(X)
        self._classify, self._parts = classify, pieces_alike(X, **others)

    def survey(self, categorical_features: Any) -> Survey:
        tasks = Sealed(_survey, self._classify, categorical_features).over(*self._parts)
        return reduce_tasks(tasks, merge_surveys)

    def rows(
        self, survey: Survey, encoding: Encoding, n_threads: int, cleanup: ExitStack
    ) -> DaskRows:
        tasks = Sealed(_shards, self._classify, encoding).over(*self._parts)
        counted = encoding.weight_type == "frequency"
        n_samples = survey.total_weight if counted else float(survey.n_rows)
        kept = Kept((), cleanup).extended(tasks)
        return DaskRows(kept, survey.n_rows, n_samples, len(survey.names), counted, n_threads)


def apply_lazily(method: Callable[..., Any], like: Any, X: Any, offset: Any) -> Any:
    """`method(X, offset)` on each partition, given `like`, a result for no rows.

    An array gives an array, and a frame a series or a frame with the same index.
    """
    _require_table(X)
    task = Sealed(_apply, method, like)
    if isinstance(X, da.Array):
        tasks = task.over(*pieces_alike(X, offset=offset))
        shapes = [(rows, *like.shape[1:]) for rows in X.chunks[0]]
        blocks = [da.from_delayed(*pair, like.dtype) for pair in zip(tasks, shapes, strict=True)]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)
    # Dask must know how the result lines up with X, or it would join the two by partition number.
    meta = task(X._meta, None)
    if offset is None or np.isscalar(offset) or is_cut_alike(X, offset):
        return X.map_partitions(task, offset, meta=meta, enforce_metadata=False)
    if not X.known_divisions:
        raise ValueError(
            "offset must be a number, or a column of X's own Dask frame, since Dask does not know "
            "X's divisions. Store the offset with X, or give X divisions with set_index."
        )
    import dask.dataframe as dd

    return dd.from_delayed(task.over(*pieces_alike(X, offset=offset)), meta, X.divisions)


def _apply(method: Callable[..., Any], like: Any, X: Any, offset: Any) -> Any:
    result = method(X, offset) if len(X) else like
    if not isinstance(X, pd.DataFrame):
        return result
    if result.ndim == 1:
        return pd.Series(result, X.index, name="prediction")
    return pd.DataFrame(result, X.index)


def _require_table(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError("With Dask, X must be a Dask frame or a two-dimensional Dask array.")


def _read(classify: bool, *arguments: Any) -> Chunk:
    X, y, sample_weight, offset = arguments
    return read_chunk(X, y, sample_weight, offset, classify, min_rows=0)


def _survey(classify: bool, categorical_features: Any, *arguments: Any) -> Survey:
    survey = take_survey(_read(classify, *arguments), categorical_features, classify)
    for column in survey.columns:
        if len(column.tally) > _MAX_TALLY:
            commonest = sorted(column.tally.items(), key=lambda item: -item[1][0])
            column.tally = dict(commonest[:_MAX_TALLY])
    return survey


def _shards(classify: bool, encoding: Encoding, *arguments: Any) -> list[Shard]:
    chunk = _read(classify, *arguments)
    if not len(chunk.y):
        return []
    sample = encoding.apply(chunk)
    return [cut_shard(sample, rows) for rows in shard_slices(len(sample.y))]
