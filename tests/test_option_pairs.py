"""Each option with each other one. A pair does what both promise, or is refused by name."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from export_cases import Case
from export_runners import run_python
from sklearn.base import is_classifier

import pymars

pytestmark = pytest.mark.filterwarnings("ignore:The model is extrapolating")

N = 150
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "dose": RNG.random(N),
        "age": np.where(RNG.random(N) < 0.1, np.nan, RNG.random(N)),
        "angle": RNG.uniform(0, 360, N),
        "site": RNG.choice(["a", "b", "c"], N),
    }
)
Y = 3 + 4 * np.maximum(X["dose"] - 0.4, 0) + X["age"].fillna(0.5) + (X["site"] == "b")
Y += 0.7 * np.cos(np.radians(X["angle"])) + RNG.normal(0, 0.1, N)
EXTRAS = {"sample_weight": 0.5 + RNG.random(N), "offset": RNG.normal(0, 0.01, N)}


def offset_for(model, rows):
    return np.zeros(len(rows)) if model._model.response.needs_offset else None


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows, offset_for(model, rows))


def terms(model):
    return model.terms()["term"].tolist()


def rises_with_dose(model):
    by_dose = [scores(model, X.assign(dose=dose)) for dose in np.linspace(-1, 2, 13)]
    return np.diff(by_dose, axis=0).min() > -1e-9


def bends_upwards(model):
    by_dose = [scores(model, X.assign(dose=dose)) for dose in np.linspace(-1, 2, 13)]
    linear = (
        np.log(by_dose)
        if model._model.response.link.floor == 0 and not is_classifier(model)
        else by_dose
    )
    is_uncrossed = np.ndim(by_dose) > 2  # whose quantiles may then stop at each other
    return is_uncrossed or np.diff(linear, 2, axis=0).min() > -1e-9


def repeats_with_angle(model):
    turned = scores(model, X.assign(angle=X["angle"] + 720))
    return np.allclose(turned, scores(model, X)) and any("angle" in own for own in terms(model))


def has_no_corner(model):
    return not any("max(" in own for own in terms(model))


def is_level_beyond(model):
    return np.allclose(scores(model, X.assign(dose=2.0)), scores(model, X.assign(dose=9.0)))


def keeps_dose_apart(model):
    return all(len(own) == 1 for own in model.terms()["inputs"] if "dose" in own)


def has_ordered_outputs(model):
    return np.diff(scores(model, X.assign(dose=9 * X["dose"] - 4)), axis=1).min() >= 0


def has_no_knot_in_age(model):
    return not any(j == 1 for own in model.basis_functions_ for j, *_ in own.get_knot_info())


def takes_no_amount_from_the_code(model):
    """No row has it, so it gets the typical effect."""
    typical = scores(model, X.assign(age=model._model.columns[1].median))
    return np.allclose(scores(model, X.assign(age=-1.0)), typical)


def has_frontier(model):
    return len(model.frontier_) > 3


def says(words):
    return lambda model: words in str(model.summary())


def has_every_round(model):
    return len(list(model.staged_predict(X, offset_for(model, X)))) == 3


def is_shrunk(model):
    return "regularization=0.003" in str(model.summary())


def beats(unrefined, model):
    """Smoothing comes after refinement, and blurs what it gained."""
    if model.smooth:
        return terms(model) != terms(unrefined)
    return model.gcv_score_ < unrefined.gcv_score_


def agrees_with(in_memory, model):
    return np.allclose(scores(model, X), scores(in_memory, X), rtol=0, atol=1e-6)


class Option(NamedTuple):
    arguments: dict
    holds: Callable
    choice: str = ""  # options of one choice exclude each other
    is_relative: bool = False  # `holds` first gets the model that is fitted without the option


OPTIONS = {
    "tuned": Option({"cv": 2}, has_frontier, "estimator"),
    "forward": Option({"cv": "forward"}, has_frontier, "estimator"),
    "sparse": Option({"regularization": 0.003}, is_shrunk, "estimator"),
    "boosted": Option({"n_boosters": 3, "learning_rate": 0.9}, has_every_round, "estimator"),
    "classes": Option({}, says("log-odds"), "loss"),
    "gamma": Option({"loss": "gamma"}, says("log link"), "loss"),
    "huber": Option({"loss": "huber"}, says("huber"), "loss"),
    "quantiles": Option({"loss": "quantile", "quantile": [0.3, 0.7]}, has_ordered_outputs, "loss"),
    "cox": Option({"loss": "cox"}, says("Cox"), "loss"),
    "ordinal": Option({"ordinal": True}, says("proportional odds"), "loss"),
    "refine": Option({"refine": True}, beats, is_relative=True),
    "smooth": Option({"smooth": True}, has_no_corner),
    "monotone": Option({"monotonic_cst": {"dose": 1}}, rises_with_dose),
    "cycle": Option({"periodic_features": {"angle": 360}}, repeats_with_angle),
    "kept": Option(
        {"keep_terms": ["[site in {c}]"]}, lambda model: "[site in {c}]" in terms(model)
    ),
    "convex": Option({"convex_cst": {"dose": 1}}, bends_upwards),
    "adjusted": Option({"keep_features": ["site"]}, lambda model: "[site in {c}]" in terms(model)),
    "special": Option({"special_values": {"age": [-1]}}, takes_no_amount_from_the_code),
    "shrinkage": Option({"shrinkage": True}, lambda model: model._model.path.precisions.any()),
    "bic": Option({"criterion": "bic"}, says("BIC")),
    "clip": Option({"extrapolation": "clip"}, is_level_beyond),
    "linear": Option({"linear_features": ["age"]}, has_no_knot_in_age),
    "groups": Option({"max_degree": 2, "interaction_cst": [["dose"]]}, keeps_dose_apart),
    "extras": Option({}, lambda model: says("Offset")(model) and says("Weights")(model)),
    "dask": Option({}, agrees_with, is_relative=True),
}
ESTIMATORS = {"tuned": "{}CV", "forward": "{}CV", "sparse": "Sparse{}", "boosted": "Boosted{}"}
REFUSED = {
    **{(own, "refine"): (TypeError, "argument 'refine'") for own in ESTIMATORS},
    **{(own, "shrinkage"): (TypeError, "argument 'shrinkage'") for own in ESTIMATORS},
    **{(own, "shrinkage"): (ValueError, "needs a likelihood") for own in ("huber", "quantiles")},
    ("tuned", "bic"): (ValueError, "folds choose the size"),
    ("forward", "bic"): (ValueError, "folds choose the size"),
    ("sparse", "monotone"): (ValueError, "monotonic_cst cannot be combined with SparseMARS"),
    ("sparse", "kept"): (ValueError, "keep_terms cannot be combined with SparseMARS"),
    **{
        (own, "cox"): (ValueError, "loss='cox' cannot be combined") for own in ("sparse", "boosted")
    },
    ("sparse", "convex"): (ValueError, "convex_cst cannot be combined with SparseMARS"),
    ("sparse", "adjusted"): (ValueError, "keep_features cannot be combined with SparseMARS"),
    ("smooth", "convex"): (ValueError, "convex_cst cannot be combined with smooth=True"),
    ("convex", "clip"): (ValueError, "convex_cst cannot be combined with extrapolation='clip'"),
    ("boosted", "dask"): (ValueError, "BoostedMARS needs the rows in memory"),
    ("smooth", "monotone"): (ValueError, "monotonic_cst cannot be combined with smooth=True"),
}


def fit(*options):
    task = "MARSClassifier" if {"classes", "ordinal"} & set(options) else "MARS"
    name = ESTIMATORS.get(options[0], "{}").format(task)
    settings = {"max_terms": 10, "max_degree": 1}
    for option in options:
        settings |= OPTIONS[option].arguments
    estimator = getattr(pymars, name)(**settings)
    inputs, y, extras = arguments(*options)
    with dask.config.set(scheduler="synchronous"):
        return estimator.fit(inputs, y, **extras)


def arguments(*options):
    noisy = Y + np.random.default_rng(1).normal(0, 0.3, N)
    y = (
        noisy > Y.median()
        if "classes" in options
        else pd.qcut(noisy, 3, False)
        if "ordinal" in options
        else Y
    )
    table = X.assign(y=y, time=np.exp(-noisy), event=np.arange(N) % 7 > 0, **EXTRAS)
    if "dask" in options:
        table = dd.from_pandas(table, npartitions=2)
    extras = {name: table[name] for name in EXTRAS if "extras" in options}
    return table[list(X)], table[["time", "event"] if "cox" in options else "y"], extras


def pairs():
    for pair in combinations(OPTIONS, 2):
        first, second = (OPTIONS[own].choice for own in pair)
        has_no_estimator = pair[0] in ("sparse", "boosted") and pair[1] in ("classes", "ordinal")
        if not has_no_estimator and not (first and first == second):
            yield pair


@pytest.mark.parametrize("pair", list(pairs()), ids="-".join)
def test_pair(pair, tmp_path):
    if pair in REFUSED:
        error, words = REFUSED[pair]
        with pytest.raises(error, match=words):
            fit(*pair)
        return
    model = fit(*pair)
    for name, other in (pair, pair[::-1]):
        option = OPTIONS[name]
        assert option.holds(fit(other), model) if option.is_relative else option.holds(model), name
    found = scores(model, X)
    assert (
        np.corrcoef((np.log(found) if "cox" in pair else found).reshape(N, -1)[:, 0], Y)[0, 1]
        > 0.75
    )

    model.save(tmp_path / "model.json")
    loaded = pymars.load(tmp_path / "model.json")
    np.testing.assert_array_equal(scores(loaded, X), found)
    if "extras" not in pair:
        case = Case(loaded, X.head(20))
        exported, truth = run_python(case, None), case.expected()
        np.testing.assert_allclose(exported.astype(float), truth.astype(float), atol=1e-9)


UNBANDED = {"convex": "Steps cannot be held to convex_cst", "cycle": "cannot follow its cycles"}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_can_be_handed_over(name):
    """Overridden, banded, compared and reported."""
    model, (inputs, y, extras) = fit(name), arguments(name)
    effect = {"a": 0.0, "b": 0.3, "c": -0.1}
    with dask.config.set(scheduler="synchronous"):
        if name == "quantiles":
            with pytest.raises(ValueError, match="fix needs a model of one response"):
                model.refit(inputs, y, fix={"site": effect})
        else:
            model = model.refit(inputs, y, fix={"site": effect}, **extras)
        if name in UNBANDED:
            with pytest.raises(ValueError, match=UNBANDED[name]):
                model.banded(inputs, y, **extras)
        else:
            model = model.banded(inputs, y, 4, **extras)
            assert model.effect("dose")["effect"].round(9).nunique() <= 4 * scores(model, X)[0].size
        assert "Actual against expected" in pymars.report(model, inputs, y, **extras)._repr_html_()
    if name in ("quantiles", "dask"):
        with pytest.raises(ValueError, match=r"one quantile|needs the rows in memory"):
            pymars.compare(model, model, inputs, y)
    else:
        assert np.ptp(model.effect("site", [*effect])["effect"] - [*effect.values()]) < 1e-9
        constant = model.refit(inputs, y, drop=[*{*model.terms()["inputs"].sum()}], **extras)
        assert pymars.compare(constant, model, inputs, y, **extras).metrics["upper"]["loss"] < 0
    assert name != "monotone" or rises_with_dose(model)
