"""Score the user's own kinds of factor.

Nothing is known of their shape, so each is evaluated at every knot, at every step, and scored with
matrix products.
"""

import numpy as np

from pymars._data.rows import Shard, Sums
from pymars._mars.search.basis import Basis
from pymars._mars.search.candidates import CandidateTable
from pymars._mars.search.rules import Rules
from pymars._mars.search.split import Split
from pymars._model.equation import Program, evaluate_custom
from pymars._model.factors import HingeFunction
from pymars._numeric.arrays import Floats
from pymars._numeric.kernels.scores import DEPENDENT, TIE

_KNOTS_AT_ONCE = 64


def best_custom_split(basis: Basis, table: CandidateTable, rules: Rules) -> Split | None:
    """The best pair of custom factors, over the knots that the table's spans allow."""
    grid, best = table.grid, None
    parents = basis.compile(table.parents)
    for kind in rules.custom_types:
        for j, variable in enumerate(grid.inputs):
            allowed = table.spaced[: len(table.parents), grid.cells_of(j)][:, :-2]
            usable = np.flatnonzero(allowed.any(axis=0))
            for start in range(0, len(usable), _KNOTS_AT_ONCE):
                cells = usable[start : start + _KNOTS_AT_ONCE]
                knots = grid.knots[j].searched[cells].tolist()
                factors = [kind(variable, knot, sign) for sign in (1, -1) for knot in knots]
                products, raw = basis.rows.sum(
                    _products, basis.program, basis.coefficients, parents, factors
                )
                gains = _pair_gains(basis, products, raw) * allowed[:, cells]
                for flat in np.argsort(-gains, axis=None, kind="stable"):
                    p, k = divmod(int(flat), len(knots))
                    if gains[p, k] <= (best.gain * (1 + TIE) if best else 0.0):
                        break
                    if rules.accepts_knot(table.parents[p], kind, variable, knots[k]):
                        best = Split(table.parents[p], variable, knots[k], float(gains[p, k]), kind)
    return best


def _products(
    shard: Shard,
    program: Program,
    coefficients: Floats,
    parents: Program,
    factors: list[HingeFunction],
) -> Sums:
    """For each parent times each factor, inner products with the terms and residuals, and within
    each pair.
    """
    design = program.design(shard.x)
    stack = np.vstack([design, shard.targets - coefficients.T @ design])
    values = np.array([evaluate_custom(factor, shard.x) for factor in factors])
    first, second = np.split(values, 2)
    multipliers = parents.design(shard.x)
    products = np.array([(stack * (p * shard.working_weights)) @ values.T for p in multipliers])
    squares = multipliers**2 * shard.working_weights
    within = [squares @ (a * b).T for a, b in ((first, first), (first, second), (second, second))]
    return products, np.array(within)


def _pair_gains(basis: Basis, products: Floats, raw: Floats) -> Floats:
    """The 2 x 2 solve for each parent and knot, skipping a factor that adds no rank."""
    rank = len(basis.terms)
    u, v = np.split(basis.directions @ products[:, :rank], 2, axis=2)
    aligned_first, aligned_second = np.split(products[:, rank:], 2, axis=2)

    def reciprocal(left: Floats, norm: Floats) -> Floats:
        return np.divide(1, left, out=np.zeros_like(left), where=left > 1e3 * DEPENDENT * norm)

    per_first = reciprocal(raw[0] - (u * u).sum(axis=1), raw[0])
    shared = raw[1] - (u * v).sum(axis=1)
    per_second = reciprocal(raw[2] - (v * v).sum(axis=1) - shared**2 * per_first, raw[2])
    aligned_second = aligned_second - (shared * per_first)[:, None] * aligned_first
    gains = (aligned_first**2).sum(axis=1) * per_first + (aligned_second**2).sum(
        axis=1
    ) * per_second
    return np.asarray(gains)
