"""Sums over the rows at risk. `y` is as `_glm/losses/cox.py` describes it."""

from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.jit import kernel


@kernel()
def add_risks(y: Floats, risks: Floats, weights: Floats, sums: Floats) -> None:
    """By time, add the risk that leaves less that which enters, and the events' own, in columns."""
    for i in range(len(risks)):
        last, first, risk = int(y[3, i]), int(y[4, i]), weights[i] * risks[i]
        sums[last, 0] += risk
        sums[last, 1] += y[0, i] * risk
        if first:
            sums[first, 0] -= risk


@kernel()
def cox(
    y: Floats, eta: Floats, baseline: Floats, deviance: Floats, gradient: Floats, expected: Floats
) -> None:
    """`expected` holds exp(eta) on entry. `baseline` is one output's part of `Cox.baseline`."""
    for i in range(len(eta)):
        event, last, first = y[0, i], int(y[3, i]), int(y[4, i])
        expected[i] *= baseline[last, 0] - event * baseline[last, 1] - baseline[first, 0]
        gradient[i] = event - expected[i]
        # The gradients sum to 0, and give each row its own share of the deviance.
        deviance[i] = 2 * (event * (baseline[last, 2] - eta[i]) - gradient[i])


@kernel()
def expected_by_stretch(
    y: Floats, risks: Floats, baseline: Floats, edges: Floats, out: Floats
) -> None:
    """Split each row's expected events where the cumulative hazard reaches each of the edges."""
    for i in range(len(risks)):
        last, reached = int(y[3, i]), baseline[int(y[4, i]), 0]
        leaving = baseline[last, 0] - y[0, i] * baseline[last, 1]
        for k in range(len(edges)):
            further = min(max(edges[k], reached), leaving)
            out[k, i], reached = risks[i] * (further - reached), further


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
