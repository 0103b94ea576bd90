"""Totals by rising predicted rate, from which the lift, the AUC and the Gini index all follow."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pymars._data.distribution import Distribution
from pymars._data.rows import Rows, Sums
from pymars._data.shard import Shard
from pymars._model.links import LOG, Link
from pymars._numeric.arrays import Floats


class Totals(NamedTuple):
    """One output's weighted sums, for each of some groups of rows."""

    weight: Floats
    exposure: Floats
    actual: Floats
    expected: Floats


def scored_table(linear: Floats, offset: Floats | None, link: Link) -> Floats:
    """What judged rows have in place of inputs: each output's prediction on the link scale, with
    the offset, and then each one's rate.
    """
    rates = link.inverse(linear)
    if offset is not None and link == LOG:  # rounded, so that equal rates stay together
        rates = (rates / np.exp(offset)).astype(np.float32)
    return np.hstack([linear, rates])


def amounts(y: Floats, linear: Floats, offset: Floats | None, link: Link) -> Floats:
    """What a row of weight 1 adds to each of the `Totals`, (4, n_rows, n_outputs)."""
    exposures = np.exp(offset) if offset is not None and link == LOG else 1.0
    return np.array(np.broadcast_arrays(1.0, exposures, y, link.inverse(linear)))


def rank(rows: Rows, link: Link, n_outputs: int) -> list[Totals]:
    """For each output, by distinct rate. On Dask, rates that are nearly equal are taken as tied."""

    def distinct(position: int, seen: Distribution) -> Floats:
        return np.unique(seen.values if position >= n_outputs else [])

    return [
        Totals(*sums) for sums in rows.sum_runs(_totals, link, rows.summarise(distinct)[n_outputs:])
    ]


def _totals(shards: Iterable[Shard], link: Link, rates: list[Floats]) -> Sums:
    totals = tuple(np.zeros((len(Totals._fields), len(edges))) for edges in rates)
    for shard in shards:
        linear = shard.x[: len(rates)].T
        offset = None if shard.offset is None else shard.offset.T
        weighted = amounts(shard.y.T, linear, offset, link) * shard.weights[:, None]
        for k, (edges, sums) in enumerate(zip(rates, totals, strict=True)):
            places = edges[:-1].searchsorted(shard.x[len(rates) + k])
            for total, values in zip(sums, weighted[..., k], strict=True):
                np.add.at(total, places, values)
    return totals


def in_groups(ranked: Totals, count: int) -> Totals:
    """Merged into at most `count` groups of about equal exposure."""
    middles = (ranked.exposure.cumsum() - ranked.exposure / 2) / ranked.exposure.sum()
    groups = np.unique((middles * count).astype(int), return_inverse=True)[1]
    return Totals._make(np.bincount(groups, column, count) for column in ranked)


def auc(ranked: Totals) -> float:
    """A share counts as so many successes and so many failures."""
    return 1 - _area(ranked.weight - ranked.actual, ranked.actual)


def gini(ranked: Totals) -> float:
    """Twice the area above the Lorenz curve."""
    return 1 - 2 * _area(ranked.exposure, ranked.actual)


def _area(across: Floats, up: Floats) -> float:
    """Under the curve of one running share against another."""
    return float(across @ (up.cumsum() - up / 2) / (across.sum() * up.sum()))
