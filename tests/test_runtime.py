"""Threads, forks, interruptions, memory limits and progress output."""

import multiprocessing
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import friedman
from sklearn.exceptions import NotFittedError
from threadpoolctl import threadpool_info, threadpool_limits

import pymars
from pymars import MARS, MARSCV, BoostedMARS, MARSClassifier, MARSClassifierCV, SparseMARS
from pymars._numeric import memory


def fit_and_predict(seed):
    X, y = friedman(20_000, seed=seed)
    return MARS(11, 2, n_jobs=2).fit(X, y).predict(X)


def test_concurrent_fits_equal_serial_ones_and_restore_blas():
    expected = [fit_and_predict(seed) for seed in range(4)]
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            assert_allclose(list(pool.map(fit_and_predict, range(4))), expected, rtol=1e-10)
        assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="forking is only safe on Linux")
@pytest.mark.filterwarnings("ignore:.*use of fork\\(\\) may lead to deadlocks:DeprecationWarning")
def test_a_worker_forked_after_a_threaded_fit_can_fit():
    expected = fit_and_predict(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_allclose(pool.apply_async(fit_and_predict, [0]).get(120), expected, rtol=1e-10)


@pytest.mark.parametrize("estimator", [MARS, MARSClassifier, SparseMARS, BoostedMARS])
def test_an_interrupted_fit_leaves_the_estimator_as_it_was(estimator):
    class Interrupted(estimator):
        armed = True

        def _find_best_split(self, basis, y):
            if self.armed and len(basis) > 2:
                raise KeyboardInterrupt
            return super()._find_best_split(basis, y)

    X, y = friedman(200, 6)
    y = (y > 14).astype(int)
    model = Interrupted(max_terms=7, **({"n_boosters": 2} if estimator is BoostedMARS else {}))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "n_features_in_")

    model.armed = False
    expected = model.fit(X, y).predict(X)
    model.armed = True
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :5], 1 - y)
    assert model.n_features_in_ == 6
    assert_array_equal(model.predict(X), expected)


def test_a_fit_too_large_for_memory_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr("pymars._numeric.memory.available_bytes", lambda: 10**7)
    X, y = friedman(5000, 20)
    model = MARS(200, 3, minspan=1, knots="all")
    with pytest.raises(MemoryError, match=r"about [\d.,]+ GB.*0\.01 GB is available.*max_terms"):
        model.fit(X, y)
    assert not hasattr(model, "coefficients_")
    assert model.set_params(max_terms=10, knots="auto").fit(X, y).score(X, y) > 0.7


def megabytes_to_refuse(action, words):
    """The peak of a second attempt, since the first also imports modules."""
    with pytest.raises(ValueError, match=words):
        action()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=words):
            action()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("place", [np.asarray, da.from_array], ids=["memory", "dask"])
@pytest.mark.parametrize("estimator", [MARSClassifier, MARSClassifierCV])
def test_too_many_classes_are_refused_before_they_become_indicators(estimator, place):
    X, y = place(friedman(20_000)[0]), place(np.arange(20_000) // 2)
    words = "10,000 classes, and the limit is 250"
    assert megabytes_to_refuse(lambda: estimator().fit(X, y), words) < 20


@pytest.mark.parametrize("place", [np.asarray, da.from_array], ids=["memory", "dask"])
def test_too_many_responses_or_quantiles_are_refused_before_y_is_copied(place):
    X, y = map(place, friedman(2000))
    wide, levels = place(np.ones((2000, 2000))), np.linspace(0.01, 0.99, 2000)
    poisson, quantiles = MARS(loss="poisson"), MARS(loss="quantile", quantile=levels.tolist())
    assert megabytes_to_refuse(lambda: poisson.fit(X, wide), "2,000 responses") < 20
    assert megabytes_to_refuse(lambda: quantiles.fit(X, y), "2,000 quantiles") < 20


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("-" * 20_000, "is not a column"),
        ("max(0, x0" + " - 1" * 20_000 + ")", "needs a number"),
        ('"' + '\\"' * 40_000, "is not a column"),
        ("peak(x0;" + "+/-" * 30_000, "write it as"),
        ('"x0"5', "is not a column"),
    ],
    ids=["hyphens", "differences", "unclosed quote", "unclosed peak", "digit after a quote"],
)
def test_a_senseless_term_is_refused_briefly_and_with_little_memory(term, words):
    X, y = friedman(50)
    brief = rf"^keep_terms has (?=.{{,1000}}$).*{words}"
    assert megabytes_to_refuse(lambda: MARS(keep_terms=[term]).fit(X, y), brief) < 20


@pytest.mark.parametrize("difference", ["a-b-c - -1e-3", "-1e-3 - a-b-c", "a-b-c+1e-3"])
def test_a_name_and_a_knot_may_both_hold_signs(difference):
    X = pd.DataFrame({"a-b-c": np.linspace(-1, 1, 50)})
    model = MARS(2, keep_terms=[f"max(0, {difference})"]).fit(X, X["a-b-c"] ** 2)
    direction = 1 if difference.startswith("a") else -1
    assert model.basis_functions_[1].get_knot_info() == [(0, -1e-3, direction)]


@pytest.mark.parametrize("verbose", [0, 1, 2])
def test_progress_goes_to_standard_error(verbose, capsys):
    model = MARS(9, verbose=verbose, knots="all").fit(*friedman())
    out, err = capsys.readouterr()
    assert out == ""
    assert "Fitting" in err if verbose else err == ""
    assert err.count("step ") == (len(model.forward_history_) - 1 if verbose == 2 else 0)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/a/b", {"a/memory.max": 2**33, "a/b/memory.max": "max"}),
        ("4:memory:/a/b\n0::/", {"memory/a/b/memory.limit_in_bytes": 2**33}),
        ("4:memory:/docker/a\n1:cpu:/", {"memory/memory.limit_in_bytes": 2**33}),
    ],
    ids=["nested", "version 1", "mounted as the root"],
)
def test_a_containers_memory_limit_counts(membership, limits, tmp_path, monkeypatch):
    for name, content in {"membership": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**40))
    assert memory.available_bytes() == pytest.approx(
        2**33 - psutil.Process().memory_info().rss, 0.1
    )


def test_a_new_build_never_runs_kernels_compiled_from_the_old_one(tmp_path):
    """The changed kernel is only ever called from other files, which stay as they were."""
    package = tmp_path / "pymars"
    shutil.copytree(Path(pymars.__file__).parent, package)
    script = (
        "import numpy, pymars; x = numpy.arange(99.0)[:, None]; "
        "print(pymars.MARS(3, minspan=1).fit(x, abs(x[:, 0] - 40)).coefficients_[-1])"
    )

    def slope():
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
        return float(done.stdout or done.stderr)

    assert slope() == pytest.approx(1)
    kernel = package / "_numeric" / "kernels" / "terms.py"
    old, new = "ramp = direction * (", "ramp = 2 * direction * ("
    assert old in kernel.read_text()
    kernel.write_text(kernel.read_text().replace(old, new))
    assert slope() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("script", "unwanted"),
    [
        ("from pymars._cli import main; main(['--help']); main(['fit', '--help'])", "numpy tqdm"),
        (
            "import numpy, pymars; pymars.MARS().fit(numpy.eye(9), range(9))",
            "matplotlib dask sklearn.metrics sklearn.linear_model",
        ),
    ],
    ids=["help", "fit"],
)
def test_a_program_imports_only_what_it_needs(script, unwanted):
    command = [sys.executable, "-c", f"{script}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not set(unwanted.split()) & set(loaded)


def test_classes_go_to_other_processes_by_name_whatever_was_imported():
    script = """
import cloudpickle, pickle
from pymars import MARS
from pymars._glm.losses.custom import CustomLoss
from pymars._model.terms import BasisFunction
from pymars._model.factors import HingeFunction
for kind in (MARS, CustomLoss, BasisFunction, HingeFunction):
    print(len(cloudpickle.dumps(kind)) == len(pickle.dumps(kind, cloudpickle.DEFAULT_PROTOCOL)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["True"] * 4


def test_every_public_name_loads():
    assert {getattr(pymars, name).__name__.removeprefix("pymars.") for name in pymars.__all__} == {
        *pymars.__all__
    }
    assert set(pymars.__all__) <= set(dir(pymars))


@pytest.mark.parametrize(("is_terminal", "patience"), [(True, 0), (True, 99), (False, 0)])
def test_only_a_slow_tuning_that_is_watched_shows_a_bar(is_terminal, patience, capsys, monkeypatch):
    monkeypatch.setattr("pymars._mars.progress.is_watched", lambda: is_terminal)
    monkeypatch.setattr("pymars._mars.progress._PATIENCE", patience)
    MARSCV(5, 1, cv=2).fit(*friedman(100))
    assert ("Fitting" in capsys.readouterr().err) == (is_terminal and not patience)
