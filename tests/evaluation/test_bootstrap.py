"""`pymars.bootstrap`."""

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import bends, hinge, mixed_table
from reading_cases import case

from pymars import MARS, MARSCV, MARSClassifier, bootstrap, plots


def width(bounds):
    return np.diff(bounds, axis=1).mean()


def test_a_line_gets_the_textbook_interval():
    rng = np.random.default_rng(0)
    X = rng.random((400, 1))
    y = 3 * X[:, 0] + rng.normal(size=400)
    found = bootstrap(MARS(linear_features=[0]).fit(X, y), X, y, 300)
    expected = 2 * 1.645 * np.sqrt((1 + 12 * (X[:, 0] - 0.5) ** 2) / 400).mean()
    assert width(found.mean_interval(X)) == pytest.approx(expected, rel=0.2)
    assert width(found.mean_interval(X, 0.5)) < width(found.mean_interval(X))
    assert found.knots().empty


def test_a_real_bend_is_sure_and_its_band_holds_the_effect():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.uniform(0, 10, 600), "idle": rng.random(600)})
    y = hinge(X["dose"] - 4) + 0.5 * rng.normal(size=600)
    model = MARS(9).fit(X, y)
    found = bootstrap(model, X, y, 60)
    knot, band = found.knots().nlargest(1, "share").iloc[0], found.band("dose")
    assert (knot["input"], knot["share"] > 0.9) == ("dose", True)
    assert 3 < knot["lower"] <= 4 <= knot["upper"] < 5
    pd.testing.assert_frame_equal(band[["value", "effect"]], model.effect("dose"))
    truth = hinge(band["value"] - 4) - hinge(X["dose"] - 4).mean()
    assert truth.between(band["lower"], band["upper"]).mean() > 0.7
    assert (band["upper"] - band["lower"]).mean() < 0.5  # the noise of a single row
    pd.testing.assert_frame_equal(bootstrap(model, X, y, 60).band("dose"), band)


def test_groups_and_counts_set_the_width():
    rng = np.random.default_rng(0)
    X, y = rng.random((100, 1)), rng.normal(size=100)
    copies, groups = (X.repeat(9, axis=0), y.repeat(9)), np.arange(100).repeat(9)
    constant = MARS(1).fit(*copies)
    alone, together, by_default = (
        width(bootstrap(constant, *copies, groups=g).mean_interval(X))
        for g in (np.arange(900), groups, None)
    )
    assert by_default == pytest.approx(together)
    counted = bootstrap(MARS(1, weight_type="frequency").fit(X, y, 9), X, y, sample_weight=9)
    assert_allclose([together / 3, width(counted.mean_interval(X))], alone, rtol=0.3)


@pytest.mark.parametrize(
    "name",
    [
        "interactions",
        "smooth",
        "custom",
        "huber",
        "poisson",
        "responses",
        "binary",
        "classes",
        "sparse",
        "boosted",
    ],
)
def test_every_kind_of_model_has_intervals_about_its_own_values(name):
    model, X, y, offset = case(name)
    found = bootstrap(model, X, y, 4, offset=offset)
    means = getattr(model, "predict_proba", model.predict)(X, offset)
    means = means[..., 1] if name == "binary" else means
    lower, upper = found.mean_interval(X, offset=offset).swapaxes(0, 1)
    assert ((lower <= means + 1e-9) & (means <= upper + 1e-9)).all()
    assert 0.02 < np.mean((upper - lower) / means.std(axis=0)) < 1.5
    band = found.band("a", [1, 2, 3])
    assert_allclose(band["effect"], model.effect("a", [1, 2, 3])["effect"])
    assert band.eval("lower <= effect <= upper and lower < upper").all()
    for column in X:
        assert plots.effect(
            model, column, X, bootstrap=found, ax=Figure().add_subplot()
        ).collections
    assert found.knots()["share"].between(0, 1).all()


def test_a_tuned_model_on_other_processes_gives_the_same(monkeypatch, capsys):
    table, y, rng = mixed_table(200)
    weights = rng.random(200) * (np.arange(200) > 9)
    model = MARSCV(5, 1, cv=2, n_jobs=1).fit(table, y, weights)
    alone = bootstrap(model, table, y, 4, sample_weight=weights)
    monkeypatch.setattr("pymars._estimators.resampling._PROCESS_WORTHY", 0)
    shared = bootstrap(model.set_params(n_jobs=2, verbose=True), table, y, 4, sample_weight=weights)
    assert_allclose(shared.mean_interval(table), alone.mean_interval(table))
    assert "4/4" in capsys.readouterr().err


def test_every_back_end_of_joblib_gives_the_same(monkeypatch):
    table, y, _ = mixed_table(200)
    model = MARS(7, n_jobs=2).fit(table, y)
    expected = bootstrap(model, table, y, 6).mean_interval(table)
    monkeypatch.setattr("pymars._estimators.resampling._PROCESS_WORTHY", 0)
    for backend in ("multiprocessing", "threading"):
        with joblib.parallel_config(backend):
            assert_allclose(bootstrap(model, table, y, 6).mean_interval(table), expected)


def test_weights_and_groups_are_needed_again():
    X, y, rng = bends(100)
    weighted = MARS(5).fit(X, y, rng.random(100))
    with pytest.raises(ValueError, match="pass sample_weight"):
        bootstrap(weighted, X, y, 2)
    with pytest.raises(ValueError, match="pass sample_weight"):
        weighted.refit(X, y)
    grouped = MARSCV(5, 1, cv=2).fit(X, y, groups=np.arange(100) // 4)
    for model in (grouped, grouped.refit(X, y)):
        with pytest.raises(ValueError, match="pass groups"):
            bootstrap(model, X, y, 2)


def test_weights_of_one_and_class_weights_need_nothing_again():
    X, y, rng = bends(200)
    labels = y + rng.normal(size=200) > np.median(y)
    for model, response in (
        (MARS(5).fit(X, y, np.ones(200)), y),
        (MARSClassifier(5, class_weight={True: 3}).fit(X, labels), labels),
    ):
        assert_allclose(model.refit(X, response).coefficients_, model.coefficients_, atol=1e-3)
        assert width(bootstrap(model, X, response, 2).mean_interval(X)) > 0


@pytest.mark.parametrize("options", [{}, {"refine": True}, {"loss": "huber"}], ids=str)
def test_each_resample_follows_an_edit(options):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((400, 4)), columns=["a", "b", "c", "d"])
    y = hinge(X["a"] - 0.5) * (1 + X["b"]) + X["c"] + 3 * hinge(X["d"] - 0.3) * X["a"]
    y += 0.1 * rng.normal(size=400)
    model = MARS(15, 2, **options).fit(X, y)
    edited = model.refit(X, y, drop=["c"]).refit(X, y, drop=["a"], add=["max(0, a - 0.4)"])

    def terms_on(equation, inputs):
        return {term for term in equation.terms if set(inputs) & set(term.variables)}

    touched = edited._model.training.edited_inputs
    assert {0, 2} <= set(touched)
    for replicate in bootstrap(edited, X, y, 6)._replicates:
        assert terms_on(replicate.equation, touched) == terms_on(edited._model, touched)


def test_an_added_line_gets_the_textbook_interval_while_the_rest_is_searched():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.uniform(0, 10, 400), "weak": rng.random(400)})
    y = hinge(X["dose"] - 4) + rng.normal(size=400)
    edited = MARS(3).fit(X, y).refit(X, y, add=["weak"], knots="round")
    found = bootstrap(edited.set_params(max_terms=4), X, y, 200)
    band = found.band("weak", [1.0]).iloc[0]
    expected = 2 * 1.645 * 0.5 * np.sqrt(12 / 400)
    assert band["upper"] - band["lower"] == pytest.approx(expected, rel=0.25)
    assert found.knots().eval("upper - lower").min() > 0


def test_what_cannot_work_is_named():
    X, signal, _ = bends(100)
    model = MARS(5).fit(X, signal)
    for options, words in (
        ({"n_resamples": 1}, "n_resamples"),
        ({"groups": np.arange(100) % 3}, "needs 10 rows or groups"),
        ({"groups": [1, 2]}, "groups must have"),
        ({"offset": 1.0}, "without an offset"),
    ):
        with pytest.raises(ValueError, match=words):
            bootstrap(model, X, signal, **options)
    found = bootstrap(model, X, signal, 2)
    with pytest.raises(ValueError, match="coverage"):
        found.band(0, coverage=90)
    with pytest.raises(ValueError, match="this same model"):
        plots.effect(model.prune(n_terms=2), 0, bootstrap=found, ax=Figure().add_subplot())
    y = 1 * (np.arange(100) < 3)
    with pytest.warns(UserWarning, match="of the 20 resamples split off every event"):
        bootstrap(MARS(loss="poisson").fit(X, y), X, y, 20)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_two_resamples_span_the_plain_regressions_on_two_halves(loss):
    rng = np.random.default_rng(0)
    X = rng.random((400, 3))
    y, design = rng.poisson(np.exp(2 * X[:, 0] + 0.05 * X[:, 1])), sm.add_constant(X)
    model = MARS(loss=loss, linear_features=[0, 1, 2]).fit(X, y)
    is_first = np.random.RandomState(0).permutation(400) < 200
    family = sm.families.Poisson() if loss == "poisson" else None
    halves = [sm.GLM(y[rows], design[rows], family).fit() for rows in (is_first, ~is_first)]
    means = np.array([model.predict(X), *(half.predict(design) for half in halves)])
    found = bootstrap(model, X, y, 2)
    assert_allclose(found.mean_interval(X).T, [means.min(axis=0), means.max(axis=0)], rtol=2e-3)
    own = found.contrast(1, [1], 0).iloc[0]
    slopes = [own["effect"], *(half.params[2] for half in halves)]
    assert_allclose([own["lower"], own["upper"]], [min(slopes), max(slopes)], atol=2e-3)


def test_each_resample_is_pruned_as_the_model_was():
    rng = np.random.default_rng(0)
    X = rng.random((400, 2))
    y = 5 * X[:, 0] + 4 * (X[:, 0] - 0.5) * (X[:, 1] - 0.5) + rng.normal(0, 0.1, 400)
    model, corners = MARS(max_degree=2).fit(X, y), [[0, 0], [0, 1], [1, 0], [1, 1]]
    for own, product in (model, 4), (model.prune(n_terms=2), 0):
        middles = bootstrap(own, X, y, 6).mean_interval(corners).mean(axis=1)
        assert middles @ [1, -1, -1, 1] == pytest.approx(product, abs=0.5)


def test_a_bend_that_the_model_lacks_is_still_covered():
    rng = np.random.default_rng(0)
    X = rng.random((400, 2))
    y = 5 * X[:, 0] + 2 * np.abs(X[:, 1] - 0.5) + rng.normal(0, 0.1, 400)
    found = bootstrap(MARS(2).fit(X, y), X, y, 6).contrast(1, [0], 0.5)
    assert found["upper"][0] == pytest.approx(1, abs=0.1)  # a line would give 0
