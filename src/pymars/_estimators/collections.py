"""Dask collections as the arguments of `fit` and `predict`. Imported only when one is given."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from pymars._core.frames import is_collection
from pymars._rows.distributed import DaskRows
from pymars._rows.shard import Shard, cut_shard, shard_slices
from pymars._rows.tasks import Kept, Sealed, reduce_tasks
from pymars._table.encoding import MAX_LEVELS, Encoding
from pymars._table.survey import Chunk, Survey, merge_surveys, read_chunk, take_survey

_MAX_TALLY = 20 * MAX_LEVELS  # levels that a partition reports, so that an identifier stays put


class Partitions:
    """The arguments of `fit`, cut alike."""

    def __init__(self, X: Any, classify: bool, **others: Any) -> None:
        X = _whole_rows(X)
        self._classify = classify
        self._parts = [_pieces(X), *(_pieces_like(X, v, name) for name, v in others.items())]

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
    X = _whole_rows(X)
    task = Sealed(_apply, method, like)
    tasks = task.over(_pieces(X), _pieces_like(X, offset, "offset"))
    if isinstance(X, da.Array):
        shapes = [(rows, *like.shape[1:]) for rows in X.chunks[0]]
        blocks = [
            da.from_delayed(t, shape, like.dtype) for t, shape in zip(tasks, shapes, strict=True)
        ]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)
    import dask.dataframe as dd

    meta = task(X._meta, None)
    return dd.from_delayed(tasks, meta=meta, divisions=X.divisions if X.known_divisions else None)


def _apply(method: Callable[..., Any], like: Any, X: Any, offset: Any) -> Any:
    result = method(X, offset) if len(X) else like
    if not isinstance(X, pd.DataFrame):
        return result
    if result.ndim == 1:
        return pd.Series(result, X.index, name="prediction")
    return pd.DataFrame(result, X.index)


def _whole_rows(X: Any) -> Any:
    if not is_collection(X) or X.ndim != 2:
        raise ValueError("With Dask, X must be a Dask frame or a two-dimensional Dask array.")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) else X


def _pieces(collection: Any) -> list[Any]:
    if isinstance(collection, da.Array):
        return list(np.ravel(collection.to_delayed()))
    # The optimiser merges the files under a narrow column, which would put y out of step with X.
    return list(collection.to_delayed(optimize_graph=False))


def _pieces_like(X: Any, values: Any, name: str) -> list[Any]:
    """`values` in the pieces that X has. Sizes are counted only if the two are cut differently."""
    if values is None or np.isscalar(values):
        return [values] * X.npartitions
    if isinstance(values, da.Array) and values.ndim == 2:
        values = values.rechunk({1: -1})
    if is_collection(values) and values.npartitions == X.npartitions:
        sizes = [part.chunks[0] for part in (X, values) if isinstance(part, da.Array)]
        if len(sizes) < 2 or sizes[0] == sizes[1] or np.isnan(sizes).any():
            return _pieces(values)
    sizes, array = _as_sized_array(X).chunks[0], _as_sized_array(values)
    if len(array) != sum(sizes):
        raise ValueError(f"{name} has {len(array)} rows, but X has {sum(sizes)}.")
    return _pieces(array.rechunk((sizes, *array.shape[1:])))


def _as_sized_array(values: Any) -> da.Array:
    if not is_collection(values):
        return da.from_array(np.asarray(values), chunks=-1)
    if not isinstance(values, da.Array):
        return values.to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values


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
