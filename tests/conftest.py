"""Settings for the whole suite."""

import gc
import os

from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--rewrite-docs", action="store_true", help="replace the manual's output and pictures"
    )


def pytest_collection_finish():
    """The collector would otherwise scan every imported module and test, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
