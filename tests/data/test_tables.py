"""Tables as users have them: categories, gaps, dates, odd names and several responses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import bends, hinge, knots_on, mixed_table, term_ids, used_inputs
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from pymars import MARS, BoostedMARS, MARSClassifier, SparseMARS


def eight_levels():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(600), "level": rng.choice(list("abcdefgh"), 600)})
    shift = 2.0 * table["level"].isin(list("bdg"))
    return table, table["x"] + shift + 0.1 * rng.normal(size=600)


@pytest.fixture(scope="module")
def mixed():
    table, signal, rng = mixed_table()
    y = signal + 0.1 * rng.normal(size=len(table))
    return table, y, MARS(21, 2).fit(table, y)


def test_levels_that_share_a_shift_form_one_term():
    table, y = eight_levels()
    terms = [term for term in MARS().fit(table, y).basis_functions_ if 1 in term.variables]
    assert len(terms) == 1
    assert set(terms[0].hinges[0].levels) - {None} in (set("bdg"), set("acefh"))


def test_the_spelling_of_levels_changes_nothing():
    table, y = eight_levels()
    expected = MARS().fit(table, y).predict(table)
    renamed = table.assign(level=table["level"].map(dict(zip("abcdefgh", "zqmxbrca", strict=True))))
    assert_allclose(MARS().fit(renamed, y).predict(renamed), expected)
    coded = table.assign(level=table["level"].map(ord)).to_numpy()
    assert_allclose(MARS(categorical_features=[1]).fit(coded, y).predict(coded), expected)


def test_an_unseen_level_is_in_no_set_and_is_flagged():
    model = MARS().fit(*eight_levels())
    new = pd.DataFrame({"x": 0.5, "level": ["a", "never seen"]})
    in_sets = [1 in term.variables for term in model.basis_functions_]
    with pytest.warns(UserWarning, match="'level'.*'never seen'"):
        assert not model.transform(new)[1, in_sets].any()
    with pytest.warns(UserWarning, match="'level'.*'never seen'") as warned:
        assert_allclose(model.predict(new), 0.5, atol=0.05)
    assert len(warned) == 1
    assert_array_equal(model.out_of_range(new), [False, True])


@pytest.mark.parametrize("n_levels", [300, 1500])
def test_many_levels_do_not_crowd_out_real_effects(n_levels):
    X, signal, rng = bends(1500)
    table = pd.DataFrame(X).add_prefix("x")
    table["code"] = [f"c{number % n_levels}" for number in rng.permutation(1500)]
    model = MARS(10, 2).fit(table, signal + 0.7 * rng.normal(size=1500))
    assert {0, 1, 2} <= used_inputs(model)
    assert 4 not in used_inputs(model)


def test_ordered_categories_are_split_only_in_order():
    rng = np.random.default_rng(0)
    order, codes = ["low", "fair", "good", "fine", "top"], rng.integers(0, 5, 500)
    table = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, order, ordered=True)})
    y = codes % 2 + 0.1 * rng.normal(size=500)
    model = MARS().fit(table, y)
    ladder = pd.DataFrame({"grade": order})
    steps = np.abs(np.diff(model.transform(ladder)[:, 1:], axis=0)).sum(axis=0)
    assert_array_equal(steps, [1, 1, 1, 1])
    assert_allclose(model.predict(ladder), [0, 1, 0, 1, 0], atol=0.05)


def test_absence_can_predict():
    X, signal, rng = bends()
    absent = rng.random(len(X)) < 0.2
    X[absent, 3] = np.nan
    model = MARS().fit(X, signal + 2 * absent + 0.05 * rng.normal(size=len(X)))
    with_value, without = model.predict([[0.5, 0.5, 0.5, 0.5], [0.5, 0.5, 0.5, np.nan]])
    assert without - with_value == pytest.approx(2, abs=0.05)


def test_a_new_gap_is_read_as_the_median_with_a_warning():
    X, y, _ = bends(601)
    model = MARS(8).fit(X, y)
    with pytest.warns(UserWarning, match="'x1'.*median"):
        with_gap = model.predict([[1, np.nan, 1, 1]])
    assert_allclose(with_gap, model.predict([[1, np.median(X[:, 1]), 1, 1]]))


def test_a_bend_in_time_is_found_and_printed_as_a_date():
    days = np.arange(300)
    table = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D")})
    model = MARS(minspan=1, knots="all").fit(table, hinge(days - 100))
    assert "2024-04-10" in str(model.summary())
    for unit in ("s", "ms", "ns"):
        assert_allclose(model.predict(table.astype(f"M8[{unit}]")), hinge(days - 100), atol=1e-6)


def test_one_row_is_predicted_as_in_a_batch(mixed):
    table, _, model = mixed
    rows = [0, 1, 2, table["income"].isna().argmax()]
    for row, expected in zip(rows, model.predict(table)[rows], strict=True):
        alone = pd.DataFrame([table.iloc[row].to_dict()])
        assert model.predict(alone) == pytest.approx([expected])


def as_polars(table):
    frame = pl.DataFrame({name: values.tolist() for name, values in table.items()})
    return frame.with_columns(
        pl.col("income").fill_nan(None),
        pl.col("grade").cast(pl.Enum(list(table["grade"].cat.categories))),
        pl.col("day").cast(pl.Date),
    )


def as_nullable(table):
    return table.astype({"income": "Float64", "region": "string", "member": "boolean"})


@pytest.mark.parametrize("convert", [as_polars, as_nullable])
def test_other_frames_give_the_same_model(mixed, convert):
    table, y, model = mixed
    other = convert(table)
    assert_allclose(MARS(21, 2).fit(other, y).predict(other), model.predict(table))
    assert_allclose(model.predict(other), model.predict(table))


def test_nullable_integers_and_booleans_may_have_gaps():
    rng = np.random.default_rng(0)
    plain = pd.DataFrame({"count": rng.integers(0, 20, 400), "flag": rng.integers(0, 2, 400)})
    plain = plain.mask(rng.random(plain.shape) < 0.2)
    y = hinge(plain["count"].fillna(30) - 8) + 5 * plain["flag"].fillna(-1)
    table = plain.astype({"count": "Int64", "flag": "boolean"})
    assert MARS(minspan=1).fit(table, y).score(table, y) > 0.999


def test_columns_are_never_matched_by_position(mixed):
    table, _, model = mixed
    for wrong in (table.iloc[:, ::-1], table.assign(extra=1), table.drop(columns="size")):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(wrong)


def test_term_names_are_unique_whatever_the_columns_are_called():
    rng = np.random.default_rng(0)
    names = ["a1", "my 'x' [m]", '="b"', "narrow"]
    table = pd.DataFrame(rng.random((500, 4)), columns=names).assign(a=rng.choice(["1", "2"], 500))
    y = np.sin(9 * table[names]).sum(axis=1) + (table["a"] == "1")
    table["narrow"] = 1 + 1e-7 * table["narrow"]
    model = MARS().fit(table, y)
    assert used_inputs(model) == set(range(5))
    assert len(knots_on(model, 3)) >= 2
    assert len(set(model.get_feature_names_out())) == len(model.basis_functions_)
    assert all(name in str(model.summary()) for name in ("a1", "[m]", "narrow"))


@pytest.mark.parametrize(
    "model",
    [
        MARS(18, 2, loss="huber"),
        MARS(18, 2, loss="quantile"),
        MARS(18, 2, loss="tweedie"),
        SparseMARS(18, 2),
        BoostedMARS(8, 0.5, max_degree=2),
        MARSClassifier(18, 2),
    ],
    ids=["huber", "quantile", "tweedie", "sparse", "boosted", "classifier"],
)
def test_every_loss_and_estimator_takes_a_mixed_table(mixed, model):
    table, y, _ = mixed
    new, truth, _ = mixed_table(seed=1)
    y, truth = (v > 2.3 if isinstance(model, MARSClassifier) else v + 1 for v in (y, truth))
    assert model.fit(table, y).score(new, truth) > 0.88


def test_several_responses_share_one_basis():
    X, signal, rng = bends()
    y = signal + 0.1 * rng.normal(size=len(X))
    both = MARS(12).fit(X, np.column_stack([y, 2 * y + 1]))
    first, second = both.predict(X).T
    assert both.coefficients_.shape == (len(both.basis_functions_), 2)
    assert_allclose(second, 2 * first + 1, atol=1e-9)
    assert_allclose(first, MARS(12).fit(X, y).predict(X), atol=1e-9)
    assert MARS(12).fit(X, y[:, None]).predict(X).shape == (len(X), 1)


def test_a_response_on_a_small_scale_is_not_drowned():
    X, signal, rng = bends()
    Y = np.column_stack([signal, hinge(X[:, 3] - 0.5)]) + 0.02 * rng.normal(size=(len(X), 2))
    scaled = MARS(12).fit(X, Y * [1e6, 1e-6])
    assert term_ids(scaled) == term_ids(MARS(12).fit(X, Y))
    assert scaled.score(X, Y * [1e6, 1e-6]) > 0.98


def test_a_sparse_matrix_is_its_dense_twin_or_is_refused_quickly():
    table, y = eight_levels()
    pipeline = make_pipeline(OneHotEncoder(), MARS()).fit(table[["level"]], y)
    dense = pipeline[0].transform(table[["level"]]).toarray()
    assert_array_equal(pipeline.predict(table[["level"]]), MARS().fit(dense, y).predict(dense))
    with pytest.raises(MemoryError, match=r"dense copy of the sparse matrix X"):
        MARS().fit(sparse.eye(1_000_000, format="csr"), np.zeros(1_000_000))
