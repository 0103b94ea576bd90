"""`pymars.bootstrap`. Its coverage is measured in `benchmarks/coverage.py`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import bends, hinge, mixed_table
from reading_cases import case

from pymars import MARS, MARSCV, bootstrap, plots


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
    assert band.eval("lower <= effect <= upper").all()
    pd.testing.assert_frame_equal(bootstrap(model, X, y, 60).band("dose"), band)


def test_groups_and_counts_set_the_width():
    rng = np.random.default_rng(0)
    X, y = rng.random((100, 1)), rng.normal(size=100)
    copies, groups = (X.repeat(9, axis=0), y.repeat(9)), np.arange(100).repeat(9)
    constant = MARS(1).fit(*copies)
    alone, together = (
        width(bootstrap(constant, *copies, groups=g).mean_interval(X)) for g in (None, groups)
    )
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
def test_every_kind_of_model(name):
    model, X, y, offset = case(name)
    found = bootstrap(model, X, y, 4, offset=offset)
    bounds = found.mean_interval(X, offset=offset)
    centre = getattr(model, "predict_proba", model.predict)(X, offset)
    centre = centre[:, 1] if name == "binary" else centre
    assert ((bounds[:, 0] <= centre + 1e-8) & (centre <= bounds[:, 1] + 1e-8)).all()
    assert width(bounds) > 0
    for column in X:
        assert found.band(column).eval("lower <= effect <= upper").all()
        assert plots.effect(
            model, column, X, bootstrap=found, ax=Figure().add_subplot()
        ).collections
    assert found.knots()["share"].between(0, 1).all()


def test_a_tuned_model_on_other_processes_gives_the_same(monkeypatch, capsys):
    table, y, rng = mixed_table(200)
    weights = rng.random(200) * (np.arange(200) > 9)
    model = MARSCV(5, 1, cv=2, n_jobs=1).fit(table, y, weights)
    alone = bootstrap(model, table, y, 4, sample_weight=weights)
    monkeypatch.setattr("pymars._judging.resampling._PROCESS_WORTHY", 0)
    shared = bootstrap(model.set_params(n_jobs=2, verbose=True), table, y, 4, sample_weight=weights)
    assert_allclose(shared.mean_interval(table), alone.mean_interval(table))
    assert "4/4" in capsys.readouterr().err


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
