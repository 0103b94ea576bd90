"""Shrinkage and tables of levels, against mixed models, penalised GLMs and known truths."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import hinge, used_inputs
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import pymars
from pymars import MARS, MARSCV, MARSClassifier
from pymars.basis import LevelTable


def districts(n_rows, n_levels, seed=0, spread=0.5):
    """Inputs, and the true effect of each row's district. Their sizes differ."""
    rng = np.random.default_rng(seed)
    codes = np.append(np.tile(np.arange(n_levels), 2), rng.integers(n_levels // 2, size=n_rows))
    codes = codes[:n_rows]
    X = pd.DataFrame({"x": rng.random(n_rows), "district": [f"d{k}" for k in codes]})
    return X, rng.normal(0, spread, n_levels)[codes], rng


def tables(model):
    factors = (factor for term in model.basis_functions_ for factor in term.hinges)
    return [factor for factor in factors if isinstance(factor, LevelTable)]


def weak_risks(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 8))
    return X, rng.random(n_rows) < expit(-0.7 + 0.3 * X[:, :6].sum(axis=1))


@pytest.mark.parametrize("seed", range(3))
def test_a_table_is_the_random_effect_of_a_mixed_model(seed):
    X, effects, rng = districts(600, 40, seed)
    y = 3 * X["x"] + effects + rng.normal(size=600)
    model = MARS(linear_features=["x"]).fit(X, y)
    mixed = sm.MixedLM(y, sm.add_constant(X["x"]), X["district"]).fit(reml=True, method="powell")
    assert "table(district)" in model.terms()["term"].tolist()
    assert_allclose(model.predict(X), mixed.fittedvalues, atol=2e-3)
    assert tables(model)[0].spread == pytest.approx(mixed.cov_re.iloc[0, 0] ** 0.5, rel=2e-3)
    with pytest.warns(UserWarning, match="rare or absent in training"):
        new = model.predict(pd.DataFrame({"x": [0.5], "district": ["elsewhere"]}))
    assert new[0] == pytest.approx(mixed.fe_params @ [1, 0.5], abs=2e-3)


def test_a_table_under_a_likelihood_is_a_ridge_at_its_own_spread():
    X, effects, rng = districts(4000, 100)
    y = rng.poisson(np.exp(effects))
    model = MARS(loss="poisson").fit(X[["district"]], y)
    (table,), mean = tables(model), model.predict(X[["district"]])
    values = model.coefficients_[1] * table.evaluate(X[["district"]])
    by_level = pd.DataFrame({"excess": y - mean, "value": values}).groupby(X["district"])
    # At the mode, each level's excess is its value over the variance, times the dispersion.
    assert_allclose(by_level["excess"].sum(), by_level["value"].first() / table.spread**2, atol=0.3)
    assert table.spread == pytest.approx(0.5, rel=0.2)
    assert mean.sum() == pytest.approx(y.sum())


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "tweedie"])
def test_an_identifier_with_no_effect_gets_no_table(loss):
    n_tables = 0
    for seed in range(12):
        X, _, rng = districts(1200, [30, 500][seed % 2], seed)
        y = rng.poisson(np.exp(X["x"] - 1)) * (rng.gamma(1, size=1200) if loss == "tweedie" else 1)
        n_tables += len(tables(MARS(8, loss=loss).fit(X, y)))
    assert n_tables <= 1


def test_ten_thousand_levels_each_get_a_value():
    X, effects, rng = districts(40_000, 10_000, spread=1.0)
    model = MARS(5).fit(X, effects + rng.normal(size=40_000))
    assert np.count_nonzero(tables(model)[0].values) == 10_000
    assert np.std(model.predict(X) - effects) < 0.5


def test_two_groups_of_levels_stay_a_set():
    X, effects, _ = districts(1500, 30)
    model = MARSClassifier().fit(X, effects > 0.3)
    assert not tables(model)
    assert model.score(X, effects > 0.3) == 1


def test_weak_effects_are_kept_where_pruning_drops_them():
    new, truth = weak_risks(4000, 99)
    fits = [
        [MARSClassifier(shrinkage=how).fit(*weak_risks(200, seed)) for seed in range(8)]
        for how in ("auto", False)
    ]
    shrunk, plain = (
        np.mean([roc_auc_score(truth, model.decision_function(new)) for model in models])
        for models in fits
    )
    assert shrunk > 0.63 > 0.56 > plain
    assert np.mean([len(used_inputs(model) & {6, 7}) for model in fits[0]]) < 1


def test_pure_noise_gives_the_constant_as_a_rule():
    sizes = []
    for rng in map(np.random.default_rng, range(30)):
        X = pd.DataFrame(rng.normal(size=(200, 6))).add_prefix("x")
        X["shop"] = rng.choice(list("abcd"), 200)
        sizes.append(len(MARSClassifier(9).fit(X, rng.random(200) < 0.4).coefficients_))
    assert np.mean(np.array(sizes) == 1) >= 0.8


@pytest.mark.parametrize("n_classes", [2, 3])
def test_coefficients_are_the_mode_under_their_penalties(n_classes):
    X, y = weak_risks(500, 0)
    y = y + (n_classes - 2) * (y & (X[:, 7] > 0))
    model = MARSClassifier().fit(X, y)
    path = model._model.path
    precisions = path.precisions[list(path.of_size(len(model.coefficients_)).members)]
    errors = (np.eye(n_classes)[y * 1] - model.predict_proba(X))[:, 3 - n_classes :]
    pulls = precisions[:, None] * model.coefficients_.reshape(len(precisions), -1)
    assert precisions[1:].min() > precisions[0] == 0
    assert_allclose(model.transform(X).T @ errors, pulls, atol=2e-3)


def test_a_steep_effect_survives_a_flat_likelihood():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(600) < 0.4, 0, rng.uniform(0.1, 20, 600))[:, None]
    model = MARS(loss="poisson").fit(x, rng.poisson(50 * (x[:, 0] > 0)))
    assert model.predict([[0.0]])[0] < 0.5
    assert_allclose(model.predict([[2.0], [10.0]]), 50, rtol=0.05)


def test_another_penalty_gives_what_a_new_fit_would():
    X, y = weak_risks(600, 1)
    model = MARSClassifier().fit(X, y)
    for penalty in (0.5, 8.0):
        fresh = MARSClassifier(penalty=penalty).fit(X, y)
        assert_allclose(model.prune(penalty=penalty).coefficients_, fresh.coefficients_)
    assert len(fresh.coefficients_) < len(model.coefficients_)


def test_a_refit_keeps_the_penalties_unless_shrinkage_is_off(tmp_path):
    X, y = weak_risks(400, 2)
    MARSClassifier().fit(X, y).save(tmp_path / "model.json")
    model = pymars.load(tmp_path / "model.json")
    again = model.refit(X, y)
    assert_allclose(again.coefficients_, model.coefficients_, atol=1e-4)
    assert again.gcv_score_ == pytest.approx(model.gcv_score_, rel=1e-4)
    plain = model.set_params(shrinkage=False).refit(X, y)
    expected = sm.Logit(y, plain.transform(X)).fit(disp=False).params
    assert_allclose(plain.coefficients_, expected, rtol=1e-5)
    assert np.abs(expected[1:]).sum() > 1.1 * np.abs(again.coefficients_[1:]).sum()


def test_a_table_can_be_dropped_added_kept_and_recalibrated():
    X, effects, rng = districts(900, 30)
    y = 4 * hinge(X["x"] - 0.5) + effects + rng.normal(size=900)
    model = MARS().fit(X, y)
    without = model.refit(X, y, drop=["table(district)"])
    assert used_inputs(without) == {0}
    for same in (without.refit(X, y, add=["table(district)"]), model.refit(X, y)):
        assert_allclose(same.predict(X), model.predict(X), atol=0.02)
    assert np.corrcoef(model.refit(X, y - 2 * effects).explain(X)["district"], effects)[0, 1] < -0.8
    kept = MARS(keep_terms=["table(district)"], shrinkage=False).fit(X, y)
    assert kept.terms()["term"][1] == "table(district)"
    assert_allclose(kept.predict(X), model.predict(X), atol=0.1)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "negative_binomial"])
def test_partitions_and_the_order_of_rows_change_nothing(loss):
    X, effects, rng = districts(1500, 50)
    table = X.assign(z=rng.random(1500), y=rng.poisson(np.exp(effects + hinge(2 * X["x"] - 1))))
    model, inputs = (
        MARS(9, loss=loss).fit(table.drop(columns="y"), table["y"]),
        ["x", "district", "z"],
    )
    parts = dd.from_pandas(table[::-1].reset_index(drop=True), npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        spread = MARS(9, loss=loss).fit(parts[inputs], parts["y"])
    assert tables(model)
    assert_allclose(spread.predict(table[inputs]), model.predict(table[inputs]), rtol=1e-4)


def test_a_bootstrap_estimates_each_table_anew():
    X, effects, rng = districts(1200, 20, spread=1.0)
    y = effects + rng.normal(size=1200)
    band = pymars.bootstrap(MARS(6).fit(X, y), X, y, 20).band("district", ["d0", "d1", "d2"])
    truth = (effects - effects.mean())[:3]
    assert ((band["upper"] - band["lower"]).between(0.1, 0.8)).all()
    assert_allclose((band["upper"] + band["lower"]) / 2, truth, atol=0.35)


@pytest.mark.parametrize("n_levels", [6, 30])
def test_a_monotone_category_gets_no_table(n_levels):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_levels, size=2000)
    X = pd.DataFrame({"grade": pd.Categorical(codes, ordered=True)})
    y = rng.poisson(np.exp(codes / n_levels + rng.normal(0, 0.3, n_levels)[codes]))
    model = MARS(loss="poisson", monotonic_cst={"grade": 1}).fit(X, y)
    assert np.diff(model.predict(X.sort_values("grade"))).min() > -1e-9
    with pytest.raises(ValueError, match="monotonic_cst on 'grade' cannot hold in a table"):
        model.refit(X, y, add=["table(grade)"])


def test_what_cannot_be_shrunk_says_so():
    X, effects, _ = districts(200, 20)
    with pytest.raises(ValueError, match="shrinkage=True needs a likelihood"):
        MARS(loss="huber", shrinkage=True).fit(X, effects)
    with pytest.raises(ValueError, match="table of 'district' needs a likelihood, and one"):
        MARS(keep_terms=["table(district)"]).fit(X, np.c_[effects, X["x"]])
    with pytest.raises(ValueError, match="table only in MARS"):
        MARSCV(keep_terms=["table(district)"]).fit(X, effects)
