"""How far an input's values have moved from those of training."""

import numpy as np

from pymars._core.arrays import Floats
from pymars._model.columns import Column

_EMPTY = 1e-4  # stands in for a share of 0, whose log is infinite
_RARE = 0.01  # levels with less of the training rows are pooled


def stability_index(column: Column, values: Floats, counts: Floats | None) -> float:
    """The population stability index, over the training deciles or the levels, and the gaps."""
    if column.is_categorical:
        shares = np.array([*column.shares, max(0.0, 1 - sum(column.shares))])
        groups = np.where(shares < _RARE, len(shares) - 1, np.arange(len(shares)))
        before, bins = np.bincount(groups, shares), groups[values.astype(int)]
    else:
        # Format 1 kept neither the share of gaps nor that of tied values, so those are guessed.
        present = 1 - column.has_gaps * np.average(np.isnan(values), weights=counts)
        reached = column.cumulative or present * np.linspace(0, 1, len(column.quantiles))
        edges = np.unique(column.quantiles[2:-1:2])
        below = np.array(reached)[np.searchsorted(column.quantiles, edges, side="right") - 1]
        before = np.diff([0, *below, reached[-1], 1])
        bins = np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))
    after = np.bincount(bins, counts, len(before))
    before, after = (np.maximum(own / own.sum(), _EMPTY) for own in (before, after))
    return float((after - before) @ np.log(after / before))
