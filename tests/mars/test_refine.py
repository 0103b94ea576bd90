"""`refine=True`."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import bends, friedman, hinge, knots_on, mixed_table
from scipy.special import expit

import pymars
from pymars import MARS, MARSClassifier


def three_bends(x):
    return hinge(x - 2) - 2.5 * hinge(x - 5) + 3 * hinge(x - 7.5)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "gamma"])
def test_three_bends_come_back_and_no_others(loss):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    y = three_bends(x) + 0.05 * rng.normal(size=400)
    model = MARS(loss=loss, refine=True).fit(x[:, None], np.exp(y) if loss == "gamma" else y)
    assert_allclose(knots_on(model, 0), [2, 5, 7.5], atol=0.05)


@pytest.mark.parametrize("seed", range(5))
def test_tiny_problems_match_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((30, 2))
    y = np.sin(5 * X[:, 0]) + np.abs(X[:, 1] - 0.5) + 0.1 * rng.normal(size=30)
    hinges = [hinge(s * (x - t)) for x in X.T for t in np.sort(x)[2:-2] for s in (1, -1)]
    designs = (np.column_stack([np.ones(30), *pair]) for pair in combinations([*hinges, *X.T], 2))
    least = min(np.sum((y - B @ np.linalg.lstsq(B, y)[0]) ** 2) for B in designs)
    model = MARS(9, minspan=1, endspan=2, refine=True).fit(X, y).prune(n_terms=3)
    assert np.sum((y - model.predict(X)) ** 2) <= 1.03 * least


def test_no_size_is_worse_and_every_size_survives_saving(tmp_path):
    X, y = friedman(300)
    plain, refined = (MARS(15, 2, refine=flag).fit(X, y) for flag in (False, True))
    assert refined.gcv_score_ < plain.gcv_score_
    refined.save(tmp_path / "model.json")
    loaded = pymars.load(tmp_path / "model.json")
    for size, loss in loaded.pruning_history_[["n_terms", "rss"]].to_numpy():
        smaller = loaded.prune(n_terms=int(size))
        assert np.sum((y - smaller.predict(X)) ** 2) == pytest.approx(loss)
        assert smaller.score(X, y) >= plain.prune(n_terms=int(size)).score(X, y) - 1e-9


@pytest.mark.filterwarnings("ignore:The model is extrapolating")
def test_constraints_hold_after_refining():
    X, signal, rng = bends(1500)
    y = rng.random(1500) < expit(3 * signal - 5 * hinge(X[:, 0] - 0.9))
    options = {"monotonic_cst": {0: 1}, "linear_features": [1], "knots": {2: [0.3, 0.6]}}
    model = MARSClassifier(11, 2, refine=True, interaction_cst=[[0, 1]], **options).fit(X, y)
    assert model.predict_deriv(rng.normal(0.5, 1, (2000, 4)))[:, 0].min() > -1e-8
    assert knots_on(model, 1) == []
    assert set(knots_on(model, 2)) <= {0.3, 0.6}
    assert all(set(t.variables) in ({0, 1}, {2, 3}) for t in model.basis_functions_ if t.degree > 1)


@pytest.mark.parametrize("options", [{}, {"smooth": True}, {"loss": "absolute_error"}])
def test_several_responses_on_a_mixed_table(options):
    table, signal, rng = mixed_table(300)
    y = np.column_stack([signal, -1000 * signal]) + rng.normal(size=(300, 2)) * [0.1, 100]
    model = MARS(13, 2, refine=True, **options).fit(table, y, rng.random(300))
    assert model.score(table, y) > 0.95
