"""Turn a model's effects into a few round bands for each input.

Near the model, giving the rows of a band one value in place of their own effects e costs

    sum of h (e - mean of e)^2,  for h the loss's curvature in each row.

An input is cut into many narrow cells at round values, and dynamic programming joins those into the
bands that cost least (Fisher, 1958), with a charge for each edge that is higher the less round it
is. The model's effects stand in for the responses, so the edges follow no noise that the fit saw
through. Products of bands then take the place of its interactions, wherever they pay.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from pymars._data.columns import Column
from pymars._data.distribution import Distribution
from pymars._data.rows import Shard, Sums
from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective
from pymars._glm.shapes import Monotone
from pymars._glm.sums import Point, gram_matrix
from pymars._mars.dataset import Dataset
from pymars._mars.overrides import Around, Overrides, of_levels
from pymars._mars.round_values import round_values
from pymars._mars.search.rules import flags_of
from pymars._mars.settings import Settings
from pymars._model.equation import Program
from pymars._model.factors import Factor, LevelSet, Linear
from pymars._model.jumps import FEW_LEVELS, Jump, steps_of, tabled_input
from pymars._model.model import Model
from pymars._model.terms import INTERCEPT, BasisFunction, Terms
from pymars._numeric.arrays import Floats, Integers

Bands = int | tuple[float, ...]  # the most that an input may have, or their inner edges

_CELLS = 50  # of a number, or four for each band if that is more
_LEVEL_CELLS = 200
_MOST_ROWS = 200_000  # from Dask, among whose values the cells are placed
_END_ROWS = 20  # the fewest in an outermost band, or 1% of the rows if that is fewer
# What an edge must gain, in dispersions. It is low because the model's effects are shrunk already:
# at AIC's 2, the held-out loss of two credit scorecards was 1% and 3% higher.
_EDGE = 0.25
# A step down the ladder of round values costs so many dispersions, and such a share of the input's
# whole effect. Five bands lose about 4% of a straight line's.
_RUNG, _RUNG_SHARE, _MOST_RUNGS = 0.1, 0.002, 6
_ABSENT = 1e-5  # of its weight in training
_BACKGROUNDS = 16  # settings of the other inputs, at which an interaction's shape is seen
_MOST_PRODUCTS = 500  # that are tried for one interaction
_DEPENDENT = 1e-8  # share of a product's squared length that other terms must leave unexplained


class Banded(NamedTuple):
    terms: Terms  # to be fitted
    overrides: Overrides
    directions: tuple[Monotone, ...]  # of the effects that only rise or only fall


class _Cut(NamedTuple):
    """One input in bands."""

    factors: list[Factor]  # which tell the bands apart
    overrides: Overrides | None = None  # if their values are not to be fitted
    direction: int = 0

    @property
    def fitted(self) -> list[Factor]:
        return self.factors if self.overrides is None else []


def choose_bands(
    model: Model, data: Dataset, settings: Settings, bands: Mapping[int, Bands], kept: set[int]
) -> Banded:
    """For each input in `bands`. Those in `kept` get every band that gains anything."""
    objective = data.objective(settings)
    fit = objective.null._replace(terms=model.terms, coefficients=model.coefficients)
    objective = objective.calibrated(fit)
    chooser = _Chooser(model, data, objective, objective.evaluated(fit), bands, kept)
    cuts = {j: chooser.cut(j) for j in bands}
    overrides = {term: c for cut in cuts.values() for term, c in (cut.overrides or {}).items()}
    flags = {j: _flags(model, j, data.columns[j]) for j in bands}
    mains = (f for j, cut in cuts.items() for f in (*cut.fitted, *flags[j]))
    wanted = (data.with_gap_fills(BasisFunction([factor])) for factor in mains)
    terms = data.independent(tuple(term for term in wanted if term not in overrides))
    if not model.is_additive:
        factors = {j: [*cut.factors, *flags[j]] for j, cut in cuts.items()}
        terms = _with_products(model, Around(data, settings, overrides), terms, factors)
    apart = {j for term in terms if term.degree > 1 for j in term.variables}
    apart |= {constraint.variable for constraint in settings.constraints}
    directions = (
        Monotone(j, c.direction) for j, c in cuts.items() if c.direction and j not in apart
    )
    return Banded(terms, overrides, tuple(directions))


def _flags(model: Model, j: int, column: Column) -> list[Factor]:
    """Those for a gap or a special value to which the model gives an effect."""
    used = {factor for term in model.terms for factor in term.hinges}
    return [] if column.is_categorical else [flag for flag in flags_of(j, column) if flag in used]


class _Chooser:
    def __init__(
        self,
        model: Model,
        data: Dataset,
        objective: Objective,
        fit: Fit,
        bands: Mapping[int, Bands],
        kept: set[int],
    ) -> None:
        self._model, self._columns, self._bands = model, data.columns, bands
        self._scales, self._negligible = objective.scales(fit)[:, 0], objective.negligible
        self._dispersion = fit.dispersion
        self._overridden = {j for term in model.overrides for j in term.variables}
        self._kept = kept | self._overridden
        *values, counts = data.rows.gathered(partial(_values, inputs=[*bands]), _MOST_ROWS)
        seen = (Distribution.of(x, counts) for x in values)
        self._edges = dict(zip(bands, map(self._round_edges, bands, seen), strict=True))
        cells = {j: [*self._edges[j]] for j in bands}
        point, curvatures = objective.point(fit), objective.curvatures(fit)
        sums = objective.rows.sum(_cell_sums, point, curvatures, data.columns, cells)
        self._sums = dict(zip(cells, sums, strict=True))

    def cut(self, j: int) -> _Cut:
        column, asked = self._columns[j], self._bands[j]
        if column.is_categorical:
            assert isinstance(asked, int)
            return self._groups(j, asked)
        edges = np.array([*self._edges[j]])
        weights, totals = self._sums[j]
        cells = np.flatnonzero(weights)
        if len(cells) < 2:
            return _Cut([])
        weights, knots = weights[cells], edges[cells[1:] - 1]
        shapes = self._shapes(j, totals[cells] / weights)
        starts: Integers = np.arange(1, len(cells))
        if isinstance(asked, int):
            rungs = np.array([self._edges[j][knot] for knot in knots])
            starts = self._best_starts(j, weights, shapes, rungs - rungs.min(), asked)
        fill = column.median if column.needs_fill else None
        steps: list[Factor] = [Jump(j, float(knot), 1, fill) for knot in knots[starts - 1]]
        if column.kind == "boolean":
            steps = [Linear(j, 0.0, fill)] * len(steps)
        if len(self._scales) > 1 or j not in self._model.used:
            return _Cut(steps)
        means = self._band_means(weights, shapes, starts)
        rises = np.diff(means)
        if j in self._overridden:
            terms = (BasisFunction([step]) for step in steps)
            at_median = means[knots[starts - 1].searchsorted(column.median, "right")]
            set_flags = self._set_flags(j, at_median)
            return _Cut(steps, dict(zip(terms, rises.tolist(), strict=True)) | set_flags)
        signs = np.unique(np.sign(rises))
        keeps_direction = len(signs) == 1 and isinstance(asked, int)
        return _Cut(steps, direction=int(signs[0]) if keeps_direction else 0)

    def _set_flags(self, j: int, at_median: float) -> dict[BasisFunction, float]:
        """A gap or a special value whose effect was set keeps it, against the median's band."""
        column = self._columns[j]
        values = [*[np.nan] * column.has_gaps, *column.specials]
        terms = (BasisFunction([flag]) for flag in flags_of(j, column))
        return {
            term: float(self._shapes(j, np.array([x]))[0, 0] / self._scales[0] - at_median)
            for term, x in zip(terms, values, strict=True)
            if term in self._model.overrides
        }

    def _groups(self, j: int, most: int) -> _Cut:
        """Runs of levels, in their own order if they have one, and otherwise by their effects."""
        column, weights = self._columns[j], self._sums[j][0][:-1]
        # A level that these rows lack must still join the group that is most like it.
        weights = weights + _ABSENT * weights.sum() * np.array(self._model.columns[j].shares)
        codes = np.flatnonzero(weights)
        if len(codes) < 2:
            return _Cut([])
        shapes = self._shapes(j, codes.astype(np.float64))
        if column.kind != "ordered":
            order = np.argsort(_leading(weights[codes], shapes), kind="stable")
            codes, shapes = codes[order], shapes[order]
        weights = weights[codes]
        if column.kind == "ordered" and column.levels[codes[-1]] is None:  # a gap has no rank
            starts = np.append(self._runs(j, weights[:-1], shapes[:-1], most), len(codes) - 1)
        else:
            starts = self._runs(j, weights, shapes, most)
        groups = np.split(codes, starts)
        base = int(np.argmax(np.add.reduceat(weights, [0, *starts])))
        sets: list[Factor] = [
            LevelSet(j, tuple(column.levels[code] for code in sorted(group)))
            for group in groups[:base] + groups[base + 1 :]
        ]
        # A table's levels were sorted by these rows' own noise, so to fit their groups to the same
        # rows would undo the shrinkage.
        is_shrunk = j in map(tabled_input, self._model.terms) and len(codes) > FEW_LEVELS
        if not (is_shrunk or j in self._overridden):
            return _Cut(sets)
        values = zip(groups, self._band_means(weights, shapes, starts).tolist(), strict=True)
        effects = {code: value for group, value in values for code in group.tolist()}
        return _Cut(sets, of_levels(j, column, effects))

    def _runs(self, j: int, weights: Floats, shapes: Floats, most: int) -> Integers:
        firsts = _cell_starts(weights)
        totals = np.add.reduceat(weights, firsts)
        means = np.add.reduceat(weights[:, None] * shapes, firsts) / totals[:, None]
        return firsts[self._best_starts(j, totals, means, np.zeros(len(firsts) - 1), most)]

    def _round_edges(self, j: int, seen: Distribution) -> dict[float, int]:
        """The edges of a number's cells, each with its place on the ladder of round values."""
        column, asked = self._columns[j], self._bands[j]
        if column.is_categorical or not len(seen.values):
            return {}
        if not isinstance(asked, int):
            return dict.fromkeys(asked, 0)
        end = min(0.01, _END_ROWS / seen.reached[-1])
        shares = np.array([end, *np.linspace(0.01, 0.99, max(_CELLS, 4 * asked)), 1 - end])
        marks = np.unique(seen.quantiles(shares)).tolist()
        rungs = dict(_roundest(column, low, high) for low, high in pairwise(marks))
        roundest = min(rungs.values(), default=0)
        rungs = {edge: min(rung - roundest, _MOST_RUNGS) for edge, rung in rungs.items()}
        return dict(sorted((rungs | dict.fromkeys(steps_of(self._model.terms, j), 0)).items()))

    def _shapes(self, j: int, values: Floats) -> Floats:
        """What the input does at these values, in units of the root of the loss, (n, k).

        The first columns are its main effect. The rest are its interactions, at some values of the
        other inputs.
        """
        model, rng = self._model, np.random.default_rng(0)
        shapes = [np.zeros((len(values), 0))]
        for inputs, (function, _) in model.functions.items():
            if j not in inputs:
                continue
            count = 1 if len(inputs) == 1 else _BACKGROUNDS
            table = np.tile([column.typical for column in model.columns], (len(values), count, 1))
            for other in inputs:
                table[:, :, other] = rng.permutation(_spread(model.columns[other], count))
            table[:, :, j] = values[:, None]
            found = function.linear(model.prepare(table.reshape(-1, table.shape[2]), warn=False))
            shapes.append((found * self._scales).reshape(len(values), -1) / math.sqrt(count))
        return np.hstack(shapes)

    def _best_starts(
        self, j: int, weights: Floats, shapes: Floats, rungs: Floats, most: int
    ) -> Integers:
        centred = shapes - np.average(shapes, axis=0, weights=weights)
        whole = float(weights @ (centred**2).sum(axis=1))
        dispersion = 0.0 if j in self._kept else self._dispersion
        charges = _EDGE * dispersion + rungs * (_RUNG * dispersion + _RUNG_SHARE * whole)
        return best_starts(weights, centred, charges + self._negligible + 1e-9 * whole, most)

    def _band_means(self, weights: Floats, shapes: Floats, starts: Integers) -> Floats:
        """Of the main effect of a model of one output."""
        totals = np.add.reduceat([weights * shapes[:, 0], weights], [0, *starts], axis=1)
        return np.asarray(totals[0] / totals[1] / self._scales[0])


def best_starts(weights: Floats, values: Floats, charges: Floats, most: int) -> Integers:
    """The cells at which all bands but the first begin, given a charge for each place between two.

    A band from cell a up to b gains |S[b] - S[a]|^2 / (W[b] - W[a]), for S and W the running sums
    of the weighted values and of the weights.
    """
    sums = np.vstack([np.zeros(values.shape[1]), (weights[:, None] * values).cumsum(axis=0)])
    reached, inner = np.append(0.0, weights.cumsum()), sums @ sums.T
    widths = reached - reached[:, None]
    squares = inner.diagonal() + inner.diagonal()[:, None] - 2 * inner
    gains = np.divide(squares, widths, out=np.full_like(squares, -np.inf), where=widths > 0)
    further = gains - np.concatenate([[np.inf], charges, [np.inf]])[:, None]
    best, previous = [gains[0]], []
    for _ in range(min(most, len(weights)) - 1):
        totals = best[-1][:, None] + further
        best.append(totals.max(axis=0))
        previous.append(totals.argmax(axis=0))
    starts = [len(weights)]
    for before in previous[: int(np.argmax([gain[-1] for gain in best]))][::-1]:
        starts.append(before[starts[-1]])
    return np.array(starts[:0:-1], dtype=np.int64)


def _roundest(column: Column, low: float, high: float) -> tuple[float, int]:
    """The roundest value above `low` and up to `high`, and its rung."""
    ladder = list(round_values(column, high))
    for rung, places in enumerate(ladder):
        if inside := [place for place in places if low < place <= high]:
            return inside[0], rung
    return high, len(ladder)


def _spread(column: Column, count: int) -> Floats:
    """Encoded values that stand for so many equal shares of the training rows."""
    shares = (np.arange(count) + 0.5) / count
    if column.is_categorical:
        return np.cumsum(column.shares).searchsorted(shares).astype(np.float64)
    return np.asarray(np.quantile(column.quantiles, shares, method="nearest"))


def _leading(weights: Floats, shapes: Floats) -> Floats:
    """Each level's score on the first principal component of the shapes."""
    centred = shapes - np.average(shapes, axis=0, weights=weights)
    directions = np.linalg.svd(np.sqrt(weights)[:, None] * centred, full_matrices=False)[2]
    return np.asarray((centred @ directions[:1].T).sum(axis=1))


def _cell_starts(weights: Floats) -> Integers:
    """Many levels go into cells of about equal weight."""
    if len(weights) <= _LEVEL_CELLS:
        return np.arange(len(weights))
    shares = np.arange(_LEVEL_CELLS) / _LEVEL_CELLS
    return np.unique(weights.cumsum().searchsorted(shares * weights.sum()))


def _values(shard: Shard, inputs: list[int]) -> Floats:
    return np.vstack([shard.x[inputs], shard.counts])


def _working_weights(shard: Shard, point: Point, curvatures: Floats) -> tuple[Floats, Floats]:
    """Each row's weight, with its curvature relative to the mean; and the loss's gradients."""
    at = point.at(shard)[1]
    relative = 1.0 if point.loss.has_flat_weights else (at.curvature / curvatures).mean(axis=0)
    return shard.weights * (relative + 1e-12), shard.weights * at.gradient


def _cell_sums(
    shard: Shard,
    point: Point,
    curvatures: Floats,
    columns: Sequence[Column],
    edges: dict[int, list[float]],
) -> Sums:
    """For each input, the weight of each cell and its weighted sum of the values, (2, n_cells)."""
    weights, _ = _working_weights(shard, point, curvatures)
    sums: list[Any] = []
    for j in edges:
        is_amount = ~np.isnan(shard.x[j])
        x, own = shard.x[j][is_amount], weights[is_amount]
        cells, size = columns[j].cells(x, edges[j]), columns[j].n_cells(edges[j])
        sums.append(np.array([np.bincount(cells, own, size), np.bincount(cells, own * x, size)]))
    return tuple(sums)


def _with_products(
    model: Model, around: Around, terms: Terms, factors: Mapping[int, Sequence[Factor]]
) -> Terms:
    """For each of the model's interactions, the largest first, the products of bands that pay.

    Each is charged as by AIC, plus the 2 ln m dispersions that the best of m useless ones gains.
    """
    data, objective = around.data, around.data.objective(around.settings)
    terms = (INTERCEPT, *terms)
    fit = objective.fit(terms, objective.null.start_for(terms), FREE)
    objective = objective.calibrated(fit)
    interactions = [inputs for inputs in model.functions if len(inputs) > 1]
    for inputs in sorted(interactions, key=lambda inputs: -model.functions[inputs].spread):
        if not 0 < (count := math.prod(len(factors[j]) for j in inputs)) <= _MOST_PRODUCTS:
            continue
        products = map(BasisFunction, product(*(factors[j] for j in inputs)))
        pool = (*fit.terms, *map(data.with_gap_fills, products))
        arguments = objective.point(fit), objective.curvatures(fit), data.compile(pool)
        (gram,) = objective.rows.sum(_gram, *arguments)
        scales = objective.output_weights / objective.scales(fit)[:, 0]
        charge = fit.dispersion * 2 * (objective.criterion.width + math.log(count))
        if added := list(_paying(gram, scales, len(fit.terms), charge + objective.negligible)):
            terms = (*fit.terms, *(pool[m] for m in added))
            fit = objective.fit(terms, fit.start_for(terms), FREE)
    return fit.terms[1:]


def _gram(shard: Shard, point: Point, curvatures: Floats, program: Program) -> Sums:
    weights, gradients = _working_weights(shard, point, curvatures)
    return (gram_matrix(shard, program, gradients / weights, weights),)


def _paying(gram: Floats, scales: Floats, n_in: int, charge: float) -> Iterator[int]:
    """Forward selection after the first `n_in` terms of a Gram matrix that ends in residuals."""
    n_terms = len(gram) - len(scales)
    least = _DEPENDENT * gram.diagonal()[:n_terms]
    for step in range(n_terms):
        lengths = gram.diagonal()[:n_terms]
        gains = ((gram[:n_terms, n_terms:] * scales) ** 2).sum(axis=1)
        gains = np.divide(gains, lengths, out=np.zeros(n_terms), where=lengths > least)
        m = step if step < n_in else int(gains.argmax())
        if step >= n_in:
            if gains[m] <= charge:
                return
            yield m
        if lengths[m] > least[m]:
            gram = gram - np.outer(gram[m], gram[m] / gram[m, m])
