"""Apply a function of a pandas frame to rows in memory, or to each partition of a Dask frame."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pymars._data.parts import Given
from pymars._data.survey import parts_of

_Result = TypeVar("_Result")

_CONNECT_SECONDS = 10


def results(rows: Any, function: Callable[[pd.DataFrame], _Result]) -> list[_Result]:
    """One small result for each part. The rows stay where they are."""
    return parts_of(Given(rows)).results(lambda given: function(given.X))


def excerpt(rows: Any, size: int) -> pd.DataFrame:
    """Rows in memory as they are, or about so many from the tops of all the partitions."""
    if isinstance(rows, pd.DataFrame):
        return rows
    each = -(-size // rows.npartitions)
    return pd.concat(results(rows, lambda part: part.head(each)), ignore_index=True)


def subset(rows: Any, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Any:
    """The rows that `function` keeps of each part."""
    if isinstance(rows, pd.DataFrame):
        return function(rows)
    return rows.map_partitions(function, meta=rows._meta)


def column(rows: Any, function: Callable[[pd.DataFrame], Any]) -> Any:
    """The value that `function` gives each row."""
    if isinstance(rows, pd.DataFrame):
        return function(rows)

    def as_series(part: pd.DataFrame) -> pd.Series:
        return pd.Series(np.asarray(function(part)), part.index)

    return rows.map_partitions(as_series, meta=as_series(rows._meta))


@contextmanager
def cluster(arguments: Namespace) -> Iterator[None]:
    """Have Dask use the scheduler that --scheduler names, or else this process."""
    if arguments.scheduler is None:
        yield
        return
    if not arguments.data.is_dir():
        raise ValueError("--scheduler needs a folder of Parquet files.")
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install 'dask[complete]'.") from None
    with Client(arguments.scheduler, timeout=_CONNECT_SECONDS):
        try:
            yield
        except KilledWorker as error:
            raise OSError(f"The workers keep dying, perhaps for memory: {error}") from None
