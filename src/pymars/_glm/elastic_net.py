"""The elastic net, as a penalty under any loss."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path

from pymars._glm.newton import Expansion, Regulariser
from pymars._glm.objective import Objective
from pymars._numeric.arrays import Floats
from pymars._numeric.solver import gram_factor, invert_triangle


class ElasticNet(Regulariser):
    """scikit-learn's penalty, on terms and responses scaled to unit variance.

    The strength therefore has no units, and 1 / l1_ratio leaves only the intercept.
    """

    solves_exactly = False

    def __init__(
        self, objective: Objective, spreads: Floats, strength: float, l1_ratio: float
    ) -> None:
        null = objective.null.expansion
        assert null is not None
        noise = np.maximum(null.dispersions, 1e-300)
        response_spreads = np.sqrt(noise / objective.output_weights / null.curvatures)
        self._scales = spreads[1:] / response_spreads[:, None]
        self._l1_ratio, self._noise = l1_ratio, float(noise.mean())
        self._weight = strength * objective.rows.n_samples * self._noise

    def cost(self, coefficients: Floats) -> float:
        w = coefficients[:, 1:] * self._scales
        ridge = (1 - self._l1_ratio) * np.vdot(w, w)
        return float(self._weight * (2 * self._l1_ratio * np.abs(w).sum() + ridge))

    def solve(self, here: Expansion, coefficients: Floats) -> Floats:
        if not (self._weight and self._scales.size):
            return super().solve(here, coefficients)
        return np.array(
            [*map(self._solve, here.hessian, here.gradient, coefficients, self._scales)]
        )

    def freedom(self, here: Expansion, coefficients: Floats) -> float:
        """The effective number of coefficients after the intercepts: the trace of the smoother."""
        total = 0.0
        for hessian, row, scales in zip(here.hessian, coefficients, self._scales, strict=True):
            used = np.append(True, row[1:] != 0)
            ridge = np.append(0.0, self._weight * (1 - self._l1_ratio) * scales**2)[used]
            inverse = invert_triangle(gram_factor(hessian[np.ix_(used, used)] + np.diag(ridge)))
            total += len(ridge) - 1 - ridge @ (inverse**2).sum(axis=1)
        return total

    def _solve(self, hessian: Floats, gradient: Floats, start: Floats, scales: Floats) -> Floats:
        factor, unit = gram_factor(hessian), np.sqrt(self._noise)
        target = factor @ start + invert_triangle(factor).T @ gradient
        # With the intercept first, the factor's lower block is the problem for the centred terms.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Newton's next step carries on
            path = enet_path(
                np.asfortranarray(factor[1:, 1:] / scales / unit),
                target[1:] / unit,
                l1_ratio=self._l1_ratio,
                alphas=[self._weight / self._noise / len(scales)],
                coef_init=start[1:] * scales,
                precompute=False,
                check_input=False,
                tol=1e-10,
                max_iter=5000,
            )
        slopes = path[1][:, 0] / scales
        return np.append((target[0] - factor[0, 1:] @ slopes) / factor[0, 0], slopes)
