"""How far an input's values have moved from those of training."""

import numpy as np

from pymars._data.columns import Column
from pymars._numeric.arrays import Floats

_EMPTY = 1e-4  # stands in for a share of 0, whose log is infinite
_RARE = 0.01  # levels with less of the training rows are pooled
_POOL = 0.1  # into groups that hold about this share, as a decile does


def bin_counts(column: Column, values: Floats, counts: Floats | None) -> Floats:
    """The rows at each level; or below and at each training decile, above them all, and in gaps.

    Special values count with the gaps, since a column records only their joint share.
    """
    if column.is_categorical:
        return np.bincount(values.astype(int), counts, len(column.shares) + 1).astype(np.float64)
    edges = _deciles(column)
    bins = edges.searchsorted(values, "left") + edges.searchsorted(values, "right")
    bins[np.isnan(values) | np.isin(values, column.specials)] = 2 * len(edges) + 1
    return np.bincount(bins, counts, 2 * len(edges) + 2).astype(np.float64)


def stability_index(column: Column, counts: Floats) -> float:
    """The sum of (after - before) log(after / before) over the bins' shares, from `bin_counts`."""
    compare = _level_shares if column.is_categorical else _number_shares
    before, after = np.maximum(compare(column, counts / counts.sum()), _EMPTY)
    return float((after - before) @ np.log(after / before))


def _level_shares(column: Column, after: Floats) -> Floats:
    """Before and after, (2, n_bins). The levels that training lacked have the last bin."""
    shares = np.array(column.shares)
    is_rare = (shares > 0) & (shares < _RARE)
    bins = np.arange(len(shares))
    bins[is_rare] = len(shares) + (shares[is_rare].cumsum() - shares[is_rare] / 2) // _POOL
    bins = np.append(bins, bins.max() + 1)
    bins[:-1][shares == 0] = bins[-1]
    before = np.append(shares, max(0.0, 1 - shares.sum()))
    return np.array([np.bincount(bins, before), np.bincount(bins, after)])


def _number_shares(column: Column, after: Floats) -> Floats:
    """Before and after, (2, n_bins). A decile that many rows share has a bin to itself."""
    quantiles = np.array(column.quantiles)
    # Format 1 kept neither the share of gaps nor that of tied values, so those are guessed.
    present = column.cumulative[-1] if column.cumulative else 1 - column.has_gaps * after[-1]
    levels = present * np.linspace(0, 1, len(quantiles))
    reached = np.array(column.cumulative or levels)
    bins, start = [], 0.0
    for edge, (under, at) in zip(_deciles(column), after[:-2].reshape(-1, 2), strict=True):
        first, last = np.flatnonzero(quantiles == edge)[[0, -1]]
        end = reached[last]
        if first in (0, last):
            bins.append((end - start, under + at))
        else:
            # Training's share under the edge lies between those of two quantiles. Take the one
            # that shows the least drift, unless no value can lie between them.
            below = reached[first - 1]
            if not (column.is_whole and edge - quantiles[first - 1] == 1):
                alike = start + (end - start) * under / (under + at or 1.0)
                below = min(max(alike, below), levels[first])
            bins += [(below - start, under), (end - below, at)]
        start = end
    return np.array([*bins, (present - start, after[-2]), (1 - present, after[-1])]).T


def _deciles(column: Column) -> Floats:
    return np.unique(column.quantiles[2:-1:2])
