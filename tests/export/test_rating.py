"""Rating tables, looked up by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from problems import hinge

from pymars import MARS, MARSClassifier, export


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


def test_categories_and_whole_numbers_are_exact():
    X, y = portfolio(whole=True)
    model = MARS(14, 2, loss="poisson").fit(X, y, offset=0.5)
    table = export.to_rating_table(model)
    assert "age * area" in set(table["input"])
    assert table.attrs["max_error"] == 0
    assert_allclose(looked_up(table, X[:300], "relativity").prod(axis=1), model.predict(X[:300], 0))


@pytest.mark.parametrize("bands", [None, 5, {"age": [25, 30, 50], "power": 2}])
def test_bands_keep_within_the_error_that_they_report(bands):
    X, y = portfolio(whole=False)
    model = MARS(10, loss="poisson").fit(X, y)
    table = export.to_rating_table(model, bands)
    errors = np.abs(looked_up(table, X, "relativity").prod(axis=1) / model.predict(X) - 1)
    assert 0.6 * table.attrs["max_error"] < errors.max() <= table.attrs["max_error"] + 1e-12
    assert bands or errors.max() < 0.04


def test_a_scorecard_adds_up_to_the_scaled_log_odds():
    X, y = portfolio(whole=True)
    model = MARSClassifier(10).fit(X, y > 12)
    points = looked_up(export.to_rating_table(model, scale=(500, 10, 40)), X, "points").sum(axis=1)
    good, bad = model.predict_proba(X).T
    assert_allclose(points, 500 + 40 * np.log2(good / bad / 10))


def test_what_has_no_table_is_refused():
    X, y = portfolio(whole=False, n=500)
    with pytest.raises(ValueError, match="log or a logit link"):
        export.to_rating_table(MARS(5).fit(X, y))
    model = MARS(7, loss="poisson").fit(X, y)
    for options, words in (
        ({"bands": {"area": 3}}, "'area' is neither"),
        ({"bands": {"age": [50, 30]}}, "rising edges"),
        ({"scale": (600, 50, 20)}, "needs a logit link"),
    ):
        with pytest.raises(ValueError, match=words):
            export.to_rating_table(model, **options)
