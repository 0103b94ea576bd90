"""Cut a Dask collection, and the vectors that go with it, into matching pieces."""

from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.utils import key_split

from pymars._core.frames import is_collection


def pieces_alike(X: Any, **vectors: Any) -> list[list[Any]]:
    """The pieces of X and then of each vector. Rows are counted only if the cuts may differ."""
    own = _pieces(X)
    result, sizes = [own], None
    for name, values in vectors.items():
        if is_collection(values) and da.Array in (type(X), type(values)):
            _require_one_order(own[0], _pieces(values)[0], name)
        if values is None or np.isscalar(values):
            result.append([values] * len(own))
        elif is_cut_alike(X, values):
            result.append(_pieces(values))
        else:
            sizes = sizes or _sizes(X, own)
            result.append(_recut(values, sizes, name))
    return result


def is_cut_alike(X: Any, values: Any) -> bool:
    """Whether two collections' partitions can be taken to hold the same rows."""
    if not is_collection(values) or isinstance(X, da.Array) != isinstance(values, da.Array):
        return False
    if isinstance(X, da.Array):
        return X.chunks[0] == values.chunks[0] and not np.isnan(X.shape[0])
    return bool(X.divisions == values.divisions)


def _require_one_order(piece: Any, other: Any, name: str) -> None:
    """Dask's shuffle on disk orders rows by chance, and each array made from it runs it again."""
    stores = [{key for key in p.dask if key_split(key) == "zpartd"} for p in (piece, other)]
    if all(stores) and stores[0] != stores[1]:
        raise ValueError(
            f"X and {name} come from separate runs of a shuffle, so their rows may not match. Pass "
            "both as columns of the Dask frame, without turning them into arrays."
        )


def _pieces(collection: Any) -> list[Any]:
    if isinstance(collection, da.Array):
        whole_rows = collection.rechunk({1: -1}) if collection.ndim == 2 else collection
        return list(np.ravel(whole_rows.to_delayed()))
    # Optimised apart, X and y would merge their files differently, and each shuffle on its own.
    return list(collection.to_delayed(optimize_graph=False))


def _sizes(collection: Any, pieces: list[Any]) -> list[int]:
    if isinstance(collection, da.Array) and not np.isnan(collection.shape[0]):
        return list(collection.chunks[0])
    return list(dask.compute(*map(dask.delayed(len), pieces)))


def _recut(values: Any, wanted: list[int], name: str) -> list[Any]:
    if is_collection(values):
        pieces = _pieces(values)
        starts = np.cumsum([0, *_sizes(values, pieces)])
    else:
        pieces = [values if isinstance(values, pd.Series | pd.DataFrame) else np.asarray(values)]
        starts = np.array([0, len(pieces[0])])
    if starts[-1] != sum(wanted):
        raise ValueError(f"{name} has {starts[-1]} rows, but X has {sum(wanted)}.")
    recut = []
    for low, high in pairwise(np.cumsum([0, *wanted])):
        first = min(int(starts.searchsorted(low, "right")), len(pieces)) - 1
        sources = pieces[first : max(first + 1, int(starts.searchsorted(high)))]
        cut = dask.delayed(_rows) if is_collection(values) else _rows
        recut.append(cut(slice(int(low - starts[first]), int(high - starts[first])), *sources))
    return recut


def _rows(rows: slice, *pieces: Any) -> Any:
    """Some rows of pieces that follow one another."""
    if isinstance(pieces[0], np.ndarray):
        return (np.concatenate(pieces) if len(pieces) > 1 else pieces[0])[rows]
    return (pd.concat(pieces) if len(pieces) > 1 else pieces[0]).iloc[rows]
