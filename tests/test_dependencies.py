"""What PyMARS asks of Numba and Dask beyond their public interfaces, and a cache gone wrong.

These must pass before the upper bounds in `pyproject.toml` are raised.
"""

import json
import os
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import dask
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from fixtures.saved_models import FOLDER
from packaging.requirements import Requirement

from pymars._data.dask.alignment import RESIZING_TASK, SHUFFLE_STORE_TASK, keys_named, pieces_alike
from pymars._data.dask.tasks import Kept, Sealed
from pymars._numeric.kernels.jit import kernel

VALUES = np.arange(5.0)


@pytest.mark.parametrize("name", ["numba", "dask"])
def test_the_version_under_test_is_within_an_upper_bound(name):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    listed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["dask"])
    (allowed,) = [requirement.specifier for requirement in listed if requirement.name == name]
    assert version(name) in allowed
    assert "9999" not in allowed


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def new_kernel():
    """The same kernel each time, with nothing compiled yet, as a new process finds it."""

    @kernel()
    def last(values):
        return values[-1]

    return last


def is_loaded_from_cache(values=VALUES):
    last = new_kernel()
    assert last(values) == values[-1]
    return bool(last.stats.cache_hits)


@contextmanager
def room_on_disk(n_bytes):
    """Writing more than this to any file fails with an OSError."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def test_a_cached_kernel_loads_without_setting_up_the_compiler(cache, monkeypatch):
    assert not is_loaded_from_cache()
    last = new_kernel()
    monkeypatch.setattr(type(last.targetctx), "refresh", lambda self: pytest.fail("set up"))
    assert last(VALUES) == 4
    assert last.stats.cache_hits


@pytest.mark.usefixtures("cache")
def test_a_kernel_has_no_allocator():
    def allocate(size):
        return np.zeros(size).sum()

    assert numba.njit(allocate)(3) == 0
    with pytest.raises(numba.TypingError):
        kernel()(allocate)(3)


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "text": lambda content: b"not a pickle",
    "a block of zeros": lambda content: content[:300] + bytes(500) + content[800:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"], ids=["index", "code"])
def test_a_damaged_cache_is_compiled_again_and_mended(suffix, damage, cache):
    assert not is_loaded_from_cache()
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


@pytest.mark.parametrize("has_empty_index", [False, True])
def test_kernels_run_on_a_full_disk(has_empty_index, cache):
    if has_empty_index:
        new_kernel()(VALUES)
        next(cache.rglob("*.nbi")).write_bytes(b"")
    with room_on_disk(0):
        assert not is_loaded_from_cache()
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


def test_code_for_other_types_is_not_run_after_a_write_that_failed_halfway(cache):
    new_kernel()(VALUES.astype(np.int32))
    (index,), (code,) = cache.rglob("*.nbi"), cache.rglob("*.nbc")
    index.unlink()
    with room_on_disk(code.stat().st_size // 2):
        new_kernel()(VALUES)
    assert index.exists()  # and it points to the code for integers
    assert not is_loaded_from_cache()
    assert is_loaded_from_cache()


def test_without_the_compiler_predict_works_and_fit_names_the_variable():
    script = """
import pymars
from fixtures.saved_models import FOLDER, results, training_data
print(results(pymars.load(FOLDER / "format_2" / "smooth.model.json"))["predict"])
pymars.MARS().fit(*training_data())
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=FOLDER.parent,
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    expected = json.loads((FOLDER / "format_2" / "smooth.results.json").read_text())["predict"]
    assert json.loads(done.stdout) == pytest.approx(expected, rel=1e-12)
    assert "Unset NUMBA_DISABLE_JIT" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (SHUFFLE_STORE_TASK, lambda frame: frame.shuffle("x", shuffle_method="disk")),
        (RESIZING_TASK, lambda frame: frame.repartition(partition_size="1MB")),
    ],
)
def test_dask_still_names_the_tasks_that_can_lose_or_reorder_rows(name, change):
    def first_piece(frame):
        return frame.to_delayed(optimize_graph=False)[0]

    frame = dd.from_pandas(pd.DataFrame({"x": range(20)}), 2)
    assert keys_named(name, first_piece(change(frame)))
    assert not keys_named(name, first_piece(frame))


@pytest.mark.parametrize("size", ["2kB", "5kB", "20kB"])
def test_a_frame_resized_after_choosing_columns_is_read_whole_or_refused(size, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((600, 12))).add_prefix("x")
    dd.from_pandas(table, 5).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)[["x0", "x1"]].repartition(partition_size=size)
    try:
        (pieces,) = pieces_alike(frame[["x0"]])
        outcome = f"{sum(map(len, dask.compute(*pieces)))} rows"
    except ValueError as error:
        outcome = str(error)
    assert outcome == "600 rows" or "Call persist() on it first" in outcome


def test_partitions_on_a_cluster_are_summed_in_place_and_released(monkeypatch):
    """If the futures were not found in the graph, every fit would still be right, but slow."""
    monkeypatch.setattr(Kept, "_schedule", lambda *arguments: pytest.fail("scheduled"))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with Client(processes=False, protocol="tcp", n_workers=1, **options) as client:
        with ExitStack() as cleanup:
            kept = Kept((), cleanup).extended([dask.delayed(abs)(-k) for k in range(4)])
            assert kept.reduce(Sealed(sum), sum, most=4, direction=1) == 6
            assert client.futures
        client.submit(int).result()  # the client handles the releases first
        assert not {task.key for task in kept.columns[0]} & set(client.futures)
