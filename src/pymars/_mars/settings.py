"""An estimator's options, checked and with columns turned into positions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pymars._glm.constraints import Constraint
from pymars._glm.losses.base import Loss
from pymars._mars.search.families import Split
from pymars._mars.search.knots import KnotRule
from pymars._mars.search.rules import Rules
from pymars._model.links import LOG
from pymars._model.terms import BasisFunction, Terms
from pymars._numeric.arrays import Floats
from pymars._numeric.criterion import Criterion, Penalty, Rule, Surcharge, wide_table_charge

# Given the terms, the residuals and a function that finds the standard split, chooses the split.
SplitHook = Callable[[list[BasisFunction], Floats, Callable[[], Split | None]], Split | None]

_ROWS_A_PLACE = 25  # knots closer than this fit much the same noise
_FEW_EVENTS = 200  # in effective rows; with no more, one event can make most of the dispersion


@dataclass(frozen=True)
class Settings:
    loss: Loss
    rules: Rules
    max_terms: int
    penalty: Penalty
    threshold: float
    knots: KnotRule
    linear: frozenset[int] = frozenset()  # inputs that get no knots
    constraints: tuple[Constraint, ...] = ()
    extrapolation: str = "linear"
    unbounded: frozenset[int] = frozenset()  # inputs whose terms no bound may hold
    smooth: bool = False
    refine: bool = False
    shrinkage: Literal["none", "levels", "all"] = "none"  # "levels" is of categories with many
    coarse: bool = False  # knots stay on the grid, with no second look between them
    split_hook: SplitHook | None = None
    output_weights: Sequence[float] | None = None  # None puts the responses on one scale
    criterion: Rule | None = None  # None is the loss's own
    kept: Terms = ()  # terms to start from, which are never pruned
    kept_features: frozenset[int] = frozenset()  # inputs whose plain terms join those
    has_groups: bool = False  # of rows, which the criterion then counts
    is_partial: bool = False  # the rows are only some of the user's, and may not bear those out
    verbose: int = 0

    @property
    def is_exact(self) -> bool:
        """Whether each step must be the best of all, as a hook or a custom factor needs too."""
        return self.knots == "all" or bool(self.split_hook or self.rules.custom_types)

    def surcharge(self, criterion: Criterion) -> Surcharge:
        """A refined knot is charged the log of the places that it has, besides its terms."""
        places = max(1.0, criterion.n_samples / _ROWS_A_PLACE) if self.refine else 1.0
        term_charge = wide_table_charge(self.rules.spans.n_inputs, criterion.n_effective)
        lag = None
        if self.loss.link == LOG:
            is_rare = criterion.n_effective < criterion.n_samples / 4
            lag = min(1.0, _FEW_EVENTS / criterion.n_effective) if is_rare else 0.0
        return Surcharge(math.log(places), term_charge, lag)

    def __post_init__(self) -> None:
        custom, multinomial = self.rules.custom_types, self.loss.link.couples_outputs
        if len(self.kept) >= self.max_terms:
            raise ValueError(f"keep_terms needs max_terms of at least {len(self.kept) + 1}.")
        if self.smooth and custom:
            raise ValueError("smooth=True cannot be combined with custom hinge_types.")
        if self.smooth and self.rules.stepped:
            raise ValueError("smooth=True cannot be combined with step_features.")
        for constraint in self.constraints:
            for conflict, other in (
                (custom, "custom hinge_types"),
                (self.smooth, "smooth=True"),
                (
                    constraint.needs_whole_line and self.extrapolation == "clip",
                    "extrapolation='clip'",
                ),
                (multinomial, "three or more classes"),
            ):
                if conflict:
                    raise ValueError(f"{constraint.option} cannot be combined with {other}.")
