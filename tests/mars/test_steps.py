"""The search for steps, and special values."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pymars import MARS, MARSCV, BoostedMARS, SparseMARS
from pymars.basis import Jump


def applicants(n_rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    income, is_coded = rng.uniform(10, 90, n_rows), rng.random(n_rows) < 0.1
    X = pd.DataFrame(
        {"age": rng.integers(16, 80, n_rows), "income": np.where(is_coded, -999, income)}
    )
    signal = 2 * (X["age"] >= 21) + np.where(is_coded, 6, income / 20)
    return X, signal + rng.normal(0, 0.2, n_rows), signal


@pytest.mark.parametrize("seed", range(5))
def test_the_first_step_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.random(150), rng.integers(1, 4, 150)
    y = (x >= 0.4) + rng.normal(0, 0.3, 150)
    model = MARS(3, knots="all", step_features="all", endspan=5, minspan=1, pruning="none")
    step = model.fit(x[:, None], y, weights).basis_functions_[1].hinges[0]

    def rss(side):
        return sum(
            np.cov(y[s], aweights=weights[s], ddof=0) * weights[s].sum() for s in (side, ~side)
        )

    assert isinstance(step, Jump)
    assert rss(x >= step.knot) == pytest.approx(min(rss(x >= t) for t in np.sort(x)[5:-5]))


@pytest.mark.parametrize(
    "estimator",
    [MARS(step_features=["age"]), MARSCV(10, 1, cv=3), SparseMARS(step_features="all")],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_step_and_a_code_are_one_term_each(estimator):
    X, y, signal = applicants()
    terms = estimator.fit(X, y).terms()["term"].tolist()
    assert {"[age < 21]", "[income == -999]"} <= set(terms)
    assert np.std(estimator.predict(X) - signal) < 0.04


def test_steps_are_not_searched_for_unless_asked():
    X, y, _ = applicants()
    for model in (MARS(), BoostedMARS(3), MARSCV(8, 1, cv=2, step_features=None)):
        assert not any("<" in term or ">" in term for term in model.fit(X, y).terms()["term"])


def test_a_code_is_outside_the_curve_its_range_and_its_constraint():
    X, y, _ = applicants()
    options = {"monotonic_cst": {"income": 1, "age": 1}, "step_features": "all"}
    model = MARS(extrapolation="clip", **options).fit(X, y)
    rows = pd.DataFrame({"age": 40, "income": [-999, 0, 20, 80]})
    assert_allclose(model.predict(rows), [8, 2.5, 3, 6], atol=0.06)
    assert model.out_of_range(rows).tolist() == [False, True, False, False]
    other_code = MARS(extrapolation="clip", **options).fit(X.replace(-999, 99_999), y)
    assert_allclose(other_code.predict(rows.replace(-999, 99_999)), model.predict(rows))
    design = np.column_stack([term.evaluate(X) for term in model.basis_functions_])
    assert_allclose(design @ model.coefficients_, model.predict(X))


@pytest.mark.parametrize(
    ("values", "found"),
    [
        ([*range(18, 80), *[999] * 5], [999]),
        ([*range(0, 5000, 7), *[-99] * 5], [-99]),
        ([*range(18, 80), *[-9999] * 3, *[9998, 9999] * 3], [-9999, 9998, 9999]),
        ([*range(18, 80), 999], []),  # once, so perhaps an outlier
        ([1, 10, 100, 1000, 10_000] * 9, []),
        ([*[0] * 40, *range(5, 60)], []),
    ],
)
def test_codes_are_repeated_values_far_from_the_rest(values, found):
    x = np.array(values, dtype=float)[:, None]
    assert list(MARS(3).fit(x, np.arange(len(x)))._model.columns[0].specials) == found
    assert not MARS(3, special_values=None).fit(x, np.arange(len(x)))._model.columns[0].specials


def test_partitions_give_the_same_steps_and_codes():
    X, y, _ = applicants()
    parts = dd.from_pandas(X.assign(y=y).sort_values("income", ignore_index=True), npartitions=4)
    model = MARS(9, 2, step_features="all")
    with dask.config.set(scheduler="synchronous"):
        spread = model.fit(parts[list(X)], parts["y"]).predict(X)
    assert_allclose(spread, model.fit(X, y).predict(X))


def test_steps_and_codes_can_be_edited():
    X, y, _ = applicants()
    model = MARS(step_features="all").fit(X, y)
    edited = model.refit(
        X, y, ["[income == -999]"], ["[age >= 65] * [income == -999]"], {"age": {21: 25}}
    )
    terms = set(edited.terms()["term"])
    assert {"[age < 25]", "[age >= 65] * [income == -999]"} <= terms
    assert "[income == -999]" not in terms
    with pytest.raises(ValueError, match="-1 is not one of the special_values of 'income'"):
        model.refit(X, y, add=["[income == -1]"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"step_features": "all", "smooth": True}, "smooth=True cannot be combined with step_f"),
        ({"step_features": ["age"], "linear_features": ["age"]}, "'age' is in both"),
        ({"step_features": "some"}, "step_features must be"),
        ({"special_values": {"age": ["n/a"]}}, "special_values for 'age' must be"),
        ({"special_values": {"aeg": [0]}}, "Did you mean 'age'"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        MARS(**options).fit(*applicants(100)[:2])
