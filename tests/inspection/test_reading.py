"""Explanations, derivatives, tables and summaries, against independent calculations."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from reading_cases import NAMES, NUMBERS, PRICE, case, table
from sklearn.exceptions import NotFittedError
from sklearn.metrics import d2_tweedie_score
from summaries import terms_not_in_summary

from pymars import MARS, MARSCV, MARSClassifier, MARSClassifierCV, evaluate, plots
from pymars.gcv import compute_gcv
from pymars.losses import CustomLoss


def output(model, X, offset):
    return getattr(model, "decision_function", model.predict)(X, offset)


@pytest.mark.parametrize("name", NAMES)
def test_reasons_are_centred_and_sum_to_the_link_scale(name):
    model, X, _, offset = case(name)
    reasons, expected = model.explain(X, offset), output(model, X, offset)
    assert reasons.index.equals(X.index)
    totals = reasons.to_numpy().reshape(len(X), -1, *expected.shape[1:]).sum(axis=1)
    assert_allclose(totals, np.log(expected) if name == "poisson" else expected, atol=1e-11)
    if name != "boosted":  # which trained on only some of these rows
        functions = reasons.drop(
            columns=["baseline", "offset"], errors="ignore", level=0 if expected.ndim > 1 else None
        )
        assert_allclose(functions.mean(), 0, atol=1e-10)


def test_reasons_never_take_a_column_name():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((300, 5)), columns=["a", "b", "a * b", "baseline", "offset"])
    y = 9 * X["a"] * X["b"] + X.iloc[:, 2:].sum(axis=1)
    reasons = MARS(max_degree=2, max_terms=12).fit(X, y, offset=1.0).explain(X, 1.0)
    assert {"(baseline)", "(offset)", "(a * b)", "a * b", "baseline", "offset"} <= set(reasons)
    assert_allclose(reasons["baseline"], X["baseline"] - X["baseline"].mean(), atol=0.05)


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_match_differences(name):
    model, _, _, offset = case(name)
    X = table(seed=5)[0]
    X["a"] = 1.5 * X["a"] - 1  # beyond the training range at both ends
    X["day"] += pd.Timedelta(hours=12)  # off the knots
    slopes = model.predict_deriv(X, offset)
    assert slopes.shape == (*X.shape, *model.coefficients_.shape[1:])
    for column in [*NUMBERS, "day"]:
        size = 0.25 if column == "day" and name not in ("smooth", "custom", "poisson") else 1e-4
        step = pd.Timedelta(days=size) if column == "day" else size / 100
        ahead, behind = (
            output(model, X.assign(**{column: X[column] + s}), offset) for s in (step, -step)
        )
        expected = (ahead - behind) / (2 * (size if column == "day" else step))
        assert_allclose(slopes[:, X.columns.get_loc(column)], expected, rtol=1e-4, atol=1e-5)
    assert not slopes[:, X.columns.get_loc("shop")].any()
    assert slopes.any() == (name != "intercept")


def test_derivative_is_right_handed_at_a_knot_and_zero_in_a_filled_gap():
    x = np.arange(41.0)[:, None]
    model = MARS(minspan=1).fit(x, np.abs(x[:, 0] - 20))
    with pytest.warns(UserWarning, match="training median"):
        slopes = model.predict_deriv([[19.0], [20.0], [np.nan]])
    assert_allclose(slopes[:, 0], [-1, 1, 0])


@pytest.mark.parametrize("method", ["explain", "predict_deriv"])
def test_offset_is_required_when_fitted_with_one(method):
    model, X, _, _ = case("poisson")
    with pytest.raises(ValueError, match="offset"):
        getattr(model, method)(X)


def test_segments_of_a_known_corner():
    x = np.arange(41.0)
    y = np.where(x < 10, 3 * (10 - x), x - 10)
    pieces = MARS(minspan=1).fit(x[:, None], y).segments(0)
    assert list(pieces.index) == ["x0 < 10", "x0 >= 10"]
    assert_allclose(pieces, [[-np.inf, 10, -3, 30 - y.mean()], [10, np.inf, 1, -10 - y.mean()]])


@pytest.mark.parametrize("name", ["additive", "clipped", "boosted"])
@pytest.mark.parametrize("column", ["a", PRICE])
def test_segments_reproduce_the_main_effect(name, column):
    model, X, _, _ = case(name)
    X = X.assign(**{column: 2 * X[column] - 2})
    pieces, x = model.segments(column), X[[column]].to_numpy()
    lower, upper, slope, intercept = pieces[["lower", "upper", "slope", "intercept"]].to_numpy().T
    inside = ((lower <= x) & (x < upper)) | (np.isnan(lower) & np.isnan(x))
    assert (inside.sum(axis=1) == 1).all()
    is_free = (
        model._model.excess(model._model.prepare(model._model.encode(X)))[:, 0] == 0
    )  # the bound shrinks the others
    assert is_free.mean() > 0.9
    found = (intercept + slope * np.nan_to_num(x))[inside]
    assert_allclose(found[is_free], model.explain(X)[column][is_free])


@pytest.mark.filterwarnings("ignore:.* rare or absent in training")
def test_segments_of_levels_dates_and_several_outputs():
    model, X, _, _ = case("additive")
    X = X.assign(shop=["new", *X["shop"].iloc[1:]])
    labels = X["shop"].fillna("<missing>").replace("new", "<other>")
    assert_allclose(model.segments("shop")["intercept"][labels], model.explain(X)["shop"])
    corners = model.segments("day")["upper"].dropna()
    knots = {t for term in model.basis_functions_ for j, t, _ in term.get_knot_info() if j == 4}
    assert knots
    assert corners.tolist() == pd.to_datetime(sorted(knots), unit="D").tolist()

    model, X, _, _ = case("responses")
    last, row = model.segments(PRICE).iloc[-2:], X[X[PRICE].isna()][:1]
    assert_allclose(last.loc["<missing>", "intercept"], model.explain(row)[PRICE].iloc[0])


def test_segments_name_partners_and_refuse_curves():
    assert "b" in case("interactions").model.segments("a")["interacts_with"].iloc[0]
    assert case("intercept").model.segments("a")[["slope", "intercept"]].values.tolist() == [[0, 0]]
    for name, column, cause in [("smooth", "day", "smooth=True"), ("custom", "a", "hinge_types")]:
        with pytest.raises(ValueError, match=f"'{column}' is curved.*{cause}"):
            case(name).model.segments(column)
    with pytest.raises(ValueError, match="Did you mean 'shop'"):
        case("additive").model.segments("shops")


def test_anova_and_strengths_match_refits():
    X, y = table()
    X = X[["a", "b", "flag"]]
    model = MARS(max_degree=2, penalty=1).fit(X, y)
    anova, design, inputs = model.anova(), model.transform(X), model.terms()["inputs"]
    for label, row in anova.iterrows():
        own = np.array([set(names) == set(label.split(" * ")) for names in inputs])
        assert row["n_terms"] == own.sum()
        if not own.any():
            own = np.array([set(names) > set(label.split(" * ")) for names in inputs])
        assert row["gcv_without"] == pytest.approx(compute_gcv(design[:, ~own], y, 1))
    first, second, std, share = model.interaction_strengths().iloc[0]
    assert (first, second, std) == ("a", "b", anova["std"]["a * b"])
    assert share == pytest.approx(std**2 / (anova["std"] ** 2).sum())


@pytest.mark.parametrize("name", NAMES)
def test_tables_and_summary_agree_with_the_attributes(name):
    model, X, _, _ = case(name)
    terms, importances, summary = model.terms(), model.importances(), model.summary()
    assert list(terms["term"]) == list(model.get_feature_names_out())
    assert_allclose(terms.filter(like="coefficient").values.ravel(), model.coefficients_.ravel())
    assert_allclose(importances["share"][X.columns], model.feature_importances_)
    assert model.anova()["n_terms"].sum() == len(terms) - 1
    assert model.interaction_strengths().empty == (terms["degree"].max() < 2)
    assert terms_not_in_summary(model) == []
    assert model.stop_reason_ in str(summary)
    assert f"{model.gcv_score_:.6g}" in str(summary)
    assert str(summary) == repr(summary)
    assert "<b>" not in summary._repr_html_()


def test_printed_equation_predicts():
    X, y = table()
    X = X[["a", "b"]]
    model = MARS(max_degree=2).fit(X, pd.Series(y, name="height"))
    equation = str(model.summary()).split("height =")[1].split("\n\n")[0]
    assert_allclose(eval(f"({equation})", {"max": np.maximum, **X}), model.predict(X), atol=1e-3)
    assert f"{model.score(X, y):.4f} on the training rows" in str(model.summary())


def test_summary_states_how_the_model_was_fitted():
    X, y = table()
    for weight_type, size in [("frequency", 600), ("relative", 300)]:
        model = MARS(max_terms=3, weight_type=weight_type).fit(X, y, np.full(300, 2))
        assert re.search(f"{weight_type}.*is {size}", str(model.summary()))
    counts = case("poisson").y
    model = MARS(loss="poisson", max_terms=5).fit(X, counts)
    assert f"{d2_tweedie_score(counts, model.predict(X), power=1):.4f} on" in str(model.summary())
    loss = CustomLoss(lambda y, p: (y - p) ** 2, lambda y, p: 2 * (p - y))
    model = MARS(loss=loss, max_terms=3).fit(X, y)
    assert f"{np.mean((y - model.predict(X)) ** 2):.6g} (the best constant" in str(model.summary())
    for name, words in {
        "poisson": "log(y) =",
        "binary": "log-odds of yes =",
        "clipped": "held to the training range",
        "sparse": "regularization=",
        "boosted": "6 boosting rounds",
    }.items():
        assert words in str(case(name).model.summary())


def test_summary_of_a_long_model_with_infinite_gcv_stays_short():
    rng = np.random.default_rng(0)
    X, y = rng.random((150, 30)), rng.random(150)
    summary = str(MARS(max_terms=70, pruning="none", threshold=0, penalty=9).fit(X, y).summary())
    assert "infinite" in summary
    assert "terms() lists them all" in summary
    assert len(summary.splitlines()) < 90
    assert not re.search(r"\b(nan|inf)\b", summary)


def test_constant_response_and_unfitted_estimator():
    assert "0 used of 1" in str(MARS().fit(np.arange(9.0)[:, None], np.full(9, 2.5)).summary())
    with pytest.raises(NotFittedError):
        MARS().summary()


def test_the_summary_is_also_a_mapping():
    X, y = table()
    model = MARS(8, smooth=True).fit(X, y)
    summary = model.summary()
    assert summary["n_basis"] == len(summary["basis_functions"]) == len(model.coefficients_)
    assert summary["gcv_score"] == model.gcv_score_
    assert summary["train_mse"] == pytest.approx(np.mean((y - model.predict(X)) ** 2))
    assert summary["train_r2"] == pytest.approx(model.score(X, y))
    assert_allclose(dict(summary)["feature_importances"], model.feature_importances_)
    assert "train_r2" in summary
    assert "terms" in str(summary)
    assert "terms" not in summary
    assert model.cubic_basis_ == model.basis_functions_
    assert MARS(3).fit(X, y).cubic_basis_ is None


def test_the_summary_advises_more_terms_only_where_they_were_helping():
    X, y = table()
    assert "raise max_terms" in str(MARS(4).fit(X, y).summary())
    noise = np.random.default_rng(5).normal(size=len(y))
    assert "raise max_terms" not in str(MARS().fit(X, noise).summary())
    tuned = str(MARSCV(40, 1, cv=2).fit(X, y).summary())
    assert "raise max_terms" not in tuned
    assert "GR2" not in tuned


def test_the_summary_states_constraints_and_dispersion():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((800, 3)), columns=list("abc"))
    y = rng.gamma(5, np.exp(X.a - X.b) / 5)
    options = {"monotonic_cst": {"a": 1, "b": -1}, "linear_features": ["c"]}
    model = MARS(6, 2, loss="gamma", interaction_cst=[["a", "b"]], **options).fit(X, y)
    text, pearson = str(model.summary()), np.sum((y / model.predict(X) - 1) ** 2)
    for fact in ("Increasing +a", "Decreasing +b", "Linear +c", "Interactions +only within a, b"):
        assert re.search(fact, text)
    assert re.search(f"Dispersion +{pearson / (800 - len(model.coefficients_)):.4g}", text)


def test_overlapping_sets_of_levels_print_as_a_partition():
    X = pd.DataFrame({"area": np.tile(list("abcde"), 20)})
    y = X["area"].map({"a": 1, "b": 3, "c": 2, "d": 0, "e": 0})
    text = str(MARS(3, keep_terms=["[area in {a, b}]", "[area in {b, c}]"]).fit(X, y).summary())
    found = re.findall(r"(\d) \* \[area in \{(.*)\}\]", text)
    assert sorted(found) == [("1", "a"), ("2", "c"), ("3", "b")]


def test_labels_name_the_response():
    X = np.random.default_rng(0).random((100, 1))
    flag = pd.Series(X[:, 0] > np.random.default_rng(1).random(100), name="default").astype(int)
    both = pd.DataFrame({"won": X[:, 0], "lost": 1 - X[:, 0]})
    for model, words in (
        (MARSClassifier(3).fit(X, flag), "log-odds of default being 1"),
        (MARS(3, loss="binomial").fit(X, both), "log-odds of won, lost"),
    ):
        assert words in str(model.summary())
        assert words in plots.effect(model, 0, ax=Figure().add_subplot()).get_ylabel()


def test_a_tuned_classifier_calls_its_deviance_a_deviance():
    X = np.random.default_rng(0).random((2000, 1))  # so many that held-out and training loss agree
    y = X[:, 0] > np.random.default_rng(1).random(2000)
    model = MARSClassifierCV(3, 1, cv=2).fit(X, y)
    shown = re.search(r"Held-out deviance +([\d.]+).*twice the log loss", str(model.summary()))
    assert float(shown[1]) == pytest.approx(2 * evaluate(model, X, y).metrics["loss"], rel=0.1)
