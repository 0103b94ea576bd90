"""How work is handed to Dask: few tasks, each next to its data."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed

_FAN_IN = 8

Merge = Callable[[Sequence[Any]], Any]


class Sealed:
    """A function that Dask ships as it is, without searching its arguments for collections."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call, self.__name__ = partial(function, *args), f"pymars{function.__name__}"

    def __call__(self, *parts: Any) -> Any:
        return self._call(*parts)

    def over(self, *columns: Sequence[Any]) -> list[Delayed]:
        """A task for each partition, whose parts are listed in parallel."""
        task = dask.delayed(self, pure=False, traverse=False)
        return [task(*parts) for parts in zip(*columns, strict=True)]


def keep(tasks: list[Delayed], cleanup: ExitStack) -> list[Delayed]:
    """Hold the tasks' results on the workers until `cleanup` closes."""
    kept = list(dask.persist(*tasks))
    for future in _futures(kept):
        cleanup.callback(future.release)  # a traceback would otherwise keep it alive
    return kept


def neighbours(kept: list[Delayed], most: int) -> list[list[int]]:
    """Positions of results that one task can read, up to `most` that lie on one worker.

    A cluster spends milliseconds on every task, which is more than a small partition's sums take.
    """
    futures = _futures(kept)
    if not futures:
        return [[position] for position in range(len(kept))]
    client, held = futures[0].client, defaultdict(list)
    holders, threads = client.who_has(futures), client.nthreads()
    for position, task in enumerate(kept):
        held[min(holders[task.key], default=None)].append(position)
    groups = []
    for worker, own in held.items():
        # What no worker holds is still being computed, or computed again.
        count = max(threads.get(worker, len(own)), -(-len(own) // most))
        groups += [own[start::count] for start in range(min(count, len(own)))]
    return groups


def reduce_tasks(tasks: list[Delayed], merge: Merge) -> Any:
    """The merged results of some tasks."""
    return _reduce(dict(dask.delayed(tasks).dask), [task.key for task in tasks], merge)


def reduce_kept(function: Sealed, groups: Sequence[Sequence[Sequence[Delayed]]], merge: Merge) -> Any:
    """Call `function` with each group's lists of kept results, and merge what it returns.

    The graph is written out by hand, since this is done twice for every term of a model.
    """
    name, graph = _unique(function.__name__), {}
    for number, group in enumerate(groups):
        graph.update({task.key: task.dask[task.key] for tasks in group for task in tasks})
        graph[name, number] = (function, *([task.key for task in tasks] for tasks in group))
    return _reduce(graph, [(name, number) for number in range(len(groups))], merge)


def _reduce(graph: dict[Any, Any], keys: list[Any], merge: Merge) -> Any:
    """Merge on the workers, in a tree, until few results are left."""
    while len(keys) > _FAN_IN:
        name, starts = _unique("pymars_merge"), range(0, len(keys), _FAN_IN)
        level = {(name, start): (merge, keys[start : start + _FAN_IN]) for start in starts}
        graph, keys = graph | level, list(level)
    get = get_scheduler(cls=Delayed)
    assert get is not None
    return merge(get(graph, keys))


def _unique(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"


def _futures(kept: list[Delayed]) -> list[Any]:
    """The handles on results that a cluster holds. The local scheduler has none."""
    values = [task.dask[task.key] for task in kept]
    return [value for value in values if hasattr(value, "client")]
