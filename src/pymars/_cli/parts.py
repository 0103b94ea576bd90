"""Apply a function of a pandas frame to rows in memory, or to each partition of a Dask frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import pandas as pd

_Result = TypeVar("_Result")

_CONNECT_SECONDS = 10


def results(rows: Any, function: Callable[[pd.DataFrame], _Result]) -> list[_Result]:
    """One small result for each part. The rows stay where they are."""
    if isinstance(rows, pd.DataFrame):
        return [function(rows)]
    import dask

    return list(dask.compute(*map(dask.delayed(function), rows.to_delayed())))


def subset(rows: Any, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Any:
    """The rows that `function` keeps of each part."""
    if isinstance(rows, pd.DataFrame):
        return function(rows)
    return rows.map_partitions(function, meta=rows._meta)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Have Dask use the scheduler at `address`, or this process if there is none."""
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install 'dask[complete]'.") from None
    with Client(address, timeout=_CONNECT_SECONDS):
        try:
            yield
        except KilledWorker as error:
            raise OSError(f"The workers keep dying, perhaps for memory: {error}") from None
