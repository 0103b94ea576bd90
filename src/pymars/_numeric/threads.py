"""Threads for kernels that release the GIL.

Each call into the library owns its pool, so concurrent callers and forked children share nothing.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_available_cores = cache(cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None is every core or OMP_NUM_THREADS, and -1 is every core."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        return min(int(limit), _available_cores()) or 1 if limit.isdigit() else _available_cores()
    return n_jobs if n_jobs > 0 else max(1, _available_cores() + 1 + n_jobs)


class Threads:
    """A pool in which the calling thread works too, so that it notices Ctrl-C between items."""

    def __init__(self, count: int = 1, cancelled: threading.Event | None = None) -> None:
        self.count = count
        self._cancelled = cancelled or threading.Event()
        self._pool = ThreadPoolExecutor(count - 1, "pymars") if count > 1 else None

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *exception: object) -> None:
        self._cancelled.set()
        if self._pool is not None:
            self._pool.shutdown()

    def serial(self) -> "Threads":
        """A single thread for work nested in one of this pool's items; it stops with the pool."""
        return Threads(1, self._cancelled)

    def deal(self, work: Callable[[Iterator[Item]], Result], items: Sequence[Item]) -> list[Result]:
        """Deal the items round the threads like cards, and call `work` on each thread's hand.

        The hands are fixed in advance, so sums round the same way in every run.
        """
        hands = min(self.count, len(items))
        if self._pool is None or hands <= 1:
            return [work(self._until_cancelled(items))]
        others = [
            self._pool.submit(work, self._until_cancelled(items[hand::hands]))
            for hand in range(1, hands)
        ]
        return [work(self._until_cancelled(items[::hands])), *(other.result() for other in others)]

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`[function(item) for item in items]`, on the threads."""
        hands = self.deal(lambda hand: [function(item) for item in hand], items)
        return [hands[i % len(hands)][i // len(hands)] for i in range(len(items))]

    def _until_cancelled(self, items: Sequence[Item]) -> Iterator[Item]:
        for item in items:
            if self._cancelled.is_set():
                raise CancelledError
            yield item


class _BlasLimit:
    """Holds BLAS to one thread while any fit runs. The limit is global, so fits are counted."""

    def __init__(self) -> None:
        self._controller = cache(ThreadpoolController)
        self._limiter: Any = None
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                self._limiter = self._controller().limit(limits=1, user_api="blas")
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._limiter.restore_original_limits()


single_threaded_blas = _BlasLimit()
