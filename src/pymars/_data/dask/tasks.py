"""How work is handed to Dask: in few tasks, each next to its data.

Dask does not promise the layout of a persisted graph, which this reads. So `pyproject.toml` bounds
its version, and `tests/test_dependencies.py` checks that the futures are still found.
"""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed

_FAN_IN = 8

Merge = Callable[[Sequence[Any]], Any]
Call = list[list[Any]]  # the keys that one task reads: a list for each argument


class Sealed:
    """A function that Dask ships as it is, without searching its arguments for collections."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = partial(function, *args)
        self.__name__ = f"pymars{function.__name__}"

    def __call__(self, *parts: Any) -> Any:
        return self._call(*parts)

    def over(self, *columns: Sequence[Any]) -> list[Delayed]:
        """A task for each partition, whose parts are listed in parallel."""
        task = dask.delayed(self, pure=False, traverse=False)
        return [task(*parts) for parts in zip(*columns, strict=True)]


def reduce_tasks(tasks: list[Delayed], merge: Merge) -> Any:
    """The merged results of some tasks."""
    return _reduce(dict(dask.delayed(tasks).dask), [task.key for task in tasks], merge)


@dataclass(frozen=True)
class Kept:
    """Results that stay on the workers: for each partition, one in every column."""

    columns: tuple[list[Delayed], ...]
    cleanup: ExitStack  # lets go of them all

    def extended(self, tasks: list[Delayed]) -> "Kept":
        """With these tasks' results as one more column."""
        kept = list(dask.persist(*tasks))
        if futures := _futures(kept):
            from distributed import wait

            for future in futures:
                self.cleanup.callback(future.release)  # a traceback would otherwise keep it alive
            with futures[0].client.as_current():
                wait(futures)  # to learn where they lie
        return Kept((*self.columns, kept), self.cleanup)

    def reduce(self, function: Sealed, merge: Merge, most: int, direction: int) -> Any:
        """Merge `function` of groups of partitions. It gets a list from each column.

        A cluster spends milliseconds on every task, which is more than a small partition's sums
        take, so a group has up to `most` partitions that lie on one worker.
        """
        futures = _futures(self.columns[0])
        if not futures:
            calls = [self._call([position]) for position in range(len(self.columns[0]))]
            return self._schedule(function, calls, merge)
        client = futures[0].client
        threads = client.nthreads()
        plan = self._calls_by_worker(client.who_has(futures), threads, most)
        is_brief = all(len(calls) <= threads.get(worker, 0) for worker, calls in plan.items())
        if is_brief and len(threads) <= _FAN_IN:
            # Scheduling would take about as long as the pass. If a worker or its data has gone, the
            # scheduler knows what to do.
            with suppress(OSError):
                replies = client.run(_run_here, function, plan)
                if all(replies.get(worker) for worker in plan):
                    return merge([result for worker in plan for result in replies[worker]])
        calls = [call for calls in plan.values() for call in calls]
        return self._schedule(function, calls[::direction], merge)

    def _calls_by_worker(
        self, holders: dict[Any, list[str]], threads: dict[Any, int], most: int
    ) -> dict[Any, list[Call]]:
        """Each worker's partitions, in a call for each of its threads, or more to obey `most`."""
        held, plan = defaultdict(list), {}
        for position, task in enumerate(self.columns[0]):
            held[min(holders[task.key], default=None)].append(position)
        for worker, worker_parts in held.items():
            # What no worker holds was lost, and is being computed again.
            count = min(
                len(worker_parts),
                max(threads.get(worker, len(worker_parts)), -(-len(worker_parts) // most)),
            )
            plan[worker] = [self._call(worker_parts[start::count]) for start in range(count)]
        return plan

    def _call(self, positions: list[int]) -> Call:
        return [[column[position].key for position in positions] for column in self.columns]

    def _schedule(self, function: Sealed, calls: list[Call], merge: Merge) -> Any:
        name = _unique(function.__name__)
        held = {task.key: task.dask[task.key] for column in self.columns for task in column}
        tasks = {(name, number): (function, *call) for number, call in enumerate(calls)}
        return _reduce(held | tasks, list(tasks), merge)


async def _run_here(function: Sealed, plan: dict[str, list[Call]], dask_worker: Any) -> Any:
    """On a worker: the results of its calls, or None if it lacks something that they read."""
    calls = plan.get(dask_worker.address, [])
    data = dask_worker.data
    if not all(key in data for call in calls for keys in call for key in keys):
        return None
    run = partial(asyncio.get_running_loop().run_in_executor, dask_worker.executor, function)
    return await asyncio.gather(
        *(run(*([data[k] for k in keys] for keys in call)) for call in calls)
    )


def _reduce(graph: dict[Any, Any], keys: list[Any], merge: Merge) -> Any:
    """Merge on the workers, in a tree, until few results are left."""
    while len(keys) > _FAN_IN:
        name = _unique("pymars_merge")
        starts = range(0, len(keys), _FAN_IN)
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
