"""py-earth's interface. Figures marked as py-earth's are from py-earth2 0.2.0 on the same calls."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from jumps import jumpy_table, with_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import pymars
from pymars import MARS
from pymars._mars.settings import Settings
from pymars.compat import Earth, export
from pymars.export._formula import formula_of
from pymars.export._sympy import Symbolic

rng = np.random.default_rng(0)
X = rng.uniform(size=(300, 4))
y = 3 * np.abs(X[:, 0] - 0.5) + 2 * X[:, 1] + X[:, 2] * X[:, 0] + 0.1 * rng.normal(size=300)
Y = np.c_[y, 10 * np.abs(X[:, 3] - 0.3) + rng.normal(size=300)]


def kept(model):
    return [term for term in model.basis_ if not term.is_pruned()]


def test_scores_match_py_earth(monkeypatch):
    # With one exact step at a time among all the allowed knots, both find the same terms.
    monkeypatch.setattr(Settings, "is_exact", True)
    monkeypatch.setattr("pymars._mars.search.knots._SMALL_GRID", 3000)
    model = Earth(penalty=6).fit(X, y)
    assert [model.mse_, model.rsq_, model.grsq_] == pytest.approx(
        [0.018537462231544694, 0.9635199189578162, 0.959278356263004]
    )
    assert model.gcv_ == pytest.approx(model.mse_ / (1 - (5 + 6 * 4 / 2) / 300) ** 2)
    assert model.score(X, y) == pytest.approx(model.rsq_)
    assert model.mars_.penalty == 3
    assert [str(term) for term in kept(model) if term.has_knot()] == [
        "h(x0-0.505973)",
        "h(0.505973-x0)",
    ]
    hinge = model.basis_[2]
    assert (hinge.get_variable(), hinge.variables(), hinge.degree()) == (0, {0}, 1)
    assert hinge.get_knot() == 0.5059726340651836


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("target", [y, y[:, None], Y], ids=["vector", "column", "matrix"])
def test_basis_coefficients_and_transform_line_up(target, smooth):
    model = Earth(max_terms=15, max_degree=2, thresh=0, smooth=smooth).fit(X, target)
    n_responses, design = target.size // 300, model.transform(X)
    assert 1 < model.basis_.plen() < len(model.basis_) <= 15
    assert model.coef_.shape == (n_responses, model.basis_.plen())
    assert model.predict(X).shape == target.squeeze().shape
    assert_allclose((design @ model.coef_.T).squeeze(), model.predict(X), atol=1e-12)
    assert_allclose(design.T, [term.function.evaluate(X) for term in kept(model)], atol=1e-12)
    assert model.mse_ == pytest.approx(np.mean((model.predict(X) - target.squeeze()) ** 2))
    grown = Earth(max_terms=15, max_degree=2, thresh=0, enable_pruning=False).fit(X, target)
    assert [t.variables() for t in model.basis_] == [t.variables() for t in kept(grown)]


def test_derivatives():
    model = Earth().fit(X, Y)
    points, step = np.array([[0.21, 0.4, 0.6, 0.77]]), 1e-7
    slopes = (model.predict(points + step * np.eye(4)) - model.predict(points)) / step
    assert_allclose(model.predict_deriv(points), [slopes], atol=1e-5)
    assert_allclose(model.predict_deriv(points, [3, "x0"]), [slopes[[3, 0]]], atol=1e-5)
    assert Earth().fit(X, y).predict_deriv(X, "x1").shape == (300, 1, 1)


def test_output_weights_are_absolute():
    model = Earth().fit(X, Y, output_weight=[3, 1])
    errors = np.mean((model.predict(X) - Y) ** 2, axis=0)
    assert model.mse_ == pytest.approx(np.average(errors, weights=[3, 1]))
    assert model.mse_ == pytest.approx(0.27194, rel=1e-3)  # py-earth's
    assert model.score(X, Y, output_weight=[3, 1]) == pytest.approx(model.rsq_)
    for target, weights, variable in [
        (Y * [1, 100], None, 3),
        (Y * [100, 1], None, 1),
        (Y, [1e4, 1], 1),
    ]:
        model = Earth(max_terms=3).fit(X, target, output_weight=weights)
        assert model.basis_[1].variables() == {variable}


def test_sample_weights_are_relative():
    weights = np.resize([1, 2, 3], 300)
    model = Earth().fit(X, y, sample_weight=weights)
    assert model.mse_ == pytest.approx(np.average((model.predict(X) - y) ** 2, weights=weights))
    assert model.score(X, y, weights) == pytest.approx(model.rsq_)
    assert Earth().fit(X, y, 1000 * weights[:, None]).gcv_ == pytest.approx(model.gcv_)


def test_labels_and_linear_inputs():
    frame = pd.DataFrame(X, columns=list("abcd"))
    assert Earth().fit(frame, y).xlabels_ == list("abcd")
    for linvars in (["p"], [0]):
        model = Earth(thresh=0.01).fit(frame, y, xlabels=list("pqrs"), linvars=linvars)
        own = [term for term in model.basis_ if term.variables() == {0}]
        assert [str(term) for term in own] == [f"(p-{X[:, 0].min():g})"]


def test_allow_linear():
    assert not Earth().fit(X, y).basis_[1].has_knot()
    assert all(term.has_knot() for term in Earth(allow_linear=False).fit(X, y).basis_[1:])
    flag = X[:, 3] > 0.5
    model = Earth(allow_linear=False).fit(np.c_[X[:, :3], flag], y + flag, linvars=[1])
    assert {term.get_variable() for term in kept(model)[1:] if not term.has_knot()} == {1, 3}


def test_a_mask_is_the_same_as_nan():
    mask = np.zeros(X.shape, dtype=bool)
    mask[::6, 0] = True
    gappy = np.where(mask, np.nan, X)
    model = Earth(allow_missing=True).fit(X, y, missing=mask)
    assert "missing(x0)" in model.summary()
    expected = Earth(allow_missing=True).fit(gappy, y).predict(gappy)
    assert_array_equal(model.predict(X, missing=mask), expected)
    assert not np.isnan(X).any()
    with pytest.raises(ValueError, match="allow_missing=True"):
        Earth().fit(X, y).predict(gappy)


def test_importances():
    assert Earth().fit(X, y).feature_importances_ is None
    single = Earth(feature_importance_type="rss").fit(X, y).feature_importances_
    assert_allclose(single, [0.4069, 0.5499, 0.0432, 0], atol=1e-3)  # py-earth's
    model = Earth(feature_importance_type=("rss", "gcv", "nb_subsets")).fit(X, y)
    assert_allclose([shares.sum() for shares in model.feature_importances_.values()], [1, 1, 1])
    header, first, *_ = model.summary_feature_importances(sort_by="gcv").splitlines()
    assert (header.split(), first.split()[:2]) == (["rss", "gcv", "nb_subsets"], ["x1", "0.55"])
    with pytest.raises(ValueError, match="sort_by"):
        model.summary_feature_importances(sort_by="size")


def test_summary_and_trace():
    model = Earth(max_degree=2, thresh=0).fit(X, y)  # so that there is something to prune
    lines = model.summary().splitlines()
    assert lines[2].split() == ["Basis", "Function", "Pruned", "Coefficient"]
    assert lines[4].split() == ["(Intercept)", "No", f"{model.coef_[0, 0]:g}"]
    n_pruned = sum(line.split()[1:] == ["Yes", "None"] for line in lines)
    assert n_pruned == len(model.basis_) - model.coef_.size > 0
    assert lines[-1].endswith(f"GRSQ: {model.grsq_:.4f}")
    assert model.trace().endswith(f"Selected iteration: {n_pruned}")
    assert "Pruning Pass" not in Earth(enable_pruning=False).fit(X, y).trace()
    with pytest.raises(NotFittedError):
        Earth().summary()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"max_terms": 38, "penalty": 1.5, "threshold": 0.001, "endspan": "auto"}),
        ({"minspan": -1, "endspan": 5}, {"minspan": "auto", "endspan": 5}),
        ({"minspan": 0, "endspan": -1}, {"minspan": 1, "endspan": "auto"}),
        ({"minspan_alpha": 0.5}, {"alpha": 0.5, "endspan": 9}),
        ({"endspan_alpha": 0.5}, {"alpha": 0.05, "endspan": 6}),
    ],
)
def test_arguments_are_translated(given, expected):
    assert Earth(**given).fit(X, y).mars_.get_params().items() >= expected.items()


def test_speed_arguments_have_no_effect():
    hurried = Earth(use_fast=True, fast_K=1, fast_h=3, check_every=50, min_search_points=2)
    assert_array_equal(hurried.fit(X, y).predict(X), Earth().fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"zero_tol": 1e-3}, {}, "zero_tol"),
        ({"thresh": 2}, {}, "thresh must"),
        ({"penalty": -4}, {}, "penalty must.*-4"),
        ({"penalty": max}, {}, "penalty must be a number"),
        ({"endspan_alpha": 0}, {}, "endspan_alpha must"),
        ({"feature_importance_type": "size"}, {}, "feature_importance_type"),
        ({}, {"sample_weight": np.ones((300, 2))}, "one number a row"),
        ({}, {"output_weight": [1, 0]}, "output_weight"),
        ({}, {"xlabels": ["a"]}, "4 columns, but 1"),
        ({}, {"linvars": ["z"]}, "linvars names 'z'"),
        ({}, {"missing": X > 0.9}, "allow_missing=True"),
        ({"allow_missing": True}, {"missing": y > 1}, "X's shape"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Earth(**options).fit(X, Y, **arguments)


def test_a_vector_is_one_column():
    model = Earth().fit(X[:, 0], y)
    assert_array_equal(model.predict(X[:, 0]), model.predict(X[:, :1]))


def test_pipelines_and_pickles():
    pipeline = make_pipeline(Earth().set_output(transform="pandas"), LogisticRegression())
    search = GridSearchCV(pipeline, {"earth__max_terms": [1, 8]}, cv=2).fit(X, y > 2)
    assert search.best_params_ == {"earth__max_terms": 8}
    assert search.best_estimator_[1].feature_names_in_[0] == "(Intercept)"
    assert pickle.loads(pickle.dumps(search)).score(X, y > 2) > 0.85


def test_the_model_inside_can_be_saved(tmp_path):
    model = Earth().fit(X, Y, output_weight=[3, 1])
    model.mars_.save(tmp_path / "model.json")
    loaded, frame = pymars.load(tmp_path / "model.json"), pd.DataFrame(X, columns=model.xlabels_)
    assert_array_equal(loaded.predict(frame), model.predict(X))
    with pytest.raises(ValueError, match="cannot be refitted"):
        loaded.fit(frame, Y)


def test_scikit_learn_checks():
    differences = {
        "check_fit1d": "py-earth reads a vector as one column",
        "check_sample_weight_equivalence_on_dense_data": "py-earth's weights are not counts",
    }
    check_estimator(Earth(max_terms=7), expected_failed_checks=differences, on_skip=None)


def test_traces_hold_each_iteration():
    assert Earth().forward_trace() is None
    model = Earth(max_degree=2).fit(X, y)
    forward, pruning = model.forward_trace(), model.pruning_trace()
    assert (forward.mse(0), forward.rsq(0)) == pytest.approx((y.var(), 0))
    assert forward[len(forward) - 1].get_size() == len(pruning) == len(model.basis_)
    chosen = pruning.get_selected()
    found = [score(chosen) for score in (pruning.mse, pruning.gcv, pruning.rsq, pruning.grsq)]
    assert found == pytest.approx([model.mse_, model.gcv_, model.rsq_, model.grsq_])
    assert str(forward) in model.trace()
    assert Earth(enable_pruning=False).fit(X, y).pruning_trace() is None


def test_score_samples_penalty_and_equality():
    model = Earth(penalty=2).fit(X, Y)
    assert_allclose(model.score_samples(X, Y), 1 - (Y - model.predict(X)) ** 2 / Y**2)
    assert (model.get_penalty(), Earth().get_penalty()) == (2, 3)
    assert model == pickle.loads(pickle.dumps(model)) == Earth(penalty=2).fit(X, Y)
    assert model not in [Earth(penalty=2), Earth(penalty=2).fit(X, 2 * Y), "Earth"]
    assert model in {model}


def test_integer_labels_come_before_positions():
    frame = pd.DataFrame(X, columns=[3, 2, 1, 0])
    model = Earth().fit(frame, y, linvars=[3])
    assert model.xlabels_ == ["3", "2", "1", "0"]
    assert not any(term.has_knot() for term in model.basis_ if term.get_variable() == 0)
    assert_array_equal(model.predict_deriv(frame, 2), model.predict_deriv(frame)[:, [1]])
    with pytest.raises(ValueError, match="in the order"):
        model.predict(frame[[0, 1, 2, 3]])


@pytest.mark.parametrize(("options", "truth"), [({}, y), ({"smooth": True}, Y)])
def test_py_earths_exports_predict(options, truth):
    model = Earth(max_terms=9, max_degree=2, **options).fit(X, truth)
    expected, module = model.predict(X[:20]), {}
    assert_allclose(export.export_python_function(model)(X[:20]), expected)
    exec(export.export_python_string(model, "predict"), module)
    assert_allclose(list(module["predict"](X[:20])), expected)

    def evaluate(expressions, names):
        function = sympy.lambdify(sympy.symbols(names), expressions, "math")
        return [function(*row) for row in X[:20]]

    assert_allclose(evaluate(export.export_sympy(model, list("abcd")), "a:d"), expected)
    terms = export.export_sympy_term_expressions(model)
    assert_allclose(evaluate(terms, "x:4"), model.transform(X[:20]), atol=1e-14)


def test_sympy_export_with_gaps():
    gappy = np.where(np.arange(300)[:, None] % 5 == np.arange(4), np.nan, X)
    model = Earth(max_terms=9, allow_missing=True).fit(gappy, y)
    helpers = {"Missing": np.isnan, "NaNProtect": np.nan_to_num}
    function = sympy.lambdify(sympy.symbols("x:4"), export.export_sympy(model), [helpers, "math"])
    assert_allclose([function(*row) for row in gappy[:20]], model.predict(gappy[:20]))


def test_sympy_writes_steps_special_values_and_tables():
    rows, signal = jumpy_table()
    rows = rows[["age", "income"]].assign(shop=np.arange(len(rows)) % 3)
    options = {"special_values": {"income": [-999, 0]}, "categorical_features": ["shop"]}
    model = MARS(12, step_features="all", **options).fit(rows, signal)
    model = with_table(model, rows, "shop")
    assert {"[age < 21]", "[age >= 21]"} & set(model.terms()["term"])
    total = Symbolic(formula_of(model, None), list(rows)).weighted_sum(model.coefficients_)
    helpers = {"Missing": np.isnan, "NaNProtect": np.nan_to_num}
    function = sympy.lambdify(sympy.symbols(list(rows)), total, [helpers, "math"])
    assert_allclose([function(*row) for row in rows.to_numpy()], model.predict(rows))


@pytest.mark.parametrize("smooth", [False, True])
def test_linear_fit_keeps_the_terms(smooth):
    model = Earth(max_terms=9, smooth=smooth).fit(X, y)
    terms, weights = [*map(str, model.basis_.piter())], X[:100, 0] + 0.5
    design, new = model.transform(X[:100]) * np.sqrt(weights)[:, None], Y[:100, 1]
    model.linear_fit(X[:100], new, weights)
    assert [*map(str, model.basis_.piter())] == terms
    assert_allclose(model.coef_[0], np.linalg.lstsq(design, new * np.sqrt(weights))[0])
    assert model.rsq_ == pytest.approx(model.score(X[:100], new, weights))
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(X),
        model.mars_.predict(pd.DataFrame(X, columns=model.xlabels_)),
    )
