"""How often the bootstrap's 95% intervals hold the truth, and how wide they are beside Wald's.

Each sample has 600 rows and seven correlated inputs. Six have straight effects of 0 to 6 standard
errors, and the last has a bend. Half of the six are yes or no. In the clustered cases, 60 groups
share half of the variance of each input, and some noise. The model has its default settings.

Wald's interval is that of the true model, with a clustered variance where there are groups. Under a
link, shared noise attenuates an effect, so the truth is that model's fit to very many rows.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from common import print_header, print_row
from joblib import Parallel, delayed
from statsmodels.duration.hazard_regression import PHReg

import pymars

ROWS, GROUP, MANY_ROWS = 600, 10, 120_000
STRENGTHS = np.array([0, 1, 2, 3, 4, 6])
FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "cox": None,
}


def draw(loss, is_clustered, slopes, rng, n_rows=ROWS):
    groups = np.arange(n_rows) // GROUP
    own, shared = rng.normal(size=(n_rows, 9)), rng.normal(size=(n_rows // GROUP, 9))[groups]
    normal = (own + shared) / np.sqrt(2) if is_clustered else own
    x = 0.9 * normal[:, :7] + 0.44 * normal[:, 7:8]
    x[:, 1:6:2] = x[:, 1:6:2] > 0
    eta = x[:, :6] @ slopes + 0.6 * np.maximum(x[:, 6], 0) - 0.7 + 0.5 * is_clustered * shared[:, 8]
    if loss == "cox":
        failure, censoring = rng.exponential(np.exp(-eta)), rng.exponential(1.5, n_rows)
        y = pd.DataFrame({"time": np.minimum(failure, censoring), "event": failure < censoring})
    elif loss == "poisson":
        y = rng.poisson(np.exp(eta))
    else:
        y = eta + rng.logistic(size=n_rows) > 0 if loss == "logistic" else rng.normal(eta)
    return x, y, groups if is_clustered else None


def true_fit(loss, x, y, groups):
    """The coefficients and standard errors of the six lines and the bend."""
    design = np.column_stack([x[:, :6], np.maximum(x[:, 6], 0)])
    if loss == "cox":
        time, event = y.to_numpy(float).T
        fit = PHReg(time, design, event, ties="efron").fit()
        if groups is None:
            return fit.params, fit.bse
        # PHReg's own sandwich is NaN where a row is censored before the first event.
        scores = pd.DataFrame(fit.score_residuals).groupby(groups).sum().to_numpy()
        return fit.params, np.linalg.norm(scores @ fit.cov_params(), axis=0)
    clustered = {} if groups is None else {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    fit = sm.GLM(1.0 * y, sm.add_constant(design), FAMILIES[loss]).fit(**clustered)
    return fit.params[1:], fit.bse[1:]


def set_up(loss, is_clustered):
    """The slopes that have the wanted strengths, and the true contrasts that they give."""
    rng, slopes = np.random.default_rng(0), np.zeros(6)
    fits = [true_fit(loss, *draw(loss, is_clustered, slopes, rng)) for _ in range(5)]
    slopes = STRENGTHS * np.mean([errors[:6] for _, errors in fits], axis=0)
    if not is_clustered or loss in ("squared_error", "poisson"):
        return slopes, np.append(slopes, 0.6)
    x, y, _ = draw(loss, is_clustered, slopes, rng, MANY_ROWS)
    design = np.column_stack([x[:, :6], np.maximum(x[:, 6], 0)])
    return slopes, estimator(loss, max_terms=8, keep_features=range(7)).fit(
        design, y
    ).coefficients_[1:]


def estimator(loss, **options):
    options["n_jobs"] = 1
    return (
        pymars.MARSClassifier(**options)
        if loss == "logistic"
        else pymars.MARS(loss=loss, **options)
    )


def trial(loss, is_clustered, slopes, truths, seed, n_resamples):
    """For each input, whether its contrast of 1 against 0 is covered, and its width over Wald's."""
    warnings.simplefilter("ignore")
    x, y, groups = draw(loss, is_clustered, slopes, np.random.default_rng(seed))
    model = estimator(loss).fit(x, y, groups=groups)
    resampled = pymars.bootstrap(model, x, y, n_resamples, seed, groups=groups)
    found = pd.concat([resampled.contrast(j, [1], 0, coverage=0.95) for j in range(7)])
    lower, upper = found["lower"].to_numpy(), found["upper"].to_numpy()
    wald = 2 * 1.96 * true_fit(loss, x, y, groups)[1]
    return (lower <= truths) & (truths <= upper), (upper - lower) / wald


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--resamples", type=int, default=100)
    arguments = parser.parse_args()
    print_header("case", *(f"{z} errors" for z in STRENGTHS), "a bend", "width of the lines")
    for loss in FAMILIES:
        for is_clustered in (False, True):
            case = loss, is_clustered, *set_up(loss, is_clustered)
            seeds = range(1, 1 + arguments.samples)
            trials = Parallel(-1)(delayed(trial)(*case, s, arguments.resamples) for s in seeds)
            covered, widths = np.mean(trials, axis=0)
            cells = (f"{share:.0%}" for share in covered)
            width = f"{widths[:6].min():.2f} to {widths[:6].max():.2f}"
            print_row(loss + ", clustered" * is_clustered, *cells, width)


if __name__ == "__main__":
    main()
