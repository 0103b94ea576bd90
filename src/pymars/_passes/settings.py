"""An estimator's options, checked and with columns turned into positions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pymars._core.arrays import Floats
from pymars._core.criterion import Penalty, Rule
from pymars._losses.base import Loss
from pymars._model.terms import BasisFunction, Terms
from pymars._search.knots import KnotRule
from pymars._search.rules import Rules
from pymars._search.split import Split

# Given the terms, the residuals and a function that finds the standard split, chooses the split.
SplitHook = Callable[[list[BasisFunction], Floats, Callable[[], Split | None]], Split | None]

_ROWS_A_PLACE = 25  # knots closer than this fit much the same noise


@dataclass(frozen=True)
class Settings:
    loss: Loss
    rules: Rules
    max_terms: int
    penalty: Penalty
    threshold: float
    knots: KnotRule
    linear: frozenset[int] = frozenset()  # inputs that get no knots
    monotone: Mapping[int, int] = field(default_factory=dict)  # input: +1 or -1
    extrapolation: str = "linear"
    smooth: bool = False
    refine: bool = False
    coarse: bool = False  # knots stay on the grid, with no second look between them
    split_hook: SplitHook | None = None
    output_weights: Sequence[float] | None = None  # None puts the responses on one scale
    criterion: Rule | None = None  # None is the loss's own
    kept: Terms = ()  # terms to start from, which are never pruned
    is_partial: bool = False  # the rows are only some of the user's, and may not bear those out
    verbose: int = 0

    def knot_freedom(self, n_samples: float) -> float:
        """What a refined knot is charged besides its terms: the log of the places that it has."""
        return max(0.0, math.log(n_samples / _ROWS_A_PLACE)) if self.refine else 0.0

    def __post_init__(self) -> None:
        custom, multinomial = self.rules.custom_types, self.loss.link.couples_outputs
        if len(self.kept) >= self.max_terms:
            raise ValueError(f"keep_terms needs max_terms of at least {len(self.kept) + 1}.")
        for conflict, first, second in (
            (self.smooth and custom, "smooth=True", "custom hinge_types"),
            (self.monotone and custom, "monotonic_cst", "custom hinge_types"),
            (self.monotone and self.smooth, "monotonic_cst", "smooth=True"),
            (self.monotone and multinomial, "monotonic_cst", "three or more classes"),
        ):
            if conflict:
                raise ValueError(f"{first} cannot be combined with {second}.")
