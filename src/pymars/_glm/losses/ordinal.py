"""Proportional odds (McCullagh, 1980): the chance of class k or lower is expit(cut[k] - eta).

y is the position of a row's class. With a and b its upper and lower cut, each less eta,

    log likelihood = log expit(a) + log expit(-b) + log(1 - exp(b - a))

which is concave in eta and the cuts together.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import expit, log_expit, logit

from pymars._data.rows import Sums
from pymars._glm.losses.base import Derivatives, Predictions, Profiled
from pymars._model.links import CUMULATIVE
from pymars._numeric.arrays import Floats

_MAX_STEPS = 60
_CONVERGED = 1e-9  # the rise in the log likelihood that Newton's last step may promise
_UNSEEN = 1e-9  # of the rows, which each class is given, since a fold may lack it


@dataclass(frozen=True, eq=False)
class ProportionalOdds(Profiled):
    name = "log_loss"
    link = CUMULATIVE

    n_classes: int
    cuts: Floats = field(default_factory=lambda: np.zeros((1, 0)))  # (n_outputs, n_classes - 1)
    information: Floats = field(default_factory=lambda: np.zeros((1, 0, 0)))  # of the cuts

    def effective_size(self, null: Predictions) -> float:
        sizes = null.count(lambda y, _: y == np.arange(self.n_classes)[:, None])
        return min(null.n_samples, max(2.0, 2 * float(sizes.sum() - sizes.max())))

    def given(self, fit: Predictions) -> "ProportionalOdds":
        """With the best cuts, by Newton's method. A step that does not help is halved."""
        totals, (means, squares) = fit.sum(partial(_moments, self.n_classes))
        unseen = np.full(self.n_classes, _UNSEEN * totals.sum())
        means, shares = means / totals.sum(), (totals + unseen).cumsum() / (totals + unseen).sum()
        # The logistic distribution, widened by the spread of the predictions.
        widths = np.sqrt(1 + (squares / totals.sum() - means**2).clip(0) * 3 / math.pi**2)
        cuts = means[:, None] + widths[:, None] * logit(shares[:-1])
        if not np.isfinite(cuts).all():
            return replace(self, cuts=cuts)
        classes, centres = (
            np.arange(float(self.n_classes))[None],
            means[:, None].repeat(self.n_classes, 1),
        )
        best, step = np.full(len(cuts), -np.inf), np.zeros_like(cuts)
        for _ in range(_MAX_STEPS):
            sums = partial(_expansion, cuts + step)
            parts = zip(fit.sum(sums), sums(classes, centres, unseen), strict=True)
            likelihood, gradient, information = (real + more for real, more in parts)
            is_better = likelihood >= best - 1e-13 * np.abs(best)
            best = np.where(is_better, likelihood, best)
            cuts = np.where(is_better[:, None], cuts + step, cuts)
            newton = np.linalg.solve(information, gradient[..., None])[..., 0]
            closing = (-np.diff(newton) / np.diff(cuts)).max(axis=1, initial=0.0)
            step = np.where(
                is_better[:, None], newton / np.maximum(1, 2 * closing)[:, None], step / 2
            )
            if is_better.all() and (newton * gradient).sum(axis=1).max() < _CONVERGED:
                break
        return replace(self, cuts=cuts + step * is_better[:, None], information=information)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        a, b = _margins(self.cuts, y, eta)
        above, below = expit(-a), expit(b)
        curvature = above * (1 - above) + below * (1 - below)
        return Derivatives(-2 * _log_likelihood(a, b), below - above, curvature)

    def couplings(self, y: Floats, eta: Floats) -> Floats:
        upper, lower = (expit(margin) * expit(-margin) for margin in _margins(self.cuts, y, eta))
        cuts = np.arange(self.n_classes - 1)[:, None]
        return np.asarray(upper * (y == cuts) + lower * (y == cuts + 1))

    def baseline_hessian(self, couplings: Floats) -> Floats:
        return np.asarray(self.information[0])

    @property
    def shape(self) -> tuple[float, ...]:
        return tuple(self.cuts[0].tolist())


def _margins(cuts: Floats, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    ends, codes = (
        np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)),
        y[0].astype(int),
    )
    return ends[:, codes + 1] - eta, ends[:, codes] - eta


def _log_likelihood(a: Floats, b: Floats) -> Floats:
    return np.asarray(log_expit(a) + log_expit(-b) + np.log(-np.expm1(b - a)))


def _moments(n_classes: int, y: Floats, eta: Floats, weights: Floats) -> Sums:
    totals = np.bincount(y[0].astype(int), weights, n_classes)
    return np.asarray(totals, np.float64), np.array([eta @ weights, eta**2 @ weights])


def _expansion(cuts: Floats, y: Floats, eta: Floats, weights: Floats) -> Sums:
    """For each output, the log likelihood, its gradient in the cuts, and minus its Hessian."""
    (a, b), codes, size = _margins(cuts, y, eta), y[0].astype(int), cuts.shape[1]

    def by_class(values: Floats) -> Floats:
        return np.array([np.bincount(codes, weights * row, size + 1) for row in values], np.float64)

    above, below = expit(-a), expit(b)
    apart = np.pad(1 / np.expm1(np.diff(cuts).clip(max=700)), [(0, 0), (1, 1)])  # by class
    push = apart * np.bincount(codes, weights, size + 1)
    bend = push * (1 + apart)
    gradient = (by_class(above) + push)[:, :-1] - (by_class(below) + push)[:, 1:]
    upper, lower = (by_class(chance * (1 - chance)) + bend for chance in (above, below))
    information = (upper[:, :-1] + lower[:, 1:] + 1e-300)[:, None] * np.eye(size)
    information -= bend[:, None, :-1] * np.eye(size, k=1) + bend[:, None, 1:] * np.eye(size, k=-1)
    return _log_likelihood(a, b) @ weights, gradient, information
