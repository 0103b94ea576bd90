"""Both passes, step by step, against the reference, which fits every candidate afresh."""

import numpy as np
import pandas as pd
import pytest
from problems import friedman, hinge, knots_on

from pymars import MARS
from pymars._mars import reference
from pymars.utils import get_candidate_knots


def random_problem(seed, n_rows=None):
    """Small, and by turns tied, heavy-tailed, weighted, gappy and with two responses."""
    rng = np.random.default_rng(seed)
    n_rows = n_rows or int(rng.integers(45, 75))
    X = rng.normal(size=(n_rows, 3))
    if seed % 2:
        X[:, 1] = rng.integers(0, 6, n_rows)
    if seed % 3 == 0:
        X[:, 2] = np.exp(1.5 * X[:, 2])
    y = np.abs(X[:, 0] - 0.3) + hinge(X[:, 0]) * np.sin(X[:, 1]) + np.tanh(X[:, 2])
    y += 0.1 * rng.normal(size=n_rows)
    if seed % 5 == 1:
        X[rng.random(n_rows) < 0.2, 0] = np.nan
    if seed % 7 == 2:
        y = np.column_stack([y, 100 * np.cos(X[:, 1]) + 20 * rng.normal(size=n_rows)])
    weights = [np.ones(n_rows), rng.integers(1, 4, n_rows), rng.random(n_rows) + 0.1][seed // 2 % 3]
    spans = {"minspan": int(rng.integers(1, 5)), "endspan": int(rng.integers(1, 6))}
    return X, y, weights.astype(float), {"max_degree": 1 + seed // 4 % 3, **spans}


def problem_of(X, y, weights, categorical=(), **options):
    """With the weights and the responses scaled as the manual says."""
    counts = weights if (weights == weights.round()).all() else np.ones(len(X))
    w, y = weights * counts.sum() / weights.sum(), y.reshape(len(y), -1)
    variances = np.average((y - np.average(y, axis=0, weights=w)) ** 2, axis=0, weights=w)
    y = y * np.sqrt(variances.mean() / variances / len(variances))
    return reference.Problem(X, y, w, counts, categorical, **options)


def rss_of(problem, terms):
    return reference.least_squares(problem, terms).rss


def check_both_passes(X, y, weights, categorical=(), **options):
    """Hold an estimator to the reference at every step and size, and return the terms."""
    problem = problem_of(X, y, weights, categorical, **options)
    models = reference.forward(problem, 13)
    terms, history = models[-1], [rss_of(problem, model) for model in models]
    design = np.column_stack([reference.column(problem, term) for term in terms])

    model = MARS(
        len(terms), knots="all", threshold=0, pruning="none", special_values=None, **options
    )
    model.set_params(
        weight_type="frequency" if (weights == weights.round()).all() else "auto",
        categorical_features=list(categorical) or None,
    )
    model.fit(X, y, weights)

    assert len(history) > 3
    np.testing.assert_allclose(model.forward_history_["rss"], history, rtol=1e-7)
    np.testing.assert_allclose(model.transform(X), design, atol=1e-12)
    scores = []
    for rss, plain in zip(
        model.pruning_history_["rss"], reference.backward(problem, terms), strict=True
    ):
        chosen = model.prune(n_terms=len(plain)).basis_functions_
        kept = [terms[model.basis_functions_.index(term)] for term in chosen]
        assert rss == pytest.approx(rss_of(problem, kept), rel=1e-7)
        exchanges = [
            [*kept[:m], term, *kept[m + 1 :]]
            for m in range(1, len(kept))
            for term in terms
            if term not in kept
        ]
        rivals = [plain, terms[: len(plain)], *exchanges]
        assert rss <= (1 + 1e-7) * min(rss_of(problem, rival) for rival in rivals)
        scores.append(reference.gcv(problem, kept))
    assert model.prune(penalty=3).gcv_score_ == pytest.approx(min(scores))
    return terms


@pytest.mark.parametrize("seed", range(30))
def test_every_step_equals_brute_force(seed):
    X, y, weights, options = random_problem(seed)
    check_both_passes(X, y, weights, **options)


@pytest.mark.parametrize("seed", range(18))
def test_every_step_equals_brute_force_under_automatic_spans(seed):
    X, y, weights, options = random_problem(seed, n_rows=[23, 70, 180][seed // 6])
    check_both_passes(X, y, weights, max_degree=options["max_degree"])


@pytest.mark.parametrize("seed", range(18))
def test_every_step_equals_brute_force_with_level_sets(seed):
    X, y, weights, options = random_problem(seed, n_rows=121)
    rng = np.random.default_rng([seed, 1])
    codes = rng.integers(0, 4 + seed % 5, len(X))
    effect = rng.normal(size=8)[codes] * (1 + hinge(np.nan_to_num(X[:, 0])))
    y = y + effect if y.ndim == 1 else y + effect[:, None] * [1, -50]
    options = options if seed < 9 else {"max_degree": 2}
    terms = check_both_passes(np.c_[X, codes], y, weights, (3,), **options)
    assert any(factor.kind == "levels" for term in terms for factor in term)


@pytest.mark.parametrize("seed", range(4))
def test_the_reference_finds_a_bend_and_prunes_the_rest(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((150, 2))
    truth = 4 * hinge(X[:, 0] - 0.6)
    problem = problem_of(X, truth + 0.05 * rng.normal(size=150), np.ones(150))
    terms = reference.mars(problem, max_terms=13)
    fitted = problem.y - reference.least_squares(problem, terms).residuals
    assert len(terms) < len(reference.forward(problem, 13)[-1])
    assert np.std(fitted[:, 0] - truth) < 0.025  # half the noise


@pytest.mark.parametrize("shift", [0, 1e9])
def test_refined_knots_record_the_rss_of_a_fresh_fit(shift):
    X, y = friedman(30_000)
    X[::9, 0], X[:, 1] = np.nan, X[:, 1] + shift
    X[:, 2] = np.exp(6 * X[:, 2])
    w = np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    model = MARS(25, 2, pruning="none").fit(X, y, w)
    assert knots_on(model, 0)
    root = np.sqrt(w / w.mean())
    q = np.linalg.qr(model.transform(X) * root[:, None])[0]
    left = (y * root) @ (y * root) - np.cumsum((q.T @ (y * root)) ** 2)
    history = model.forward_history_
    np.testing.assert_allclose(history["rss"], left[history["n_terms"] - 1], rtol=1e-9)


@pytest.mark.parametrize("n_responses", [1, 2])
def test_a_long_messy_table_fits_as_well_as_with_every_knot(n_responses):
    X, y = friedman(12_000, 6)
    table = pd.DataFrame(X).add_prefix("x")
    table["x4"] = pd.cut(table["x4"], 5).astype(str)
    table = table.mask(np.random.default_rng(1).random(X.shape) < 0.1)
    y = np.column_stack([y, 9 * np.abs(X[:, 1] - 0.3)])[:, :n_responses]
    auto, exact = (MARS(21, 2, knots=knots).fit(table, y) for knots in ("auto", "all"))
    assert auto.stop_reason_.startswith("max_terms")
    assert auto.score(table, y) > exact.score(table, y) - 0.001


@pytest.mark.parametrize("n_rows", [2_000, 5_000, 70_000])
def test_a_corner_between_two_grid_knots_is_found_exactly(n_rows):
    x = np.sort(np.random.default_rng(0).random(n_rows))
    corner = x[int(0.37 * n_rows)]
    model = MARS(minspan=1).fit(x[:, None], np.abs(x - corner))
    assert set(knots_on(model, 0)) == {corner}
    assert model.gcv_score_ == 0


@pytest.mark.parametrize("gaps", [False, True])
def test_automatic_knots_find_the_exact_best_first_knot(gaps):
    rng = np.random.default_rng(0)
    X = rng.random((30_000, 2))
    y = np.abs(X[:, 0] - 0.377) + 0.05 * rng.normal(size=len(X))
    if gaps:
        X[::7, 0] = np.nan
    auto, exact = (MARS(3 + gaps, knots=knots).fit(X, y) for knots in ("auto", "all"))
    assert len(knots_on(auto, 0)) == 1
    assert knots_on(auto, 0) == knots_on(exact, 0)


@pytest.mark.parametrize("draw", ["random", "lognormal", "standard_cauchy"])
def test_automatic_knots_lose_nothing_that_matters(draw):
    rng = np.random.default_rng(1)
    X = getattr(rng, draw)(size=(5000, 8)) ** (3 if draw == "lognormal" else 1)
    tail = np.quantile(X[:, 0], 0.993)
    parts = [hinge(X[:, 0] - tail), np.arctan(X[:, 1]), np.arctan(X[:, 2]) * np.arctan(X[:, 3])]
    y = sum(part / part.std() for part in parts) + 0.2 * rng.normal(size=len(X))
    auto, exact = (MARS(25, 2, knots=knots).fit(X, y).score(X, y) for knots in ("auto", "all"))
    assert auto > exact - 0.003


def test_knots_are_those_that_the_spans_allow():
    X, y = friedman(8000)
    model = MARS(minspan=7, endspan=40, pruning="none").fit(X, y)
    for j in range(3):
        assert knots_on(model, j)
        assert set(knots_on(model, j)) <= set(get_candidate_knots(X[:, j], 7, 40))


def test_automatic_spans_are_friedmans():
    X, y = friedman(300)
    minspan = int(-np.log2(-np.log(0.9) / (5 * 300)) / 2.5)
    endspan = int(3 - np.log2(0.1 / 5))
    auto = MARS(alpha=0.1, knots="all").fit(X, y)
    given = MARS(minspan=minspan, endspan=endspan, knots="all").fit(X, y)
    assert auto.basis_functions_ == given.basis_functions_
