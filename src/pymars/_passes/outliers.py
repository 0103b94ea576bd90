"""Find where a least-squares forward pass stopped learning and began to chase outliers.

GCV takes the noise to be alike on every row. With long tails, a narrow term through one extreme
response gains many times its charge, and then blows up on new rows. The noise under such a step
is far above the average, which shows it up.
"""

from itertools import pairwise

import numpy as np

from pymars._core.arrays import Floats
from pymars._core.solver import invert_triangle
from pymars._model.program import Program
from pymars._optimisers.objective import Fit, Objective
from pymars._rows.rows import Sums
from pymars._rows.shard import Shard

_LONG_TAILS = 6.0  # kurtosis, which is 3 for normal noise
_TEMPTING = 8.0  # variances: a gain that the default penalty would pay for
_CONVINCING = 25.0  # more than the best of many candidates gains from noise
_NOISIER = 2.0  # times the variance of the rows at large


def sound_steps(objective: Objective, fit: Fit, sizes: list[int]) -> int:
    """How many steps to keep, given the size after each.

    The cut is at the first tempting gain that rests on noisy rows, after the last convincing one.
    """
    quadratic = objective.quadratic
    assert quadratic is not None
    if (
        len(sizes) == 1
        or not fit.loss
        or not any(_has_long_tails(objective, own) for own in (objective.null, fit))
    ):
        return len(sizes)
    units = invert_triangle(quadratic.factors[0]).T
    problem = objective.compile(fit.terms), units, quadratic.explained, quadratic.scales
    (noise,) = objective.rows.sum(_noise_under_steps, *problem, sizes)
    gains = np.add.reduceat(((quadratic.scales * quadratic.explained) ** 2).sum(axis=0), sizes[:-1])
    variances = (fit.loss + gains[::-1].cumsum()[::-1] - gains) / objective.rows.n_samples
    convincing = np.flatnonzero(gains > _CONVINCING * np.maximum(noise, variances))
    fragile = np.flatnonzero((gains > _TEMPTING * variances) & (noise > _NOISIER * variances))
    return 1 + int(min(fragile[fragile > convincing.max(initial=-1)], default=len(gains)))


def _has_long_tails(objective: Objective, fit: Fit) -> bool:
    predictions = objective.predictions(fit)
    variances = predictions.mean(lambda y, eta: np.square(y - eta))[:, None]
    kurtoses = predictions.mean(lambda y, eta: np.square(np.square(y - eta) / variances))
    return bool((kurtoses > _LONG_TAILS).any())


def _noise_under_steps(
    shard: Shard,
    program: Program,
    units: Floats,
    explained: Floats,
    scales: Floats,
    sizes: list[int],
) -> Sums:
    """The residual variance on the rows that each step rests on, with each row left out in turn.

    It is the sandwich estimate HC3 for the step's own orthonormal columns.
    """
    noise = np.zeros(len(sizes) - 1)
    for block in shard.blocks():
        columns = units @ program.design(block.x)
        residuals = block.y - block.shifted(explained[:, : sizes[0]] @ columns[: sizes[0]])
        own_weights = block.weights / np.maximum(block.counts, 1)  # of one repeat of a row
        spare = (
            1 - (columns[: sizes[0]] ** 2).sum(axis=0) * own_weights
        )  # less each row's leverage so far
        for step, (low, high) in enumerate(pairwise(sizes)):
            residuals = residuals - explained[:, low:high] @ columns[low:high]
            leverages = (columns[low:high] ** 2).sum(axis=0) * own_weights
            spare -= leverages
            errors = ((scales * residuals) ** 2).sum(axis=0) / np.maximum(spare, 1e-6) ** 2
            noise[step] += errors @ (leverages * block.weights) / (high - low)
    return (noise,)
