"""Invent rows that lie among the real ones, for a teacher to label."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from pymars._core.arrays import Floats, Integers
from pymars._model.columns import Column

_NEIGHBOURS = 10
_PULLS = 2
_OVERSHOOT = 0.4  # without it, the new rows would shrink away from the edges of the data
_FEW_VALUES = 20  # an input with no more keeps to them


def invent_rows(
    table: Floats, columns: Sequence[Column], relevance: Floats, n_rows: int
) -> tuple[Floats, Integers]:
    """New rows, and the real row behind each. `relevance` weighs the inputs in finding neighbours.

    Each number is a random blend of a row's own and two near neighbours', which may reach a little
    beyond all three. A level, a gap or one of a few values is the row's own or a neighbour's.
    """
    rng, origins = np.random.default_rng(0), np.arange(n_rows) % len(table)
    nearest = _nearest(table, columns, relevance)
    neighbours = nearest[origins, rng.integers(nearest.shape[1], size=(_PULLS, n_rows))]
    own, others = table[origins], table[neighbours]
    pulls = rng.dirichlet(np.ones(_PULLS + 1), n_rows).T[1:, :, None]
    pulls = pulls + _OVERSHOOT * rng.normal(size=pulls.shape)
    between = own + (pulls * (others - own)).sum(axis=0)
    between = np.clip(between, np.fmin.reduce(table), np.fmax.reduce(table))
    swapped = np.where(rng.random(own.shape) < 0.5, own, others[0])
    is_coarse = [
        column.is_categorical or len(np.unique(values)) <= _FEW_VALUES
        for column, values in zip(columns, table.T, strict=True)
    ]
    return np.where(np.isnan(between) | is_coarse, swapped, between), origins


def _nearest(table: Floats, columns: Sequence[Column], relevance: Floats) -> Integers:
    """Each row's nearest others, by differences of rank and by the levels that differ."""
    used = np.flatnonzero(relevance).tolist()
    levels, amounts = (
        [j for j in used if (columns[j].kind == "category") == side] for side in (True, False)
    )
    ranks = rankdata(np.nan_to_num(table[:, amounts], nan=np.inf), axis=0) / len(table)
    distances = cdist(*[ranks * np.sqrt(relevance[amounts])] * 2, "sqeuclidean")
    for j in levels:
        distances += relevance[j] / 4 * (table[:, j] != table[:, j, None])
    np.fill_diagonal(distances, np.inf)
    count = max(1, min(_NEIGHBOURS, len(table) // 5))
    return np.argpartition(distances, count - 1, axis=1)[:, :count]
