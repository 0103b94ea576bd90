"""Cut a Dask collection, and the vectors that go with it, into matching pieces."""

from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.utils import key_split

from pymars._data.cells import is_collection, require_table

# Dask has no public way to ask how a frame was made, so `pyproject.toml` bounds its version, and
# `tests/test_dependencies.py` fails if it renames these tasks.
SHUFFLE_STORE_TASK = "zpartd"
RESIZING_TASK = "repartitionsize"


def pieces_alike(X: Any, **vectors: Any) -> list[list[Any]]:
    """The pieces of X and then of each vector. Rows are counted only if the cuts may differ."""
    require_table(X)
    x_pieces = _pieces(X)
    result, sizes = [x_pieces], None
    for name, values in vectors.items():
        if values is None or np.isscalar(values):
            result.append([values] * len(x_pieces))
            continue
        pieces = _pieces(values)
        if is_collection(values) and da.Array in (type(X), type(values)):
            _require_one_order(x_pieces[0], pieces[0], name)
        if not is_cut_alike(X, values):
            sizes = sizes or _sizes(X, x_pieces)
            pieces = _recut(values, pieces, sizes, name)
        result.append(pieces)
    return result


def is_cut_alike(X: Any, values: Any) -> bool:
    """Whether two collections' partitions can be taken to hold the same rows."""
    if not is_collection(values) or isinstance(X, da.Array) != isinstance(values, da.Array):
        return False
    if isinstance(X, da.Array):
        return X.chunks[0] == values.chunks[0] and not np.isnan(X.shape[0])
    if X.divisions != values.divisions:
        return False
    # Unknown divisions say only how many partitions there are, so the two must share a source.
    return bool(X.known_divisions) or not set(X.dask).isdisjoint(values.dask)


def keys_named(name: str, piece: Any) -> set[Any]:
    """The tasks of one kind in the graph behind a piece."""
    return {key for key in piece.__dask_graph__() if key_split(key) == name}


def _require_one_order(piece: Any, other: Any, name: str) -> None:
    """Dask's shuffle on disk orders rows by chance, and each array made from it runs it again."""
    stores = [keys_named(SHUFFLE_STORE_TASK, piece), keys_named(SHUFFLE_STORE_TASK, other)]
    if all(stores) and stores[0] != stores[1]:
        raise ValueError(
            f"X and {name} come from separate runs of a shuffle, so their rows may not match. Pass "
            "both as columns of the Dask frame, without turning them into arrays."
        )


def _pieces(collection: Any) -> list[Any]:
    """A task for each partition. What is in memory is one piece."""
    if not is_collection(collection):
        is_pandas = isinstance(collection, pd.Series | pd.DataFrame)
        return [collection if is_pandas else np.asarray(collection)]
    if isinstance(collection, da.Array):
        whole_rows = collection.rechunk({1: -1}) if collection.ndim == 2 else collection
        return list(np.ravel(whole_rows.to_delayed()))
    # Optimised apart, X and y would merge their files differently, and each shuffle on its own.
    pieces = list(collection.to_delayed(optimize_graph=False))
    if keys_named(RESIZING_TASK, pieces[0]) and _lacks_rows(collection, pieces):
        raise ValueError(
            "Dask loses rows of this frame after repartition(partition_size=...). Call persist() "
            "on it first, or use repartition(npartitions=...)."
        )
    return pieces


def _lacks_rows(frame: Any, pieces: list[Any]) -> bool:
    """Dask sizes partitions on the optimised frame, whose sources may be more or fewer."""
    n_rows = len(frame)
    try:
        return sum(_sizes(frame, pieces)) != n_rows
    except TypeError:  # a piece reads a partition that does not exist, and gets its key instead
        return True


def _sizes(collection: Any, pieces: list[Any]) -> list[int]:
    if not is_collection(collection):
        return [len(pieces[0])]
    if isinstance(collection, da.Array) and not np.isnan(collection.shape[0]):
        return list(collection.chunks[0])
    return list(dask.compute(*map(dask.delayed(len), pieces)))


def _recut(values: Any, pieces: list[Any], wanted: list[int], name: str) -> list[Any]:
    starts = np.cumsum([0, *_sizes(values, pieces)])
    if starts[-1] != sum(wanted):
        raise ValueError(f"{name} has {starts[-1]} rows, but X has {sum(wanted)}.")
    recut = []
    cut = dask.delayed(_rows) if is_collection(values) else _rows
    for low, high in pairwise(np.cumsum([0, *wanted])):
        first = min(int(starts.searchsorted(low, "right")), len(pieces)) - 1
        sources = pieces[first : max(first + 1, int(starts.searchsorted(high)))]
        recut.append(cut(slice(int(low - starts[first]), int(high - starts[first])), *sources))
    return recut


def _rows(rows: slice, *pieces: Any) -> Any:
    """Some rows of pieces that follow one another."""
    if isinstance(pieces[0], np.ndarray):
        return (np.concatenate(pieces) if len(pieces) > 1 else pieces[0])[rows]
    return (pd.concat(pieces) if len(pieces) > 1 else pieces[0]).iloc[rows]
