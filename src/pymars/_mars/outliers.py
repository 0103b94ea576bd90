"""Find where a least-squares forward pass stopped learning and began to chase outliers.

GCV takes the noise to be alike on every row. With long tails, a narrow term through one extreme
response gains many times its charge, and then blows up on new rows. The noise under such a step
is far above the average, which shows it up.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Shard, Sums
from pymars._glm.objective import Fit, Objective
from pymars._glm.quadratic import Quadratic
from pymars._model.equation import Program
from pymars._numeric.arrays import Floats
from pymars._numeric.solver import invert_triangle

_LONG_TAILS = 6.0  # kurtosis, which is 3 for normal noise
TEMPTING = 8.0  # variances: a gain that the default penalty would pay for
_CONVINCING = 25.0  # more than the best of many candidates gains from noise
_NOISIER = 2.0  # times the variance of the rows at large


class Evidence(NamedTuple):
    """What the steps of a forward pass rest on. The first step is the starting fit."""

    n_sound: int  # the steps before the first that chased outliers
    press: Floats  # after each step, the sum of the squared leave-one-out errors


def has_long_tails(objective: Objective, fit: Fit) -> bool:
    return bool(fit.loss) and any(
        _is_long_tailed(objective, judged) for judged in (objective.null, fit)
    )


def weigh_steps(objective: Objective, fit: Fit, quadratic: Quadratic, sizes: list[int]) -> Evidence:
    """Given the size after each step.

    The cut is at the first tempting gain that rests on noisy rows, after the last convincing one.
    """
    units = invert_triangle(quadratic.factors[0]).T
    problem = objective.compile(fit.terms), units, quadratic.explained, quadratic.scales
    noise, press = objective.rows.sum(_left_out_errors, *problem, sizes)
    by_term = ((quadratic.scales * quadratic.explained) ** 2).sum(axis=0)
    gains = np.array([by_term[low:high].sum() for low, high in pairwise(sizes)])
    variances = (fit.loss + gains[::-1].cumsum()[::-1] - gains) / objective.rows.n_samples
    convincing = np.flatnonzero(gains > _CONVINCING * np.maximum(noise[1:], variances))
    fragile = np.flatnonzero((gains > TEMPTING * variances) & (noise[1:] > _NOISIER * variances))
    cut = min(fragile[fragile > convincing.max(initial=-1)], default=len(gains))
    return Evidence(1 + int(cut), press)


def _is_long_tailed(objective: Objective, fit: Fit) -> bool:
    predictions = objective.predictions(fit)
    unit = math.sqrt(fit.dispersion) or 1.0  # so that fourth powers stay within range

    def powers(y: Floats, eta: Floats) -> Floats:
        squares = np.square((y - eta) / unit)
        return np.vstack([squares, np.square(squares)])

    second, fourth = np.split(predictions.mean(powers), 2)
    return bool((fourth > _LONG_TAILS * second**2).any())


def _left_out_errors(
    shard: Shard,
    program: Program,
    units: Floats,
    explained: Floats,
    scales: Floats,
    sizes: list[int],
) -> Sums:
    """With each row left out in turn: the variance on the rows that each step rests on, which is
    the sandwich estimate HC3 for its orthonormal columns, and the sum of squares over all rows.
    """
    noise, press = np.zeros(len(sizes)), np.zeros(len(sizes))
    for block in shard.blocks():
        columns = units @ program.design(block.x)
        residuals = block.y - block.shifted(np.zeros(block.y.shape))
        weights = block.weights / np.maximum(block.counts, 1)  # of one repeat of a row
        spare = np.ones(len(weights))  # 1 less each row's leverage so far
        for step, (low, high) in enumerate(pairwise([0, *sizes])):
            residuals -= explained[:, low:high] @ columns[low:high]
            leverages = (columns[low:high] ** 2).sum(axis=0) * weights
            spare -= leverages
            errors = ((scales * residuals) ** 2).sum(axis=0) / np.maximum(spare, 1e-6) ** 2
            noise[step] += errors @ (leverages * block.weights) / (high - low)
            press[step] += errors @ block.weights
    return noise, press
