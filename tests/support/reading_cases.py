"""A fitted model of every kind, for the tests of summaries, plots and reports."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars import MARS, BoostedMARS, HingeFunction, MARSClassifier, SparseMARS

PRICE = r"$\cost_$ <b>"  # invalid as mathtext, and a tag in HTML
NUMBERS = ["a", "b", PRICE]


class Sine(HingeFunction):
    def __call__(self, X):
        return np.sin(self.direction * (X[:, self.variable] - self.knot))


class Case(NamedTuple):
    model: Any
    X: pd.DataFrame
    y: Any
    offset: Any


def table(n=300, seed=0):
    """Inputs of every kind, and a signal in which they all take part."""
    rng = np.random.default_rng(seed)
    a, b, price = rng.uniform(0, 4, (3, n))
    days, gap = rng.integers(0, 700, n), rng.random(n) < 0.2
    X = pd.DataFrame(
        {
            "a": a,
            "b": b,
            PRICE: np.where(gap, np.nan, price),
            "shop": rng.choice(["_x", r"$\y$", "</td>", None], n),
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
            "flag": rng.random(n) < 0.5,
        },
        index=rng.permutation(n) + 1000,
    )
    signal = np.abs(a - 2) * (1 + np.maximum(b - 1, 0)) + np.where(gap, 4, np.maximum(price, 2))
    signal += 2 * (X["shop"] == "_x").to_numpy() + np.abs(days - 300) / 150 + X["flag"].to_numpy()
    return X, signal - signal.mean() + rng.normal(0, 0.2, n)


@cache
def case(name):
    X, y = table()
    rng = np.random.default_rng(1)
    offset = rng.normal(0, 0.3, len(y)) if name == "poisson" else None
    noisy = y + rng.normal(0, 0.7, len(y))
    small = {"max_terms": 12, "max_degree": 2}
    model, target = {
        "additive": (MARS(), y),
        "interactions": (MARS(max_degree=3), y),
        "clipped": (MARS(extrapolation="clip"), y),
        "smooth": (MARS(smooth=True, **small), y),
        "custom": (MARS(hinge_types=[Sine], knots=4, max_terms=6), y),
        "huber": (MARS(loss="huber", **small), y),
        "poisson": (MARS(loss="poisson", **small), rng.poisson(np.exp(2 + y / 4))),
        "responses": (MARS(**small), pd.DataFrame({"u": y, r"$\v$": X["a"].to_numpy() - y})),
        "binary": (MARSClassifier(**small), np.where(noisy > 0, "yes", "no")),
        "classes": (MARSClassifier(**small), np.digitize(noisy, [-1, 1])),
        "sparse": (SparseMARS(**small), y),
        "boosted": (BoostedMARS(6, 0.5, max_degree=2, early_stopping=True), y),
        "intercept": (MARS(max_terms=1), y),
    }[name]
    return Case(model.fit(X, target, offset=offset), X, target, offset)


NAMES = [
    *("additive", "interactions", "clipped", "smooth", "custom", "huber", "poisson"),
    *("responses", "binary", "classes", "sparse", "boosted", "intercept"),
]
