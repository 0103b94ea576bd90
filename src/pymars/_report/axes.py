"""Where a report draws an input. The ends of its range are single rows' values, so are rounded."""

import math
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from pymars._data.columns import Column, as_datetime
from pymars._inspection.curves import as_amounts, just_below, points_of, special_label
from pymars._numeric.arrays import Flags, Floats
from pymars.export._sheets import code_labels

MOST_LEVELS = 30  # that are drawn
_TAILS = 0.6  # a normal sample of 1,000 reaches about so far
_CALENDAR = -719_162, 2_932_896  # the years 1 to 9999, in days


def plain(text: object, limit: int = 60) -> str:
    """The user's text, cut to fit. Plotly would read tags and entities in it."""
    text = str(text)
    return escape(text if len(text) <= limit else f"{text[: limit - 1]}…", quote=False)


def level_names(column: Column) -> list[str]:
    return [*map(str, code_labels(column))]


def round_ends(column: Column, tails: float = math.inf) -> tuple[float, float]:
    """Round values just outside the training range, or so many times its middle 90% beyond that."""
    reach, quantiles = tails * (column.bulk or 1.0), column.quantiles
    low, high = max(column.low, quantiles[1] - reach), min(column.high, quantiles[-2] + reach)
    unit = _unit(column, high - low)
    ends = math.floor(low / unit) * unit, math.ceil(high / unit) * unit
    low, high = np.clip(ends, *_CALENDAR) if column.kind == "date" else ends
    return float(f"{low:.15g}"), float(f"{high:.15g}")


def round_middle(column: Column) -> float:
    unit = _unit(column, column.bulk)
    return float(f"{round(column.median / unit) * unit:.15g}")


def _unit(column: Column, width: float) -> float:
    unit = 10.0 ** math.floor(math.log10((width or abs(column.high) or 1.0) / 5))
    return max(unit, 1.0) if column.is_whole else unit


class Axis:
    """The encoded values at which an input is drawn: along a `line`, and as separate `points`.

    Attributes
    ----------
    names : a label for each point
    view : the part of the line that is shown at first, without any long tails
    """

    def __init__(
        self, column: Column, count: int, corners: Sequence[float] = (), sizes: Floats | None = None
    ) -> None:
        """`count` values span the line. Of many levels, those of greatest `sizes` are drawn."""
        self.column, self.line, self.view = column, np.empty(0), np.empty(0)
        if column.is_categorical:
            seen = np.flatnonzero(column.shares)
            sizes = np.array(column.shares) if sizes is None else sizes
            codes = np.sort(seen[np.argsort(-sizes[seen], kind="stable")[:MOST_LEVELS]])
            names = level_names(column)
            self.points, self.names = codes.astype(np.float64), [names[code] for code in codes]
            return
        points = points_of(column)
        self.names = ["<missing>" if np.isnan(x) else str(special_label(x)) for x in points]
        if column.kind == "boolean":
            points, self.names = [0.0, 1.0, *points], ["False", "True", *self.names]
        else:
            self.view = np.array(round_ends(column, _TAILS))
            even = np.union1d(
                np.linspace(self.view[0], self.view[1], count), np.linspace(*round_ends(column), 21)
            )
            inner = [x for x in corners if even[0] < x < even[-1]]
            self.line = as_amounts(np.union1d(even, [*inner, *just_below(inner)]), column.specials)
        self.points = np.array(points, dtype=np.float64)

    def shown(self, values: Floats) -> list[Any]:
        """Places on the line, as Plotly reads them."""
        if self.column.kind == "date":
            return [as_datetime(day).isoformat(" ") for day in values]
        return [float(f"{x:.12g}") for x in values]

    def is_in_view(self, values: Floats) -> Flags:
        return (values >= self.view[0]) & (values <= self.view[1])

    def histogram(self, count: int = 20) -> tuple[Floats, Floats]:
        """The middles of even bins across the view, and about their shares of the training rows."""
        column, (low, high) = self.column, self.view
        middles = np.linspace(low, high, 2 * count + 1)[1::2]
        tops = np.linspace(low, high, count + 1)[1:]
        if column.is_whole and high - low < 2 * count:
            middles = tops = np.arange(low, high + 1)
        reached = column.cumulative or np.linspace(0, 1, len(column.quantiles))
        return middles, np.diff(
            np.interp(tops, column.quantiles, reached, left=0), prepend=0
        ).round(3)
