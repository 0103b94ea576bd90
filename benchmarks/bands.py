"""What `banded` costs on held-out rows, beside bands of equal counts."""

import warnings

import fresh_tables
import numpy as np
import pandas as pd

import pymars

COUNTS = 5, 10


def equal_counts(model, x, count):
    """Edges at the quantiles of each number that the model uses, and the same count otherwise."""
    used = x.loc[:, model.feature_importances_ > 0]
    numbers = [name for name in used.select_dtypes("number") if used[name].nunique() > count]
    shares = np.arange(1, count) / count
    return dict.fromkeys(used, count) | {
        name: used[name].quantile(shares).unique() for name in numbers
    }


def measure(source):
    """Errors over that of the model itself: the RMSE or the log loss."""
    x, y = fresh_tables.load(source)
    is_held, classify = np.arange(len(x)) % 4 == 0, source.task == "classes"
    rows = x[~is_held], y[~is_held]
    model = (pymars.MARSClassifier if classify else pymars.MARS)().fit(*rows)

    def error(one):
        return pymars.evaluate(one, x[is_held], y[is_held]).metrics["loss" if classify else "rmse"]

    found = {}
    for count in COUNTS:
        for name, bands in (("chosen", count), ("equal", equal_counts(model, rows[0], count))):
            found[f"{count} {name}"] = error(model.banded(*rows, bands)) / error(model)
    return found


def main():
    warnings.simplefilter("ignore", UserWarning)
    ratios = pd.DataFrame({source.name: measure(source) for source in fresh_tables.UNSEEN}).T
    overall = {"geometric mean": np.exp(np.log(ratios).mean()), "median": ratios.median()}
    print(pd.concat([ratios, pd.DataFrame(overall | {"worst": ratios.max()}).T]).round(3))


if __name__ == "__main__":
    main()
