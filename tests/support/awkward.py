"""One table of the columns that formats and libraries tend to mangle.

The response depends on every column but `empty`, so a column that is misread changes the model.
"""

from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd

# What is a category only because the user says so.
CATEGORICAL = ["code", "holiday", "lease", "dose"]
MAX_TERMS = 45


def awkward_table(n_rows=400):
    """The inputs, as pandas best holds them, and the response."""
    rng = np.random.default_rng(0)
    X, y = {}, rng.normal(0, 0.05, n_rows)

    def add_levels(name, values, dtype, raised=1):
        """Only one of the values has an effect, so it must be told from its neighbours."""
        picks = rng.integers(len(values), size=n_rows)
        X[name] = pd.Series([values[k] for k in picks], dtype=dtype)
        y[:] += rng.uniform(2, 4) * np.isin(picks, raised)

    def add_amounts(name, make):
        steps = rng.integers(0, 100, n_rows)
        X[name] = pd.Series(make(steps))
        y[:] += rng.uniform(0.05, 0.1) * np.maximum(steps - 40, 0)

    def minutes(counts):
        return pd.to_timedelta(counts, unit="min")

    add_levels("code", [2**53, 2**53 + 1, 2**53 + 2, None], "Int64")
    grades = ["low", "mid", "high", "top"]
    add_levels("grade", grades, pd.CategoricalDtype(grades, ordered=True), raised=[2, 3])
    add_levels("stars", [1, 2, 10], pd.CategoricalDtype([1, 2, 10], ordered=True), raised=2)
    add_levels("shop", [7, 20, 300, None], pd.CategoricalDtype([7, 20, 300]))
    add_levels("region", ["north", 'the "south", or so', "Île", None], "string")
    add_levels("holiday", [date(2024, 1, 1), date(2024, 5, 1), date(2024, 12, 25)], object)
    add_levels("lease", list(minutes([90, 1590, 2880])), "timedelta64[us]")
    add_levels("dose", [0.1, 0.125, 0.7], "float32")
    add_levels("member", [False, True, None], "boolean")
    add_amounts("amount", lambda steps: np.where(steps == 0, np.nan, steps / 7))
    add_amounts("price", lambda steps: [Decimal(int(step)).scaleb(-2) for step in steps])
    add_amounts("day", lambda steps: (pd.Timestamp("2024-01-01") + minutes(1440 * steps)).date)
    add_amounts("local", lambda steps: pd.Timestamp("2024-03-30") + minutes(37 * steps))
    summer_time_nears = pd.Timestamp("2024-03-30", tz="Europe/Paris")
    add_amounts("zoned", lambda steps: summer_time_nears + minutes(37 * steps))
    add_amounts("wait", lambda steps: minutes(45 * (steps - 10)))
    add_amounts("clock", lambda steps: [time(*divmod(14 * int(step), 60)) for step in steps])
    X["empty"] = pd.Series([None] * n_rows, dtype="string")
    return pd.DataFrame(X), pd.Series(y, name="y")
