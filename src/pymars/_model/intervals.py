"""Prediction intervals, from what was learned of the out-of-fold errors."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymars._core.arrays import Floats
from pymars._model.equation import Equation
from pymars._model.links import Link

LEVELS = 0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995
_WIDEST = 700  # the log of a width that floating point still holds
_SHORTFALL = 0.2  # of the share left outside, that a count's bounds may miss by to be a unit closer


@dataclass(frozen=True, eq=False)
class Intervals:
    """Conformal intervals: a new row's score should rank as the out-of-fold scores did.

    An amount's score is its error over a modelled spread. A count has too few values for that, so
    its score is its place, from 0 to 1, in a negative binomial distribution about the prediction.
    """

    spreads: tuple[Equation, ...]  # for each response, the log spread; see `spread_inputs`
    errors: Floats  # (n_quantiles, n_outputs) the scores, sorted
    n_errors: float  # how many scores those quantiles summarise
    floor: float | None  # the least value that the response can take
    variances: Floats | None = None  # (2, n_outputs) for counts; see `count_shapes`
    zeros: Floats | None = None  # (2, n_outputs) a and b in: log-odds of y = 0 are a + b * linear
    # For each size on the pruning path, how far its scores' quantiles at LEVELS lie from `errors`':
    shifts: tuple[Floats, ...] = ()
    size: int = 0  # the model's own position among them

    @property
    def used(self) -> set[int]:
        """Positions of the model's columns that some spread reads."""
        return {j for own in self.spreads for j in own.used if j < len(own.columns) - 1}

    @staticmethod
    def spread_inputs(prepared: Floats, linear: Floats) -> Floats:
        """A spread reads the model's inputs, then its prediction on the link scale."""
        return np.column_stack([prepared, linear])

    def widths(self, prepared: Floats, linear: Floats) -> Floats:
        logs = [
            spread.linear(spread.prepare(self.spread_inputs(prepared, own), warn=False))
            for spread, own in zip(self.spreads, linear.T, strict=True)
        ]
        return np.exp(np.clip(np.hstack(logs), -_WIDEST, _WIDEST))

    def bounds(self, prepared: Floats, linear: Floats, link: Link, coverage: float) -> Floats:
        """Lower and upper bounds, (n, 2, n_outputs), given the prediction with its offset."""
        # A new row is one more among the errors, so the rank to take is out of n + 1.
        tail = 1 - (1 + coverage) / 2 * (self.n_errors + 1) / self.n_errors
        if tail < -1e-9:
            raise ValueError(
                f"coverage={coverage} needs over {self.n_errors:.0f} training rows; lower it."
            )
        levels = [max(tail, 0.0), min(1 - tail, 1.0)]
        ends = np.quantile(self.errors, levels, axis=0)
        if self.shifts:
            shifts = [np.interp(levels, LEVELS, own) for own in self.shifts[self.size].T]
            ends = np.sort(ends + np.column_stack(shifts), axis=0)
        if self.variances is not None:
            shapes = count_shapes(link.inverse(linear), self.variances)
            return _count_bounds(shapes, *np.clip(ends, 0, 1))
        bounds = link.inverse(linear)[:, None] + self.widths(prepared, linear)[:, None] * ends
        if self.zeros is not None:  # a bound just above 0 would leave out every zero
            bounds[:, 0] *= special.expit(self.zeros[0] + self.zeros[1] * linear) <= tail
        return np.asarray(
            bounds if self.floor is None else np.clip(bounds, self.floor, link.ceiling)
        )


def count_shapes(means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """SciPy's n and p for the negative binomial of variance `mean * (1 + a + b * mean)`."""
    means = np.clip(means, 1e-12, 1e15)
    excess = np.maximum(variances[0] + variances[1] * means, 1e-6)
    return means / excess, 1 / (1 + excess)


def _count_bounds(shapes: tuple[Floats, Floats], low: Floats, high: Floats) -> Floats:
    """Whole numbers. What the lower bound cannot leave out of its tail goes to the upper one."""
    from scipy.stats import nbinom  # slow to import

    lower = np.maximum(nbinom.ppf(low, *shapes), 0)
    reach = np.minimum(nbinom.cdf(lower - 1, *shapes) + high - low, 1 - 1e-9)
    upper = np.maximum(nbinom.ppf(reach, *shapes), lower)
    short, over = reach - nbinom.cdf(upper - 1, *shapes), nbinom.cdf(upper, *shapes) - reach
    is_closer = (upper > lower) & (short < np.minimum(over, _SHORTFALL * (1 - high + low)))
    return np.stack([lower, upper - is_closer], axis=1)
