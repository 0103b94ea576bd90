"""Add and remove columns of a least-squares fit, using only its small triangular factor."""

import numpy as np

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.scores import DEPENDENT, TIE


@kernel(reorder=True)
def orthonormalise(
    gram: Floats, norms: Floats, order: Integers, directions: Floats
) -> tuple[int, float]:
    """Gram-Schmidt on the columns in `order`, given only their inner products.

    A column is passed over if too little of `norms[column]`, its original squared norm, is left.
    Row k of `directions`, zero on entry, becomes the k-th unit vector in terms of the columns, and
    `order[k]` its column. Returns how many were kept, and the least share that one had left.
    """
    size, n_kept, least = len(gram), 0, 1.0
    for position in range(len(order)):
        column = order[position]
        new, left = directions[n_kept], gram[column, column]
        new[column] = 1.0
        for k in range(n_kept):
            overlap = 0.0
            for i in range(size):
                overlap += directions[k, i] * gram[column, i]
            for i in range(size):
                new[i] -= overlap * directions[k, i]
            left -= overlap * overlap
        independent = left > DEPENDENT * norms[column] and norms[column] > 0.0
        scale = 1.0 / np.sqrt(left) if independent else 0.0
        for i in range(size):
            new[i] *= scale
        if independent:
            order[n_kept], least = column, min(least, left / norms[column])
            n_kept += 1
    return n_kept, least


@kernel(reorder=True)
def eliminate(
    inverse: Floats, explained: Floats, floor: float, order: Integers, costs: Floats
) -> None:
    """Drop columns one at a time, always the one that adds least to the RSS.

    With B = QR, `inverse` holds rows of R^-1 and is overwritten; `explained` is (Q'y)'. Dropping
    column i costs |t Q'y|^2 / |t|^2 for its row t, and projects t out of the other rows. Costs
    below `floor` count as 0, and of tied columns the latest goes. Fills `order` and `costs`.
    """
    n_columns, size = inverse.shape
    for column in range(n_columns):
        order[column] = column
    for step in range(n_columns):
        worst, least, worst_length = 0, np.inf, 1.0
        for position in range(step, n_columns):
            column = order[position]
            row, length, cost = inverse[column], 0.0, 0.0
            for i in range(size):
                length += row[i] * row[i]
            for response in range(len(explained)):
                coefficient = 0.0
                for i in range(size):
                    coefficient += row[i] * explained[response, i]
                cost += coefficient * (coefficient / length)
            cost = cost if cost > floor else 0.0
            if cost <= least * (1 + TIE):
                worst, least, worst_length = position, cost, length
        loser, costs[step] = order[worst], least
        for position in range(worst, step, -1):
            order[position] = order[position - 1]
        order[step], dropped = loser, inverse[loser]
        for position in range(step + 1, n_columns):
            row, overlap = inverse[order[position]], 0.0
            for i in range(size):
                overlap += row[i] * dropped[i]
            overlap /= worst_length
            for i in range(size):
                row[i] -= overlap * dropped[i]
