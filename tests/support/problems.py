"""Seeded problems that several test modules share."""

from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[2]


def hinge(values):
    return np.maximum(values, 0)


def friedman(n_rows=400, n_inputs=5, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_inputs))
    truth = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return X, truth + 10 * X[:, 3] + 5 * X[:, 4] + noise * rng.normal(size=n_rows)


def bends(n_rows=600, seed=0):
    """Four inputs, of which the last is idle, the true signal, and the generator."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    return X, 3 * hinge(X[:, 0] - 0.4) + X[:, 1] - 2 * hinge(0.6 - X[:, 2]), rng


def mixed_table(n_rows=500, seed=0):
    """Every kind of column, with gaps, and a signal that uses them all."""
    rng = np.random.default_rng(seed)
    size = rng.random(n_rows)
    income = np.where(rng.random(n_rows) < 0.15, np.nan, rng.random(n_rows))
    region = rng.choice(["north", "east", "south", "west"], n_rows)
    grade = rng.integers(0, 4, n_rows)
    member = rng.random(n_rows) < 0.4
    days = rng.integers(0, 700, n_rows)
    table = pd.DataFrame(
        {
            "size": size,
            "income": income,
            "region": region,
            "grade": pd.Categorical.from_codes(grade, ["low", "fair", "good", "top"], ordered=True),
            "member": member,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(days, unit="D"),
        }
    )
    signal = 2 * hinge(size - 0.5) + np.nan_to_num(income, nan=1.5) + 0.6 * (grade >= 2)
    signal += np.isin(region, ["north", "east"]) * (0.5 + size) + 0.5 * member
    return table, signal + hinge(days - 400) / 300, rng


def concrete():
    table = pd.read_csv(ROOT / "examples" / "concrete.csv")
    return table.drop(columns="compressive_strength"), table["compressive_strength"]


def term_ids(model):
    return [term.id for term in model.basis_functions_]


def used_inputs(model):
    return {variable for term in model.basis_functions_ for variable in term.variables}


def knots_on(model, variable):
    infos = [info for term in model.basis_functions_ for info in term.get_knot_info()]
    return sorted({knot for j, knot, _ in infos if j == variable})


PERIODS = {"time": ["day", "week", "year"], "angle": 360}


def cyclic_table(n, zone="Europe/Paris", seed=0, start="2022-01-01", noise=0.2):
    """Two years with an evening peak, a weekend step, a season, a trend and a wind from north."""
    rng = np.random.default_rng(seed)
    hours = pd.to_timedelta(rng.integers(0, 730 * 24, n), unit="h")
    time = pd.Series(pd.Timestamp(start, tz=zone) + hours)
    X = pd.DataFrame({"time": time, "angle": rng.uniform(0, 360, n)})
    evening = np.exp(-(((time.dt.hour - 19 + 12) % 24 - 12) ** 2) / 8)
    weekend = time.dt.strftime("%u").astype(int) > 5
    days = (time - pd.Timestamp("2022-01-01", tz=zone)) / pd.Timedelta(days=1)
    y = 10 + evening * (6 - 3 * weekend) - 2 * weekend + 2 * np.cos(2 * np.pi * days / 365.25)
    y += days / 500 + 2 * np.exp(2 * np.cos(np.radians(X.angle)) - 2)
    return X, y + rng.normal(0, noise, n)
