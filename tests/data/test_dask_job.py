"""Tuning, judging and reading on Dask give what they give in memory."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from problems import friedman, hinge, mixed_table, term_ids, used_inputs

from pymars import MARS, MARSCV, MARSClassifier, MARSClassifierCV, evaluate

CASES = {
    "squared": (MARS(9, 2), lambda s, rng: s + 0.3 * rng.normal(size=len(s))),
    "poisson": (MARS(6, loss="poisson"), lambda s, rng: rng.poisson(np.exp(s / 2))),
    "quantiles": (
        MARS(4, loss="quantile", quantile=[0.2, 0.8]),
        lambda s, rng: s + rng.normal(size=len(s)),
    ),
    "binary": (MARSClassifier(6), lambda s, rng: s + rng.logistic(size=len(s)) > 2.5),
    "classes": (
        MARSClassifier(4),
        lambda s, rng: np.digitize(s + rng.normal(size=len(s)), [2, 3]),
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """A model, and then its X, y and weights, in memory and on Dask."""
    estimator, respond = CASES[request.param]
    table, signal, rng = mixed_table()
    inputs = list(table.columns)
    table = table.assign(y=respond(signal, rng), w=rng.random(len(table)))
    table.iloc[100:110, -1] = 0.0
    pieces = [table.iloc[a:b] for a, b in [(0, 1), (1, 100), (0, 0), (100, 110), (110, None)]]
    frame = dd.from_delayed([*map(dask.delayed, pieces)], meta=table.iloc[:0])
    here, there = ((own[inputs], own["y"], own["w"]) for own in (table, frame))
    return estimator.fit(*here), here, there


def test_score(case):
    model, here, there = case
    assert model.score(*there) == pytest.approx(model.score(*here), abs=1e-9)


def test_evaluate(case):
    model, here, there = case
    expected, found = (evaluate(model, X, y, sample_weight=w) for X, y, w in (here, there))
    assert found.metrics == pytest.approx(expected.metrics, abs=1e-6)
    assert_frame_equal(found.drift(), expected.drift())
    assert_frame_equal(found.lift(), expected.lift())
    for name in here[0]:
        assert_frame_equal(found.by(name), expected.by(name))


@pytest.mark.parametrize("method", ["explain", "predict_deriv", "out_of_range", "transform"])
def test_results_for_each_row_are_lazy(case, method):
    model, (X, *_), (frame, *_) = case
    lazy, expected = getattr(model, method)(frame), getattr(model, method)(X)
    assert dask.is_dask_collection(lazy)
    found = lazy.compute()
    assert_allclose(np.asarray(found, dtype=float), np.asarray(expected, dtype=float), atol=1e-12)
    if isinstance(expected, pd.DataFrame):
        assert found.columns.equals(expected.columns)


def test_refit(case):
    model, (X, y, weights), (frame, column, lazy_weights) = case
    expected = model.refit(X, y, sample_weight=weights).coefficients_
    found = model.refit(frame, column, sample_weight=lazy_weights).coefficients_
    assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_an_array_is_explained_row_by_row():
    X, y = friedman()
    model = MARS(7, 2).fit(X, y)
    assert_frame_equal(model.explain(da.from_array(X, (150, 2))).compute(), model.explain(X))


def test_a_small_table_is_tuned_as_in_memory():
    X, y = friedman(300)
    expected = MARSCV(9, 1, cv=3).fit(X, y)
    model = MARSCV(9, 1, cv=3).fit(da.from_array(X, (100, -1)), da.from_array(y, 100))
    assert term_ids(model) == term_ids(expected)
    lazy = model.predict_interval(da.from_array(X, (100, -1)))
    assert_allclose(lazy.compute(), expected.predict_interval(X))


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr("pymars._estimators.tuned._SAMPLE_ROWS", 400)


def chunked(*arrays):
    return [da.from_array(own, (5000, *own.shape[1:])) for own in arrays]


@pytest.mark.usefixtures("small_sample")
class TestOnASample:
    rng = np.random.default_rng(0)
    X, noise = rng.random((20_000, 4)), rng.normal(size=20_000)
    truth = 6 * hinge(X[:, 0] - 0.5) + 0.25 * X[:, 1]  # the second is too weak for 400 rows

    def test_all_the_rows_find_what_the_sample_misses(self):
        y = self.truth + self.noise
        model = MARSCV(12, 1, cv=3).fit(*chunked(self.X, y))
        assert used_inputs(model) == {0, 1}
        assert np.std(model.predict(self.X) - self.truth) < 0.03
        assert "random rows, then searched further on all" in str(model.summary())
        lower, upper = model.predict_interval(self.X).T
        assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.04)
        for size in model.frontier_["n_terms"]:
            assert len(model.prune(n_terms=size).coefficients_) == size

    def test_a_rare_class_is_drawn_often_enough(self):
        y = self.truth + self.rng.logistic(size=len(self.X)) > 7
        model = MARSClassifierCV(7, 1, cv=3).fit(*chunked(self.X, y))
        assert 0 in used_inputs(model)
        assert model.predict_proba(self.X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.02)

    def test_groups_leave_the_choice_to_the_folds(self):
        X, y, groups = chunked(self.X, self.truth + self.noise, np.arange(len(self.X)) % 9)
        model = MARSCV(7, 1, cv=3).fit(X, y, groups=groups)
        assert "then refitted on all" in str(model.summary())

    def test_listed_folds_are_refused(self):
        with pytest.raises(ValueError, match="cv cannot list rows of a Dask collection"):
            MARSCV(cv=[([0], [1])]).fit(*chunked(self.X, self.truth))
