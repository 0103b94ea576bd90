"""The plots draw the model's own numbers, for every kind of model."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from jumps import jumpy_model, jumpy_table, postcodes
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from reading_cases import PRICE, case, table
from sklearn.pipeline import make_pipeline

from pymars import MARS, MARSClassifier, SparseMARS, evaluate, plots
from pymars._model.records import Tuning


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize(
    "name",
    ["smooth", "custom", "poisson", "responses", "classes", "sparse", "boosted", "intercept"],
)
def test_every_kind_of_model_can_be_plotted(name):
    model, X, y, offset = case(name)
    axes = Figure().subplots(6)
    plots.effect(model, "a", ax=axes[0])
    plots.interaction(model, "a", PRICE, ax=axes[1])
    plots.importances(model, "gcv", ax=axes[2])
    plots.selection(model, ax=axes[3])
    plots.reasons(model, X, -1, offset, ax=axes[4])
    diagnose = plots.calibration if hasattr(model, "classes_") else plots.residuals
    assert diagnose(model, X, y, offset, ax=axes[5]) is axes[5]
    assert all(ax.get_xlabel() for ax in axes)


def test_overview_renders_awkward_text_on_one_scale():
    model, X, y, _ = case("additive")
    figure = plots.overview(model, X, y)
    pyplot.close(figure)
    figure.draw_without_rendering()  # raises if a name is parsed as mathtext
    n_effects = len(model.anova())
    assert len(figure.axes) == n_effects + 3
    assert len({ax.get_ylim() for ax in figure.axes[:n_effects]}) == 1


def test_effect_is_the_column_of_explain(ax):
    model, X, _, _ = case("additive")
    curve, gap = plots.effect(model, PRICE, X, ax=ax).lines[:2]
    expected, present = model.explain(X)[PRICE], X[PRICE].notna()
    assert_allclose(np.interp(X[PRICE][present], *curve.get_data()), expected[present])
    assert_allclose(expected[~present], gap.get_ydata()[0])
    assert_allclose(curve.get_xdata()[curve.get_markevery()], model.segments(PRICE)["upper"][:-2])
    assert ax.get_xticklabels()[-1].get_text() == "missing"


def test_a_step_breaks_the_line_and_special_values_stand_beside_it(ax):
    model, X = jumpy_model(), jumpy_table()[0]
    curve, points = plots.effect(model, "income", X, ax=ax).lines[:2]
    x, heights = curve.get_data()
    (at,) = np.flatnonzero(np.isnan(x))
    assert x[at - 1] < x[at + 1] == 20
    assert heights[at + 1] - heights[at - 1] == pytest.approx(1, abs=0.05)
    assert at + 1 in curve.get_markevery()
    is_drawn = ~np.isnan(x)
    assert_allclose(heights[is_drawn], model.effect("income", x[is_drawn])["effect"], atol=1e-12)
    assert_allclose(points.get_ydata(), model.effect("income", [-999, 0, np.nan])["effect"])
    assert [label.get_text() for label in ax.get_xticklabels()[-3:]] == ["-999", "0", "missing"]
    assert_allclose(ax.get_xticks()[-3:], points.get_xdata())
    assert -20 < ax.get_xlim()[0] < ax.get_xlim()[1] < 70


def test_a_map_has_cells_for_special_values_and_an_edge_at_each_step(ax):
    model, X = jumpy_model(), jumpy_table()[0]
    mesh = plots.interaction(model, "income", "depth", X, ax=ax).collections[0]
    assert 20 in np.asarray(mesh.get_coordinates())[0, :, 0]
    expected = model.effect("income", [-999, 0, np.nan])["effect"]
    assert_allclose(mesh.get_array()[-1, -3:], expected + model.effect("depth", -1e30)["effect"][0])


def test_the_expected_line_does_not_run_on_to_special_values(ax):
    plots.actual_expected(evaluate(jumpy_model(), *jumpy_table()), "income", ax=ax)
    joined, actual = ax.lines[:2]
    assert (len(joined.get_xdata()), len(actual.get_xdata())) == (10, 13)


def test_a_table_shows_its_largest_effects(ax):
    model, X = postcodes(300)
    dots = plots.effect(model, "postcode", X, ax=ax).lines[0]
    effects = model.explain(X)["postcode"].groupby(X.postcode).first()
    largest = effects[effects.abs().nlargest(24).index].sort_values()
    assert [label.get_text() for label in ax.get_xticklabels()] == list(largest.index)
    assert_allclose(dots.get_ydata(), largest)
    assert "24 largest of 300" in ax.get_xlabel()


def test_an_input_that_only_interacts_still_has_its_average_drawn(ax):
    model, X, _, _ = case("interactions")
    x, heights = plots.effect(model, "b", X, ax=ax).lines[0].get_data()
    assert_allclose(heights, model.effect("b", x)["effect"], atol=1e-12)
    assert np.ptp(heights) > 1


def test_surface_is_the_centred_prediction(ax):
    X, y = table()
    X = X[["a", "b"]]
    model = MARS(max_degree=2).fit(X, y)
    mesh = plots.interaction(model, "a", "b", X, ax=ax).collections[0]
    corners = np.asarray(mesh.get_coordinates())
    middles = pd.DataFrame(
        (corners[1:, 1:] + corners[:-1, :-1]).reshape(-1, 2) / 2, columns=X.columns
    )
    assert_allclose(mesh.get_array().ravel(), model.predict(middles) - y.mean(), atol=1e-9)


@pytest.mark.parametrize("pair", [("shop", "day"), ("flag", "shop"), ("day", PRICE)])
def test_interactions_of_levels_dates_and_gaps(pair, ax):
    model, X, _, _ = case("additive")
    plots.interaction(model, *pair, X, ax=ax).figure.draw_without_rendering()
    if pair == ("shop", "day"):
        assert "_x" in [text.get_text().strip() for text in ax.get_legend().get_texts()]
        assert ax.get_xticklabels()[0].get_text().startswith("2023")


def test_waterfall_ends_at_the_likeliest_class_score(ax):
    model, X, _, _ = case("classes")
    last = plots.reasons(model, X, 7, ax=ax).patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(model.decision_function(X)[7].max())
    assert f"probability {model.predict_proba(X)[7].max():.4g}" in ax.get_title()


def test_rankings_paths_and_diagnostics_show_the_records():
    axes = Figure().subplots(4)
    model = case("additive").model
    bars = plots.importances(model, ax=axes[0]).patches
    assert_allclose([bar.get_width() for bar in bars], model.importances()["share"][: len(bars)])
    path = plots.selection(model, ax=axes[1]).lines[0]
    assert_allclose(path.get_ydata(), model.pruning_history_["gcv"][::-1])

    model, X, y, _ = case("responses")
    dots = plots.residuals(model, X, y, output=1, ax=axes[2]).lines[0]
    assert_allclose(dots.get_ydata(), (y - model.predict(X)).iloc[:, 1])
    model, X, y, _ = case("binary")
    curve = plots.calibration(model, X[:40], y[:40], ax=axes[3]).lines[1]
    expected = [model.predict_proba(X[:40])[:, 1].mean(), np.mean(y[:40] == "yes")]
    assert_allclose(curve.get_xydata(), [expected])


def test_selection_marks_the_cross_validated_choice(ax):
    model = copy.copy(case("additive").model)
    results = {
        "max_degree": [1, 1, 2, 2],
        "n_terms": [3, 5, 3, 5],
        "mean_loss": [4.0, 2.1, 3.0, 2.0],
        "std_error": [0.2] * 4,
    }
    model._adopt(replace(model._model, path=None, tuning=Tuning({"max_degree": 1}, results, {})))
    assert plots.selection(model, ax=ax).lines[-1].get_xydata().tolist() == [[5, 2.1]]


def test_selection_with_no_regularization(ax):
    model = SparseMARS(regularization=0, max_terms=5).fit(*table())
    assert min(plots.selection(model, ax=ax).get_xlim()) <= 0


def test_errors_name_the_argument():
    model, X, y, _ = case("additive")
    classifier = case("binary").model
    for message, call in {
        "column names 'c'": lambda: plots.effect(model, "c"),
        "different inputs": lambda: plots.interaction(model, "a", 0),
        "output must be": lambda: plots.reasons(model, X, output="z"),
        "row must be": lambda: plots.reasons(model, X, len(X)),
        "by must be": lambda: plots.importances(model, "size"),
        "use plots.residuals": lambda: plots.calibration(model, X, y),
        "use plots.calibration": lambda: plots.residuals(classifier, X, y),
        "not among the classes": lambda: plots.calibration(classifier, X, y),
        "y needs X": lambda: plots.overview(model, y=y),
        "offset is only": lambda: plots.overview(model, X, offset=0),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="last step"):
        plots.overview(make_pipeline(model))


@pytest.mark.parametrize("classify", [False, True])
def test_weights_count_as_repeated_rows(classify):
    rng = np.random.default_rng(0)
    X, weights = rng.random((900, 1)), rng.integers(0, 4, 900)
    y = 4 * X[:, 0] + weights + rng.normal(size=900)
    y, draw = (y > 4, plots.calibration) if classify else (y, plots.residuals)
    model = (MARSClassifier if classify else MARS)(3).fit(X, y, weights)
    first, second, third = Figure().subplots(3)
    draw(model, X, y, sample_weight=weights, ax=first)
    draw(model, X.repeat(weights, axis=0), y.repeat(weights), ax=second)
    draw(model, X, y, ax=third)
    weighted, repeated, plain = (ax.lines[1].get_ydata() for ax in (first, second, third))
    assert_allclose(weighted, repeated, atol=1e-12)
    assert np.mean(plain) < np.mean(weighted) - 0.05
