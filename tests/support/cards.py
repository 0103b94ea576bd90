"""A portfolio, and a way to price it from a rating table by hand."""

import numpy as np
import pandas as pd
from problems import hinge


def portfolio(whole, n=4000):
    rng = np.random.default_rng(0)
    age = rng.uniform(18, 80, n)
    X = pd.DataFrame(
        {"age": age.round() if whole else age, "area": rng.choice(["n", "e", "w", None], n)}
    )
    X["power"] = np.where(rng.random(n) < 0.1, np.nan, rng.integers(4, 12, n))
    X["new"] = rng.random(n) < 0.3
    young = hinge(30 - X["age"])
    signal = 0.05 * young * (1 + (X["area"] == "n")) + 0.1 * X["power"].fillna(2) + 0.4 * X["new"]
    return X, rng.poisson(5 * np.exp(signal))


def looked_up(table, X, column):
    """A row of entries for each policy, one from each table."""

    def holds(level, cells):
        if isinstance(level, tuple):
            return np.any([holds(one, cells) for one in level], axis=0)
        if isinstance(level, pd.Interval):
            return (level.left <= cells) & (cells < level.right)
        return cells.isna() if level == "<missing>" else cells == level

    entries = [np.full(len(X), table[column][0])]
    for label, rows in table[1:].groupby("input"):
        cells, names = [X[name] for name in label.split(" * ")], rows["level"]
        levels = names if len(cells) > 1 else zip(names, strict=True)
        found = np.array([np.all([*map(holds, own, cells)], axis=0) for own in levels])
        assert (found.sum(axis=0) == 1).all()
        entries.append(rows[column].to_numpy() @ found)
    return np.column_stack(entries)
