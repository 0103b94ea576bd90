"""Lay one input along an axis, whether it holds numbers, dates or levels, and gaps or none."""

from collections.abc import Sequence

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axis import Axis

from pymars._data.columns import Column
from pymars._data.notation import Notation, as_datetime
from pymars._inspection.segments import level_labels
from pymars._numeric.arrays import Floats
from pymars.plots._common import literal

_MAX_LEVELS = 24  # the commonest are shown
_GAP = 0.26  # the width of the slot for missing values, as a share of the range


def value_label(column: Column, encoded: float) -> str:
    """An encoded value as the user knows it."""
    if column.is_categorical:
        return level_labels(column)[int(encoded)]
    if np.isnan(encoded):
        return "<missing>"
    if column.kind == "boolean":
        return str(bool(encoded))
    return Notation([column]).value(0, float(encoded))


class Scale:
    """Where an input's encoded values are drawn.

    Attributes
    ----------
    values : the encoded values at which to evaluate a model, ending in NaN if there is a gap slot
    positions : where each of those goes
    """

    def __init__(self, column: Column, knots: Sequence[float] = (), n_points: int = 200) -> None:
        self.column = column
        self.is_discrete = (
            column.is_categorical or column.kind == "boolean" or column.low == column.high
        )
        self.has_gap_slot = column.has_gaps and not self.is_discrete
        if column.is_categorical:
            commonest = np.argsort(-np.array(column.shares), kind="stable")[:_MAX_LEVELS]
            codes = sorted(code for code in commonest if column.shares[code]) or [
                len(column.levels)
            ]
            self.values = np.array(codes, dtype=np.float64)
            self.labels = [level_labels(column)[code] for code in codes]
        elif self.is_discrete:
            self.values = np.unique([column.low, column.high, *[np.nan] * column.has_gaps])
            self.labels = [value_label(column, value) for value in self.values]
        else:
            self._width = column.high - column.low
            even = np.linspace(column.low, column.high, n_points)
            self.values = np.append(np.union1d(even, knots), [np.nan] * self.has_gap_slot)
        self.positions = self.place(self.values)

    def place(self, values: Floats) -> Floats:
        """The position of each encoded value, or NaN for one that has no place."""
        if self.is_discrete:
            positions = np.full(len(values), np.nan)
            for position, value in enumerate(self.values):
                positions[np.isnan(values) if np.isnan(value) else values == value] = position
            return positions
        gap = self.column.high + _GAP / 2 * self._width if self.has_gap_slot else np.nan
        inside = (values >= self.column.low) & (values <= self.column.high)
        return np.where(np.isnan(values), gap, np.where(inside, values, np.nan))

    def cells(self) -> tuple[Floats, Floats]:
        """For a heat map: each cell's encoded value, and the edges between the cells."""
        if self.is_discrete:
            return self.values, np.arange(-0.5, len(self.values), dtype=np.float64)
        edges = self.column.low + self._width * np.linspace(0, 1, 81)
        values = (edges[1:] + edges[:-1]) / 2
        if not self.has_gap_slot:
            return values, edges
        return np.append(values, np.nan), np.append(edges, edges[-1] + _GAP * self._width)

    def decorate(self, axis: Axis) -> None:
        """Give the axis its label and ticks."""
        column, name = self.column, literal(self.column.name, 36)
        n_levels = np.count_nonzero(column.shares)
        hidden = f" ({_MAX_LEVELS} of {n_levels} levels)" if n_levels > _MAX_LEVELS else ""
        axis.set_label_text(name + hidden)
        if self.is_discrete:
            labels = [literal(label, 18) for label in self.labels]
            crowded = axis is axis.axes.xaxis and len(labels) * max(map(len, labels)) > 30
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
            if crowded and len(labels) > 12:
                slant = {"rotation": 90, "fontsize": "x-small"}
            axis.set_ticks(self.positions, labels, **slant)  # type: ignore[arg-type]
        elif column.kind == "date" or self.has_gap_slot:
            ticks, labels = self._date_ticks() if column.kind == "date" else self._number_ticks()
            if self.has_gap_slot:
                # Leave the slot's label room by dropping a tick at the very end of the range.
                n_kept = sum(tick < column.high - 0.08 * self._width for tick in ticks) or 1
                ticks, labels = [*ticks[:n_kept], self.positions[-1]], [*labels[:n_kept], "missing"]
            axis.set_ticks(ticks, labels)
        else:
            axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))

    def _number_ticks(self) -> tuple[list[float], list[str]]:
        low = self.column.low
        found = ticker.MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, low + self._width)
        ticks = [tick for tick in found if low <= tick <= self.column.high] or [low]
        return ticks, [f"{tick:.12g}" for tick in ticks]

    def _date_ticks(self) -> tuple[list[float], list[str]]:
        low, epoch = self.column.low, dates.date2num(as_datetime(0))
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        found = np.asarray(locator.tick_values(as_datetime(low), as_datetime(low + self._width)))
        ticks = [tick for tick in found - epoch if low <= tick <= self.column.high] or [low]
        ticks = ticks[:: 1 + len(ticks) // 5]
        labels = [as_datetime(tick).isoformat("\n", "seconds") for tick in ticks]
        for idle in (":00", "\n00:00", "-01", "-01"):
            if not all(label.endswith(idle) for label in labels):
                break
            labels = [label.removesuffix(idle) for label in labels]
        step = 2 if len(ticks) > 3 and len(labels[0]) > len("2024-03") else 1
        return ticks[::step], labels[::step]
