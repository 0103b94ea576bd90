"""MARS in plain NumPy, to be read from top to bottom. The tests hold the fast search to it.

Algorithm and equation numbers are those of Friedman (1991), "Multivariate adaptive regression
splines", Annals of Statistics 19(1). The model is a weighted sum of terms, and a term is a product
of factors on different inputs (eq. 24):

    f(x) = a[0] + sum over m of a[m] B[m](x)        B[m](x) = product over k of max(0, s (x[v] - t))

`forward` adds terms until there are too many, `backward` drops them one at a time, and `mars` keeps
the size with the least GCV. Every candidate is scored by a fresh least-squares fit, so this suits
only small tables. The rest of the package finds the same steps by updating, and never calls this.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

TIE = 1e-9  # gains within this share of the best are tied, and the earliest candidate wins
KNOT_PENALTY = 3.0  # d in eq. 32, as Friedman advises


class Factor(NamedTuple):
    kind: Literal["hinge", "line", "missing", "levels"]
    variable: int
    knot: float = 0.0  # of a hinge; a line starts from it
    sign: int = 1
    levels: tuple[float, ...] = ()
    freedom: float = 0.0  # degrees of freedom spent on choosing those levels


Term = tuple[Factor, ...]
Candidate = list[list[Term]]  # the forms in which a step can enter, from the simplest to the full


@dataclass
class Problem:
    X: Floats  # (N, inputs), with NaN for a missing number and a code for a category
    y: Floats  # (N, responses)
    weights: Floats  # which add up to the counts
    counts: Floats  # the observations that each row stands for
    categorical: tuple[int, ...] = ()
    max_degree: int = 1
    minspan: int | None = None  # None is automatic
    endspan: int | None = None
    alpha: float = 0.05  # the chance, which the spans allow, that a knot follows a run of noise


def column(problem: Problem, term: Term) -> Floats:
    """B(x) on every row. In a hinge or a line, the median stands in for a missing value."""
    values = np.ones(len(problem.X))
    for factor in term:
        x = problem.X[:, factor.variable]
        if factor.kind == "levels":
            values *= np.isin(x, factor.levels)
        elif factor.kind == "missing":
            values *= np.isnan(x)
        else:
            if np.isnan(x).any():
                observations = x.repeat(problem.counts.astype(int))
                median = np.nanquantile(observations, 0.5, method="inverted_cdf")
                x = np.where(np.isnan(x), median, x)
            line = factor.sign * (x - factor.knot)
            values *= np.maximum(0, line) if factor.kind == "hinge" else line
    return values


class Fit(NamedTuple):
    rss: float
    rank: int
    residuals: Floats


def least_squares(problem: Problem, terms: list[Term]) -> Fit:
    root = np.sqrt(problem.weights)[:, None]
    design = np.column_stack([column(problem, term) for term in terms]) * root
    norms = np.linalg.norm(design, axis=0)
    design /= np.where(norms > 0, norms, 1)  # so that the rank does not depend on the units
    coefficients, _, rank, _ = np.linalg.lstsq(design, problem.y * root, rcond=1e-9)
    errors = problem.y * root - design @ coefficients
    return Fit(float(np.sum(errors**2)), int(rank), errors / root)


def gcv(problem: Problem, terms: list[Term], penalty: float = KNOT_PENALTY) -> float:
    """RSS / (N (1 - C/N)^2), eq. 30, where C = M + d (M - 1) for M terms, eq. 32.

    C also counts the freedom of each level set.
    """
    n = problem.counts.sum()
    factors = {factor for term in terms for factor in term}
    cost = len(terms) + penalty * (len(terms) - 1) + sum(factor.freedom for factor in factors)
    return least_squares(problem, terms).rss / (n * (1 - cost / n) ** 2) if cost < n else math.inf


def least_rows(problem: Problem) -> int:
    """The end span of a main effect, eq. 45."""
    return problem.endspan or int(3 - math.log2(problem.alpha / problem.X.shape[1]))


def spans(problem: Problem, parent: Term, n_rows: float) -> tuple[int, int]:
    """The rows between knots (eq. 43), and beyond the last, for a parent that covers `n_rows`."""
    trials = problem.X.shape[1] * n_rows
    by_formula = max(1, int(math.log2(trials / -math.log1p(-problem.alpha)) / 2.5))
    minspan, endspan = problem.minspan or by_formula, least_rows(problem)
    if problem.endspan is None and parent:
        return minspan, 3 * endspan  # products have thin corners
    if problem.endspan is None and 3 * endspan > n_rows:
        return problem.minspan or 1, max(2, int(n_rows / 4))  # or hardly a knot would be left
    return minspan, endspan


def can_be_parent(problem: Problem, parent: Term) -> bool:
    """A narrow hinge times a line makes the very spike that the end span is meant to prevent."""
    if len(parent) >= problem.max_degree:
        return False
    n_rows = problem.counts[column(problem, parent) != 0].sum()
    if problem.endspan is not None:
        return n_rows >= problem.endspan
    n = problem.counts.sum()
    margin = min(3 * least_rows(problem), n / 6)
    has_knot = any(factor.kind == "hinge" for factor in parent)
    return n_rows >= 2 * margin and (n - n_rows >= margin or not has_knot)


def hinge_candidates(problem: Problem, parent: Term, v: int) -> Iterator[Candidate]:
    """A flag for missing values, then a line with it, then a pair of hinges at each knot."""
    covered = column(problem, parent) != 0
    x, counts = problem.X[covered, v], problem.counts[covered]
    low, high = np.nanmin(problem.X[:, v]), np.nanmax(problem.X[:, v])
    flag = [(*parent, Factor("missing", v))] if np.isnan(problem.X[:, v]).any() else []
    line = [*flag, (*parent, Factor("line", v, low))]
    yield [flag]
    yield [flag, line]
    minspan, endspan = spans(problem, parent, counts.sum())
    previous = -math.inf
    for knot in np.unique(x[~np.isnan(x)]):
        outside = min(counts[x < knot].sum(), counts[x > knot].sum())
        reached = counts[x <= knot].sum()
        if outside >= endspan and reached - previous >= minspan:
            previous = reached
            # If only one of the pair raises the rank, it is the first: that on the shorter side.
            signs = (-1, 1) if knot < (low + high) / 2 else (1, -1)
            pair = [(*parent, Factor("hinge", v, knot, sign)) for sign in signs]
            yield [flag, line, flag + pair]


def level_candidates(problem: Problem, parent: Term, v: int, fit: Fit) -> Iterator[Candidate]:
    """Runs from either end of the levels, sorted by their slope on the parent, and single levels.

    A set holds at most half of the parent's rows. Choosing k of L levels spends ln(C(L, k) / 2)
    degrees of freedom, since the best of K tries gains about 2 ln K variances on pure noise.
    """
    b, x = column(problem, parent), problem.X[:, v]
    counts, levels = problem.counts * (b != 0), np.unique(x[b != 0])
    members = (x == levels[:, None]) * b * problem.weights
    slopes = members @ fit.residuals / (members @ b)[:, None]
    rankings = [levels[np.argsort(-slope, kind="stable")] for slope in slopes.T]
    ends = [end for ranking in rankings for end in (ranking, ranking[::-1])]
    runs = [end[:k] for end in ends for k in range(1, len(levels))]
    for chosen in [*runs, *levels[:, None]]:
        n_rows = counts[np.isin(x, chosen)].sum()
        if (least_rows(problem) if parent else 1) <= n_rows <= counts.sum() / 2:
            freedom = max(0.0, math.log(math.comb(len(levels), len(chosen)) / 2))
            factor = Factor("levels", v, levels=tuple(sorted(chosen)), freedom=freedom)
            yield [[(*parent, factor)]]


def candidates(problem: Problem, terms: list[Term], fit: Fit) -> Iterator[Candidate]:
    """Every term of the model, times a factor on any input that it does not yet use."""
    for parent in terms:
        if parent and not can_be_parent(problem, parent):
            continue
        for v in sorted(set(range(problem.X.shape[1])) - {factor.variable for factor in parent}):
            if v in problem.categorical:
                yield from level_candidates(problem, parent, v, fit)
            else:
                yield from hinge_candidates(problem, parent, v)


def gain(problem: Problem, terms: list[Term], fit: Fit, added: list[Term]) -> float:
    """The fall in RSS, less two residual variances for each degree of a new level set's freedom."""
    freedom = sum(term[-1].freedom for term in added)
    charge = 2 * freedom * fit.rss / problem.counts.sum()
    return fit.rss - least_squares(problem, terms + added).rss - charge


def extended(problem: Problem, terms: list[Term], added: list[Term]) -> list[Term]:
    """The terms, and those of `added` that raise the rank."""
    for term in added:
        if least_squares(problem, [*terms, term]).rank > len(terms):
            terms = [*terms, term]
    return terms


def forward(problem: Problem, max_terms: int) -> list[list[Term]]:
    """Algorithm 2: take the step of greatest gain while any would fit. Return each model."""
    models: list[list[Term]] = [[()]]
    total = least_squares(problem, models[0]).rss
    while len(models[-1]) + 3 <= max_terms:
        terms = models[-1]
        fit = least_squares(problem, terms)
        offered = list(candidates(problem, terms, fit))
        gains = np.array([gain(problem, terms, fit, forms[-1]) for forms in offered])
        if gains.max() < TIE * total:
            break
        winner = offered[int(np.argmax(gains >= gains.max() * (1 - TIE)))]
        # A knot must earn its penalty, or the step enters in a simpler form.
        larger = [model for form in winner if (model := extended(problem, terms, form)) != terms]
        models.append(min(larger, key=lambda model: gcv(problem, model)))
    return models


def backward(problem: Problem, terms: list[Term]) -> list[list[Term]]:
    """Algorithm 3: drop the term that is missed least, never the constant. Return each model."""
    models = [terms]
    while len(terms) > 1:
        smaller = [terms[:m] + terms[m + 1 :] for m in range(1, len(terms))]
        terms = min(smaller, key=lambda model: least_squares(problem, model).rss)
        models.append(terms)
    return models


def mars(problem: Problem, max_terms: int = 21, penalty: float = KNOT_PENALTY) -> list[Term]:
    """The pruned model with the least GCV, and the smaller of any that tie."""
    pruned = backward(problem, forward(problem, max_terms)[-1])
    return min(reversed(pruned), key=lambda model: gcv(problem, model, penalty))
