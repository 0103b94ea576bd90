"""The best subset of each size among the columns of a small least-squares problem, |z - R c|^2.

The state is a sweep of the problem in orthogonal form, so the condition number is never squared:

    vectors[m]   for a kept column, its row of the kept columns' pseudoinverse; for a dropped one,
                 its part outside their span
    shares[i, j] the coefficient of kept column i when dropped column j is fitted on the kept ones,
                 and minus that at [j, i]
    residuals    of z

Dropping a column and adding one are then the same O(M^2) update, and the gain from any exchange of
the two has a closed form. Column 0, the intercept, always stays.
"""

from typing import NamedTuple

import numpy as np

from pymars._numeric.arrays import Flags, Floats, Integers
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


class Pivots(NamedTuple):
    kept: Flags  # (M,)
    vectors: Floats  # (M, M)
    shares: Floats  # (M, M)
    residuals: Floats  # (n_targets, M)
    targets: Floats  # (n_targets, M) z
    norms: Floats  # (M,) of the vectors, squared
    products: Floats  # (M, n_targets) the vectors' products with z


@kernel(reorder=True, inner=True)
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel(inner=True)
def _add(total: Floats, share: float, addition: Floats) -> None:
    for i in range(len(total)):
        total[i] += share * addition[i]


@kernel(inner=True)
def _measure(state: Pivots) -> float:
    """Refresh the norms and products, and return the loss."""
    kept, vectors, _, residuals, targets, norms, products = state
    loss = 0.0
    for k in range(len(targets)):
        loss += _dot(residuals[k], residuals[k])
    for m in range(len(kept)):
        norms[m] = _dot(vectors[m], vectors[m])
        for k in range(len(targets)):
            products[m, k] = _dot(vectors[m], targets[k] if kept[m] else residuals[k])
    return loss


@kernel(inner=True)
def _toggle(state: Pivots, p: int) -> float:
    """Drop column p if it is kept, and otherwise add it. Return the loss."""
    kept, vectors, shares, residuals, _, norms, products = state
    pivot, scale = vectors[p], 1.0 / norms[p]
    for m in range(len(kept)):
        if kept[m] != kept[p]:
            _add(vectors[m], shares[p, m] * scale, pivot)
        elif m != p:
            overlap = _dot(vectors[m], pivot) * scale
            _add(vectors[m], -overlap, pivot)
            _add(shares[m], -overlap, shares[p])
            shares[m, p] = -overlap
    kept[p] = not kept[p]
    for m in range(len(kept)):
        if kept[m] != kept[p]:
            for j in range(len(kept)):
                if kept[j] == kept[p]:
                    shares[j, m] = -shares[m, j]
    for k in range(len(residuals)):
        _add(residuals[k], (-scale if kept[p] else scale) * products[p, k], pivot)
    for i in range(len(pivot)):
        pivot[i] *= scale
    return _measure(state)


@kernel(inner=True)
def _best_drop(state: Pivots, margin: float) -> int:
    """The kept column whose loss costs least: |a[i]|^2 / n[i], for `products` a and `norms` n.

    Here and below, moves within `margin` are tied, and then later columns go and earlier ones stay.
    """
    least, leaving = np.inf, 0
    for i in range(len(state.kept) - 1, 0, -1):
        if state.kept[i]:
            cost = _dot(state.products[i], state.products[i]) / state.norms[i]
            if cost < least - margin:
                least, leaving = cost, i
    return leaving


@kernel(inner=True)
def _best_addition(state: Pivots, margin: float) -> int:
    """The dropped column that would gain most: |a[j]|^2 / n[j]."""
    most, entering = -np.inf, 0
    for j in range(1, len(state.kept)):
        if not state.kept[j]:
            gain = _dot(state.products[j], state.products[j]) / state.norms[j]
            if gain > most + margin:
                most, entering = gain, j
    return entering


@kernel(inner=True)
def _best_exchange(state: Pivots, margin: float) -> tuple[int, int, float]:
    """The column i to drop, the column j to add, and the change in loss. With s = shares[i, j],

    change = |a[i]|^2 / n[i] - |a[j] + a[i] s / n[i]|^2 / (n[j] + s^2 / n[i])
    """
    kept, _, shares, _, _, norms, products = state
    best, leaving, entering = np.inf, 0, 0
    for i in range(len(kept) - 1, 0, -1):
        if not kept[i]:
            continue
        cost = _dot(products[i], products[i]) / norms[i]
        for j in range(1, len(kept)):
            if kept[j]:
                continue
            gain, ratio = 0.0, shares[i, j] / norms[i]
            for k in range(products.shape[1]):
                gain += (products[j, k] + ratio * products[i, k]) ** 2
            change = cost - gain / (norms[j] + ratio * shares[i, j])
            if change < best - margin:
                best, leaving, entering = change, i, j
    return leaving, entering, best


@kernel(inner=True)
def _exchange(state: Pivots, loss: float, rss: float, floor: float) -> float:
    """Exchange columns while that lowers the loss, and return the loss."""
    for _ in range(4 * len(state.kept)):  # only rounding could make a cycle
        margin = TIE * (rss + loss) + floor
        leaving, entering, change = _best_exchange(state, margin)
        if not change < -margin:
            break
        _toggle(state, entering)
        loss = _toggle(state, leaving)
    return loss


@kernel(inner=True)
def _solve(state: Pivots, columns: Floats, room: Floats, out: Floats) -> None:
    """Overwrite `out`, (M, n_targets), with the coefficients, and the residuals with their own.

    Two rounds of the corrected seminormal equations take out the rounding of earlier updates.
    """
    kept, vectors, _, residuals, targets, _, products = state
    for k in range(len(targets)):
        for m in range(len(kept)):
            out[m, k] = products[m, k] if kept[m] else 0.0
        for round_ in range(3):
            for i in range(len(kept)):
                residuals[k, i], room[i] = targets[k, i], 0.0
            for m in range(len(kept)):
                _add(residuals[k], -out[m, k], columns[m])
            if round_ == 2:  # the last round only takes the residuals
                break
            for m in range(len(kept)):
                if kept[m]:
                    _add(room, _dot(columns[m], residuals[k]), vectors[m])
            for m in range(len(kept)):
                out[m, k] += _dot(vectors[m], room) if kept[m] else 0.0


@kernel()
def improve_subsets(
    state: Pivots,
    columns: Floats,
    rss: float,
    floor: float,
    room: Floats,
    members: Flags,
    losses: Floats,
    coefficients: Floats,
) -> None:
    """Improve `members[k]`, a subset of k + 1 columns with the loss `losses[k]`, in place.

    From the state with every column kept, it goes down through the sizes and up again. Each starts
    from its neighbour and from the best subset known, and exchanges until that no longer helps.
    `columns` is R', `rss` the loss outside the problem, and `floor` a loss that is only rounding.
    """
    n_columns, kept, loss = len(members), state.kept, _measure(state)
    for step in range(1, 2 * n_columns):
        size = abs(n_columns - step)  # less one
        if step > 1:
            margin = TIE * (rss + loss) + floor
            is_descending = step <= n_columns
            moved = _best_drop(state, margin) if is_descending else _best_addition(state, margin)
            loss = _exchange(state, _toggle(state, moved), rss, floor)
        if loss > losses[size] - TIE * (rss + loss) - floor:
            for adding in (True, False):
                for m in range(n_columns):
                    if members[size, m] == adding and kept[m] != adding:
                        loss = _toggle(state, m)
            loss = _exchange(state, loss, rss, floor)
        if step >= n_columns:
            _solve(state, columns, room, coefficients[size])
            loss = _measure(state)
        losses[size] = loss
        for m in range(n_columns):
            members[size, m] = kept[m]
