"""How time and memory respond to rows, threads, weights and messy columns; prediction; start-up."""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np
import pandas as pd
import peers
from common import (
    best_seconds,
    chosen,
    full_search,
    peak_megabytes,
    print_header,
    print_row,
    seconds,
    uniform,
)

FIRST_FIT = """
import numpy as np, pymars
x = np.random.default_rng(0).random((1000, 10))
pymars.MARS(max_degree=2).fit(x, np.sin(3 * x[:, 0] * x[:, 1]) + x[:, 2])
"""
BARE_IMPORT = "import numba, pandas, scipy.linalg, sklearn.base"


def huge(rows=1_000_000):
    model = full_search(41)
    small = best_seconds(model.fit, *uniform(rows // 10, 10))
    yield f"{rows // 10:,} x 10, 41 terms", f"{small:.3g} s"
    x, y = uniform(rows, 10)
    memory = peak_megabytes(model.fit, x, y)
    time = min(seconds(model.fit, x, y) for _ in range(2))
    yield f"{rows:,} x 10, 41 terms", f"{time:.3g} s ({time / small:.1f}x)"
    yield "memory beyond the input", f"{memory:.0f} MB"


def threads(rows=100_000):
    x, y = uniform(rows, 20)
    # In turns, so that both meet the same spells of noise.
    turns = [[seconds(full_search(51, n_jobs=n).fit, x, y) for n in (1, 2)] for _ in range(12)]
    one, two = np.min(turns, axis=0)
    yield f"{rows:,} x 20, 51 terms, 1 thread", f"{one:.3g} s"
    yield "2 threads", f"{two:.3g} s ({one / two:.2f}x as fast)"


def predict(rows=1_000_000):
    x, y = uniform(1_000, 10)
    x_new, _ = uniform(rows, 10, seed=1)
    model = full_search(30, pruning="none").fit(x, y)
    time = best_seconds(model.predict, x_new)
    yield f"{rows:,} rows, 30 terms", f"{time:.3g} s, {rows / time / 1e6:.1f} million rows a second"
    if run := peers.r_earth(x, y, x_new, terms=61, degree=2, keep=30):
        ratio = run.predict_seconds / time
        yield f"R earth, {run.n_terms} terms", f"{run.predict_seconds:.3g} s ({ratio:.1f}x)"


def one_row(calls=1_000):
    x, y = uniform(1_000, 10)
    model, row = full_search(30, pruning="none").fit(x, y), x[:1]
    time = min(timeit.repeat(lambda: model.predict(row), number=calls, repeat=5)) / calls
    yield "one row from an array, 30 terms", f"{time * 1e6:.1f} µs"


def memory(rows=1_000):
    x, y = uniform(rows, 20)
    model = full_search(50).fit(x, y)
    yield f"{rows:,} x 20, 50 terms, degree 2", f"{peak_megabytes(model.fit, x, y):.1f} MB"


def messy(rows=50_000):
    x, y = uniform(rows, 12)
    clean = pd.DataFrame(x).add_prefix("x")
    table = clean.copy()
    for column, levels in {"x4": 5, "x10": 8, "x11": 20}.items():
        table[column] = pd.cut(table[column], levels, labels=[f"c{i}" for i in range(levels)])
    table = table.mask(np.random.default_rng(1).random(x.shape) < 0.1)
    base, time = (best_seconds(full_search(41).fit, frame, y) for frame in (clean, table))
    yield f"{rows:,} x 12, 41 terms, clean numbers", f"{base:.3g} s"
    yield "10% gaps and 3 category columns", f"{time:.3g} s ({time / base:.2f}x)"


def weights(rows=50_000):
    x, y = uniform(rows, 10)
    model = full_search(41)
    base = best_seconds(model.fit, x, y)
    weight = np.random.default_rng(1).uniform(0.5, 2, rows)
    time = best_seconds(model.fit, x, y, sample_weight=weight)
    yield f"{rows:,} x 10, 41 terms, no weights", f"{base:.3g} s"
    yield "with weights", f"{time:.3g} s ({time / base:.2f}x)"


def startup():
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}

        def process(code):
            command = [sys.executable, "-c", code]
            return seconds(subprocess.run, command, env=environment, check=True)

        yield "first fit, with imports and compilation", f"{process(FIRST_FIT):.1f} s"
        bare, later = np.min([[process(BARE_IMPORT), process(FIRST_FIT)] for _ in range(5)], axis=0)
        yield "importing the dependencies alone", f"{bare:.2f} s"
        yield "a later process, with imports", f"{later:.2f} s ({later / bare:.2f}x)"


PARTS = {
    "huge": huge,
    "threads": threads,
    "predict": predict,
    "one-row": one_row,
    "memory": memory,
    "messy": messy,
    "weights": weights,
    "startup": startup,
}


def main():
    names = chosen(PARTS, __doc__)
    print_header("part", "measurement", "result")
    for name in names:
        for cells in PARTS[name]():
            print_row(name, *cells)


if __name__ == "__main__":
    main()
