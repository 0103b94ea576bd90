"""Data, timers and table printing that the benchmarks share."""

import argparse
import time
import tracemalloc

import numpy as np

from pymars import MARS


def friedman(x):
    """Friedman's first test function, of the first five columns."""
    product = 10 * np.sin(np.pi * x[:, 0] * x[:, 1])
    return product + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def uniform(rows, inputs, seed=0):
    """Uniform inputs, and Friedman's first function of them with unit noise."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, inputs))
    return x, friedman(x) + rng.standard_normal(rows)


def full_search(terms, degree=2, estimator=MARS, **options):
    """An estimator with early stopping off, so that every run does the same work."""
    return estimator(max_terms=terms, max_degree=degree, threshold=0, **options)


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def best_seconds(function, *args, **kwargs):
    """The best of three calls, or of up to twenty quick ones, after an untimed call."""
    function(*args, **kwargs)
    times = []
    while len(times) < 3 or (len(times) < 20 and sum(times) < 1):
        times.append(seconds(function, *args, **kwargs))
    return min(times)


def peak_megabytes(function, *args):
    """The most memory that one call holds at once, beyond what was allocated before it."""
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def chosen(names, description, parents=()):
    """The names given on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=description, parents=parents)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(names)}; the default is all")
    given = parser.parse_args().names
    if unknown := [name for name in given if name not in names]:
        parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(names)}")
    return given or list(names)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
