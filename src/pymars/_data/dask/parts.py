"""Dask collections as parts. Imported only when one is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pymars._data.dask.alignment import pieces_alike
from pymars._data.dask.rows import DaskRows
from pymars._data.dask.tasks import Kept, Sealed, reduce_tasks
from pymars._data.encoding import Sample
from pymars._data.parts import Given, Parts
from pymars._data.rows import Rows
from pymars._data.shard import Shard, cut_shard, shard_slices
from pymars._numeric.threads import thread_count

Steps = tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...]


@dataclass(frozen=True)
class Partitions(Parts):
    """Nothing is kept between passes: each reads the partitions, and takes all the steps again."""

    pieces: Sequence[Sequence[Any]]  # for each field of `Given`, one for each partition
    steps: Steps = ()

    is_distributed = True

    @classmethod
    def of(cls, given: Given) -> "Partitions":
        pieces = pieces_alike(
            given.X, **{name: getattr(given, name) for name in Given._fields[1:-1]}
        )
        return cls([*pieces, range(len(pieces[0]))])

    @property
    def detail(self) -> int:
        return min(2**12, max(2**8, 2**20 // len(self.pieces[0])))

    def map(self, function: Callable[..., Any], *args: Any) -> "Partitions":
        return replace(self, steps=(*self.steps, (function, args)))

    def merged(self, merge: Callable[[Sequence[Any]], Any]) -> Any:
        tasks = Sealed(_read, self.steps).over(*self.pieces)
        whole = reduce_tasks(tasks, Sealed(_merge_present, merge))
        if whole is None:
            raise ValueError("X has no rows.")
        return whole

    @contextmanager
    def rows(self, n_jobs: int | None) -> Iterator[Rows]:
        with ExitStack() as cleanup:
            kept = Kept((), cleanup).extended(Sealed(_shards, self.steps).over(*self.pieces))
            yield DaskRows.of(kept, thread_count(n_jobs or 1))


def _read(steps: Steps, *pieces: Any) -> Any:
    part = Given(*pieces) if len(pieces[0]) else None
    for function, args in steps:
        part = None if part is None else function(part, *args)
    return part


def _merge_present(merge: Callable[[Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
    present = [part for part in parts if part is not None]
    return merge(present) if present else None


def _shards(steps: Steps, *pieces: Any) -> list[Shard]:
    sample: Sample | None = _read(steps, *pieces)
    return (
        [] if sample is None else [cut_shard(sample, rows) for rows in shard_slices(len(sample.y))]
    )
