"""`refit(fix=)`, against statsmodels with the fixed part as an offset."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cards import portfolio
from jumps import postcodes
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import pymars
from pymars import MARS, MARSCV, MARSClassifier

pytestmark = pytest.mark.filterwarnings("ignore:The model is extrapolating")

X, Y = portfolio(whole=False, n=1500)
AREAS = {"n": 0.7, "e": 0.5, "w": 0.45, None: 0.5}
AGES = {10: 1.0, 30: 0.2, 60: 0.3, 120: 0.9}
TERMS = ["max(0, 30 - age)", "[area in {n}]", "new"]


def given(loss):
    options = {
        "max_terms": 4,
        "keep_terms": TERMS,
        "shrinkage": False,
        "extrapolation": "unbounded",
    }
    if loss == "classes":
        return MARSClassifier(**options).fit(X, Y > 12), Y > 12
    return MARS(loss=loss, **options).fit(X, Y), Y


def coefficient(model, term):
    return model.terms().set_index("term")["coefficient"][term]


@pytest.mark.parametrize(
    ("loss", "family"),
    [
        ("squared_error", sm.families.Gaussian()),
        ("poisson", sm.families.Poisson()),
        ("classes", sm.families.Binomial()),
    ],
)
@pytest.mark.parametrize(
    ("fix", "column", "known"),
    [
        ({"new": 0.25}, 3, 0.25 * X["new"]),
        ({"area": AREAS}, 2, X["area"].map(AREAS).fillna(0.5)),
        ({"age": AGES}, 1, np.interp(X["age"], [*AGES], [*AGES.values()])),
    ],
    ids=["term", "levels", "points"],
)
def test_the_rest_is_the_glm_around_what_was_fixed(loss, family, fix, column, known):
    model, y = given(loss)
    fixed = model.refit(X, y, fix=fix)
    design = np.delete(model.transform(X), column, axis=1)
    glm = sm.GLM(y * 1.0, design, family, offset=np.asarray(known)).fit(tol=1e-12)
    found = fixed.predict_proba(X)[:, 1] if loss == "classes" else fixed.predict(X)
    assert_allclose(found, glm.fittedvalues, rtol=1e-5)
    before, after = (pymars.evaluate(one, X, y).metrics["loss"] for one in (model, fixed))
    assert f"({after / before - 1:+.2%})" in str(fixed.summary())


def test_a_whole_effect_replaces_its_products_and_is_followed_beyond_the_rows():
    model = MARSCV(12, 2, cv=2, loss="poisson").fit(X, Y)
    assert ("age", "area") in {tuple(sorted(own)) for own in model.terms()["inputs"]}
    fixed = model.refit(X, Y, fix={"age": AGES})
    ages = [-50, 10, 20, 45, 120, 900]
    for area in "ne":
        rows = X[:6].assign(age=ages, area=area, power=5, new=False)
        found = fixed.explain(rows)["age"] - np.interp(ages, [*AGES], [*AGES.values()])
        assert np.ptp(found) < 1e-12
    assert "Dropped" in str(fixed.summary())


def test_a_gap_keeps_its_own_effect_unless_that_is_given_too():
    model = MARS(loss="poisson").fit(X, Y)
    free = model.refit(X, Y, fix={"power": {4: 0, 11: 0.7}}).effect("power", [4, None])["effect"]
    assert free[1] - free[0] == pytest.approx(-0.2, abs=0.06)
    fixed = model.refit(X, Y, fix={"power": {4: 0, 11: 0.7, None: 3}})
    for one in (fixed, fixed.banded(X, Y, 8)):
        assert np.diff(one.effect("power", [4, None])["effect"]) == pytest.approx(3)


def test_one_of_many_levels_can_be_changed():
    model, rows = postcodes(300, loss="gamma")
    effects = model.effect("postcode")
    effects.loc[7, "effect"] += 1
    fixed = model.refit(rows, model.predict(rows), fix={"postcode": effects})
    assert np.ptp(fixed.effect("postcode")["effect"] - effects["effect"]) < 1e-12
    assert len(fixed.terms()) <= len(model.terms())


def test_overrides_outlast_saving_and_other_edits_until_they_are_freed():
    model = MARS(loss="poisson").fit(X, Y).refit(X, Y, fix={"new": 0.1, "area": AREAS})
    model = pickle.loads(pickle.dumps(model))
    for later in (
        model.refit(X[:700], Y[:700]),
        model.refit(X, Y, knots="round"),
        model.banded(X, Y),
    ):
        assert coefficient(later, "new") == pytest.approx(0.1)
        assert np.diff(later.effect("area", ["w", "n"])["effect"]) == pytest.approx(0.25)
    assert coefficient(model.refit(X, Y, fix={"new": None}), "new") == pytest.approx(0.4, abs=0.05)
    assert "new" not in set(model.refit(X, Y, drop=["new"]).terms()["term"])


def test_a_constraint_holds_on_the_sum_of_fixed_and_fitted_terms():
    x = pd.DataFrame({"x": np.linspace(0, 3, 200)})
    y = np.interp(x["x"], [0, 1, 2, 3], [0, 1, 1.2, 2])
    terms = ["x", "max(0, x - 1)", "max(0, x - 2)"]
    model = MARS(4, keep_terms=terms, monotonic_cst={"x": 1}).fit(x, y)
    fixed, design = model.refit(x, y, fix={terms[1]: -2.5}), model.transform(x)

    def loss(free):
        return np.mean((design @ np.insert(free, 2, -2.5) - y) ** 2)

    rising = {"type": "ineq", "fun": lambda free: np.cumsum(np.insert(free, 2, -2.5)[1:])}
    best = minimize(loss, [0, 3, 0], constraints=rising, tol=1e-14)
    assert_allclose(fixed.predict(x), design @ np.insert(best.x, 2, -2.5), atol=1e-5)
    assert best.x[1] == pytest.approx(2.5)  # the constraint binds


def test_no_bound_holds_a_whole_effect():
    model = MARS(loss="poisson").fit(X, Y)
    fixed = model.refit(X, Y, fix={"age": {18: 0, 80: 0, 100: 4}})
    young, old = fixed.predict(X[:2].assign(age=[50, 100], area="n", power=5, new=False))
    assert np.log(old / young) == pytest.approx(4)
    assert "Bounded" in str(fixed.summary())


def test_a_later_edit_is_charged_only_for_itself():
    fixed = given("poisson")[0].refit(X, Y, fix={"area": {"n": 0, "e": 1, "w": 0}})
    shorter = fixed.refit(X, Y, drop=["new"])
    before, after = (pymars.evaluate(one, X, Y).metrics["loss"] for one in (fixed, shorter))
    assert f"({after / before - 1:+.2%})" in str(shorter.summary())


def test_a_term_that_the_others_would_undo_is_refused():
    model = MARS(3, keep_terms=["[area in {e, n}]", "[area in {n}]"]).fit(X, Y)
    assert "[area in {e}]" in model.summary().equation
    with pytest.raises(ValueError, match="sum of other terms, so they would undo it"):
        model.refit(X, Y, fix={"[area in {e}]": 0})
    assert (
        "0.125 * [area in {n}]"
        in model.refit(X, Y, fix={"[area in {n}]": 0.125}).summary().equation
    )


def test_on_dask():
    model = MARS(loss="poisson").fit(X, Y)
    parts = dd.from_pandas(X.assign(y=Y), 3)
    there = model.refit(parts[list(X)], parts["y"], fix={"area": AREAS})
    assert_allclose(there.predict(X), model.refit(X, Y, fix={"area": AREAS}).predict(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"fix": ["new"]}, "fix must be"),
        ({"fix": {"new": np.nan}}, "finite number for 'new'"),
        ({"fix": {"intercept": 1}}, "cannot take the intercept"),
        ({"fix": {"aera": {"n": 1}}}, "Did you mean 'area'"),
        ({"fix": {"area": {"n": 1, "e": 0}}}, "lacks 1 of its levels, such as 'w'"),
        ({"fix": {"area": AREAS | {"s": 1}}}, "'s', which is not a level of 'area'"),
        ({"fix": {"area": 1.0}}, "is a category"),
        ({"fix": {"age": {20: 1}}}, "two or more distinct values"),
        ({"fix": {"power": {4: 1, 8: 0}}}, "fix breaks monotonic_cst"),
        ({"fix": {"new": 1}, "drop": ["new"]}, "both drop and fix"),
        ({"fix": {"age": AGES}, "add": ["age * new"]}, "whole effect of 'age'"),
    ],
)
def test_what_cannot_be_fixed_is_refused(edits, words):
    model = MARS(loss="poisson", monotonic_cst={"power": 1}).fit(X, Y)
    with pytest.raises(ValueError, match=words):
        model.refit(X, Y, **edits)


def test_what_would_undo_an_override_is_refused():
    model = MARS(6).fit(X, Y).refit(X, Y, fix={"new": 1})
    with pytest.raises(ValueError, match="cannot be pruned"):
        model.prune(n_terms=1)
    with pytest.raises(ValueError, match="fixed and not fitted"):
        pymars.bootstrap(model, X, Y)
    with pytest.raises(ValueError, match="one response"):
        MARS(4).fit(X, np.c_[Y, Y]).refit(X, np.c_[Y, Y], fix={"new": 1})
