"""Prediction intervals for shares of some trials."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import pymars
from pymars import MARSCV
from pymars._cli import main


def shares(n, noise):
    rng = np.random.default_rng(0)
    X, trials = pd.DataFrame({"x": rng.uniform(-2, 2, n)}), rng.choice([5, 50, 500], n)
    chances = expit(X["x"] + noise * rng.normal(size=n))
    return X, pd.Series(rng.binomial(trials, chances) / trials, name="share"), trials


@pytest.mark.parametrize("noise", [0, 0.7])
def test_intervals_cover_for_few_trials_and_for_many(noise):
    X, y, trials = shares(10_000, noise)
    model = MARSCV(5, 1, cv=3, loss="binomial").fit(X[:1500], y[:1500], trials[:1500])
    lower, upper = model.predict_interval(X, sample_weight=trials).T
    covered = y.between(lower, upper)[1500:].groupby(trials[1500:]).mean()
    assert covered[5] == pytest.approx(0.92, abs=0.04)  # six outcomes leave few choices
    assert_allclose(covered[[50, 500]], 0.9, atol=0.035)


def test_the_trials_are_needed_by_every_route(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y, trials = shares(300, 0.3)
    table = X.assign(share=y, trials=trials)
    table.to_csv("data.csv", index=False)
    fit = "fit data.csv --target share --loss binomial --weights trials --auto --max-terms 3"
    assert main([*fit.split(), "-o", "m.json"]) == 0
    assert "share in 90% intervals" in capsys.readouterr().out
    model = pymars.load("m.json")
    expected = model.predict_interval(X, sample_weight=trials)

    predict = ["predict", "m.json", "data.csv", "--interval", "0.9", "-o", "out.csv"]
    assert main(predict) == 1
    assert "--weights" in capsys.readouterr().err
    assert main([*predict, "--weights", "trials"]) == 0
    assert_allclose(pd.read_csv("out.csv")[["lower", "upper"]], expected)

    parts = dd.from_pandas(table, npartitions=3)
    lazy = model.predict_interval(parts[["x"]], sample_weight=parts["trials"])
    assert_array_equal(lazy.compute(), expected)
    for weights, words in ((None, "pass them as sample_weight"), (0, "above 0")):
        with pytest.raises(ValueError, match=words):
            model.predict_interval(X, sample_weight=weights)
    with pytest.raises(ValueError, match="take no sample_weight"):
        MARSCV(3, 1, cv=2).fit(X, y).predict_interval(X, sample_weight=trials)
