"""The arguments of `fit`, surveyed where they lie: in memory, or on Dask."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pymars._data.encoding import MAX_LEVELS, Encoding, Sample
from pymars._data.frames import is_collection
from pymars._data.parts import Given, OnePart, Parts
from pymars._data.rows import Rows, Sums
from pymars._data.shard import Shard
from pymars._data.survey import Chunk, Survey, merge_surveys, read_chunk, take_survey
from pymars._numeric.arrays import Flags, Floats

_MAX_TALLY = 20 * MAX_LEVELS  # levels that a partition reports, so that an identifier stays put
_RARE_SHARE = 0.02  # of a sample, that a rare class or event is given


class Origin(NamedTuple):
    """The rows as the user passed them, which is how a splitter must see them."""

    y: Any
    groups: Any
    kept: Flags | None  # which of them the sample holds, if not all


def parts_of(given: Given) -> Parts:
    if not is_collection(given.X):
        return OnePart(given)
    from pymars._data.dask.parts import Partitions

    return Partitions.of(given)


@dataclass(frozen=True)
class Source:
    parts: Parts  # each is a `Given`
    classify: bool

    def survey(self, categorical_features: Any) -> Survey:
        surveys = self._chunks().map(take_survey, categorical_features, self.classify)
        if self.parts.is_distributed:
            surveys = surveys.map(_commonest_levels)
        survey: Survey = surveys.merged(merge_surveys)
        return survey

    def rows(self, encoding: Encoding, n_jobs: int | None) -> AbstractContextManager[Rows]:
        return self._chunks().map(_encoded, encoding).rows(n_jobs)

    def draw(self, rows: Rows, encoding: Encoding, size: int, seed: int) -> tuple[Sample, Origin]:
        """About `size` random rows, in their order.

        Rows of a rare class or event are likelier to be drawn, and weigh less for it.
        """
        (n_events,) = rows.sum(_count_events)
        n_alike = np.maximum(np.array([rows.n_rows - n_events, n_events]), 1)
        wanted = size * min(_RARE_SHARE, 1 / len(n_events))
        chances = np.clip(wanted / n_alike, min(1.0, size / rows.n_rows), 1)
        drawn = self.parts.results(_draw, self.classify, encoding, chances, seed)
        *fields, labels, groups, chance = map(_joined, zip(*drawn, strict=True))
        sample = Sample(*fields)
        if np.ptp(chance):
            weights = 1.0 if sample.weights is None else sample.weights
            sample = replace(sample, weights=weights / chance)
        return sample.take(np.arange(len(labels))), Origin(labels, groups, None)

    def _chunks(self) -> Parts:
        return self.parts.map(_chunk, self.classify)


def _chunk(given: Given, classify: bool) -> Chunk:
    return read_chunk(given.X, given.y, given.sample_weight, given.offset, classify)


def _encoded(chunk: Chunk, encoding: Encoding) -> Sample | None:
    return encoding.apply(chunk) if len(chunk.y) else None


def _commonest_levels(survey: Survey) -> Survey:
    for column in survey.columns:
        if len(column.tally) > _MAX_TALLY:
            commonest = sorted(column.tally.items(), key=lambda item: -item[1][0])
            column.tally = dict(commonest[:_MAX_TALLY])
    return survey


def _joined(arrays: Sequence[Any]) -> Any:
    return None if arrays[0] is None else np.concatenate(arrays)


def _count_events(shard: Shard) -> Sums:
    return (np.count_nonzero(shard.y, axis=1).astype(np.float64),)


def _draw(
    given: Given, classify: bool, encoding: Encoding, chances: Floats, seed: int
) -> list[Any] | None:
    """`chances` has a row for responses of 0 and one for the rest, and a column for each output."""
    chunk = _chunk(given, classify)
    if (sample := _encoded(chunk, encoding)) is None:
        return None
    chance = np.where(sample.y == 0, chances[0], chances[1]).max(axis=1)
    is_drawn = np.random.default_rng([seed, given.position]).random(len(chance)) < chance
    groups = None if given.groups is None else np.asarray(given.groups)
    groups = groups if groups is None or chunk.kept is None else groups[chunk.kept]
    columns = *vars(sample).values(), chunk.y, groups, chance
    return [None if values is None else values[is_drawn] for values in columns]
