"""Prediction intervals, from what was learned of the out-of-fold errors."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from pymars._model.equation import Equation
from pymars._model.links import LOGIT, Link
from pymars._numeric.arrays import Floats

LEVELS = 0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.995
_WIDEST = 700  # the log of a width that floating point still holds
_SHORTFALL = 0.2  # of the share left outside, that a count's bounds may miss by to be a unit closer


@dataclass(frozen=True, eq=False)
class Intervals:
    """Conformal intervals: a new row's score should rank as the out-of-fold scores did.

    An amount's score is its error over a modelled spread. A count has too few values for that, so
    its score is its place, from 0 to 1, in a negative binomial distribution about the prediction.
    A share of some trials is scored in the same way, by the place of its `Successes`.
    """

    spreads: tuple[Equation, ...]  # for each response, the log spread; see `spread_inputs`
    errors: Floats  # (n_quantiles, n_outputs) the scores, sorted
    n_errors: float  # how many scores those quantiles summarise
    floor: float | None  # the least value that the response can take
    variances: Floats | None = None  # (2, n_outputs) see `counts_about` and `Successes`
    zeros: Floats | None = None  # (2, n_outputs) a and b in: log-odds of y = 0 are a + b * linear
    # For each size on the pruning path, how far its scores' quantiles at LEVELS lie from `errors`':
    shifts: tuple[Floats, ...] = ()
    size: int = 0  # the model's own position among them

    @property
    def used(self) -> set[int]:
        """Positions of the model's columns that some spread reads."""
        return {j for spread in self.spreads for j in spread.used if j < len(spread.columns) - 1}

    def need_trials(self, link: Link) -> bool:
        return self.variances is not None and link == LOGIT

    @staticmethod
    def spread_inputs(prepared: Floats, linear: Floats) -> Floats:
        """A spread reads the model's inputs, then its prediction on the link scale."""
        return np.column_stack([prepared, linear])

    def widths(self, prepared: Floats, linear: Floats) -> Floats:
        logs = [
            spread.linear(spread.prepare(self.spread_inputs(prepared, output), warn=False))
            for spread, output in zip(self.spreads, linear.T, strict=True)
        ]
        return np.exp(np.clip(np.hstack(logs), -_WIDEST, _WIDEST))

    def bounds(
        self, prepared: Floats, linear: Floats, link: Link, coverage: float, trials: Floats | None
    ) -> Floats:
        """Lower and upper bounds, (n, 2, n_outputs), given the prediction with its offset.

        `trials` has each row's, where the intervals `need_trials`.
        """
        # A new row is one more among the errors, so the rank to take is out of n + 1.
        tail = 1 - (1 + coverage) / 2 * (self.n_errors + 1) / self.n_errors
        if tail < -1e-9:
            raise ValueError(
                f"coverage={coverage} needs over {self.n_errors:.0f} held-out rows or groups; "
                "lower it."
            )
        levels = [max(tail, 0.0), min(1 - tail, 1.0)]
        ends = np.quantile(self.errors, levels, axis=0)
        if self.shifts:
            shifts = [np.interp(levels, LEVELS, by_level) for by_level in self.shifts[self.size].T]
            ends = np.sort(ends + np.column_stack(shifts), axis=0)
        if self.variances is not None:
            means = link.inverse(linear)
            low, high = np.clip(ends, 0, 1)
            if trials is None:
                return _count_bounds(counts_about(means, self.variances), low, high)
            return _share_bounds(means, trials[:, None], self.variances, low, high)
        bounds = link.inverse(linear)[:, None] + self.widths(prepared, linear)[:, None] * ends
        if self.zeros is not None:  # a bound just above 0 would leave out every zero
            bounds[:, 0] *= special.expit(self.zeros[0] + self.zeros[1] * linear) <= tail
        return np.asarray(
            bounds if self.floor is None else np.clip(bounds, self.floor, link.ceiling)
        )


class Counts(Protocol):
    """A distribution of whole numbers for each row and output, with SciPy's names."""

    def cdf(self, counts: Floats) -> Floats: ...

    def ppf(self, levels: Floats) -> Floats: ...


def counts_about(means: Floats, variances: Floats) -> Counts:
    """The negative binomial of variance `mean * (1 + a + b * mean)`."""
    from scipy.stats import nbinom  # slow to import

    means = np.clip(means, 1e-12, 1e15)
    excess = np.maximum(variances[0] + variances[1] * means, 1e-6)
    counts: Counts = nbinom(means / excess, 1 / (1 + excess))
    return counts


class Successes(NamedTuple):
    """The successes in n trials, of variance n p q (1 + (n - 1) r), where r = a + b p q.

    They are taken as n times a beta variable with those moments, rounded. That is close to the
    beta-binomial, whose own quantiles would take a sum over all the trials.
    """

    trials: Floats
    alpha: Floats
    beta: Floats

    @classmethod
    def about(cls, chances: Floats, trials: Floats, variances: Floats) -> "Successes":
        p = np.clip(chances, 1e-12, 1 - 1e-12)
        correlation = variances[0] + variances[1] * p * (1 - p)
        size = np.maximum(trials / (1 + (trials - 1) * correlation) - 1, 1e-3)
        return cls(trials, p * size, (1 - p) * size)

    def cdf(self, counts: Floats) -> Floats:
        shares = np.clip((counts + 0.5) / self.trials, 0, 1)
        return np.asarray(special.betainc(self.alpha, self.beta, shares))

    def ppf(self, levels: Floats) -> Floats:
        return np.asarray(np.round(self.trials * special.betaincinv(self.alpha, self.beta, levels)))


def _share_bounds(
    chances: Floats, trials: Floats, variances: Floats, low: Floats, high: Floats
) -> Floats:
    """From the count of the rarer outcome, whose lower tail is the one that 0 cuts short."""
    is_flipped = chances > 0.5
    rarer = Successes.about(np.minimum(chances, 1 - chances), trials, variances)
    tails = np.where(is_flipped, 1 - high, low), np.where(is_flipped, 1 - low, high)
    counts = _count_bounds(rarer, *tails)
    trials = trials[:, None]
    successes = np.where(is_flipped[:, None], trials - counts[:, ::-1], counts)
    return np.asarray(np.clip(successes / trials, 0, 1))


def _count_bounds(counts: Counts, low: Floats, high: Floats) -> Floats:
    """Whole numbers. What the lower bound cannot leave out of its tail goes to the upper one."""
    lower = np.maximum(counts.ppf(low), 0)
    reach = np.minimum(counts.cdf(lower - 1) + high - low, 1 - 1e-9)
    upper = np.maximum(counts.ppf(reach), lower)
    short = reach - counts.cdf(upper - 1)
    over = counts.cdf(upper) - reach
    is_closer = (upper > lower) & (short < np.minimum(over, _SHORTFALL * (1 - high + low)))
    return np.stack([lower, upper - is_closer], axis=1)
