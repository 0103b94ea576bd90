"""Least squares on the forward pass's terms, from their triangular factor and without the rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymars._core.arrays import Floats
from pymars._core.solver import column_norms, invert_triangle, solve_least_squares
from pymars._kernels.triangles import eliminate
from pymars._model.records import Moments
from pymars._model.terms import Terms
from pymars._optimisers.newton import Expansion
from pymars._optimisers.objective import Fit, Objective
from pymars._passes.forward import Grown


class Triangle:
    """With B = QR and z = Q'y, the RSS of any coefficients c is the full RSS plus |z - R c|^2."""

    def __init__(self, grown: Grown) -> None:
        self._objective, self._terms, self._rss = grown.objective, grown.fit.terms, grown.fit.loss
        self._inverse = np.ascontiguousarray(grown.basis.directions.T)
        self._factor, self._explained = invert_triangle(self._inverse), grown.basis.explained
        self._scales = np.sqrt(grown.objective.output_weights)

    def shrink(self, standardize: bool) -> list[Fit]:
        """The backward pass: the best fit of each size, from the smallest up."""
        size, n_samples = len(self._terms), self._objective.rows.n_samples
        order, costs = np.empty(size - 1, np.int64), np.empty(size - 1)
        explained = np.ascontiguousarray(self._explained.T)
        eliminate(self._inverse[1:].copy(), explained, self._objective.negligible, order, costs)
        ranking = [0, *(order[::-1] + 1).tolist()]
        losses = (self._rss + np.append(np.cumsum(costs)[::-1], 0.0)).tolist()

        # In this order every size is a leading block, so one solve serves them all.
        scales = column_norms(self._factor)[ranking] if standardize else np.ones(size)
        q, r = np.linalg.qr(self._factor[:, ranking] / scales)
        truncated = np.triu(np.ones((size, size)))[:, :, None] * (q.T @ self._explained)[:, None]
        solutions = solve_least_squares(r, truncated.reshape(size, -1)).reshape(truncated.shape)
        solutions = (solutions / scales[:, None, None] / self._scales)[np.argsort(ranking)]
        fits = []
        for k, loss in enumerate(losses):
            members = sorted(ranking[: k + 1])
            terms = tuple(self._terms[m] for m in members)
            fits.append(Fit(terms, solutions[members, k], loss, loss / n_samples))
        return fits

    def objective(self) -> Objective:
        """The objective, for any subset of these terms, at no cost in rows."""
        positions = {term: position for position, term in enumerate(self._terms)}
        n_samples, scales = self._objective.rows.n_samples, self._scales

        def expander(terms: Terms) -> Callable[[Floats], Expansion]:
            factor = self._factor[:, [positions[term] for term in terms]]
            hessian = np.kron(np.diag(scales**2), factor.T @ factor)
            ones = np.ones(len(scales))

            def expand(flat: Floats) -> Expansion:
                left = self._explained - factor @ (flat.reshape(len(scales), -1).T * scales)
                loss = self._rss + float(np.vdot(left, left))
                gradient = (factor.T @ left * scales).T.ravel()
                return Expansion(loss, gradient, hessian, ones * loss / n_samples / len(ones), ones)

            return expand

        return replace(self._objective, expander=expander)


def moments_from_basis(grown: Grown) -> Moments:
    """The moments of the terms. The factor's first row is along the intercept."""
    factor, n_samples = invert_triangle(grown.basis.directions.T), grown.objective.rows.n_samples
    covariance = factor[1:].T @ factor[1:] / n_samples
    stiffness = n_samples * grown.objective.output_weights
    return Moments(factor[0] / factor[0, 0], covariance, covariance, stiffness)


def cheapest_objective(grown: Grown) -> Objective:
    """An objective for subsets of the forward pass's terms, without the rows where possible."""
    return Triangle(grown).objective() if grown.objective.is_least_squares else grown.objective
