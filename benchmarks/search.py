"""What the search in rounds gives up, or gains, against one exact step at a time."""

import numpy as np
import pandas as pd
import tables
from common import print_header, print_row, seconds

from pymars import MARS

SIZES = (21, 1), (31, 2), (61, 2), (81, 3)  # terms and degree


class Stepwise(MARS):
    """A hook makes the search score every pair of parent and input, at every step."""

    def _find_best_split(self, basis, y):
        return super()._find_best_split(basis, y)


def measures(kind, X, y, terms, degree):
    is_held_out = np.arange(len(y)) % 4 == 0
    model = kind(terms, degree, threshold=0, shrinkage=False, n_jobs=1)
    time = seconds(model.fit, X[~is_held_out], y[~is_held_out])
    rss = model.pruning_history_.set_index("n_terms")["rss"]
    errors = model.predict(X[is_held_out]) - y[is_held_out]
    return np.sqrt([rss.iloc[0], rss.loc[terms // 2 :].iloc[0], np.mean(errors**2), time**2])


def main():
    ratios = []
    for name in tables.INDEX.index:
        X, y = tables.load(name)
        y = y.to_numpy(float) if pd.api.types.is_numeric_dtype(y) else 1.0 * (y == y[0]).to_numpy()
        for size in (size for size in SIZES if 8 * size[0] <= len(y)):
            ratios.append(measures(MARS, X, y, *size) / measures(Stepwise, X, y, *size))
    print_header(f"over the exact search, in {len(ratios)} fits", "geometric mean", "worst")
    labels = "training RMSE", "the same, pruned to half the size", "held-out RMSE", "time"
    for label, column in zip(labels, np.transpose(ratios), strict=True):
        print_row(label, f"{np.exp(np.log(column).mean()):.3f}", f"{column.max():.2f}")


if __name__ == "__main__":
    main()
