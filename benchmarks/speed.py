"""Whole warm fits beside R earth, and beside py-earth2 where it is installed."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import peers
from chart import draw
from common import (
    best_seconds,
    chosen,
    friedman,
    full_search,
    peak_megabytes,
    print_header,
    print_row,
    uniform,
)
from scipy.special import expit, ndtr
from sklearn.metrics import log_loss, mean_poisson_deviance, r2_score

from pymars import MARSClassifier


def correlated(rows, inputs):
    """Uniform inputs from normal ones whose correlations are all 0.8."""
    rng = np.random.default_rng(0)
    shared, own = rng.standard_normal((rows, 1)), rng.standard_normal((rows, inputs))
    x = ndtr(np.sqrt(0.8) * shared + np.sqrt(0.2) * own)
    return x, friedman(x) + rng.standard_normal(rows)


def heavy_tailed(rows, inputs):
    """Pareto inputs with tail index 1.5; the response follows their ranks."""
    x, y = uniform(rows, inputs)
    return (1 - x) ** (-1 / 1.5), y


def tied(rows, inputs):
    """Inputs that take eleven values."""
    rng = np.random.default_rng(0)
    x = rng.random((rows, inputs)).round(1)
    return x, friedman(x) + rng.standard_normal(rows)


def outcomes(rows, inputs, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, inputs))
    return x, rng.binomial(1, expit((friedman(x) - 14) / 3))


def counts(rows, inputs, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, inputs))
    return x, rng.poisson(np.exp((friedman(x) - 14) / 8))


@dataclass(frozen=True)
class Workload:
    rows: int
    inputs: int
    terms: int
    degree: int
    data: Callable = uniform
    family: str | None = None  # R's name for the GLM


WORKLOADS = {
    "typical": Workload(1_000, 20, 31, 2),
    "medium": Workload(10_000, 10, 41, 2),
    "additive": Workload(100_000, 20, 31, 1),
    "wide": Workload(2_000, 500, 41, 2),
    "large": Workload(100_000, 20, 51, 2),
    "correlated": Workload(10_000, 10, 41, 2, correlated),
    "heavy-tailed": Workload(10_000, 10, 41, 2, heavy_tailed),
    "tied": Workload(10_000, 10, 41, 2, tied),
    "deep": Workload(10_000, 10, 200, 3),
    "logistic": Workload(100_000, 20, 51, 2, outcomes, "binomial"),
    "poisson": Workload(100_000, 20, 51, 2, counts, "poisson"),
}


def binomial_deviance(y, probabilities):
    return 2 * log_loss(y, probabilities)


def compare(name, work):
    """Print a row for each installed peer, or for PyMARS alone. Return our time and earth's."""
    x, y = work.data(work.rows, work.inputs)
    size = work.terms, work.degree
    if work.family is None:
        model, score, x_new, y_new = full_search(*size), r2_score, x, y
    else:
        x_new, y_new = work.data(work.rows, work.inputs, seed=1)
        if work.family == "binomial":
            model, score = full_search(*size, MARSClassifier), binomial_deviance
        else:
            model, score = full_search(*size, loss="poisson"), mean_poisson_deviance

    time = best_seconds(model.fit, x, y)
    memory = peak_megabytes(model.fit, x, y)
    binary = work.family == "binomial"
    ours = score(y_new, model.predict_proba(x_new)[:, 1] if binary else model.predict(x_new))

    runs = {"R earth": peers.r_earth(x, y, x_new, *size, work.family or "none")}
    if work.family is None:
        runs["py-earth2"] = peers.py_earth(x, y, x_new, *size)
    installed = {peer: run for peer, run in runs.items() if run}
    start = name, f"{work.rows:,} x {work.inputs}", *size, f"{time:.3g}"
    if not installed:
        print_row(*start, "none", "", "", f"{ours:.4f}", "", f"{memory:.1f}")
    for peer, run in installed.items():
        times = f"{run.fit_seconds:.3g}", f"{run.fit_seconds / time:.1f}x"
        scores = f"{ours:.4f}", f"{score(y_new, run.predictions):.4f}"
        print_row(*start, peer, *times, *scores, f"{memory:.1f}")
    return (time, installed["R earth"].fit_seconds) if "R earth" in installed else None


def main():
    options = argparse.ArgumentParser(add_help=False)
    options.add_argument("--chart", metavar="PATH", help="draw the times beside R earth's")
    last_score, seconds = None, {}
    for name in chosen(WORKLOADS, __doc__, [options]):
        score = "held-out deviance" if WORKLOADS[name].family else "training R²"
        if score != last_score:
            size = "workload", "rows x inputs", "terms", "degree"
            times = "seconds", "peer", "peer's seconds", "ratio"
            print_header(*size, *times, score, f"peer's {score}", "peak MB")
            last_score = score
        if pair := compare(name, WORKLOADS[name]):
            seconds[name] = pair
    if path := options.parse_known_args()[0].chart:
        if not seconds:
            options.error("--chart needs R with the earth package")
        draw(seconds, path)


if __name__ == "__main__":
    main()
