"""One call of `fit`: the rows as floats, in memory or on Dask, and what is to be done with them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars._data.parts import OnePart, Parts
from pymars._data.rows import Rows, Sample, Shard, Sums, cluster_codes
from pymars._data.survey import Chunk
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._mars.trends import prepare_search
from pymars._model.encoding import Encoding
from pymars._numeric.arrays import Flags, Floats, Integers

_RARE_SHARE = 0.02  # of a sample, that a rare class or event is given


class Encoded(NamedTuple):
    """One part of the rows. A splitter must see them as the user passed them."""

    sample: Sample
    given_y: Any
    given_groups: Any
    kept: Flags  # which of the user's rows the sample holds
    position: int = 0  # among the parts

    @classmethod
    def of(cls, chunk: Chunk, encoding: Encoding) -> "Encoded | None":
        given = chunk.given
        if not len(chunk.y):
            return None
        encoded = cls(encoding.apply(chunk), given.y, given.groups, chunk.kept, given.position)
        if (groups := encoded.groups) is None:
            return encoded
        return encoded._replace(sample=replace(encoded.sample, clusters=cluster_codes(groups)))

    @property
    def groups(self) -> Any:
        """Those of the sample's rows, if any were given."""
        if self.given_groups is None:
            return None
        if np.shape(self.given_groups) != self.kept.shape:
            raise ValueError(
                f"groups must have one entry for each of the {len(self.kept)} rows of X."
            )
        return np.asarray(self.given_groups)[self.kept]

    @property
    def units(self) -> Integers:
        """Each row's group as a number from 0. The rows must have groups."""
        return np.asarray(pd.factorize(self.groups, use_na_sentinel=False)[0])


@dataclass(frozen=True)
class Job:
    parts: Parts  # each is `Encoded`
    encoding: Encoding
    settings: Settings
    n_jobs: int | None

    def rows(self) -> AbstractContextManager[Rows]:
        return self.parts.map(attrgetter("sample")).rows(self.n_jobs)

    @contextmanager
    def dataset(self) -> Iterator[Dataset]:
        """The rows, ready to be searched."""
        with self.rows() as rows:
            yield prepare_search(rows, self.encoding, self.settings)

    def in_memory(self, who: str) -> Encoded:
        """All the rows at once. `who` is named in the error if they are on Dask."""
        if not isinstance(self.parts, OnePart):
            raise ValueError(
                f"{who} needs the rows in memory, so it cannot take a Dask collection. Pass a "
                "sample in memory, or use plain MARS or MARSCV."
            )
        encoded: Encoded = self.parts.part
        return encoded

    def on(self, encoded: Encoded) -> "Job":
        return replace(self, parts=OnePart(encoded))

    def draw(self, rows: Rows, size: int, seed: int) -> Encoded:
        """About `size` random rows, in their order.

        Rows of a rare class or event are likelier to be drawn, and weigh less for it.
        """
        (n_events,) = rows.sum(_count_events)
        n_alike = np.maximum(np.array([rows.n_rows - n_events, n_events]), 1)
        wanted = size * min(_RARE_SHARE, 1 / len(n_events))
        chances = np.clip(wanted / n_alike, min(1.0, size / rows.n_rows), 1)
        drawn = self.parts.results(_draw, chances, seed)
        *fields, y, groups, chance = map(_joined, zip(*drawn, strict=True))
        sample = Sample(*fields)
        if np.ptp(chance):
            weights = 1.0 if sample.weights is None else sample.weights
            sample = replace(sample, weights=weights / chance)
        return Encoded(sample.take(np.arange(len(y))), y, groups, np.ones(len(y), dtype=bool))


def _joined(arrays: Sequence[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)


def _count_events(shard: Shard) -> Sums:
    return (np.count_nonzero(shard.y, axis=1).astype(np.float64),)


def _draw(part: Encoded, chances: Floats, seed: int) -> list[Any]:
    """`chances` has a row for responses of 0 and one for the rest, and a column for each output."""
    chance = np.where(part.sample.y == 0, chances[0], chances[1]).max(axis=1)
    is_drawn = np.random.default_rng([seed, part.position]).random(len(chance)) < chance
    columns = *vars(part.sample).values(), np.asarray(part.given_y)[part.kept], part.groups, chance
    return [None if values is None else values[is_drawn] for values in columns]
