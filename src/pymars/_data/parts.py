"""The user's arguments in parts: one in memory, or one for each of Dask's partitions."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from pymars._data.rows import Rows, load_rows
from pymars._data.vectors import NO_WEIGHT
from pymars._numeric.threads import Threads, thread_count

Result = TypeVar("Result")


class Given(NamedTuple):
    """The same rows of each argument, as the user passed them."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    position: int = 0  # among the parts


class Parts(ABC):
    """Each `function` takes a part, then `args`. A part for which it returns None is dropped."""

    is_distributed: bool

    @property
    @abstractmethod
    def detail(self) -> int:
        """How many of its values a part may report."""

    @abstractmethod
    def map(self, function: Callable[..., Any], *args: Any) -> "Parts":
        """With each part replaced by `function`'s result, which stays where the part is."""

    @abstractmethod
    def merged(self, merge: Callable[[Sequence[Any]], Any]) -> Any:
        """All the parts as one. `merge` may be given its own earlier results."""

    @abstractmethod
    def rows(self, n_jobs: int | None) -> AbstractContextManager[Rows]:
        """Parts that are each a `Sample`, ready for many passes."""

    def results(self, function: Callable[..., Result | None], *args: Any) -> list[Result]:
        """One small result for each part, in order."""
        return list(self.map(function, *args).map(_listed).merged(_joined))


def _listed(result: Result) -> list[Result]:
    return [result]


def _joined(lists: Sequence[list[Result]]) -> list[Result]:
    return [result for results in lists for result in results]


@dataclass(frozen=True)
class OnePart(Parts):
    part: Any

    is_distributed = False

    @property
    def detail(self) -> int:
        return sys.maxsize

    def map(self, function: Callable[..., Any], *args: Any) -> "OnePart":
        return self if self.part is None else OnePart(function(self.part, *args))

    def merged(self, merge: Callable[[Sequence[Any]], Any]) -> Any:
        return merge([] if self.part is None else [self.part])

    @contextmanager
    def rows(self, n_jobs: int | None) -> Iterator[Rows]:
        if self.part is None:
            raise ValueError(NO_WEIGHT)
        with Threads(thread_count(n_jobs)) as threads:
            yield load_rows(self.part, threads)
