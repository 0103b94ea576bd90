"""Count pairs of rows by their ranks."""

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.jit import kernel


@kernel()
def count_lower(ranks: Integers, changes: Floats, tree: Floats, lower: Floats) -> None:
    """Add each weight in `changes` at its rank in turn, in Fenwick's (1994) tree, zero on entry.

    `lower[i]` becomes the weight so far at ranks below `ranks[i]`, and half of that at it.
    """
    for i in range(len(ranks)):
        total = 0.0
        for node in (ranks[i], ranks[i] + 1):
            while node > 0:
                total += tree[node]
                node -= node & -node
        lower[i], node = total / 2, ranks[i] + 1
        while node < len(tree):
            tree[node] += changes[i]
            node += node & -node
