"""What the plots share: their look, their arguments, and an axis for an input of any kind."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from pymars._data.columns import Column, Notation, as_datetime
from pymars._inspection.curves import as_amounts, just_below, level_labels, points_of
from pymars._model.model import Model
from pymars._numeric.arrays import Floats

# Okabe and Ito's colours, which stay distinct under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREY = PALETTE[0], PALETTE[1], "#777777"
PANEL = (5.6, 4.0)  # inches
_MAX_LEVELS = 24  # that are shown
_POINTS = 200  # on a curve
_SLOT = 0.26  # the width of the slot for a special value or a gap, as a share of the range
_ALL_SLOTS = 0.66  # the most that they take together


def output_position(model: Model, output: Any) -> int:
    """The output meant by a response's name or position, or by a class label. None is the first."""
    names = model.output_names
    if output is None:
        return 0
    if str(output) in names:
        return names.index(str(output))
    if (
        not model.response.classes
        and isinstance(output, Integral)
        and 0 <= int(output) < len(names)
    ):
        return int(output)
    raise ValueError(f"output must be one of {list(names)}; got {output!r}.")


def new_figure(size: tuple[float, float]) -> Figure:
    # pyplot picks a back end and keeps figures alive, so it loads only when one is wanted.
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def styled(ax: Axes | None) -> Axes:
    """The given axes, or new ones, with a light frame."""
    ax = new_figure(PANEL).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize="small")
    return ax


def literal(text: str, limit: int = 48) -> str:
    """The user's text, cut to fit, and safe from being read as mathtext."""
    return (text if len(text) <= limit else f"{text[: limit - 1]}…").replace("$", r"\$")


def colour(position: int) -> str:
    return PALETTE[position % len(PALETTE)]


def line_style(position: int) -> dict[str, Any]:
    """A colour, and dashes once the colours are used up."""
    dashes = ("-", "--", ":")[position // len(PALETTE) % 3]
    return {"color": colour(position), "linestyle": dashes, "linewidth": 1.8}


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
    # Some versions of Matplotlib hide a label that starts with an underscore.
    texts = [literal(f" {label}" if label.startswith("_") else label, 32) for label in labels]
    ax.legend(
        handles,
        texts,
        title=literal(title),
        fontsize="x-small",
        title_fontsize="x-small",
        edgecolor="none",
    )


def remark(ax: Axes, text: str) -> None:
    """Say, in the middle of the axes, why there is little to see."""
    ax.text(0.5, 0.6, text, transform=ax.transAxes, ha="center", color=GREY, fontsize="small")


def value_label(column: Column, encoded: float) -> str:
    """An encoded value as the user knows it."""
    if column.is_categorical:
        return level_labels(column)[int(encoded)]
    if np.isnan(encoded):
        return "<missing>"
    if column.kind == "boolean":
        return str(bool(encoded))
    if encoded in column.specials:
        return f"{encoded:.15g}"
    return Notation([column]).value(0, float(encoded))


def _shown_levels(column: Column, effects: Floats | None) -> list[int]:
    """The commonest in their own order or, of too many, those of largest effect by that effect."""
    shares = np.array(column.shares)
    seen = np.flatnonzero(shares)
    if effects is None or len(seen) <= _MAX_LEVELS:
        commonest = seen[np.argsort(-shares[seen], kind="stable")[:_MAX_LEVELS]]
        return sorted(commonest.tolist()) or [len(column.levels)]
    largest = seen[np.argsort(-np.abs(effects[seen]), kind="stable")[:_MAX_LEVELS]].tolist()
    return sorted(largest, key=lambda code: code if column.kind == "ordered" else effects[code])


class Scale:
    """Where an input's encoded values are drawn.

    Attributes
    ----------
    values : the encoded values at which to evaluate a model, ending in those of the slots
    positions : where each of those goes
    slots : the special values, and NaN for a gap, which are drawn beside the range
    steps : the knots at which a curve jumps
    """

    def __init__(
        self,
        column: Column,
        knots: Sequence[float] = (),
        steps: Sequence[float] = (),
        effects: Floats | None = None,
    ) -> None:
        """Given `effects`, one for each level, a long category shows its largest ones."""
        self.column, self._is_by_effect = column, effects is not None
        self.steps = [step for step in steps if column.low < step <= column.high]
        self.is_discrete = (
            column.is_categorical or column.kind == "boolean" or column.low == column.high
        )
        self.slots = [] if self.is_discrete else points_of(column)
        if column.is_categorical:
            codes, labels = _shown_levels(column, effects), level_labels(column)
            self.values = np.array(codes, dtype=np.float64)
            self.labels = [labels[code] for code in codes]
        elif self.is_discrete:
            self.values = np.unique([column.low, column.high, *points_of(column)])
            self.labels = [value_label(column, value) for value in self.values]
        else:
            self._width = column.high - column.low
            self._slot_width = self._width * min(_SLOT, _ALL_SLOTS / max(1, len(self.slots)))
            even = np.linspace(column.low, column.high, _POINTS)
            amounts = np.union1d(even, [*knots, *just_below(self.steps)])
            self.values = np.append(as_amounts(amounts, column.specials), self.slots)
        self.positions = self.place(self.values)

    def place(self, values: Floats) -> Floats:
        """The position of each encoded value, or NaN for one that has no place."""
        if self.is_discrete:
            positions = np.full(len(values), np.nan)
            for position, value in enumerate(self.values):
                positions[np.isnan(values) if np.isnan(value) else values == value] = position
            return positions
        inside = (values >= self.column.low) & (values <= self.column.high)
        positions = np.where(inside, values, np.nan)
        for k, value in enumerate(self.slots):
            middle = self.column.high + (k + 0.5) * self._slot_width
            positions[np.isnan(values) if np.isnan(value) else values == value] = middle
        return positions

    def cells(self) -> tuple[Floats, Floats]:
        """For a heat map: each cell's encoded value, and the edges between the cells."""
        if self.is_discrete:
            return self.values, np.arange(-0.5, len(self.values), dtype=np.float64)
        edges = np.union1d(self.column.low + self._width * np.linspace(0, 1, 81), self.steps)
        values = as_amounts((edges[1:] + edges[:-1]) / 2, self.column.specials)
        further = edges[-1] + self._slot_width * np.arange(1, len(self.slots) + 1)
        return np.append(values, self.slots), np.append(edges, further)

    def decorate(self, axis: Axis) -> None:
        """Give the axis its label and ticks."""
        column, name = self.column, literal(self.column.name, 36)
        n_levels = np.count_nonzero(column.shares)
        shown = f"the {_MAX_LEVELS} largest" if self._is_by_effect else _MAX_LEVELS
        hidden = f" ({shown} of {n_levels:,} levels)" if n_levels > _MAX_LEVELS else ""
        axis.set_label_text(name + hidden)
        if self.is_discrete:
            labels = [literal(label, 18) for label in self.labels]
            crowded = axis is axis.axes.xaxis and len(labels) * max(map(len, labels)) > 30
            slant = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
            if crowded and len(labels) > 12:
                slant = {"rotation": 90, "fontsize": "x-small"}
            axis.set_ticks(self.positions, labels, **slant)  # type: ignore[arg-type]
        elif column.kind == "date" or self.slots:
            ticks, labels = self._date_ticks() if column.kind == "date" else self._number_ticks()
            if self.slots:
                # Leave the slot's label room by dropping a tick at the very end of the range.
                n_kept = sum(tick < column.high - 0.08 * self._width for tick in ticks) or 1
                names = ["missing" if np.isnan(x) else f"{x:.15g}" for x in self.slots]
                ticks = [*ticks[:n_kept], *self.positions[-len(names) :]]
                labels = [*labels[:n_kept], *names]
            axis.set_ticks(ticks, labels)
            if len(self.slots) > 1 and axis is axis.axes.xaxis:
                for label in axis.get_ticklabels()[-len(self.slots) :]:
                    label.set(rotation=90 if len(self.slots) > 3 else 40, ha="right")
                    label.set(rotation_mode="anchor", va="center" if len(self.slots) > 3 else "top")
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
