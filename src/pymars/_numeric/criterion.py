"""GCV, its extension to other losses, and the charges for a wide search."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple

Penalty = float | Callable[[int, int], float]
Rule = Literal["gcv", "aic", "bic", "gcv+bic"]

SEARCH_PENALTY = 3.0  # the degrees of freedom that the search for a knot uses up (Friedman, 1991)


class Size(NamedTuple):
    """What a model is charged for."""

    n_terms: int
    n_interactions: int = 0
    freedom: float = 0.0  # degrees of freedom spent on choosing level sets
    search_charge: float = 0.0  # variances, for choosing its inputs from very many
    n_weak: int = 0  # terms that no search chose
    design_effect: float = 1.0  # the rows of a group that say as much as one independent row

    def relieved(self, relief: "Relief", width: int) -> "Size":
        searched = 1 - relief.n_weak / max(1, self.n_terms - 1)
        freedom = self.freedom - width * relief.freedom
        charge = searched * self.search_charge
        return Size(*self[:2], freedom, charge, relief.n_weak, 1 + relief.clustering)


class Relief(NamedTuple):
    """What shrinkage takes off a model's charges, and what groups of rows add."""

    freedom: float = 0.0  # the terms, less their effective degrees of freedom
    n_weak: int = 0
    clustering: float = 0.0  # the terms' mean design effect, less 1


NO_RELIEF = Relief()


class Surcharge(NamedTuple):
    """What the choice of a size adds to the criterion, for a search that GCV underrates."""

    knot_freedom: float = 0.0  # degrees of freedom for each knot, if knots were refined
    term_charge: float = 0.0  # variances for each term; see `wide_table_charge`
    dispersion_lag: float | None = None  # if terms are charged in turn; see `charged_in_turn`


NO_SURCHARGE = Surcharge()


def wide_table_charge(n_inputs: int, n_samples: float) -> float:
    """2 ln d variances, which the best of d useless inputs gains: the risk inflation criterion.

    It applies in full once the inputs outnumber the rows, and is phased in from half that many.
    """
    return 2 * math.log(n_inputs) * min(1.0, max(0.0, 2 * n_inputs / n_samples - 1))


def charge_per_knot(penalty: Penalty, size: Size) -> float:
    """The penalty's value d for a model of this size."""
    d = penalty(size.n_terms - 1, size.n_interactions) if callable(penalty) else penalty
    if not (isinstance(d, (float, Real)) and 0 <= d < math.inf):
        raise ValueError(f"penalty must be, or return, a finite number of at least 0; got {d!r}.")
    return float(d)


def complexity(rank: float, size: Size, penalty: Penalty) -> float:
    """C = rank + d (n_terms - 1), plus the freedom of any level sets and tables.

    A weak term is excused as much of d as pays for a search.
    """
    d = charge_per_knot(penalty, size)
    return rank + d * (size.n_terms - 1) + size.freedom - min(d, SEARCH_PENALTY) * size.n_weak


def gcv(rss: float, n_samples: float, complexity: float) -> float:
    """RSS / (N (1 - C/N)^2), which is infinite once C >= N."""
    if complexity >= n_samples:
        return math.inf
    return rss / (n_samples * (1 - complexity / n_samples) ** 2)


def rounding_level(total: float, uncentred: float = 0.0) -> float:
    """The RSS below which a fit is perfect, from the response's sums of squares about its mean
    and about zero.
    """
    return 1e-22 * total + 1e-30 * uncentred


@dataclass(frozen=True)
class Criterion:
    """Estimates the mean loss on new rows: the training loss plus a charge for the model's size.

    For squared error the dispersion is RSS / N, and the rule "gcv" gives GCV itself.
    """

    n_samples: float
    n_effective: float  # fewer where events are rare, since the fit then rests on those
    rule: Rule = "gcv"
    width: int = 1  # free coefficients in a term: the classes less one, for a multinomial model

    def __call__(self, loss: float, dispersion: float, size: Size, penalty: Penalty) -> float:
        n_independent = self.n_samples / size.design_effect
        n = min(self.n_effective, n_independent) * self.width
        rank, dispersion = size.n_terms * self.width, dispersion * size.design_effect
        used = complexity(rank, size, penalty) / n
        if used >= 1:
            return math.inf
        # BIC charges a coefficient log N, where the others charge about 2.
        counted = rank - size.n_weak * self.width * (self.rule != "bic")
        surcharge = max(0.0, math.log(n_independent) - 2) * counted / n * ("bic" in self.rule)
        if "gcv" in self.rule:
            inflation = 1 / (1 - used) ** 2 + surcharge
        else:
            inflation = math.exp(2 * used + surcharge)
        inflation *= math.exp(size.search_charge / n)
        return (loss + dispersion * n * (inflation - 1)) / self.n_samples
