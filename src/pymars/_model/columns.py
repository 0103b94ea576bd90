"""What a model remembers about each input."""

from dataclasses import dataclass, replace

from pymars._core.frames import Kind

Level = str | int | float | bool | None  # None is the level of the rows that had a gap


@dataclass(frozen=True)
class Column:
    """One input.

    In an encoded table a number is itself, a boolean is 0 or 1, a date is days since 1970-01-01
    UTC, and a gap in any of these is NaN. A category is its position in `levels`, and any other
    level, rare or unseen, is `len(levels)`.
    """

    name: str
    kind: Kind = "number"
    levels: tuple[Level, ...] = ()  # a category's; the last is always None
    shares: tuple[float, ...] = ()  # of the training rows, for each level
    quantiles: tuple[float, ...] = ()  # of the training values, at 0%, 5%, ..., 100%
    has_gaps: bool = False  # if not, a number missing at prediction is replaced by the median
    clipped: bool = False  # held to [low, high] at prediction

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("category", "ordered")

    @property
    def low(self) -> float:
        return self.quantiles[0]

    @property
    def median(self) -> float:
        return self.quantiles[len(self.quantiles) // 2]

    @property
    def high(self) -> float:
        return self.quantiles[-1]

    def renamed(self, name: str) -> "Column":
        return replace(self, name=name)
