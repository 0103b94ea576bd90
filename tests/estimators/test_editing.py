"""`refit` and `keep_terms`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from export_cases import CASES
from numpy.testing import assert_allclose
from problems import hinge, knots_on, mixed_table, used_inputs
from reading_cases import NAMES, case
from scipy.special import expit

import pymars
from pymars import MARS, MARSCV, BoostedMARS, MARSClassifier, MARSClassifierCV
from pymars._model.parsing import TermReader
from pymars._model.terms import Names

FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
    "classes": sm.families.Binomial(),
}


def policies(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(18, 80, n), "area": rng.choice(list("ABCD"), n)})
    X["car value"] = rng.gamma(4, 5, n)
    signal = 0.12 * hinge(27.3 - X["age"]) + 0.5 * (X["area"] == "B") + 0.02 * X["car value"]
    return X, signal.to_numpy(), rng


@pytest.fixture(scope="module")
def fitted():
    X, signal, rng = policies()
    y = signal + 0.1 * rng.normal(size=len(X))
    return MARS(7).fit(X, y), X, y


@pytest.mark.parametrize("loss", FAMILIES)
def test_an_edited_model_is_the_glm_on_its_terms(loss, tmp_path):
    X, signal, rng = policies()
    offset, weights = rng.normal(0, 0.2, len(X)), rng.integers(1, 4, len(X))
    y = rng.poisson(np.exp(signal + offset)) + 0.5 * (loss == "gamma")
    y = y > 1 if loss == "classes" else y
    model = (
        MARSClassifier(7, shrinkage=False)
        if loss == "classes"
        else MARS(7, loss=loss, shrinkage=False)
    ).fit(X, y, weights, offset)
    added = ["max(0, age - 60)", '[area in {A, C}] * "car value"']
    edited = model.refit(X, y, ["car value"], added, sample_weight=weights, offset=offset)
    glm = sm.GLM(y * 1.0, edited.transform(X), FAMILIES[loss], offset, freq_weights=weights)
    assert_allclose(edited.coefficients_, glm.fit(tol=1e-12).params, rtol=1e-5, atol=1e-7)
    assert edited.terms()["term"].tolist()[-2:] == added
    edited.save(tmp_path / "model.json")
    loaded = pymars.load(tmp_path / "model.json")
    assert all(word in str(loaded.summary()) for word in ("Dropped", "Added", "Cost of the edits"))
    assert len(loaded.prune(n_terms=3).coefficients_) == 3
    assert "Dropped" not in str(model.summary())


def test_knots_move_and_round(fitted):
    model, X, y = fitted
    (knot,) = knots_on(model, 0)
    moved = model.refit(X, y, knots={"age": {round(knot, 1): 25}})
    assert knots_on(moved, 0) == [25]
    assert "to 25" in str(moved.summary())
    assert moved.score(X, y) < model.score(X, y)
    noisy = y + np.random.default_rng(1).normal(size=len(y))
    (sharp,), (rough,) = (knots_on(model.refit(X, own, knots="round"), 0) for own in (y, noisy))
    assert abs(sharp - 27.3) < 0.25
    assert (sharp == round(sharp, 1), rough % 1) == (True, 0)


@pytest.mark.filterwarnings("ignore:Left out")  # a boosted sum has terms that others add up to
@pytest.mark.parametrize("name", NAMES)
def test_every_model_recalibrates_and_rounds(name):
    model, X, y, offset = case(name)
    again = model.refit(X, y, offset=offset)
    assert "Recalibrated" in str(again.summary())
    if name not in ("sparse", "boosted"):
        assert_allclose(again.coefficients_, model.coefficients_, rtol=2e-3, atol=1e-3)
    rounded = again.refit(X, y, knots="round", offset=offset)
    assert rounded.score(X, y, offset=offset) > again.score(X, y, offset=offset) - 0.02
    assert list(rounded.explain(X, offset)) == list(again.explain(X, offset))


def test_new_rows_with_new_gaps_and_a_lost_level(fitted):
    model, X, y = fitted
    rows = X["area"] != "B"
    new = X[rows].assign(age=X["age"].mask(X.index < 300))
    with pytest.warns(UserWarning, match="Missing values in|Left out .area in"):
        edited = model.refit(new, y[rows] + 1)
    assert used_inputs(edited) == {0, 2}
    assert np.mean(edited.predict(new)) == pytest.approx(np.mean(y[rows]) + 1)


def test_an_edit_keeps_to_the_constraint():
    X, signal, _ = policies()
    model = MARS(7, monotonic_cst={"age": -1}).fit(X, signal)
    edited = model.refit(X, signal + hinge(X["age"] - 60), add=["max(0, age - 60)"])
    assert edited.predict_deriv(X)[:, 0].max() < 1e-9


@pytest.mark.parametrize("name", CASES)
def test_every_printed_term_reads_back(name):
    model = CASES[name]().model._model
    names, read = Names(model.columns, model.terms), TermReader(model.columns, "add")
    for text in map(names.term, model.terms):
        assert sorted(names.term(read(text))) == sorted(text)  # levels may change places


@pytest.mark.parametrize("name", ["interactions", "smooth", "custom"])
def test_terms_dropped_and_added_back_give_the_same_model(name):
    model, X, y, _ = case(name)
    terms = model.terms()["term"].tolist()[1:]
    assert_allclose(model.refit(X, y, terms, terms).predict(X), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"drop": ["aeg"]}, "Did you mean 'age'"),
        ({"drop": ["[area in {C}]"]}, r"Did you mean '\[area in {B}\]'"),
        ({"drop": ["intercept"]}, "cannot take the intercept"),
        ({"add": ["max(0, agee - 25)"]}, "'agee' is not a column. Did you mean 'age'"),
        ({"add": ["max(0, age - old)"]}, "needs a number, not 'old'"),
        ({"add": ["max(0, age - 500)"]}, "constant, or a sum of other terms"),
        ({"add": ["[area in {B}]"]}, "constant, or a sum of other terms"),
        ({"add": ["[area in {BB}]"]}, "no level 'BB'. Did you mean 'B'"),
        ({"add": ["area"]}, "is a category"),
        ({"add": ["age * age"]}, "one input twice"),
        ({"add": ["__import__('os').getcwd()"]}, "write it as"),
        ({"add": [""]}, "write it as"),
        ({"knots": {"age": {50: 45}}}, "not one of its knots: 27"),
        ({"knots": "nice"}, "knots must be"),
        ({"offset": 1.0}, "without an offset"),
    ],
)
def test_a_bad_edit_is_explained(fitted, edit, words):
    model, X, y = fitted
    with pytest.raises(ValueError, match=words):
        model.refit(X, y, **edit)


KEPT = ["max(0, age - 60)", "[area in {D}]"]


@pytest.mark.parametrize(
    "estimator",
    [
        MARS(11, penalty=50),
        MARS(11, 2, refine=True),
        MARS(11, loss="huber", monotonic_cst={"car value": 1}),
        MARSClassifier(11),
        MARSCV(9, 1, cv=2),
        MARSClassifierCV(9, 1, cv=2),
        BoostedMARS(3, 0.8),
    ],
    ids=repr,
)
def test_kept_terms_stay_though_they_are_useless(estimator):
    X, signal, rng = policies(1200)
    y = rng.random(1200) < expit(6 * signal - 4) if "Classifier" in repr(estimator) else signal
    y = y if y.dtype == bool else y + 0.1 * rng.normal(size=1200)
    model = estimator.set_params(keep_terms=KEPT).fit(X, y)
    assert model.terms()["term"].tolist()[1:3] == KEPT
    assert used_inputs(model) == {0, 1, 2}
    if not isinstance(model, BoostedMARS):
        assert model.prune(n_terms=3).terms()["term"].tolist()[1:] == KEPT
        with pytest.raises(ValueError, match="n_terms must be"):
            model.prune(n_terms=2)
        assert model.fit(X, rng.permutation(y)).terms()["term"].tolist()[1:3] == KEPT


def test_each_size_with_kept_terms_is_least_squares():
    table, y, _ = mixed_table()
    kept = ["max(0, income - 0.5)", "[income is missing]", "max(0, day - 2023-06-01)"]
    model = MARS(14, 2, keep_terms=kept).fit(table, y)
    for size in range(4, 13):
        smaller = model.prune(n_terms=size)
        assert_allclose(
            smaller.coefficients_, np.linalg.lstsq(smaller.transform(table), y)[0], atol=1e-8
        )


def test_kept_terms_that_cannot_work_are_refused(fitted):
    _, X, y = fitted
    for estimator, words in (
        (MARS(2, keep_terms=KEPT), "max_terms of at least 3"),
        (MARS(keep_terms=["max(0, age - 99)"]), "keep_terms has .* constant"),
        (pymars.SparseMARS(keep_terms=KEPT), "cannot be combined"),
    ):
        with pytest.raises(ValueError, match=words):
            estimator.fit(X, y)


def test_rounding_leaves_a_knot_that_was_added():
    x = np.linspace(0, 100, 300)[:, None]
    y = np.abs(x[:, 0] - 27.3) + np.random.default_rng(0).normal(0, 3, 300)
    edited = MARS(3).fit(x, y).refit(x, y, add=["max(0, x0 - 73)"], knots="round")
    assert "max(0, x0 - 73)" in edited.terms()["term"].tolist()


ODD = ["max(0, age - 61.37)", "[area in {D}]"]


@pytest.mark.parametrize(
    "estimator", [MARS(9), MARS(9, loss="huber"), MARSCV(9, 1, cv=2), BoostedMARS(1, 1.0)], ids=repr
)
def test_kept_terms_outlast_rounding_and_pruning(estimator):
    X, signal, rng = policies(600)
    y = signal + 0.3 * rng.normal(size=600)
    edited = estimator.set_params(keep_terms=ODD).fit(X, y).refit(X, y, knots="round")
    assert edited.keep_terms == ODD
    assert edited.terms()["term"].tolist()[1:3] == ODD
    assert edited.prune(penalty=1000).terms()["term"].tolist()[1:] == ODD


def test_a_kept_term_can_be_dropped_or_moved_by_name(fitted):
    _, X, y = fitted
    model = MARS(9, keep_terms=ODD).fit(X, y)
    for edit, kept in (
        ({"drop": [ODD[0]]}, ODD[1:]),
        ({"knots": {"age": {61.37: 65}}}, ["max(0, age - 65)", ODD[1]]),
    ):
        edited = model.refit(X, y, **edit)
        assert edited.keep_terms == kept
        assert edited.prune(n_terms=1 + len(kept)).terms()["term"].tolist()[1:] == kept
    assert model.refit(X, y, drop=ODD).keep_terms is None
    assert model.keep_terms == ODD
