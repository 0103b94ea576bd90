"""Out-of-fold error of the self-tuning estimators on real tables and on Friedman's functions.

Row i of a table is in fold i mod 5. The score is the RMSE, or the log loss with probabilities
clipped at 1e-6, of the pooled out-of-fold predictions.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
import tables
from common import chosen, print_header, print_row
from scipy.special import expit
from scipy.stats import gmean
from sklearn.datasets import make_friedman1, make_friedman2, make_friedman3

import pymars

FOLDS = 5
REPEATS = 10
FUNCTIONS = {  # each with the standard deviation of its noise
    "friedman1": (make_friedman1, 1.0),
    "friedman2": (make_friedman2, 125.0),
    "friedman3": (make_friedman3, 0.1),
}


def corner(x):
    return np.maximum(x[:, 0] - 1, 0) * (1 + np.maximum(x[:, 1] - 0.8, 0))


def sigmoids(x):
    return expit(x[:, :5].sum(axis=1)) + expit(x[:, 5:] @ [1, -1, 1, -1, 1])


# Table 9.4 of Hastie, Tibshirani and Friedman's The Elements of Statistical Learning.
BOOK = {"book1": (corner, 2, 0.97), "book2": (corner, 20, 0.96), "book3": (sigmoids, 10, 0.79)}


def count_terms(model):
    return len(model.basis_functions_)


def cross_validate(x, y, classify, options):
    """The pooled score, and the median size of the folds' models."""
    losses, sizes = np.empty(len(y)), []
    for fold in range(FOLDS):
        held = np.arange(len(y)) % FOLDS == fold
        model = (pymars.MARSClassifierCV if classify else pymars.MARSCV)(**options)
        model.fit(x[~held], y[~held])
        sizes.append(count_terms(model))
        truth = y[held].to_numpy()
        if classify:
            probabilities = model.predict_proba(x[held])[truth[:, None] == model.classes_]
            losses[held] = -np.log(probabilities.clip(1e-6, 1 - 1e-6))
        else:
            losses[held] = (model.predict(x[held]) - truth) ** 2
    return losses.mean() if classify else np.sqrt(losses.mean()), np.median(sizes)


def real_tables(names, options):
    print_header("table", "task", "score", "over earth", "EBM over earth", "terms", "seconds")
    results = []
    for name in names:
        entry, (x, y) = tables.INDEX.loc[name], tables.load(name)
        start = time.perf_counter()
        score, terms = cross_validate(x, y, entry.task == "classification", options)
        elapsed = time.perf_counter() - start
        ratio, ebm = score / entry.earth_degree1, entry.ebm / entry.earth_degree1
        ratios = f"{ratio:.3f}", f"{ebm:.3f}"
        print_row(name, entry.task, f"{score:.5g}", *ratios, f"{terms:.0f}", f"{elapsed:.1f}")
        results.append((name, entry.task, ratio, terms, elapsed))
    summarise(pd.DataFrame(results, columns=["name", "task", "ratio", "terms", "seconds"]))


def summarise(results):
    print_header("summary", "value")
    for task, group in results.groupby("task", sort=False):
        print_row(f"{task}, geometric mean over earth", f"{gmean(group.ratio):.3f}")
    worst = results.loc[results.ratio.idxmax()]
    print_row("worst table", f"{worst.ratio:.3f} ({worst['name']})")
    print_row("median terms", f"{results.terms.median():g}")
    print_row("total seconds", f"{results.seconds.sum():.0f}")


def friedman_functions(names):
    """Squared error against the noiseless function, over its variance, averaged over samples."""
    error = "unexplained share"
    print_header("function", "rows", f"MARSCV {error}", "terms", f"MARS {error}", "terms")
    for name in names:
        make, noise = FUNCTIONS[name]
        x_new, truth = make(5_000, noise=0, random_state=REPEATS)
        for rows in (100, 200):
            samples = [make(rows, noise=noise, random_state=seed) for seed in range(REPEATS)]
            cells = []
            for estimator in (pymars.MARSCV, partial(pymars.MARS, max_degree=2)):
                models = [estimator().fit(x, y) for x, y in samples]
                cells.append(f"{np.mean([1 - m.score(x_new, truth) for m in models]):.4f}")
                cells.append(f"{np.median([count_terms(m) for m in models]):g}")
            print_row(name, rows, *cells)


def book_cases(names):
    """R² against the truth, from 100 standard normal rows with noise of 0.12."""
    print_header("case", "inputs", "mean R²", "the book's")
    for name in names:
        (function, inputs, published), scores = BOOK[name], []
        for rng in map(np.random.default_rng, range(REPEATS)):
            x, x_new = np.split(rng.normal(size=(5100, inputs)), [100])
            model = pymars.MARSCV().fit(x, function(x) + 0.12 * rng.normal(size=100))
            scores.append(model.score(x_new, function(x_new)))
        print_row(name, inputs, f"{np.mean(scores):.2f}", published)


def main():
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--max-terms", type=int, default=150, help="for the real tables")
    options.add_argument("--smooth", action="store_true", help="for the real tables")
    names = chosen([*tables.INDEX.index, *FUNCTIONS, *BOOK], __doc__, [options])
    tabled = partial(real_tables, options=vars(options.parse_known_args()[0]))
    for run, known in (
        (tabled, tables.INDEX.index),
        (friedman_functions, FUNCTIONS),
        (book_cases, BOOK),
    ):
        if own := [name for name in names if name in known]:
            run(own)


if __name__ == "__main__":
    main()
