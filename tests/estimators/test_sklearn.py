"""The estimators as citizens of scikit-learn."""

import pickle

import numpy as np
import pytest
from problems import concrete, friedman
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import pymars
from pymars import MARS

ESTIMATORS = [
    MARS(),
    MARS(max_degree=2, smooth=True),
    pymars.MARSClassifier(max_terms=8),
    pymars.SparseMARS(max_terms=10),
    pymars.BoostedMARS(n_boosters=6, learning_rate=0.5),
    pymars.MARSCV(6, 1, cv=2),
    pymars.MARSClassifierCV(5, 1, cv=2),
]


@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:  # it compares with repeated rows
        estimator = clone(estimator).set_params(weight_type="frequency")
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_checks_that_check_estimator_omits(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


def test_grid_search_after_pca():
    X, y = friedman()
    grid = {"mars__max_degree": [1, 2], "mars__max_terms": [2, 30]}
    search = GridSearchCV(make_pipeline(PCA(), MARS()), grid, cv=3).fit(X, y)
    assert search.best_params_["mars__max_terms"] == 30
    assert search.best_score_ > 0.7


def test_as_a_transformer_it_hands_on_its_own_design():
    X, y = concrete()
    model = MARS(max_degree=2).set_output(transform="pandas")
    pipeline = make_pipeline(model, LinearRegression()).fit(X, y)
    assert isinstance(model.predict(X), np.ndarray)
    assert "age" in " ".join(model.transform(X).columns)
    np.testing.assert_allclose(pipeline.predict(X), model.predict(X), atol=1e-6)


def test_feature_selection_sees_inputs_and_not_terms():
    X, y = friedman(n_inputs=8)
    assert RFE(MARS(), n_features_to_select=5).fit(X, y).get_support(True).tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]


def test_a_pickle_holds_no_rows():
    X, y = friedman(20_000)
    model = MARS().fit(X, y)
    expected, stored = model.predict(X), pickle.dumps(model)
    assert len(stored) < 50_000
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), expected)


@pytest.mark.parametrize(
    ("name", "differences"),
    [
        ("MARSClassifier", {}),
        ("SparseMARS", {}),
        ("BoostedMARS", {"max_terms": 10}),
        ("MARSCV", {"max_terms": 150, "max_degree": 3, "extrapolation": "auto"}),
        ("MARSClassifierCV", {"max_terms": 150, "max_degree": 3, "extrapolation": "auto"}),
    ],
)
def test_the_written_out_defaults_are_those_of_mars(name, differences):
    plain, other = pymars.MARS().get_params(), getattr(pymars, name)().get_params()
    assert {
        key: other[key] for key in plain.keys() & other if other[key] != plain[key]
    } == differences
