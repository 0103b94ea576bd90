"""How often the bootstrap's 90% intervals hold the truth, by simulation.

Coverage is averaged over the samples and over 41 points. Knot intervals are compared with those of
R's `segmented`, where R is installed, which is told that there is exactly one bend.
"""

import argparse
import subprocess
import tempfile
from shutil import which

import numpy as np
from common import print_header, print_row
from joblib import Parallel, delayed
from scipy.special import expit

import pymars

KNOT = 0.4
POINTS = np.column_stack([np.linspace(0.02, 0.98, 41), *np.random.default_rng(0).random((2, 41))])
# The truth on the link scale, and the degree. The inputs are uniform, and the noise is 1.
CASES = {
    "one bend": (lambda x: 10 * np.maximum(x[:, 0] - KNOT, 0), 1),
    "smooth curve": (lambda x: 2 * np.sin(2 * np.pi * x[:, 0]), 1),
    "interaction": (lambda x: 12 * np.maximum(x[:, 0] - KNOT, 0) * x[:, 1], 2),
    "logistic": (lambda x: 8 * np.maximum(x[:, 0] - KNOT, 0) - 1.5, 1),
    "no effect": (lambda x: 0 * x[:, 0], 1),
}
SEGMENTED = """
d <- read.csv(commandArgs(TRUE)[1], header = FALSE, col.names = c("k", "x", "y"))
for (s in split(d, d$k)) {
  fit <- segmented::segmented(lm(y ~ x, s), ~x)
  cat(confint(fit, level = 0.9)[2:3], "")
}
"""


def sample(case, rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 3))
    signal = CASES[case][0](x)
    if case == "logistic":
        return x, rng.random(rows) < expit(signal)
    return x, signal + rng.normal(size=rows)


def true_effect(function):
    middles = (np.arange(200) + 0.5) / 200

    def average(value):
        return function(np.column_stack([np.full(200, value), middles, middles])).mean()

    return np.array([*map(average, POINTS[:, 0])]) - np.mean([*map(average, middles)])


def trial(case, rows, seed, resamples):
    (function, degree), (x, y) = CASES[case], sample(case, rows, seed)
    estimator = pymars.MARSClassifier if case == "logistic" else pymars.MARS
    found = pymars.bootstrap(estimator(max_degree=degree, n_jobs=1).fit(x, y), x, y, resamples)
    truth = expit(function(POINTS)) if case == "logistic" else function(POINTS)
    (low, high), band = found.mean_interval(POINTS).T, found.band(0, POINTS[:, 0])
    effect = true_effect(function)
    knots = found.knots().query("input == 'x0'").nlargest(1, "share") if case == "one bend" else ()
    ends = knots[["lower", "upper"]].to_numpy()[0] if len(knots) else (np.nan, np.nan)
    inside = (low <= truth) & (truth <= high), (band.lower <= effect) & (effect <= band.upper)
    return *np.mean(inside, axis=1), *ends


def segmented(rows, repeats):
    if not which("Rscript"):
        return None
    samples = (sample("one bend", rows, seed) for seed in range(repeats))
    table = np.vstack([np.c_[np.full(rows, k), x[:, 0], y] for k, (x, y) in enumerate(samples)])
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        np.savetxt(file.name, table, delimiter=",")
        ends = subprocess.check_output(["Rscript", "-e", SEGMENTED, file.name])
    return np.array(ends.split(), dtype=float).reshape(-1, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=40, help="samples of each case")
    parser.add_argument("--resamples", type=int, default=100)
    arguments, knots = parser.parse_args(), {}
    print_header("case", "rows", "mean", "effect")
    for case in CASES:
        for rows in (200, 2000):
            tasks = (
                delayed(trial)(case, rows, seed, arguments.resamples)
                for seed in range(arguments.repeats)
            )
            results = np.array(Parallel(-1)(tasks))
            print_row(case, rows, *(f"{share:.0%}" for share in results[:, :2].mean(axis=0)))
            if case == "one bend":
                knots["PyMARS", rows] = results[:, 2:]
                knots["segmented", rows] = segmented(rows, arguments.repeats)
    print_header("knot interval", "rows", "coverage", "median width")
    for name, ends in knots.items():
        if ends is not None:
            covered = np.mean((ends[:, 0] <= KNOT) & (ends[:, 1] >= KNOT))
            print_row(*name, f"{covered:.0%}", f"{np.nanmedian(np.diff(ends)):.3f}")


if __name__ == "__main__":
    main()
