"""The rows that a student learns from, labelled by the teacher: the real ones, and invented ones.

Invented rows lie among the real ones. They show the student what the teacher does between those,
where a term that only the real rows had shaped could blow up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from pymars._data.columns import Column
from pymars._data.rows import Sample, load_rows
from pymars._estimators.tuning.teacher import Teacher
from pymars._glm.baseline import derivatives_at, predictions_at
from pymars._glm.losses.base import Loss
from pymars._glm.objective import Objective
from pymars._model.equation import Equation
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.threads import Threads

_INVENTED = 2500
_ANCHORS = 1000  # real rows among which they lie; finding neighbours costs the square of this
_LEAST_WEIGHT = 0.02  # of the mean curvature, so that rows which are certain still count
_CHORD = 0.25  # the share of a row's chord that it weighs at least
_NEIGHBOURS = 10
_PROBED_ROWS = 150
_PULLS = 2
_OVERSHOOT = 0.4  # without it, the new rows would shrink away from the edges of the data
_TIE = 1e-13
_FEW_VALUES = 20  # an input with no more keeps to them


@dataclass(frozen=True)
class Lessons:
    sample: Sample  # the real rows first; y is on the link scale, and weights follow the curvature
    costs: Floats  # what a squared error in each output costs under the loss
    dispersion: float  # of the real responses about the teacher
    objective: Objective  # on the real rows
    means: Sample | None  # under a likelihood, the same rows with the teacher's means as responses

    @classmethod
    def of(cls, teacher: Teacher, real: Sample, objective: Objective) -> "Lessons":
        loss, n_real = objective.loss, len(real.y)
        behind: Integers
        invented, behind = real.table[:0], np.arange(0)
        if teacher.used:
            invented, behind = _invented(real, objective.compile.columns, teacher, _INVENTED)
        table, origins = np.vstack([real.table, invented]), np.append(np.arange(n_real), behind)
        weights, counts = _weights(real, len(behind))
        linear = teacher.linear(table)
        shifted = linear if real.offset is None else linear + real.offset[origins]
        taught = replace(real, table=real.table[:, :1], offset=shifted[:n_real])
        loss = loss.calibrated(predictions_at(load_rows(taught, Threads()), linear.shape[1]))
        at = derivatives_at(real, shifted[:n_real], loss)
        curvatures = np.average(at.curvature, 1, weights[:n_real])[:, None] + 1e-300
        squares = np.average(at.gradient**2, 1, weights[:n_real])
        dispersion = float(objective.output_weights @ loss.dispersions(squares, curvatures[:, 0]))
        weights *= counts.sum() / weights.sum()
        means = None
        if not (loss.has_flat_weights or objective.profiles):
            offset = None if real.offset is None else real.offset[origins]
            means = Sample(table, loss.link.inverse(shifted), weights, counts, offset)
            at = loss.derivatives(np.ascontiguousarray(means.y.T), shifted.T)
            relative = (loss.search_weights(at, curvatures) / curvatures).mean(axis=0)
            constant = shifted - linear + objective.null.coefficients[0]
            chords = _chords(loss, means.y.T, shifted.T, constant.T) / curvatures.mean()
            weights = weights * (np.maximum(relative, _CHORD * chords) + _LEAST_WEIGHT)
        sample = Sample(table, linear, weights * (counts.sum() / weights.sum()), counts, None)
        costs = objective.output_weights * curvatures[:, 0]
        return cls(sample, costs, dispersion, replace(objective, loss=loss), means)

    def distance(self, equation: Equation) -> float:
        """What an equation would add to the mean loss, if the teacher were the truth."""
        sample, means, linear = self.sample, self.means, equation.linear(self.sample.table)
        if means is None:
            return float(np.average((linear - sample.y) ** 2 @ self.costs, weights=sample.weights))
        y, offset = np.array(means.y.T, order="C"), 0.0 if means.offset is None else means.offset
        own, least = (
            self.objective.loss.derivatives(y, (eta + offset).T) for eta in (linear, sample.y)
        )
        excess = self.objective.output_weights @ (own.deviance - least.deviance)
        return float(np.average(excess, weights=means.weights))


def _chords(loss: Loss, means: Floats, taught: Floats, constant: Floats) -> Floats:
    """The curvature at which each row's squared distance from the constant is its real cost.

    Where the teacher is certain, the loss is flat, but ignoring the teacher would be ruinous.
    """
    means = np.ascontiguousarray(means)
    there, here = (loss.derivatives(means, eta).deviance for eta in (constant, taught))
    distances = ((taught - constant) ** 2).sum(axis=0)
    return np.asarray(np.nan_to_num((there - here).sum(axis=0)) / (distances + 1e-6))


def _weights(real: Sample, n_invented: int) -> tuple[Floats, Floats]:
    """And counts. The invented rows never outweigh the real ones."""
    weights, counts = (
        np.ones(len(real.y)) if a is None else a for a in (real.weights, real.counts)
    )
    each = np.full(n_invented, min(1.0, real.size / max(1, n_invented)))
    return np.append(weights, each), np.append(counts, np.ones(n_invented))


def _invented(
    sample: Sample, columns: Sequence[Column], teacher: Teacher, n_rows: int
) -> tuple[Floats, Integers]:
    """New rows, and the real row behind each.

    Each number is a random blend of a row's own and two near neighbours', which may reach a little
    beyond all three. A level, a gap or one of a few values is the row's own or a neighbour's.
    """
    rows, reached = _distinct_rows(sample)
    rng = np.random.default_rng(0)

    def drawn(count: int) -> Integers:
        return reached.searchsorted((np.arange(count) + rng.random()) / count * reached[-1])

    anchors = drawn(n_rows) if len(rows) <= _ANCHORS else np.resize(drawn(_ANCHORS), n_rows)
    anchors, origins = np.unique(anchors, return_inverse=True)
    rows = rows[anchors]
    table = sample.table[rows]
    nearest = _nearest(table, columns, _relevance(teacher, table))
    neighbours = nearest[origins, rng.integers(nearest.shape[1], size=(_PULLS, n_rows))]
    real, others = table[origins], table[neighbours]
    pulls = rng.dirichlet(np.ones(_PULLS + 1), n_rows).T[1:, :, None]
    pulls = pulls + _OVERSHOOT * rng.normal(size=pulls.shape)
    between = real + (pulls * (others - real)).sum(axis=0)
    between = np.clip(between, np.fmin.reduce(table), np.fmax.reduce(table))
    between = np.where([bool(column.is_whole) for column in columns], between.round(), between)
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
