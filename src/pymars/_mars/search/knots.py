"""Which knots the search considers, and the histogram cells between them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pymars._data.columns import Column
from pymars._data.distribution import Distribution
from pymars._model.terms import BasisFunction
from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.kernels.histograms import Cells
from pymars._numeric.kernels.knots import spaced_values

KnotRule = str | int | Callable[[Floats], ArrayLike] | Mapping[int, ArrayLike]

_SMALL_GRID = 1000  # so few knots in all are quicker to score than to thin and then refine
_LEAST_GRID = 32
_CLOSE_LOOK = 250  # knots at once, so that a byte can hold a cell's number
_INTERACTION_ENDSPAN = 3  # products have thin corners, where a few rows could hold up a spike


@dataclass(frozen=True)
class Spans:
    """Friedman's (1991) guards against knots that chase a run of noise. None is automatic."""

    minspan: int | None
    endspan: int | None
    alpha: float
    n_inputs: int

    def between(self, n_rows: float) -> int:
        """The least rows between knots, for a parent that is not zero on `n_rows` (eq. 43)."""
        if self.minspan is not None:
            return self.minspan
        trials = self.n_inputs * max(n_rows, 1.0)
        return max(1, int(math.log2(trials / -math.log1p(-self.alpha)) / 2.5))

    def at_ends(self, interaction: bool) -> int:
        """The rows kept free of knots at each end (eq. 45)."""
        if self.endspan is not None:
            return max(1, self.endspan)
        rows = int(3 - math.log2(self.alpha / self.n_inputs))
        return rows * _INTERACTION_ENDSPAN if interaction else rows

    def for_main_effects(self, n_samples: float) -> "Spans":
        """On so few rows that the end spans would bar two thirds of the knots, the automatic spans
        allow each value in the middle half. GCV then asks a great deal of a knot anyway.
        """
        if self.endspan is not None or 3 * self.at_ends(interaction=False) <= n_samples:
            return self
        return replace(self, minspan=self.minspan or 1, endspan=max(2, int(n_samples / 4)))

    def allow_parent(self, term: BasisFunction, n_rows: float, n_samples: float) -> bool:
        """Whether a term that is not zero on `n_rows` of the rows may be multiplied.

        A narrow hinge times a straight line makes the very spike that the end span should prevent,
        and so does its mirror image. The automatic span therefore bars both from being parents.
        """
        endspan = self.at_ends(interaction=True)
        if self.endspan is not None or not term.degree:
            return n_rows >= endspan or not term.degree
        margin = min(endspan, n_samples / 6)
        return n_rows >= 2 * margin and (n_samples - n_rows >= margin or not term.get_knot_info())


class Knots(NamedTuple):
    """The candidates on one numeric input."""

    searched: Floats  # scored at every step
    finer: Floats | None = None  # a superset, tried only next to a winner
    spaced: bool = True  # whether the spans apply
    has_line: bool = True  # whether the input may enter as a straight line
    least_widths: tuple[float, ...] = ()  # of the peaks in each of its cycles, if they are limited

    @property
    def finest(self) -> Floats:
        """Every knot that could be chosen."""
        return self.searched if self.finer is None else self.finer

    def thinned(self, size: int) -> "Knots":
        """About so many of the searched knots, with the others as finer ones."""
        if len(self.searched) <= size or not self.spaced:
            return self
        kept = np.unique(np.linspace(0, len(self.searched) - 1, size).round().astype(int))
        return Knots(self.searched[kept], self.finest)

    def between(self, low: float, high: float) -> "Knots":
        """Those within the limits, unless the user supplied them."""
        if not self.spaced:
            return self
        searched = self.searched[(self.searched >= low) & (self.searched <= high)]
        if self.finer is None or not len(searched):
            return Knots(searched)
        return Knots(searched, self.finer[(self.finer >= low) & (self.finer <= high)])

    def with_step_at(self, place: float) -> "Knots":
        """With the last value below it among the searched ones."""
        below = self.finest[self.finest < place][-1:]
        return self._replace(searched=np.union1d(self.searched, below))

    def just_above(self, knot: float) -> float:
        """The roundest number that is above the knot, but not above the next value."""
        if self.finer is None or (place := self.finer.searchsorted(knot, "right")) == len(
            self.finer
        ):
            return knot
        following = float(self.finer[place])
        top = math.ceil(math.log10(max(abs(knot), abs(following))))
        for digits in range(-top, 16 - top):
            unit = 10.0**-digits
            for multiple in (math.floor(following / unit) + 1, math.floor(following / unit)):
                if knot < (rounded := round(multiple * unit, digits)) <= following:
                    return rounded
        return following

    def around(self, knot: float) -> "Knots | None":
        """The finer knots from one neighbour of a searched knot to the other, if any are new."""
        if self.finer is None:
            return None
        cell = int(self.searched.searchsorted(knot))
        last = len(self.searched) - 1
        low, high = self.finer.searchsorted(self.searched[[max(cell - 1, 0), min(cell + 1, last)]])
        return Knots(self.finer[low : high + 1]).thinned(_CLOSE_LOOK) if high - low > 2 else None


NO_KNOTS = Knots(np.empty(0))


def get_candidate_knots(x: ArrayLike, minspan: int, endspan: int) -> Floats:
    """The values of one column that the spans allow as knots.

    A knot has at least `endspan` rows strictly below it and as many strictly above. Going upwards,
    each lies at least `minspan` rows above the one before. NaN is ignored.

    Parameters
    ----------
    x : array of shape (n_samples,)
    minspan, endspan : int

    Returns
    -------
    ndarray
        Sorted and distinct.
    """
    values = np.asarray(x, dtype=np.float64)
    if values.ndim != 1:
        raise ValueError(f"x must be one column; got shape {values.shape}.")
    for name, span in (("minspan", minspan), ("endspan", endspan)):
        if not isinstance(span, int | np.integer) or span < 0:
            raise ValueError(f"{name} must be a whole number of at least 0; got {span!r}.")
    return _allowed(Distribution.of(values), minspan, endspan)


def choose_knots(
    rule: KnotRule, position: int, name: str, seen: Distribution, spans: Spans, has_steps: bool
) -> Knots:
    """Apply the estimator's `knots` option to one input."""
    knots = _for_hinges(rule, position, name, seen, spans)
    if not (has_steps and knots.spaced and len(knots.searched)) or isinstance(rule, int):
        return knots
    # A hinge that is a few rows out hardly errs, but a step does, so it may fall between any two.
    return knots._replace(finer=_allowed(seen, 1, 0))


def _for_hinges(
    rule: KnotRule, position: int, name: str, seen: Distribution, spans: Spans
) -> Knots:
    if isinstance(rule, Mapping):
        if position in rule:
            return _supplied(rule[position], name, seen)
        rule = "auto"
    if not seen.exact and (rule == "all" or callable(rule)):
        raise ValueError(
            f"knots='all' or a function needs every value of column {name!r} in one place, and "
            "there are too many to gather from Dask. Use 'auto', a count or a dict of knots."
        )
    if callable(rule):
        column = np.repeat(seen.values, np.ceil(seen.counts).astype(int))
        return _supplied(rule(column), name, seen)
    if not len(seen.values):
        return Knots(seen.values)
    n_rows = float(seen.reached[-1]) + seen.n_missing
    spans = spans.for_main_effects(n_rows)
    endspan = spans.at_ends(interaction=False)
    allowed = _allowed(seen, spans.between(n_rows), endspan)
    affordable = max(_LEAST_GRID, _SMALL_GRID // spans.n_inputs) if isinstance(rule, str) else rule
    if rule == "all" or len(allowed) <= affordable:
        distinct = _allowed(seen, 1, endspan)
        if not len(distinct) or (rule != "all" and len(distinct) > affordable):
            return Knots(allowed)
        # With every value on offer, each parent spaces its knots on its own rows. One more edge,
        # which no span allows, keeps the rows below out of the first knot's cell.
        return Knots(np.append(seen.values[seen.values.searchsorted(distinct[0]) - 1], distinct))
    if isinstance(rule, int):
        return Knots(allowed[np.unique(_by_rank(allowed, seen, rule))])
    return Knots(allowed[_spread_out(allowed, seen, _auto_size(n_rows, spans.n_inputs))], allowed)


def _auto_size(n_rows: float, n_inputs: int) -> int:
    """Keeping a knot's score costs as much as sweeping several rows, so keep them in proportion.
    Beyond 64, a finer grid pays only where few inputs must share many knots.
    """
    return int(max(_LEAST_GRID, min(64, n_rows / 64), min(256, 512 / n_inputs)))


def _by_rank(allowed: Floats, seen: Distribution, size: int) -> Any:
    return allowed[:-1].searchsorted(seen.quantiles(_even_steps(size + 1)[1:]))


@cache
def _even_steps(count: int) -> Floats:
    """0, 1 / count, 2 / count and so on, short of 1."""
    return np.arange(count) / count


def _spread_out(allowed: Floats, seen: Distribution, size: int) -> Any:
    """A mask of about `size` knots. A long tail has few rows but much leverage, so some are spaced
    by value, and some crowd towards the ends.
    """
    chosen, (low, high) = np.zeros(len(allowed), dtype=bool), allowed[:: len(allowed) - 1].tolist()
    chosen[_by_rank(allowed, seen, size * 3 // 4)] = True
    chosen[allowed.searchsorted(low + (high - low) * _even_steps(size // 8))] = True
    for power in range(int(math.log(len(allowed) / size, 4)) + 2):
        chosen[4**power - 1] = chosen[-(4**power)] = True
    return chosen


def _allowed(seen: Distribution, minspan: int, endspan: int) -> Floats:
    kept = np.empty(len(seen.values))
    return kept[
        : spaced_values(seen.values, seen.reached, float(minspan), float(endspan), kept)
    ].copy()


def _supplied(values: ArrayLike, name: str, seen: Distribution) -> Knots:
    try:
        knots = np.unique(np.asarray(values, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise ValueError(f"knots for column {name!r} must be numbers: {error}.") from None
    if not np.isfinite(knots).all():
        raise ValueError(f"knots for column {name!r} must be finite.")
    if not len(seen.values):
        return Knots(seen.values)
    # A knot at or beyond the data's ends gives only a straight line, which is always on offer.
    return Knots(knots[(knots > seen.values[0]) & (knots < seen.values[-1])], spaced=False)


class Grid(NamedTuple):
    """The candidate knots and levels of some inputs, laid out as histogram cells."""

    columns: Sequence[Column]  # all of the table's
    knots: Sequence[Knots]  # for each of `cells.inputs`
    cells: Cells
    is_spaced: Flags  # whether the spans apply to each

    @classmethod
    def of(cls, columns: Sequence[Column], inputs: Sequence[int], knots: Sequence[Knots]) -> "Grid":
        pairs = zip(inputs, knots, strict=True)
        layouts = [_lay_out(columns[j], offered.searched) for j, offered in pairs]
        pivots, centres, edges, anchors = zip(*layouts, strict=True)
        cells = Cells(
            np.array(inputs, dtype=np.int64),
            np.array([0, *accumulate(map(len, edges))], dtype=np.int64),
            np.array(pivots, dtype=np.int64),
            np.array(centres, dtype=np.float64),
            np.concatenate(edges),
            np.concatenate(anchors),
        )
        return cls(columns, knots, cells, np.array([offered.spaced for offered in knots]))

    @property
    def n_cells(self) -> int:
        return len(self.cells.knots)

    def take(self, positions: Integers) -> "Grid":
        """Some of the inputs, which may repeat."""
        inputs, starts, pivots, centres, edges, anchors = self.cells
        firsts = starts[positions]
        sizes = starts[positions + 1] - firsts
        starts = np.zeros(len(positions) + 1, np.int64)
        sizes.cumsum(out=starts[1:])
        taken = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(sizes)
        by_input = inputs[positions], starts, pivots[positions], centres[positions]
        cells = Cells(*by_input, edges[taken], anchors[taken])
        return Grid(
            self.columns,
            [self.knots[k] for k in positions.tolist()],
            cells,
            self.is_spaced[positions],
        )


def _lay_out(column: Column, knots: Floats) -> tuple[int, float, Floats, Floats]:
    """One input's pivot, centre, upper edges and anchors."""
    if column.is_categorical:
        nothing = np.zeros(len(column.levels) + 1)
        return -1, 0.0, nothing, nothing
    pivot = int(knots.searchsorted(column.low / 2 + column.high / 2))
    # Each cell is anchored at its edge nearer the pivot, which is where its hinges start.
    middle = knots[max(pivot - 1, 0)] if len(knots) else column.median
    anchors = np.concatenate([knots[:pivot], [middle], knots[pivot:], [0.0]])
    return pivot, column.median, np.concatenate([knots + 0.0, [np.inf, np.nan]]), anchors
