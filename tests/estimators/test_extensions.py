"""The extension points, and the boosted, sparse and smooth variants."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import bends, friedman, knots_on, term_ids, used_inputs
from sklearn.linear_model import ElasticNet

from pymars import MARS, BoostedMARS, HingeFunction, SparseMARS
from pymars.gcv import compute_gcv


class Sine(HingeFunction):
    def __call__(self, X):
        return np.sin(X[:, self.variable] - self.knot)


def input_sets(model):
    return [set(term.variables) for term in model.basis_functions_]


@pytest.mark.filterwarnings("ignore:The model is extrapolating")
def test_a_custom_factor_is_searched_pruned_and_predicted():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 20, (120, 2))
    y = 3 * np.sin(X[:, 0] - 1) + 0.05 * rng.normal(size=120)
    model = MARS(6, hinge_types=[HingeFunction, Sine]).fit(X, y)
    far = rng.uniform(0, 20, (100, 2)) + np.array([40, 0])
    assert isinstance(model.prune(n_terms=2).basis_functions_[1].hinges[0], Sine)
    assert model.score(far, 3 * np.sin(far[:, 0] - 1)) > 0.99
    columns = np.column_stack([term.evaluate(far) for term in model.basis_functions_])
    assert_allclose(columns @ model.coefficients_, model.predict(far))


def test_a_callable_penalty_gets_the_counts_of_terms_and_interactions():
    X, y = friedman()
    model = MARS(21, 2, penalty=lambda M, n_interactions: 1 + 0.1 * M + n_interactions).fit(X, y)
    degrees = np.array([term.degree for term in model.basis_functions_])
    penalty = 1 + 0.1 * (degrees > 0).sum() + (degrees > 1).sum()
    assert degrees.max() == 2
    assert model.gcv_score_ == pytest.approx(compute_gcv(model.transform(X), y, penalty))
    assert term_ids(MARS(21, 2, lambda M, k: 9.0).fit(X, y)) == term_ids(MARS(21, 2, 9.0).fit(X, y))


def test_knots_as_a_count_a_callable_and_a_mapping():
    rng = np.random.default_rng(0)
    X = rng.random((400, 2))
    y = np.sin(12 * X).sum(axis=1)
    assert 1 <= len(knots_on(MARS(knots=3).fit(X, y), 0)) <= 3
    fifths = knots_on(MARS(knots=lambda x: np.unique(x)[::5]).fit(X, y), 0)
    assert len(fifths) > 3
    assert set(fifths) <= set(np.unique(X[:, 0])[::5])
    mapped = MARS(knots={0: [0.125, 0.4, 0.65]}, minspan=20, endspan=100).fit(X, y)
    assert knots_on(mapped, 0) == [0.125, 0.4, 0.65]  # the spans do not thin these
    assert len(knots_on(mapped, 1)) >= 2


def test_interactions_stay_within_their_groups():
    X, y = friedman()
    y = y + 20 * X[:, 1] * X[:, 2] + 20 * X[:, 3] * X[:, 4]
    sets = input_sets(MARS(25, 3, interaction_cst=[[0, 1], [1, 2]]).fit(X, y))
    assert {frozenset(s) for s in sets if len(s) > 1} == set(
        map(frozenset, [(0, 1), (1, 2), (3, 4)])
    )
    for name, most in [("no_interactions", 1), ("pairwise", 2)]:
        assert max(map(len, input_sets(MARS(25, 3, interaction_cst=name).fit(X, y)))) == most


def test_linear_features_get_no_knots():
    model = MARS(15, 2, linear_features=[0]).fit(*bends()[:2])
    assert 0 in used_inputs(model)
    assert not knots_on(model, 0)
    assert knots_on(model, 2)


def test_the_interaction_hook_forbids_products():
    class Apart(MARS):
        def _is_valid_interaction(self, basis, new_hinge):
            together = {*basis.variables, new_hinge.variable} >= {0, 1}
            return not together and super()._is_valid_interaction(basis, new_hinge)

    X, y = friedman(200)
    assert {0, 1} in input_sets(MARS(15, 2).fit(X, y))
    model = Apart(15, 2, pruning="none").fit(X, y)
    assert {0, 1} not in input_sets(model)
    assert {0, 1} <= used_inputs(model)


def test_the_split_hook_sees_each_step_and_can_stop():
    seen = []

    class Watched(MARS):
        def _find_best_split(self, basis, y):
            if len(seen) == 4:
                return None
            seen.append((list(basis), y.copy(), super()._find_best_split(basis, y)))
            return seen[-1][2]

    X, y = friedman()
    model = Watched(30, 2, pruning="none", knots="all").fit(X, y)
    assert len(seen) == 4
    assert "_find_best_split" in model.stop_reason_
    plain = MARS(30, 2, knots="all").fit(X, y).forward_history_
    assert_allclose(model.forward_history_["rss"], plain["rss"][:5])
    for basis, residuals, split in seen:
        B = np.column_stack([term.evaluate(X) for term in basis])
        assert_allclose(residuals, y - B @ np.linalg.lstsq(B, y)[0], atol=1e-8)
        assert split.parent in basis
        assert split.gain > 0
        with pytest.raises(AttributeError):
            split.knot = 0.0


@pytest.mark.parametrize("loss", ["squared_error", "huber", "gamma"])
@pytest.mark.parametrize("penalty", [0.0, 20.0])
def test_prune_equals_a_refit(loss, penalty):
    X, y = friedman(300)
    model = MARS(19, 2, loss=loss).fit(X, y + 5)
    before = term_ids(model)
    pruned, refitted = model.prune(penalty=penalty), MARS(19, 2, penalty, loss=loss).fit(X, y + 5)
    assert term_ids(pruned) == term_ids(refitted)
    assert_allclose(pruned.predict(X), refitted.predict(X), rtol=1e-6)
    assert pruned.gcv_score_ == pytest.approx(refitted.gcv_score_)
    assert term_ids(model) == before


def test_cached_columns_give_the_gcv_of_every_size():
    X, y = friedman()
    full = MARS(15, 2, pruning="none").fit(X, y)
    cache = {term.id: term.evaluate(X) for term in full.basis_functions_}
    for n_terms in range(1, len(cache) + 1):
        model = full.prune(n_terms=n_terms)
        columns = {key: cache[key] for key in term_ids(model)}
        assert len(columns) == n_terms
        assert compute_gcv(columns, y, 3.0) == pytest.approx(model.gcv_score_)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_boosting_improves_by_stages_and_merges_its_terms(loss):
    X, y = friedman()
    y = np.abs(y)
    model = BoostedMARS(12, 0.3, loss=loss).fit(X, y)
    stages = list(model.staged_predict(X))
    errors = [np.mean((y - stage) ** 2) for stage in stages]
    assert len(stages) == model.n_boosters_ == 12
    assert all(later < earlier for earlier, later in pairwise(errors[:6]))
    assert model.score(X, y) > 0.8
    assert_allclose(stages[-1], model.predict(X))
    assert_allclose(stages[3], BoostedMARS(4, 0.3, loss=loss).fit(X, y).predict(X), rtol=1e-6)
    assert len(set(term_ids(model))) == len(model.basis_functions_)
    linear = np.log(stages[-1]) if loss == "poisson" else stages[-1]
    assert_allclose(model.transform(X) @ model.coefficients_, linear)


def test_early_stopping_keeps_the_best_round():
    X, y = friedman(noise=3)
    model = BoostedMARS(200, 0.5, early_stopping=True, n_iter_no_change=3).fit(X, y)
    assert 0 < model.n_boosters_ < 100
    assert model.n_boosters_ == model.validation_loss_.argmin()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_sparse_coefficients_are_the_elastic_net_on_standardised_terms(l1_ratio):
    X, y = friedman()
    full = MARS(21, 2, pruning="none").fit(X, y)
    B = full.transform(X)[:, 1:]
    B = (B - B.mean(axis=0)) / B.std(axis=0)
    net = ElasticNet(0.05, l1_ratio=l1_ratio, tol=1e-12, max_iter=100_000).fit(B, y / y.std())
    model = SparseMARS(21, 2, regularization=0.05, l1_ratio=l1_ratio).fit(X, y)
    assert 0 < np.count_nonzero(net.coef_) < B.shape[1]
    assert term_ids(model)[1:] == [
        t for t, c in zip(term_ids(full)[1:], net.coef_, strict=True) if c
    ]
    assert_allclose(model.predict(X), net.predict(B) * y.std(), atol=1e-5)


def test_the_automatic_strength_predicts_well():
    model = SparseMARS(21, 2).fit(*friedman())
    assert model.regularization_ > 0
    assert model.score(*friedman(2000, seed=1)) > 0.92


@pytest.mark.parametrize("model", [BoostedMARS(2), SparseMARS(6)])
def test_variants_refuse_to_be_pruned(model):
    with pytest.raises(ValueError, match="cannot be pruned"):
        model.fit(*friedman(100)).prune(penalty=1)


def test_smoothing_gives_a_continuous_derivative_and_refits():
    X, y = friedman()
    rough, smooth = (
        MARS(15, 2, smooth=flag, extrapolation="unbounded").fit(X, y) for flag in (False, True)
    )

    def largest_jump(model, j):
        line = np.full((20001, 5), 0.6)
        line[:, j] = np.linspace(-0.5, 1.5, len(line))
        return np.abs(np.diff(model.predict(line), 2)).max() / 1e-4

    for j in range(3):
        assert largest_jump(rough, j) > 1
        assert largest_jump(smooth, j) < 0.1
    assert_allclose(smooth.coefficients_, np.linalg.lstsq(smooth.transform(X), y)[0], rtol=1e-6)
    assert smooth.score(X, y) > rough.score(X, y) - 0.01


def test_terms_and_coefficients_cannot_be_changed():
    X, y, _ = bends()
    model = MARS(3).fit(X, y)
    expected = model.predict(X)
    for fitted in (model, pickle.loads(pickle.dumps(model)), model.prune(n_terms=2)):
        term = fitted.basis_functions_[1]
        for hinge in (term.hinges[0], copy.copy(term.hinges[0]), Sine(0, 0.5, 1)):
            with pytest.raises(AttributeError, match="knot is read-only"):
                hinge.knot += 0.2
        with pytest.raises(AttributeError, match="degree is read-only"):
            term.degree = 2
        with pytest.raises(ValueError, match="read-only"):
            fitted.coefficients_[1] = 0
        with pytest.raises(AttributeError):
            fitted.coefficients_ = np.zeros(3)
    assert_allclose(model.transform(X) @ model.coefficients_, expected)


def test_a_custom_factor_may_set_its_own_attributes():
    class Counted(Sine):
        def __init__(self, variable, knot, direction):
            super().__init__(variable, knot, direction)
            self.knot, self.calls = round(knot, 1), 0

        def __call__(self, X):
            self.calls += 1
            return super().__call__(X)

    X = np.linspace(0, 20, 100)[:, None]
    model = MARS(3, knots=9, hinge_types=[Counted]).fit(X, np.sin(X[:, 0]))
    assert model.basis_functions_[1].hinges[0].calls
    assert model.score(X, np.sin(X[:, 0])) > 0.99


def test_custom_classes_of_one_name_are_kept_apart():
    def wave(frequency):
        class Wave(HingeFunction):
            def __call__(self, X):
                return np.sin(frequency * (X[:, self.variable] - self.knot))

        return Wave

    X = np.linspace(0, 6, 200)[:, None]
    y = np.sin(X[:, 0] - 3) + np.sin(5 * (X[:, 0] - 3))
    model = MARS(5, knots={0: [3.0]}, hinge_types=[wave(1), wave(5)]).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-9)
    assert model.terms()["term"].is_unique


def test_the_search_goes_on_past_any_number_of_vetoes():
    class NumbersOnly(MARS):
        def _is_valid_interaction(self, basis, new_hinge):
            return new_hinge.variable == 30

    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 2, (2000, 1)).repeat(30, axis=1), rng.random(2000)
    model = NumbersOnly(categorical_features=range(30))
    assert used_inputs(model.fit(np.c_[codes, x], 9 * codes[:, 0] + 3 * x)) == {30}


def test_pairwise_is_a_limit_on_the_degree():
    X, y = friedman(300)
    limited = MARS(21, 3, interaction_cst="pairwise").fit(X, y)
    assert term_ids(limited) == term_ids(MARS(21, 2).fit(X, y))
