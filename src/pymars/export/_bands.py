"""Divide one input into the rows of a rating table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pymars._data.columns import Column, as_datetime
from pymars._data.inputs import encode
from pymars._inspection.curves import (
    as_amounts,
    just_below,
    knots_of,
    points_of,
    special_label,
)
from pymars._inspection.parts import main_effect
from pymars._model.curves import Periodic
from pymars._model.factors import is_custom
from pymars._model.jumps import steps_of
from pymars._model.model import Model
from pymars._numeric.arrays import Floats, Integers
from pymars.export._sheets import MISSING, code_labels, narrowed

_MAX_BANDS = 1000  # and the most whole numbers that get a row each
_MIN_PROBES = 5  # in each band of a curved effect
_EFFECT_WEIGHT = 3  # how much more an effect's rise and fall draws edges than the rows do
# A step between quantiles that is this many times its neighbour is taken to hold no rows. The last
# step of a lognormal sample is about 20 times the one before, and that up to a code is thousands.
_VOID = 100
_CALENDAR = (-719_162.0, 2_932_896.99999)  # the years 1 to 9999, in days since 1970


class Levels(tuple[Any, ...]):
    """Those of a category that share a row."""


@dataclass(frozen=True)
class Banding:
    """One input's rows in a table. Values are encoded, with NaN for a gap."""

    labels: list[Any]
    values: Floats  # at which the model is read
    lower: Floats  # the least value that each row stands for
    upper: Floats  # and the greatest
    edges: tuple[float, ...] = ()  # around a number's rows, which come before those of any points
    corners: tuple[float, ...] = ()  # at which the effect may turn
    is_curved: bool = False  # between the corners
    specials: tuple[float, ...] = ()  # which have their own rows, even if they lie in a band

    def merged(self, owners: Integers) -> "Banding":
        """Given the new row of each. A number's must be neighbours."""
        groups = np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])
        firsts, lasts = ([group[end] for group in groups] for end in (0, -1))
        edges = [self.edges[k] for k in firsts if k < len(self.edges) - 1] + [*self.edges[-1:]]
        return replace(
            self,
            labels=[self._joined([self.labels[k] for k in group]) for group in groups],
            values=self.values[firsts],
            lower=self.lower[firsts],
            upper=self.upper[lasts],
            edges=tuple(edges),
        )

    def _joined(self, labels: list[Any]) -> Any:
        first, last = labels[0], labels[-1]
        if len(labels) == 1:
            return first
        if not self.edges or isinstance(first, bool):
            return Levels(labels)
        if isinstance(first, pd.Interval):
            return pd.Interval(first.left, last.right, closed="left")
        return pd.Interval(first, last + 1, closed="left")

    def probes(self, budget: int) -> tuple[Floats, Integers]:
        """Values at which a row may be furthest from the model, and the row of each.

        They are its ends and its corners. A curve is also sampled, at about `budget` points.
        """
        wide = np.flatnonzero(self.lower < self.upper)
        if not len(wide):
            return self.values, np.arange(len(self.values))
        count = max(_MIN_PROBES, budget // len(wide)) if self.is_curved else 2
        spread = np.linspace(self.lower[wide], self.upper[wide], count, axis=1)
        single = np.flatnonzero(~(self.lower < self.upper))
        corners = np.array(self.corners)
        holders, held = np.nonzero(
            (self.lower[:, None] < corners) & (corners < self.upper[:, None])
        )
        inside = as_amounts(np.append(spread, corners[held]), self.specials)
        return (
            np.concatenate([inside, self.values[single]]),
            np.concatenate([wide.repeat(count), holders, single]),
        )


class Axis:
    """An input as a rating table lays it out: over its training range, or over one cycle.

    Attributes
    ----------
    period : the length of that cycle, or None
    """

    def __init__(self, model: Model, variable: int) -> None:
        factors = [f for term in model.terms for f in term.hinges if f.variable == variable]
        periods = {factor.cycle.period for factor in factors if isinstance(factor, Periodic)}
        self._effect = narrowed(main_effect(model, variable), (variable,))
        self._knots = knots_of(model, variable)
        self._steps = np.array(steps_of(model.terms, variable))
        self._is_curved = any(factor._curved_by or is_custom(factor) for factor in factors)
        self._is_stepped = model.is_banded(variable)
        self._column = column = model.columns[variable]
        self.period = _common_period(periods, column.high - column.low) if periods else None
        if self.period:
            self._column = _one_cycle(column, self.period)
        # Each turn of the shortest cycle needs as many bands as a whole input does.
        extent = self._column.high - self._column.low if periods else 0.0
        self._turns = max(1, round(extent / min(periods, default=1.0)))

    def usual_rows(self, count: int) -> Banding:
        """A row for each step, or each value if there are few, and else about `count` bands."""
        if self._is_stepped and self._column.kind in ("number", "date"):
            return self._between_steps()
        return self._every_value() or self._bands(self._round_edges(count, self._turns))

    def banded(self, bands: Any) -> Banding:
        """About that many bands, or those between these edges."""
        if isinstance(bands, Integral):
            return self._bands(self._round_edges(int(bands)))
        column = self._column
        edges = encode(pd.Series(bands).to_frame(), [column])[:, 0].tolist()
        if not edges or not (np.diff(edges) > 0).all():
            raise ValueError(f"bands for {column.name!r} must be rising edges; got {bands!r}.")
        if self.period and not 0 <= edges[0] <= edges[-1] <= self.period:
            raise ValueError(
                f"bands for {column.name!r} must lie within its cycle, from 0 to {self.period:g}; "
                f"got {bands!r}."
            )
        # Every training value must have a band.
        first, *_, last = self._round_edges(1)
        if column.low < edges[0]:
            edges.insert(0, first)
        if column.high >= edges[-1] and last > edges[-1]:
            edges.append(last)
        return self._bands(np.array(edges))

    def shared_out(self, totals: Floats, edges: Sequence[float], rows: Banding) -> Floats:
        """Totals in `Column.cells`, along the last axis, as those of the rows.

        A cell that several rows share is divided by their widths.
        """
        column = self._column
        if column.is_categorical:
            return totals
        ends = np.array(
            [min(column.low, *edges, math.inf), *edges, column.high + _is_whole(column)]
        )
        cuts = np.array([-np.inf, *rows.edges[1:-1], np.inf])[:, None]
        if _is_whole(column):
            ends, cuts = np.ceil(ends), np.ceil(cuts)
        widths = np.diff(ends)
        inside = (cuts - ends[:-1]).clip(0, widths)
        below = np.divide(inside, widths, out=1.0 * (cuts > ends[:-1]), where=widths > 0)
        amounts = totals[..., : len(widths)] @ np.diff(below, axis=0).T
        points = totals[..., len(widths) :][..., : len(points_of(column))]
        return np.concatenate([amounts, points], axis=-1)

    def training_shares(self, rows: Banding) -> Floats:
        """Roughly, from what any model knows of its columns."""
        column = self._column
        if column.is_categorical:
            return np.array([*column.shares, 0.0])
        places = np.searchsorted(rows.edges[1:-1], column.quantiles, "right")
        return np.bincount(places, minlength=len(rows.labels)).astype(np.float64)

    def _between_steps(self) -> Banding:
        """The outer bands are open, since the effect is level beyond them."""
        column, (points, names) = self._column, self._points()
        edges = np.array([-np.inf, *self._steps, np.inf])
        first = just_below(self._steps[0]) if len(self._steps) else column.median
        values = np.append(as_amounts(np.array([first, *self._steps]), column.specials), points)
        return Banding(self._intervals(edges) + names, values, values, values, tuple(edges))

    def _intervals(self, edges: Floats) -> list[Any]:
        ends = edges.tolist()
        if self._column.kind == "date":
            ends = [pd.Timestamp(as_datetime(edge)) for edge in np.clip(edges, *_CALENDAR)]
        return [pd.Interval(a, b, closed="left") for a, b in pairwise(ends)]

    def _every_value(self) -> Banding | None:
        column, edges = self._column, list[float]()
        if column.is_categorical:
            labels = code_labels(column)
            values = np.arange(len(labels), dtype=np.float64)
        elif _is_whole(column) and column.high - column.low < _MAX_BANDS:
            values = np.setdiff1d(np.arange(column.low, column.high + 1), column.specials)
            points, names = self._points()
            edges = [*values, column.high + 1]
            labels = [*map(bool if column.kind == "boolean" else int, values), *names]
            values = np.append(values, points)
        else:
            return None
        return Banding(labels, values, values, values, tuple(edges))

    def _points(self) -> tuple[list[float], list[Any]]:
        """The values and the labels of the rows for special values and for a gap."""
        points = points_of(self._column)
        return points, [MISSING if np.isnan(x) else special_label(x) for x in points]

    def _bands(self, edges: Floats) -> Banding:
        column, steps = self._column, self._steps
        edges = np.union1d(edges, steps[(steps > column.low) & (steps <= column.high)])
        tops = np.where(np.isin(edges, steps), just_below(edges), edges)[1:]
        lower, upper = np.clip([edges[:-1], tops], column.low, column.high)
        if column.is_whole:
            lower = np.ceil(lower)
            upper = np.clip(np.ceil(edges[1:]) - 1, lower, column.high)
        clusters = self._clusters()
        values = [
            _reading_point(clusters, *band) for band in zip(lower, upper, edges[1:], strict=True)
        ]
        points, names = self._points()
        return Banding(
            self._intervals(edges) + names,
            np.append(as_amounts(np.array(values), column.specials), points),
            np.append(lower, points),
            np.append(upper, points),
            tuple(edges),
            (*self._knots, *column.limits),
            self._is_curved,
            column.specials,
        )

    def _clusters(self) -> list[Floats]:
        """The values at which rows are known to lie, split wherever a void lies between them.

        Those are the quantiles, and the knots, which tell how far rows reach into a void.
        """
        quantiles = np.array(self._column.quantiles)
        known = np.sort(np.append(quantiles, np.setdiff1d(self._knots, quantiles)))
        known = known[(known >= quantiles[0]) & (known <= quantiles[-1])]
        cuts = []
        for low, high in _voids(quantiles):
            inside = np.flatnonzero((known >= low) & (known <= high))
            cuts.append(inside[np.diff(known[inside]).argmax() + 1])
        return np.split(known, cuts)

    def _round_edges(self, count: int, turns: int = 1) -> Floats:
        """Round edges, which share out both the rows and the rise and fall of the main effect.

        A void gets no band of its own. Each half of it joins the band beside it.
        """
        if not 1 <= count <= _MAX_BANDS:
            raise ValueError(f"bands must be from 1 to {_MAX_BANDS:,}; got {count}.")
        count = min(count * turns, _MAX_BANDS)
        column, clusters = self._column, self._clusters()
        grids, measures = self._measures(clusters, max(500, 10 * count))
        whole = sum(np.ptp(measure) for measure in measures) or 1.0
        inner: list[float] = []
        units = []
        for cluster, x, measure in zip(clusters, grids, measures, strict=True):
            n_bands = max(1, round(count * np.ptp(measure) / whole))
            edges = np.interp(np.linspace(measure[0], measure[-1], n_bands + 1), measure, x)
            units.append(self._units(edges))
            rounded = _tidy(np.round(edges / units[-1]) * units[-1])[1:-1]
            inner += rounded[(rounded > cluster[0]) & (rounded <= cluster[-1])].tolist()
        if count > 1:
            inner += [_round_between(a[-1], b[0]) for a, b in pairwise(clusters)]
        first_unit, last_unit = units[0][0], units[-1][-1]
        first = math.floor(column.low / first_unit) * first_unit
        last = self.period or (math.floor(column.high / last_unit) + 1) * last_unit
        return np.unique([*_tidy(np.array([first, last])), *inner])

    def _measures(self, clusters: list[Floats], size: int) -> tuple[list[Floats], list[Floats]]:
        """A grid across each cluster, and on it a rising measure that the bands share equally."""
        quantiles, effect = self._column.quantiles, self._effect
        grids = [
            np.union1d(np.linspace(cluster[0], cluster[-1], size), cluster) for cluster in clusters
        ]
        ranks = [np.interp(x, quantiles, np.linspace(0, 1, len(quantiles))) for x in grids]
        travels = []
        for x in grids:
            curve = effect.linear(effect.prepare(as_amounts(x, self._column.specials)[:, None]))
            # A step gets one edge, however high it is.
            moves = np.abs(np.diff(curve[:, 0])) * ~np.isin(x[1:], self._steps)
            travels.append(np.append(0, moves.cumsum()))
        weight = _EFFECT_WEIGHT / (sum(travel[-1] for travel in travels) or 1.0)
        return grids, [rank + weight * travel for rank, travel in zip(ranks, travels, strict=True)]

    def _units(self, edges: Floats) -> Floats:
        """For each edge, the power of ten that it is rounded to."""
        extent = min(edges[-1] - edges[0], self._column.bulk)
        if not extent:
            widths = np.maximum(2.0, 1e-12 * np.abs(edges))  # within a double's digits
        elif len(edges) > 2:
            widths = np.maximum(np.gradient(edges), 1e-6 * extent)
        else:
            widths = np.full(2, extent / 10)
        units = 10 ** np.floor(np.log10(widths / 2))
        return np.maximum(units, 1.0) if self._column.is_whole else units


def _is_whole(column: Column) -> bool:
    if column.is_whole is None:  # format 1 did not record it
        return column.kind != "date" and all(x % 1 == 0 for x in column.quantiles)
    return column.is_whole


def _common_period(periods: set[float], extent: float) -> float | None:
    """The least length after which all the cycles repeat, if the training range is longer."""
    shortest = min(periods)
    ratios = [Fraction(period / shortest).limit_denominator(_MAX_BANDS) for period in periods]
    if not all(map(math.isclose, ratios, (period / shortest for period in periods))):
        return None
    common = shortest * math.lcm(*(ratio.numerator for ratio in ratios))
    return common if common < extent else None


def _one_cycle(column: Column, period: float) -> Column:
    """The column as a position in its cycle, over which the rows are taken to be even."""
    is_whole = _is_whole(column) and period % 1 == 0
    positions = np.linspace(0, period - 1 if is_whole else period, len(column.quantiles))
    return replace(column, quantiles=tuple(positions.tolist()), is_whole=is_whole)


def _voids(quantiles: Floats) -> list[tuple[float, float]]:
    """Neighbouring quantiles that lie far apart, as a code such as 999999 does from the rest."""
    distinct = np.unique(quantiles)
    steps = np.diff(distinct)
    if len(steps) < 2:
        return []
    padded = np.pad(steps, 1, constant_values=np.inf)
    neighbours = np.minimum(padded[:-2], padded[2:])
    is_void = steps > _VOID * np.maximum(neighbours, np.quantile(steps, 0.5, method="lower"))
    return list(zip(distinct[:-1][is_void], distinct[1:][is_void], strict=True))


def _reading_point(clusters: list[Floats], lower: float, upper: float, end: float) -> float:
    """A value that most of a band's rows have, or else the middle of the part that holds most."""
    inside = [
        cluster[(cluster >= lower) & (cluster <= upper) & (cluster < end)] for cluster in clusters
    ]
    overlapping = [
        k for k, cluster in enumerate(clusters) if cluster[0] <= upper and cluster[-1] >= lower
    ]
    if not overlapping:
        return (lower + upper) / 2
    k = max(overlapping, key=lambda k: len(inside[k]))
    values, counts = np.unique(inside[k], return_counts=True)
    if counts.max(initial=0) > max(1, len(inside[k]) / 2):
        return float(values[counts.argmax()])
    return float(max(lower, clusters[k][0]) + min(upper, clusters[k][-1])) / 2


def _round_between(low: float, high: float) -> float:
    unit = 10.0 ** math.floor(math.log10((high - low) / 2))
    return float(f"{round((low + high) / 2 / unit) * unit:.15g}")


def _tidy(values: Floats) -> Floats:
    """Without the noise that a multiple of 0.1 has in its last digits."""
    return np.array([float(f"{value:.15g}") for value in values])
