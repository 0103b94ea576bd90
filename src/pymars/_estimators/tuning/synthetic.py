"""Invent rows that lie among the real ones, for a teacher to label."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from pymars._data.columns import Column
from pymars._data.rows import Sample
from pymars._estimators.tuning.teacher import Teacher
from pymars._numeric.arrays import Floats, Integers

_NEIGHBOURS = 10
_PROBED_ROWS = 150
_PULLS = 2
_OVERSHOOT = 0.4  # without it, the new rows would shrink away from the edges of the data
_TIE = 1e-13
_FEW_VALUES = 20  # an input with no more keeps to them


def invent_rows(
    sample: Sample, columns: Sequence[Column], teacher: Teacher, n_rows: int
) -> tuple[Floats, Integers]:
    """New rows, and the real row behind each.

    Each number is a random blend of a row's own and two near neighbours', which may reach a little
    beyond all three. A level, a gap or one of a few values is the row's own or a neighbour's.
    """
    rows, reached = _distinct_rows(sample)
    rng, table = np.random.default_rng(0), sample.table[rows]
    origins = reached.searchsorted((np.arange(n_rows) + rng.random()) / n_rows * reached[-1])
    nearest = _nearest(table, columns, _relevance(teacher, table))
    neighbours = nearest[origins, rng.integers(nearest.shape[1], size=(_PULLS, n_rows))]
    real, others = table[origins], table[neighbours]
    pulls = rng.dirichlet(np.ones(_PULLS + 1), n_rows).T[1:, :, None]
    pulls = pulls + _OVERSHOOT * rng.normal(size=pulls.shape)
    between = real + (pulls * (others - real)).sum(axis=0)
    between = np.clip(between, np.fmin.reduce(table), np.fmax.reduce(table))
    swapped = np.where(rng.random(real.shape) < 0.5, real, others[0])
    is_coarse = [
        column.is_categorical or len(np.unique(values)) <= _FEW_VALUES
        for column, values in zip(columns, table.T, strict=True)
    ]
    return np.where(np.isnan(between) | is_coarse, swapped, between), rows[origins]


def _distinct_rows(sample: Sample) -> tuple[Integers, Floats]:
    """Sorted, and with their cumulative weight, so that a count equals so many repeated rows."""
    keys = np.hstack(
        [block for block in (sample.table, sample.y, sample.offset) if block is not None]
    )
    _, rows, kinds = np.unique(np.nan_to_num(keys, nan=np.inf), True, True, axis=0)
    return rows, np.bincount(kinds.ravel(), sample.weights).cumsum(dtype=np.float64)


def _relevance(teacher: Teacher, table: Floats) -> Floats:
    """How far the teacher's prediction moves when each input is taken from another row."""
    table = np.random.default_rng(0).permutation(table)[:_PROBED_ROWS]
    linear = teacher.linear(table)
    relevance = np.zeros(table.shape[1])
    used = teacher.used
    shuffled = np.tile(table, (len(used), 1, 1))
    for copied, j in zip(shuffled, used, strict=True):
        copied[:, j] = np.roll(table[:, j], 1)
    changed = teacher.linear(shuffled.reshape(-1, table.shape[1])).reshape(-1, *linear.shape)
    relevance[used] = np.abs(changed - linear).mean(axis=(1, 2))
    return relevance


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
    # Neither rounding nor the processor's way of partitioning may choose or order the neighbours.
    distances += _TIE * relevance.sum() * np.arange(len(table))
    np.fill_diagonal(distances, np.inf)
    count = max(1, min(_NEIGHBOURS, len(table) // 5))
    return np.sort(np.argpartition(distances, count - 1, axis=1)[:, :count])
