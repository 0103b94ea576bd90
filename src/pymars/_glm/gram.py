"""Inner products of terms and targets over one shard: the sums behind every Gram matrix."""

from functools import lru_cache

import numpy as np

from pymars._data.rows import Sums
from pymars._data.shard import Shard
from pymars._model.program import Program
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.products import add_products
from pymars._numeric.kernels.scratch import stack_scratch
from pymars._numeric.kernels.terms import BLOCK

_NONE = np.empty((0, 0))


def products(shard: Shard, program: Program, combinations: Floats, first: int) -> Sums:
    """Inner products of every value with each from `first` on; see `symmetrised`."""
    return (_products(shard, program, shard.targets, shard.working_weights, combinations, first),)


def later_products(shard: Shard, program: Program, first: int) -> Sums:
    """The terms' weighted inner products with those from `first` on; only the upper triangle."""
    return (_products(shard, program, shard.y[:0], shard.weights, _NONE, first),)


def with_terms(shard: Shard, program: Program, targets: Floats, working_weights: Floats) -> Floats:
    """Each target's inner product with each term, (n_targets, n_terms)."""
    n_terms = program.n_terms
    return _products(shard, program, targets, working_weights, _NONE, n_terms, n_terms).T.copy()


def gram_matrix(shard: Shard, program: Program, targets: Floats, working_weights: Floats) -> Floats:
    """The full matrix of inner products of the terms and then the targets."""
    return symmetrised(_products(shard, program, targets, working_weights, _NONE, 0))


def _products(
    shard: Shard,
    program: Program,
    targets: Floats,
    working_weights: Floats,
    combinations: Floats,
    first: int,
    n_wanted: int | None = None,
) -> Floats:
    n_values = program.n_terms + len(targets) + len(combinations)
    n_wanted = n_wanted or n_values
    out = np.zeros((n_wanted + n_wanted % 2, -(-(n_values - first) // 4) * 4))
    x = program.inputs(shard.x)
    values = stack_scratch(n_values + 4, BLOCK // 2)
    add_products(
        x, targets, working_weights, program.code, combinations, first, n_values, values, out
    )
    return out[:n_wanted, : n_values - first]


def symmetrised(square: Floats) -> Floats:
    """Complete a matrix of inner products of which only the upper triangle was taken."""
    return np.where(_lower_triangle(len(square)), square.T, square)


@lru_cache(maxsize=64)
def _lower_triangle(size: int) -> Flags:
    return np.tri(size, dtype=bool)
