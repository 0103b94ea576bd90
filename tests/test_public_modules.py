"""The small public modules, and the estimator's agreement with them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import friedman, mixed_table, term_ids
from sklearn.metrics import mean_squared_error, r2_score

import pymars
from pymars.basis import BasisFunction, HingeFunction, build_design_matrix
from pymars.exceptions import ExtrapolationWarning, PyMARSWarning, UnseenValueWarning
from pymars.gcv import CVCalculator, GCVCalculator, calculate_mse, calculate_r2, compute_gcv
from pymars.utils import get_candidate_knots, solve_least_squares


def test_gcv_follows_its_formula_and_counts_the_rank():
    rng = np.random.default_rng(0)
    B, y = rng.normal(size=(50, 4)), rng.normal(size=50)
    B[:, 3] = B[:, 1] + B[:, 2]
    fitted = B @ np.linalg.lstsq(B, y)[0]
    expected = np.sum((y - fitted) ** 2) / (50 * (1 - 9 / 50) ** 2)
    calculator = GCVCalculator(penalty=2.0)
    assert calculator.complexity(4, B) == 3 + 2 * 3
    assert calculator.calculate(y - fitted, B, 4) == pytest.approx(expected)
    assert calculator.calculate_from_fit(y, fitted, B, 4) == pytest.approx(expected)
    assert compute_gcv(B, y, 2.0) == pytest.approx(expected)
    assert compute_gcv(dict(enumerate(B.T)), y, 2.0) == pytest.approx(expected)
    assert calculator.calculate(y[:9], B[:9], 4) == np.inf
    assert calculator.calculate(y[:8], B[:8], 4) == np.inf


@pytest.mark.parametrize(("n_rows", "n_folds"), [(103, 10), (7, 7), (20, 2)])
def test_folds_hold_out_each_row_once_in_even_shares(n_rows, n_folds):
    folds = CVCalculator(n_folds, random_state=4).split_folds(n_rows)
    assert isinstance(folds, list)
    assert len(folds) == n_folds
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(n_rows))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(n_rows))
        assert len(test) - n_rows // n_folds in (0, 1)


def test_a_seed_gives_the_folds_that_scikit_learn_always_has():
    def held_out(seed):
        return [test.tolist() for _, test in CVCalculator(3, seed).split_folds(9)]

    shuffled = np.random.RandomState(4).permutation(9)
    assert held_out(4) == np.sort(shuffled.reshape(3, 3)).tolist()
    assert held_out(5) != held_out(4)


@pytest.mark.parametrize("n_folds", [1, 10])
def test_folds_must_number_from_two_to_the_rows(n_folds):
    with pytest.raises(ValueError, match="n_folds must be from 2 to n_samples=9"):
        CVCalculator(n_folds).split_folds(9)


def test_mse_and_r2():
    truth, guess = np.random.default_rng(0).normal(size=(2, 30))
    assert calculate_mse(truth, guess) == pytest.approx(mean_squared_error(truth, guess))
    assert calculate_r2(truth, guess) == pytest.approx(r2_score(truth, guess))
    constant = np.full(30, 0.1)  # whose mean is not exactly 0.1
    assert calculate_r2(constant, constant) == 1.0
    assert calculate_r2(constant, constant + 0.5) == 0.0


def test_terms_are_products_of_hinges():
    X = np.array([[0.0, 1.0], [2.0, 1.0], [4.0, 2.5], [5.0, 9.0]])
    right, left = HingeFunction(0, 1.0, 1), HingeFunction(1, 3.0, -1)
    constant = BasisFunction()
    single = constant.add_hinge(right)
    product = single.add_hinge(left)
    assert_array_equal(left(X), [2, 2, 0.5, 0])
    assert_array_equal(
        build_design_matrix(X, [constant, single, product]).T,
        [[1, 1, 1, 1], [0, 1, 3, 4], [0, 2, 1.5, 0]],
    )
    assert [term.degree for term in (constant, single, product)] == [0, 1, 2]
    assert list(product.hinges) == [right, left]
    assert sorted(product.variables) == [0, 1]
    assert product.get_knot_info() == [(0, 1.0, 1), (1, 3.0, -1)]
    assert len({constant.id, single.id, product.id, BasisFunction([right, left]).id}) == 3
    assert (pymars.BasisFunction, pymars.HingeFunction) == (BasisFunction, HingeFunction)
    with pytest.raises(ValueError, match="direction"):
        HingeFunction(0, 1.0, 0)


@pytest.mark.parametrize("kind", ["plain", "duplicate", "sum", "zero", "wide"])
def test_the_solver_gives_the_minimum_norm_solution(kind):
    rng = np.random.default_rng(0)
    B = rng.normal(size=(4, 9) if kind == "wide" else (40, 5))
    y = rng.normal(size=len(B))
    B[:, 4] = {"duplicate": B[:, 0], "sum": B[:, 0] + 3 * B[:, 1], "zero": 0}.get(kind, B[:, 4])
    assert_allclose(solve_least_squares(B, y), np.linalg.pinv(B, 1e-12) @ y, atol=1e-10)


def test_candidate_knots_respect_the_spans():
    x = np.random.default_rng(0).permutation(100).astype(float)
    assert_array_equal(get_candidate_knots(x, 1, 10), np.arange(10, 90))
    spaced = get_candidate_knots(x, 7, 10)
    assert (np.diff(spaced) == 7).all()
    assert 10 <= spaced[0] < 17
    assert 83 <= spaced[-1] < 90
    tied = get_candidate_knots(x // 20, 1, 1)
    assert (np.diff(tied) > 0).all()
    assert {1, 2, 3} <= set(tied)
    assert len(get_candidate_knots(x, 1, 60)) == 0


@pytest.mark.parametrize(("penalty", "standardize"), [(2.0, True), (5.0, False)])
def test_the_estimator_agrees_with_the_public_gcv_and_solver(penalty, standardize):
    X, y = friedman()
    X = X * [1, 10, 100, 0.1, 1] + 50
    model = pymars.MARS(21, 2, penalty, standardize=standardize).fit(X, y)
    B = build_design_matrix(X, model.basis_functions_)
    expected = GCVCalculator(penalty).calculate(y - model.predict(X), B, B.shape[1])
    assert model.gcv_score_ == pytest.approx(expected, rel=1e-9)
    assert_allclose(model.coefficients_, solve_least_squares(B, y), rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"smooth": True}, {"loss": "poisson"}])
def test_terms_times_coefficients_are_the_prediction(options):
    table, signal, rng = mixed_table()
    y = rng.poisson(20 * signal + 1)
    model = pymars.MARS(21, 2, **options).fit(table, y)
    pairs = zip(model.coefficients_, model.basis_functions_, strict=True)
    total = sum(c * term.evaluate(table) for c, term in pairs)
    assert_allclose(np.exp(total) if "loss" in options else total, model.predict(table))
    assert len(set(term_ids(model))) == len(model.coefficients_)
    assert term_ids(model) == term_ids(pymars.MARS(21, 2, **options).fit(table, y))
    by_order = model.get_anova_decomposition()
    assert sum(map(len, by_order.values())) == len(model.coefficients_)
    assert all(term.degree == order for order, terms in by_order.items() for term in terms)


@pytest.mark.parametrize(
    ("x", "level", "kind"),
    [
        (1e6, "a", ExtrapolationWarning),
        (np.nan, "a", UnseenValueWarning),
        (0.5, "new", UnseenValueWarning),
    ],
)
def test_a_warning_has_a_class_by_which_it_can_be_filtered(x, level, kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(100), "level": rng.choice(["a", "b", "c"], 100)})
    model = pymars.MARS().fit(X, X["x"] + (X["level"] == "a") + 0.01 * rng.normal(size=100))
    with pytest.warns(PyMARSWarning) as caught:
        model.predict(pd.DataFrame({"x": [x], "level": [level]}))
    assert [warning.category for warning in caught] == [kind]
