"""Tuned fits beside LightGBM on one thread: held-out error, terms and processor time.

Every fourth row is held out, and the error is the RMSE or the log loss. LightGBM gets the care that
`MARSCV` takes by itself: five folds, each stopped early, whose predictions are averaged.
"""

import argparse
import time
import warnings
from pathlib import Path

import fresh_tables
import lightgbm
import numpy as np
import pandas as pd
from common import print_header, print_row
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

from pymars import MARSCV, MARSClassifierCV

BOOSTING = {"learning_rate": 0.03, "feature_fraction": 0.7, "bagging_fraction": 0.8}
BOOSTING |= {"bagging_freq": 1, "seed": 0, "num_threads": 1, "verbose": -1}


def boosted(x, y, is_held, classify):
    x = x.set_axis([f"x{j}" for j in range(x.shape[1])], axis=1)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude=["number", "bool"]), "category"))
    new, x, y = x[is_held], x[~is_held], y[~is_held]
    options = {"objective": "binary" if classify else "l2"}
    if classify and y.max() > 1:
        options = {"objective": "multiclass", "num_class": y.max() + 1}
    folds = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=0)
    predictions = []
    for fold in folds.split(x, y):
        train, test = (lightgbm.Dataset(x.iloc[rows], y[rows]) for rows in fold)
        stop = lightgbm.early_stopping(50, verbose=False)
        model = lightgbm.train(BOOSTING | options, train, 3000, [test], callbacks=[stop])
        predictions.append(model.predict(new, num_threads=1))
    return np.mean(predictions, axis=0)


def measure(x, y, classify):
    """Our error over LightGBM's, our terms, our seconds and LightGBM's."""
    is_held = np.arange(len(y)) % 4 == 0
    error = log_loss if classify else root_mean_squared_error
    start = time.process_time()
    model = (MARSClassifierCV if classify else MARSCV)(n_jobs=1).fit(x[~is_held], y[~is_held])
    ours = error(y[is_held], (model.predict_proba if classify else model.predict)(x[is_held]))
    middle = time.process_time()
    theirs = error(y[is_held], boosted(x, y, is_held, classify))
    return ours / theirs, len(model.coefficients_), middle - start, time.process_time() - middle


def tables_in(folder):
    """`index.csv` has each table's `name` and `task`. A table has its target last."""
    for entry in pd.read_csv(folder / "index.csv").itertuples():
        x = pd.read_csv(folder / f"{entry.name}.csv.gz")
        y, classify = x.pop(x.columns[-1]), entry.task == "classification"
        yield entry.name, x, y.factorize(sort=True)[0] if classify else y.to_numpy(float), classify


def tables_of(sources):
    for source in sources:
        yield source.name, *fresh_tables.load(source), source.task == "classes"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="?", default="unseen", help="unseen, ablation or a folder")
    chosen = parser.parse_args().tables
    sources = {"unseen": fresh_tables.UNSEEN, "ablation": fresh_tables.ABLATION}.get(chosen)
    warnings.simplefilter("ignore")
    warm = pd.DataFrame(np.random.default_rng(0).random((200, 3)))
    for y, classify in (warm[0].to_numpy(), False), ((3 * warm[0]).to_numpy(int), True):
        measure(warm, y, classify)
    print_header("table", "rows", "error over LightGBM's", "terms", "seconds", "LightGBM's")
    results = []
    for name, x, y, classify in tables_of(sources) if sources else tables_in(Path(chosen)):
        results.append(found := measure(x, y, classify))
        print_row(name, len(y), f"{found[0]:.3f}", found[1], *(f"{s:.1f}" for s in found[2:]))
    errors, terms, seconds, theirs = np.transpose(results)
    print_header("error, geometric mean", "worst", "median terms", "time over LightGBM's")
    ratios = (f"{ratio:.3f}" for ratio in (gmean(errors), errors.max()))
    print_row(*ratios, f"{np.median(terms):g}", f"{seconds.sum() / theirs.sum():.2f}")


if __name__ == "__main__":
    main()
