"""How far an input's values have moved from those of training."""

import numpy as np

from pymars._core.arrays import Floats
from pymars._model.columns import Column

_EMPTY = 1e-4  # stands in for a share of 0, whose log is infinite
_RARE = 0.01  # levels with less of the training rows are pooled


def bin_counts(column: Column, values: Floats, counts: Floats | None) -> Floats:
    """The rows at each level, or in each of the training deciles and then the gaps."""
    if column.is_categorical:
        return np.bincount(values.astype(int), counts, len(column.shares) + 1).astype(np.float64)
    edges = _deciles(column)
    bins = np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))
    return np.bincount(bins, counts, len(edges) + 2).astype(np.float64)


def stability_index(column: Column, after: Floats) -> float:
    """The population stability index, from `bin_counts`."""
    if column.is_categorical:
        shares = np.array([*column.shares, max(0.0, 1 - sum(column.shares))])
        groups = np.where(shares < _RARE, len(shares) - 1, np.arange(len(shares)))
        before, after = (np.bincount(groups, own).astype(np.float64) for own in (shares, after))
    else:
        # Format 1 kept neither the share of gaps nor that of tied values, so those are guessed.
        present = 1 - column.has_gaps * after[-1] / after.sum()
        reached = column.cumulative or present * np.linspace(0, 1, len(column.quantiles))
        places = np.searchsorted(column.quantiles, _deciles(column), side="right") - 1
        before = np.diff([0, *np.array(reached)[places], reached[-1], 1])
    before, after = (np.maximum(own / own.sum(), _EMPTY) for own in (before, after))
    return float((after - before) @ np.log(after / before))


def _deciles(column: Column) -> Floats:
    return np.unique(column.quantiles[2:-1:2])
