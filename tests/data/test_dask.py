"""Fits on Dask equal fits in memory, and leave nothing behind."""

import pickle
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster
from problems import friedman, mixed_table, term_ids

from pymars import MARS, MARSCV, BoostedMARS, MARSClassifier, SparseMARS, bootstrap
from pymars._data.rows import Sample, cut_shard
from pymars._estimators.tuning.all_rows import on_all_rows

INPUTS = list("abcde")
KNOTS = {j: np.linspace(0.05, 0.95, 19) for j in range(5)}


def partitioned(table, bounds):
    pieces = [
        dask.delayed(table.iloc[a:b]) for a, b in zip([0, *bounds], [*bounds, None], strict=True)
    ]
    return dd.from_delayed(pieces, meta=table.iloc[:0])


@pytest.mark.parametrize(
    ("estimator", "respond"),
    [
        (MARS(14, 2), lambda signal, rng: signal + 0.2 * rng.normal(size=len(signal))),
        (MARS(6, loss="poisson"), lambda signal, rng: rng.poisson(np.exp(signal / 2))),
        (MARS(4, loss="huber"), lambda signal, rng: signal + 0.2 * rng.standard_t(2, len(signal))),
        (MARSClassifier(6), lambda signal, rng: signal + rng.logistic(size=len(signal)) > 2.5),
        (MARSClassifier(4), lambda signal, rng: np.array(list("abc"))[np.digitize(signal, [2, 3])]),
        (SparseMARS(8), lambda signal, rng: signal + rng.normal(size=len(signal))),
    ],
    ids=["squared", "poisson", "huber", "binary", "multinomial", "sparse"],
)
def test_awkward_partitions_give_the_model_of_memory(estimator, respond):
    table, signal, rng = mixed_table()
    inputs = list(table.columns)
    table = table.assign(y=respond(signal, rng), w=rng.random(len(table))).sort_values("size")
    table.iloc[:40, 2] = "only here"
    table.iloc[440:, 2] = None
    table.iloc[100:110, -1] = 0.0
    frame = partitioned(table, [1, 100, 100, 110, 440])
    method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"

    estimator.fit(table[inputs], table["y"], table["w"])
    terms, expected = term_ids(estimator), getattr(estimator, method)(table[inputs])
    estimator.fit(frame[inputs], frame["y"], frame["w"])

    assert term_ids(estimator) == terms
    assert len(terms) > 1
    lazy = getattr(estimator, method)(frame[inputs])
    assert dask.is_dask_collection(lazy)
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-8)
    assert lazy.compute().index.equals(table.index)


def test_arrays_cut_differently_with_an_offset_and_counts():
    X, y = friedman(3000)
    counts, offset = 1 + np.arange(3000) % 3, np.sin(np.arange(3000))
    expected = MARS(12, 2, knots=KNOTS).fit(X, y, counts, offset)
    rows, shift = da.from_array(X, (700, 2)), da.from_array(offset, 1100)
    model = MARS(12, 2, knots=KNOTS).fit(rows, da.from_array(y, 450), counts, shift)
    np.testing.assert_allclose(model.predict(rows, shift), expected.predict(X, offset), atol=1e-8)
    assert model.transform(rows).shape == (3000, len(model.coefficients_))


@pytest.fixture
def files(tmp_path):
    """A table, and a frame of it from files that Dask's optimiser merges under a few columns."""
    X, y = friedman(600)
    table = pd.DataFrame(X, columns=INPUTS).assign(y=y, shift=X[:, 0], group=np.arange(600) % 7)
    table = table.assign(**{f"unused{k}": 0.0 for k in range(8)})
    dd.from_pandas(table, 5).to_parquet(tmp_path, write_index=False)
    return table, dd.read_parquet(tmp_path)


@pytest.mark.parametrize(
    "response",
    [
        lambda table, frame: frame["y"],
        lambda table, frame: frame["y"].values,
        lambda table, frame: frame["y"].repartition(npartitions=2),
        lambda table, frame: table["y"],
        lambda table, frame: da.from_array(table["y"].to_numpy(), ((10, 0, 300, 190, 100),)),
    ],
    ids=["column", "values", "repartitioned", "in memory", "as many other cuts"],
)
def test_y_stays_in_step_with_parquet_files(files, response):
    table, frame = files
    model = MARS(5).fit(frame[INPUTS], response(table, frame))
    expected = MARS(5).fit(table[INPUTS], table["y"])
    np.testing.assert_allclose(model.coefficients_, expected.coefficients_)


def test_y_stays_in_step_through_a_shuffle(files):
    table, frame = files[0], files[1].shuffle("group")
    model = MARS(5).fit(frame[INPUTS], frame["y"].repartition(npartitions=2))
    expected = MARS(5).fit(table[INPUTS], table["y"])
    np.testing.assert_allclose(model.coefficients_, expected.coefficients_)


def test_arrays_from_separate_runs_of_a_shuffle_are_refused(files):
    frame = files[1].shuffle("group")
    for X in (frame[INPUTS], frame[INPUTS].values):
        with pytest.raises(ValueError, match="X and y come from separate runs of a shuffle"):
            MARS(5).fit(X, frame["y"].values)


def test_lazy_predictions_line_up_with_their_frame(files):
    table, frame = files
    model = MARS(5).fit(table[INPUTS], table["y"], offset=table["shift"])
    expected = model.predict(table[INPUTS], table["shift"])
    lazy = model.predict(frame[INPUTS], frame["shift"])
    np.testing.assert_allclose(frame.assign(p=lazy).compute()["p"], expected)
    np.testing.assert_allclose((lazy - frame["y"]).compute(), expected - table["y"])
    with pytest.raises(ValueError, match="offset must be a number, or a column"):
        model.predict(frame[INPUTS], table["shift"])
    indexed = dd.from_pandas(table[INPUTS], 3)
    np.testing.assert_allclose(model.predict(indexed, table["shift"]).compute(), expected)


def test_automatic_knots_from_sketches_lose_nothing():
    X, y = friedman(80_000)
    X[:, 3] = np.exp(8 * X[:, 3])
    order = X[:, 0].argsort()
    rows = da.from_array(X[order], (40_000, -1)), da.from_array(y[order], 40_000)
    assert MARS(21, 2).fit(*rows).score(X, y) > MARS(21, 2).fit(X, y).score(X, y) - 0.001
    with pytest.raises(ValueError, match=r"knots='all'.*too many to gather"):
        MARS(knots="all").fit(*rows)


def test_what_cannot_be_distributed_is_refused_by_name():
    class Hooked(MARS):
        def _find_best_split(self, basis, y):
            return super()._find_best_split(basis, y)

    X, y = friedman()
    rows, response = da.from_array(X), da.from_array(y)
    with pytest.raises(ValueError, match="BoostedMARS needs the rows in memory"):
        BoostedMARS().fit(rows, response)
    with pytest.raises(ValueError, match="_find_best_split needs the rows in memory"):
        Hooked().fit(rows, response)
    with pytest.raises(TypeError, match="y is a Dask collection"):
        MARS().fit(X, response)
    with pytest.raises(TypeError, match="Dask collection"):
        bootstrap(MARS(3).fit(X, y), rows, response)


def test_a_shard_is_no_larger_after_a_spill_to_disk():
    X, y = friedman(1000)
    shard = cut_shard(Sample(X, y[:, None], None, None, None), slice(None))
    back = pickle.loads(pickle.dumps(shard))
    assert sizeof(back) == sizeof(shard) < 1.01 * (X.nbytes + y.nbytes)
    np.testing.assert_array_equal(back.working_weights, np.ones(1000))


def test_a_vector_in_as_many_partitions_of_other_sizes():
    X, y = friedman(300)
    table = pd.DataFrame(X, columns=INPUTS)
    frame, vector = partitioned(table, [100, 200]), partitioned(pd.Series(y), [20, 250])
    model = MARS(7).fit(frame, vector, offset=0.5 * vector)
    assert term_ids(model) == term_ids(MARS(7).fit(table, y, offset=0.5 * y))
    with pytest.raises(ValueError, match="Store the offset with X"):
        model.predict(frame, vector)


def test_no_rows_are_lost_to_repartitioning_by_size(tmp_path):
    X, y = friedman(3000)
    dd.from_pandas(pd.DataFrame(X, columns=INPUTS).assign(y=y), 6).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)[["a", "y"]].repartition(partition_size="5kB")
    try:
        outcome = str(MARS(3).fit(frame[["a"]], frame["y"]).summary())
    except ValueError as error:
        outcome = str(error)
    assert "3,000" in outcome or "repartition(npartitions" in outcome


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as own,
    ):
        yield own


def tasks_left(client):
    for _ in range(100):
        if not (count := len(client.cluster.scheduler.tasks)):
            break
        time.sleep(0.05)
    return count


def at_size(size, action):
    """A penalty that acts once, when the forward pass reaches a size."""
    done = []

    def penalty(n_terms, n_interactions):
        if n_terms >= size and not done:
            done.append(action())
        return 3.0

    return penalty, done


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
class TestOnACluster:
    X, y = friedman(4000)
    rows = da.from_array(X, (1000, -1)), da.from_array(y, 1000)

    def test_a_killed_worker_costs_only_time(self, client):
        nanny = next(iter(client.cluster.workers.values()))
        penalty, done = at_size(4, lambda: nanny.process.process._process.kill())
        model = MARS(11, 2, penalty, knots=KNOTS).fit(*self.rows)
        expected = MARS(11, 2, knots=KNOTS).fit(self.X, self.y)
        assert done
        np.testing.assert_allclose(model.predict(self.X), expected.predict(self.X), atol=1e-8)
        assert tasks_left(client) == 0

    def test_a_tuned_fit_outlives_a_worker(self, client, monkeypatch):
        def kill_first(*arguments):
            list(client.cluster.workers.values())[-1].process.process._process.kill()
            return on_all_rows(*arguments)

        monkeypatch.setattr("pymars._estimators.tuned._SAMPLE_ROWS", 300)
        expected = MARSCV(6, 1, cv=2).fit(*self.rows)
        monkeypatch.setattr("pymars._estimators.tuned.on_all_rows", kill_first)
        model = MARSCV(6, 1, cv=2).fit(*self.rows)
        np.testing.assert_allclose(model.coefficients_, expected.coefficients_)
        np.testing.assert_allclose(model.predict(self.X), expected.predict(self.X))
        assert tasks_left(client) == 0

    @pytest.mark.parametrize("task_cells", [10**7, 2000], ids=["direct", "scheduled"])
    def test_small_partitions_are_summed_together(self, client, task_cells, monkeypatch):
        monkeypatch.setattr("pymars._data.dask.rows._TASK_CELLS", task_cells)
        rows = da.from_array(self.X, (160, -1)), da.from_array(self.y, 160)
        model = MARS(7, 2, knots=KNOTS).fit(*rows)
        expected = MARS(7, 2, knots=KNOTS).fit(self.X, self.y)
        np.testing.assert_allclose(model.predict(self.X), expected.predict(self.X), atol=1e-8)
        assert tasks_left(client) == 0

    @pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
    def test_a_broken_fit_releases_the_workers(self, client, error):
        def fail():
            assert client.cluster.scheduler.tasks
            raise error

        with pytest.raises(error) as caught:  # its traceback keeps every frame of the fit alive
            MARS(11, 2, at_size(2, fail)[0]).fit(*self.rows)
        assert tasks_left(client) == 0
        assert caught.traceback
