"""The backward pass under any loss or constraint: drop the term whose loss is felt least."""

import numpy as np

from pymars._core.solver import gram_factor, invert_triangle
from pymars._kernels.scores import TIE
from pymars._optimisers.monotone import Constraints
from pymars._optimisers.objective import FREE, Fit, Objective

_MAX_TRIALS = 4  # without a constraint the estimates are close, so few need checking


def shrink(objective: Objective, full: Fit, constraints: Constraints) -> list[Fit]:
    """The best fit of each size, from the smallest up."""
    fits = [objective.fit(full.terms, full.coefficients, constraints(full.terms))]
    while len(fits[-1].terms) > 1:
        fits.append(drop_one(objective, fits[-1], constraints))
    return fits[::-1]


def drop_one(objective: Objective, fit: Fit, constraints: Constraints) -> Fit:
    """Refit without each term in the order of its estimated cost, until no other could do better.

    The estimate is the free minimum of the loss's quadratic expansion with that term at 0.
    """
    here = fit.expansion
    assert here is not None
    n_terms, n_outputs = fit.coefficients.shape
    root = invert_triangle(gram_factor(here.hessian))
    inverse = root @ root.T
    constrained = constraints(fit.terms) is not FREE
    step = inverse @ here.gradient * constrained
    free, least = fit.coefficients.T.ravel() + step, fit.loss - float(here.gradient @ step)

    slots = np.arange(1, n_terms)[:, None] + n_terms * np.arange(n_outputs)
    pulls = np.linalg.solve(inverse[slots[:, :, None], slots[:, None]], free[slots][..., None])
    estimates = least + (pulls[..., 0] * free[slots]).sum(axis=1)
    best: Fit | None = None
    ranked = len(estimates) - 1 - np.argsort(estimates[::-1], kind="stable")
    for k in ranked if constrained else ranked[:_MAX_TRIALS]:
        if best is not None and estimates[k] >= best.loss - 0.01 * best.dispersion:
            break
        terms = fit.terms[: k + 1] + fit.terms[k + 2 :]
        start = (free - inverse[:, slots[k]] @ pulls[k, :, 0]).reshape(n_outputs, n_terms).T
        trial = objective.fit(terms, np.delete(start, k + 1, axis=0), constraints(terms))
        if best is None or trial.loss < best.loss - TIE * abs(best.loss):
            best = trial
    assert best is not None
    return best
