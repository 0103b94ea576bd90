"""`banded`: a few round steps or groups for each input."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cards import portfolio
from fixtures.custom_code import Wave
from numpy.testing import assert_allclose
from problems import knots_on

import pymars
from pymars import MARS, MARSClassifier, export
from pymars._mars.banding import best_starts

pytestmark = pytest.mark.filterwarnings("ignore:The model is extrapolating")

X, Y = portfolio(whole=False)


def loss_of(model, X, y):
    return pymars.evaluate(model, X, y).metrics["loss"]


@pytest.mark.parametrize("seed", range(8))
def test_the_bands_are_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    weights, values, charges = rng.random(9), rng.normal(size=(9, 2)), rng.random(8) * seed / 4

    def cost(starts):
        bands = np.split(np.arange(9), starts)
        errors = (values[b] - np.average(values[b], 0, weights[b]) for b in bands)
        lost = weights @ (np.vstack([*errors]) ** 2).sum(axis=1)
        return lost + charges[np.array(starts, dtype=int) - 1].sum()

    every = (starts for count in range(4) for starts in combinations(range(1, 9), count))
    assert tuple(best_starts(weights, values, charges, 4)) == min(every, key=cost)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_each_input_has_at_most_so_many_round_bands(count):
    card = MARS(loss="poisson").fit(X, Y).banded(X, Y, count)
    assert len(knots_on(card, 0)) == count - 1
    assert all(knot % 1 == 0 for knot in knots_on(card, 0))
    for name, values in card.explain(X).items():
        assert values[X.get(name, values).notna()].round(9).nunique() <= count


def test_bands_go_where_the_effect_moves_and_beat_even_ones():
    model = MARS(loss="poisson").fit(X[:2000], Y[:2000])
    even = {"age": [30, 43, 55, 68]}
    chosen, given = (model.banded(X[:2000], Y[:2000], bands) for bands in (5, even))
    assert (max(knots_on(chosen, 0)) <= 35, sorted(knots_on(given, 0))) == (True, even["age"])
    own, best, worst = (loss_of(one, X[2000:], Y[2000:]) for one in (model, chosen, given))
    assert best - own < (worst - own) / 3


def test_without_shrinkage_the_values_are_those_of_a_glm():
    years = np.random.default_rng(0).uniform(0.5, 1, len(X))
    model = MARS(loss="poisson", shrinkage=False).fit(X, Y, offset=np.log(years))
    card = model.banded(X, Y, offset=np.log(years))
    glm = sm.GLM(Y, card.transform(X), sm.families.Poisson(), exposure=years).fit()
    assert_allclose(card.coefficients_, glm.params, atol=1e-6)


def test_a_card_keeps_a_constraint_and_the_direction_of_an_effect():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame(rng.random((600, 3)), columns=["held", "plain", "other"])
        bad = (
            rng.logistic(size=600) < np.sin(7 * rows["held"]) + rows["held"] + 2 * rows["plain"] - 1
        )
        options = {"monotonic_cst": {"held": 1}, "linear_features": ["plain"]}
        card = MARSClassifier(**options).fit(rows, bad).banded(rows, bad, 8)
        steps = card.terms().query("~term.str.contains('other')")[1:]
        assert len(steps) > 2
        assert (steps["coefficient"] > 0).all()


def test_an_interaction_with_no_main_effects_survives():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(-1, 1, (1500, 2)), columns=["a", "b"])
    y = rows["a"] * rows["b"] + rng.normal(0, 0.05, 1500)
    card = MARS(max_degree=2).fit(rows, y).banded(rows, y)
    assert card.score(rows, y) > 0.85
    assert len(np.unique(card.predict(rows).round(9))) <= 25


def test_grouping_many_levels_keeps_their_shrinkage():
    rng = np.random.default_rng(0)
    risks, codes = rng.normal(0, 0.3, 400), rng.integers(0, 400, 8000)
    rows = pd.DataFrame({"postcode": [f"p{code}" for code in codes]})
    y, later = rng.poisson(0.5 * np.exp(risks[codes]), (2, 8000))
    model = MARS(loss="poisson").fit(rows, y)
    card = model.banded(rows, y)
    assert len(export.to_rating_table(card).query("input == 'postcode' and exposure > 0")) == 5
    assert loss_of(card, rows, later) < 1.005 * loss_of(model, rows, later)


def test_a_level_that_the_rows_lack_joins_those_like_it():
    effects = {"a": 0, "b": 1, "c": 1.1, "d": 2}
    rows = pd.DataFrame({"area": np.resize([*"aaabcd"], 600)})
    y = rows["area"].map(effects) + np.random.default_rng(0).normal(0, 0.05, 600)
    model, others = MARS().fit(rows, y), rows["area"] != "c"
    grouped = model.banded(rows[others], y[others]).effect("area", [*"bc"])["effect"]
    assert grouped[0] == grouped[1]
    fixed = model.refit(rows, y, fix={"area": effects}).banded(rows[others], y[others])
    assert np.ptp(fixed.effect("area")["effect"] - [*effects.values()]) < 1e-9


def test_a_custom_factor_becomes_steps():
    model = MARS(4, keep_terms=["Wave(age, 30, +1)"], hinge_types=[Wave]).fit(X, Y)
    assert "Wave" in model.summary().equation
    assert "SELECT" in export.to_sql(model.banded(X, Y), "policies")


def test_dates_special_values_and_ordered_levels():
    rng = np.random.default_rng(0)
    days, income, grade = (
        rng.integers(0, 2000, 3000),
        rng.lognormal(10, 1, 3000),
        rng.integers(0, 9, 3000),
    )
    rows = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    rows["income"] = np.where(days % 10, income, -999_999)
    rows["grade"] = pd.Categorical.from_codes(grade, [*"abcdefghi"], ordered=True)
    y = np.exp(days / 2000 + np.where(days % 10, np.log(income) / 5, 1) + np.abs(grade - 4) / 5)
    card = MARS(loss="gamma").fit(rows, y).banded(rows, y, 3)
    levels = export.to_rating_table(card).groupby("input")["level"].agg(list)
    assert [band.left.day for band in levels["day"]] == [1, 1, 1]
    assert (len(levels["income"]), levels["income"][-1]) == (4, -999_999)
    assert all(band.left % 1000 == 0 for band in levels["income"][1:3])
    effects = card.effect("grade")["effect"].round(9)
    assert np.count_nonzero(np.diff(effects)) == 2


def test_on_dask():
    model, parts = MARS(12, 2, loss="poisson").fit(X, Y), dd.from_pandas(X.assign(y=Y), 3)
    there, here = model.banded(parts[list(X)], parts["y"]), model.banded(X, Y)
    assert_allclose(there.predict(X), here.predict(X), rtol=1e-5)
    assert_allclose(*(export.to_rating_table(one)["exposure"] for one in (there, here)))


@pytest.mark.parametrize(
    ("options", "bands", "words"),
    [
        ({}, 0, "bands must be a count from 1 to 100"),
        ({}, [20, 30], "bands must be a count"),
        ({}, {"age": [50, 30]}, "'age' must be from 1 to 99 rising edges"),
        ({}, {"area": ["n"]}, "'area' a count, but no edges"),
        ({}, {"aeg": 3}, "Did you mean 'age'"),
        ({"convex_cst": {"age": 1}}, 5, "convex_cst"),
        ({"periodic_features": {"age": 70}}, 5, "'age' cannot follow its cycles"),
    ],
)
def test_what_cannot_be_banded_is_refused(options, bands, words):
    with pytest.raises(ValueError, match=words):
        MARS(8, **options).fit(X, Y).banded(X, Y, bands)
