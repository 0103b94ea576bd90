"""Find the best set of levels for one parent and one categorical input."""

import math

from pymars._numeric.arrays import Flags, Floats, Integers
from pymars._numeric.kernels.histograms import COUNT, WEIGHT
from pymars._numeric.kernels.jit import kernel
from pymars._numeric.kernels.scores import DEPENDENT, TIE


@kernel(inner=True)
def set_freedom(n_levels: int, n_chosen: int) -> float:
    """Degrees of freedom spent on choosing a set: the log of how many there are of its size.

    The best of K tries gains about 2 log K variances on pure noise, and GCV charges about two
    variances a degree. Two levels leave no choice, hence the log 2.
    """
    ways = math.lgamma(n_levels + 1) - math.lgamma(n_chosen + 1)
    return max(0.0, ways - math.lgamma(n_levels - n_chosen + 1) - math.log(2.0))


@kernel(inner=True)
def _rank_by_mean(residual: Floats, support: Floats, order: Integers) -> None:
    """Sort `order` by falling mean residual. Insertion sort: stable, and quick on a few levels."""
    for i in range(1, len(order)):
        level, k = order[i], i
        mean = residual[level] / support[level, WEIGHT]
        while k > 0 and residual[order[k - 1]] < mean * support[order[k - 1], WEIGHT]:
            order[k] = order[k - 1]
            k -= 1
        order[k] = level


@kernel()
def best_level_set(
    support: Floats,
    projections: Floats,
    residuals: Floats,
    n_ordered: int,
    endspan: float,
    freedom_penalty: float,
    scratch: tuple[Integers, Floats, Floats],
    chosen: Flags,
) -> tuple[float, float]:
    """Overwrite `chosen` with the best set; return its gain less its charge, and its freedom.

    For a set S, gain = |sum <c, r>|^2 / (sum <c, c> - |sum Q'c|^2) over the levels c in S, from
    `residuals` (n_responses, n_cells), `support` and `projections` (rank, n_cells). The sets tried
    are single levels, and runs from either end of the levels sorted by mean residual, or of the
    first `n_ordered` levels as they stand. A set holds at most half of the parent's rows, and
    never the last cell, where rare levels are pooled.
    A degree of freedom costs `freedom_penalty`.
    """
    rank, n_cells = projections.shape
    order, inside, products = scratch
    n_listed, total = 0, support[-1, COUNT]
    for level in range(n_cells - 1):
        total += support[level, COUNT]
        if level < n_ordered or support[level, WEIGHT] > 0.0:
            order[n_listed] = level
            n_listed += 1
    n_runs, n_ranked = (2, n_ordered) if n_ordered else (2 * len(residuals), n_listed)
    best = best_freedom = 0.0
    for run in range(n_runs + n_listed - n_ordered):
        if run >= n_runs:
            first, stride, length = n_ordered + run - n_runs, 1, 1
        elif run % 2:
            first, stride, length = n_ranked - 1, -1, n_ranked
        else:
            first, stride, length = 0, 1, n_ranked
            if not n_ordered:
                _rank_by_mean(residuals[run // 2], support, order[:n_ranked])
        inside.fill(0.0)
        products.fill(0.0)
        weight = count = 0.0
        for size in range(1, length + 1):
            level = order[first + stride * (size - 1)]
            weight += support[level, WEIGHT]
            count += support[level, COUNT]
            if 2 * count > total:
                break
            norm, explained = weight, 0.0
            for q in range(rank):
                inside[q] += projections[q, level]
                norm -= inside[q] ** 2
            for response in range(len(residuals)):
                products[response] += residuals[response, level]
                explained += products[response] ** 2
            if count < endspan or norm <= DEPENDENT * weight:
                continue
            freedom = 0.0 if n_ordered else set_freedom(n_listed, size)
            gain = explained / norm - freedom_penalty * freedom
            if gain > best * (1 + TIE):
                best, best_freedom = gain, freedom
                chosen.fill(False)
                for k in range(size):
                    chosen[order[first + stride * k]] = True
    return best, best_freedom
