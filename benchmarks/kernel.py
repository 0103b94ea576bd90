"""The hot loops' vector instructions, and how near the main kernel runs to the machine's limits."""

import re

import numba
import numpy as np
from common import best_seconds, full_search, print_header, print_row, uniform
from threadpoolctl import threadpool_limits

from pymars._mars.search import pairs
from pymars._numeric.kernels import histograms, scores, terms
from pymars._numeric.kernels.jit import aligned
from pymars._numeric.kernels.simd import add_to_cell, load

KERNELS = [
    histograms.add_histograms,
    terms.stack_values,
    terms.add_products,
    scores.integrate,
    scores.downdate,
    scores.score_pairs,
]
# Packed arithmetic on doubles: x86's on 256 or 512 bits, and Arm's on 128.
VECTOR = re.compile(
    r"\bv(?:add|sub|mul|div|fn?m\w+)pd\b.*%[yz]mm|\bf(?:add|sub|mul|div|ml[as])\b.*\.2d"
)
CELLS, ROUNDS = 66, 2_000
FLOPS = 12  # in one update: four lanes, each with an addition and a multiply-add


@numba.njit
def bare_scatter(histogram, cells, lanes):
    """The least that an update can do: two vectors added to a random cell, all within L1."""
    for _ in range(ROUNDS):
        for k in range(len(cells)):
            product = load(lanes, k)
            add_to_cell(histogram, cells[k], product, product)


def recorded_sweeps():
    """The arguments of the main kernel's calls in the large workload."""
    calls = []

    def record(*arguments):
        calls.append(arguments)
        histograms.add_histograms(*arguments)

    pairs.add_histograms = record
    full_search(51, n_jobs=1).fit(*uniform(100_000, 20))
    return calls


def updates(x, targets, weights, _counts, _bins, _rows, _cells, code, combinations, *rest):
    """How many times one call adds to a cell."""
    _partners, groups, scratch, *_ = rest
    values = np.empty((len(scratch.values), len(weights)))
    terms.stack_values(x, targets, 0, len(weights), code, combinations, values)
    multipliers, first, stop, _, tiles, support = groups.T
    n_rows = np.count_nonzero(values[multipliers], axis=1)
    return int(n_rows @ ((stop - first) * (tiles + (support >= 0))))


def assembly(kernel):
    """Compiled afresh, since code from Numba's cache cannot be inspected."""
    fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)
    fresh.compile(kernel.signatures[0])
    return fresh.inspect_asm(kernel.signatures[0])


def main():
    calls = recorded_sweeps()
    print_header("kernel", "vector arithmetic instructions")
    for kernel in KERNELS:
        print_row(kernel.__name__, len(VECTOR.findall(assembly(kernel))))

    count = sum(updates(*call) for call in calls)
    rate = count / best_seconds(lambda: [histograms.add_histograms(*call) for call in calls])
    cells = np.random.default_rng(0).integers(CELLS, size=512, dtype=np.uint32)
    histogram, lanes = aligned(8 * CELLS), aligned(4 * len(cells))
    histogram[:], lanes[:] = 0.0, 1.0
    limit = ROUNDS * len(cells) / best_seconds(bare_scatter, histogram, cells, lanes)
    square = np.ones((1_000, 1_000))
    with threadpool_limits(1):
        peak = 2 * len(square) ** 3 / best_seconds(np.matmul, square, square)
    print_header("on one core", "rate", "the main kernel's share")
    print_row("the main kernel, on large", f"{rate / 1e6:.0f} million updates a second", "")
    print_row("a bare scatter in L1", f"{limit / 1e6:.0f} million a second", f"{rate / limit:.0%}")
    print_row("BLAS's matrix product", f"{peak / 1e9:.0f} GFLOP/s", f"{FLOPS * rate / peak:.0%}")


if __name__ == "__main__":
    main()
